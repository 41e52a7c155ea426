"""`predict` beside CTranslate2 on one core, by processor time, with the sides taking turns.

The models are step-small, tuned on 100 training pairs. That takes ten minutes, so pytest's cache
keeps them. The inputs are other training pairs.
"""

import random
import resource
import subprocess
import sys
from collections import Counter
from functools import partial
from unittest import mock

import ctranslate2
import pytest
from msgspec.structs import replace
from tokenizers import Tokenizer

from benchmarks.trainer.test_finetuning_speed import one_thread, seconds  # noqa: F401
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.data_sets import DataFiles
from step_trainer import export, finetune, load
from step_trainer.decoding.drafts import Drafter
from step_trainer.t5 import packed

pytestmark = pytest.mark.usefixtures("one_thread")

SENTENCES = {"passivization": (40, 128), "chunking": (10, 32)}
"""How many are decoded one at a time, and how many together."""
TO_BEAT = {"passivization": "CTranslate2 int8", "chunking": "CTranslate2 float32"}


@pytest.fixture(scope="module")
def tuned(shared, pytestconfig):
    """A function from a task to its model's folder, and to sources that it was not trained on."""

    def folder_and_sources(task):
        rows = list(TASKS[task].load(DataFiles(shared / "data")).train)
        random.Random(0).shuffle(rows)
        pairs = {}
        for row in rows:
            pairs.setdefault(row.source, row.target)
        folder = pytestconfig.cache.mkdir("serving") / task
        if not (folder / "step.json").exists():
            finetune("step-small", list(pairs.items())[:100], out=folder)
        return folder, list(pairs)[100:]

    return folder_and_sources


def translating(folder, compute_type):
    translator = ctranslate2.Translator(str(folder), compute_type=compute_type, intra_threads=1)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def translate(sources):
        tokens = [tokenizer.encode(source).tokens for source in sources]
        return translator.translate_batch(tokens, beam_size=1, max_batch_size=32)

    return translate


def without_drafts(model, sources):
    with mock.patch.object(Drafter, "draft", lambda *_: []):
        return model.predict(sources)


def without_rules(model, sources):
    with mock.patch.object(model, "card", replace(model.card, draft_rules=())):
        return model.predict(sources)


def without_repacking(model, sources):
    with mock.patch.object(packed, "repacked_layers", lambda *_: None):
        return model.predict(sources)


def race(title, sides, batches):
    """Each side's milliseconds a sentence. All of ours must give the same outputs."""
    spent, outputs = Counter(), {name: [] for name in sides}
    for batch in batches:
        for name, predict in sides.items():
            spent[name] += seconds(lambda n=name, p=predict, b=batch: outputs[n].extend(p(b)))
    assert all(outputs[name] == outputs["ours"] for name in sides if "CTranslate2" not in name)
    each = {name: 1e3 * total / sum(map(len, batches)) for name, total in spent.items()}
    print(f"\n{title}:", ", ".join(f"{name} {ms:.0f} ms" for name, ms in each.items()))
    return each


@pytest.mark.parametrize("task", SENTENCES)
def test_predict_beside_ctranslate2(tuned, tmp_path, task):
    (folder, sources), (singly, together) = tuned(task), SENTENCES[task]
    model = load(folder, "cpu")
    export(model, tmp_path / "export", format="ctranslate2", check=sources[:together])
    sides = {"ours": model.predict, "without drafts": partial(without_drafts, model)}
    sides |= {f"CTranslate2 {t}": translating(tmp_path / "export", t) for t in ("int8", "float32")}
    for predict in sides.values():
        predict(sources[-1:])
    model.predict(sources[-together:])  # Repacks the weights, and grows the heap.

    race(f"{task}, in batches", sides, [sources[:together]])
    sides["without rules"] = partial(without_rules, model)
    sides["without repacking"] = partial(without_repacking, model)
    each = race(f"{task}, singly", sides, [[source] for source in sources[:singly]])
    assert each["ours"] <= each[TO_BEAT[task]]


def test_drafting_costs_little_where_nothing_is_copied(tuned):
    model, (_, sources) = load("google-t5/t5-small", "cpu"), tuned("passivization")
    sources = [f"translate English to German: {source}" for source in sources[:24]]
    sides = {"ours": model.predict, "without drafts": partial(without_drafts, model)}
    for _ in range(2):  # The second call repacks.
        model.predict(sources[:1])
    each = race("translation, singly", sides, [[source] for source in sources])
    assert each["ours"] <= 1.05 * each["without drafts"]


def test_the_first_answer_beside_one_that_imports_transformers(tuned):
    folder, sources = tuned("passivization")
    whole = "import sys, step_trainer; print(*step_trainer.load(sys.argv[1]).predict([input()]))"
    sides = {"ours": ["-m", "step_trainer", "predict", "--model"], "whole": ["-c", whole]}
    spent, answers = Counter(), set()
    for name in [*sides] * 2:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, *sides[name], folder]
        answers.add(subprocess.check_output(command, input=sources[0], text=True))
        spent[name] += (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) / 2
    print(f"\nfirst answer: {spent['ours']:.1f} s, and {spent['whole']:.1f} s with transformers")
    assert len(answers) == 1 and spent["ours"] <= spent["whole"] / 2
