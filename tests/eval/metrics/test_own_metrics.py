"""Importing and calling a user's metric."""

import pickle
import random
import statistics
import sys

import numpy as np
import pytest

from step_datagen import StepError
from step_eval import score
from step_eval.metrics import load_metric


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    return write


def value_of(metric):
    return score(metric, ["a"], ["a"]).values["judge"]


def test_files_of_one_name_keep_their_own_functions_and_siblings(write):
    for folder, number in ("one", 1), ("two", 2):
        write(f"{folder}/early.py", f"TENS = {number}0")
        write(f"{folder}/late.py", f"UNITS = {number}")
        body = "    from late import UNITS\n    return early.TENS + UNITS"
        write(f"{folder}/rules.py", f"import early\ndef judge(golds, outputs):\n{body}")
    one, two = load_metric("one/rules.py:judge"), load_metric("two/rules.py:judge")
    path = list(sys.path)
    assert list(map(value_of, [one, two, one, pickle.loads(pickle.dumps(two))])) == [11, 22, 11, 22]
    assert not {"early", "late", "rules"} & sys.modules.keys() and sys.path == path
    write("one/late.py", "UNITS = 7")
    assert value_of("one/rules.py:judge") == 17


@pytest.mark.parametrize("name", ["statistics.py:judge", "statistics:judge"])
def test_a_file_may_be_named_like_a_library_that_it_imports(write, name):
    write("colorsys.py", "raise SystemExit('the standard library comes first')")
    imports = "import colorsys, dataclasses\nfrom statistics import median\n"
    limit = "@dataclasses.dataclass\nclass Limit:\n    value: 'int'\n"
    write("statistics.py", f"{imports}{limit}judge = lambda g, p: {{'judge': median([1, 4, 9])}}")
    assert value_of(name) == 4 and sys.modules["statistics"] is statistics


@pytest.mark.parametrize("number", [np.float32(1), np.int64(1), np.True_, np.array(1.0)])
def test_numpys_numbers_are_numbers(number):
    value = score(lambda golds, outputs: {np.str_("judge"): number}, ["a"], ["a"]).values["judge"]
    assert type(value) is float and value == 1


@pytest.mark.parametrize("result", [np.ones(2), "1", None, np.nan, {}])
def test_anything_else_gets_a_message(result):
    with pytest.raises(StepError, match="must return a finite number"):
        score(lambda golds, outputs: result, ["a"], ["a"])


def test_the_function_gets_the_reference_that_it_scores_best():
    def gap(golds, outputs):
        return sum(abs(len(g.lower()) - len(o)) for g, o in zip(golds, outputs, strict=True))

    golds, outputs = [["aaaaa", "aa", "aaaaaaaaa"], "b"], ["c", "b"]
    assert score(gap, golds, outputs).values["gap"] == 8
    gap.lower_is_better = True
    assert score(gap, golds, outputs).values["gap"] == 1


def test_the_examples_values_vary_as_the_score_does():
    def judge(golds, outputs):
        hits = sum(g == o == "yes" for g, o in zip(golds, outputs, strict=True))
        f1 = 2 * hits / max(1, (golds + outputs).count("yes"))
        return {"f1": f1, "share": outputs.count("yes") / len(outputs)}

    rng, scores, errors = random.Random(0), [], []
    for _ in range(150):
        golds = rng.choices(["yes", "no"], k=120)
        outputs = [gold if rng.random() < 0.7 else "no" for gold in golds]
        scored = score(judge, golds, outputs, by_example=True)
        assert scored.by_example["share"] == [output == "yes" for output in outputs]
        scores.append(scored.values["f1"])
        errors.append(statistics.stdev(scored.by_example["f1"]) / 120**0.5)
    assert statistics.fmean(errors) == pytest.approx(statistics.stdev(scores), rel=0.15)
