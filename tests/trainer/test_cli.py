import json
import os
import select
import subprocess
import sys
import threading

import pytest

import treeops
from step_trainer import (
    FinetuneSettings,
    Model,
    RunSettings,
    finetune,
    plan_finetuning,
)
from step_trainer.cli import main
from step_trainer.decoding.searches import Hypothesis
from step_trainer.formats.checkpoint_folder import checkpoints_in
from step_trainer.hub.names import read_card


@pytest.fixture
def predict(step_folder, tmp_path, capsys):
    def run(text, *flags, model=step_folder, name="input"):
        (tmp_path / name).write_bytes(text.encode())
        chosen = [] if "--model" in flags else ["--model", str(model)]
        status = main(["predict", *chosen, *flags, str(tmp_path / name)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def echo(monkeypatch):
    """A model that copies its source, so that the output shows what it was given."""
    monkeypatch.setattr(
        Model, "decode", lambda _, inputs, __: [[Hypothesis(e.source_ids, 0.0)] for e in inputs]
    )


def test_help_loads_no_torch():
    code = "import sys, step_trainer.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_predict_prints_what_the_library_does(predict, step_model):
    (expected,) = step_model.predict(["Mary saw a cat"], {"obj": "rev-rel"}, max_tokens=5)
    found = predict("Mary saw a cat", "--rule", "obj=revl-rel", "--max-tokens", "5")
    assert found[:2] == (0, expected + "\n")


def test_predict_starts_without_transformers(step_folder):
    code = "import sys, step_trainer.cli as c; sys.exit(c.main() or 'transformers' in sys.modules)"
    command = [sys.executable, "-c", code, "predict", "--model", step_folder, "--max-tokens", "2"]
    assert subprocess.run(command, input=b"a b\n", capture_output=True, check=True).stdout


@pytest.mark.parametrize(("flags", "count"), [("--json", 1), ("--n-best 1", 1), ("--n-best 3", 3)])
def test_json_has_the_librarys_probabilities(predict, step_model, monkeypatch, flags, count):
    decode = Model.decode

    def ended(model, inputs, settings):
        """A random model never ends an output, and one that is cut has no probability."""
        end, found = model.tokenizer.eos_id, decode(model, inputs, settings)
        return [[h._replace(ids=[*h.ids, end]) for h in hypotheses] for hypotheses in found]

    monkeypatch.setattr(Model, "decode", ended)
    (expected,) = step_model.predict_n_best(["Mary saw a cat"], n_best=count, max_tokens=3)
    probabilities = [prediction.probability for prediction in expected]
    assert len({prediction.output for prediction in expected}) == count
    assert probabilities == sorted(probabilities, reverse=True) and 0 < sum(probabilities) <= 1

    _, out, _ = predict("Mary saw a cat\n\n", *flags.split(), "--max-tokens", "3")
    record, blank = map(json.loads, out.splitlines())
    wanted = [{"output": o, "probability": pytest.approx(p, rel=1e-2)} for o, p in expected]
    assert record.pop("n_best", None) == (wanted if "n-best" in flags else None)
    flags = {"cut": False, "too_long": False, "marks": []}
    sentences = [{"start": 0, "end": 14} | wanted[0] | flags]
    assert record == {"source": "Mary saw a cat", "sentences": sentences} | wanted[0] | flags
    assert (blank["output"], blank["probability"]) == ("", 1)


def test_one_text_in_other_tokens_is_one_prediction(step_model, monkeypatch):
    (cat, end), (dog, _), padding = *map(step_model.codec.encode, ["cat", "dog"]), 0
    found = [[dog, end], [cat, end], [padding, cat, end]]
    monkeypatch.setattr(Model, "decode", lambda *_: [[Hypothesis(ids, -2.0) for ids in found]])
    ((first, second),) = step_model.predict_n_best(["a"], n_best=3)
    assert (first, second.output) == (("cat", 2 * second.probability), "dog")
    assert step_model.predict(["a"], beams=3) == ["dog"]


def test_one_line_comes_out_for_each_that_goes_in(predict, echo):
    assert predict("\ufeffa b\r\n\r\n</s> {c}")[1] == "a b\n\n</s> {c}\n"
    assert predict("")[1] == ""


def test_conllu_gives_its_words(predict, echo, treebank):
    expected = [" ".join(tree.forms) for tree in treeops.read_conllu(treebank)]
    assert predict(treebank.read_text())[1].splitlines() == expected


@pytest.fixture
def tuned_on(tiny_t5, tmp_path):
    def tune(*sources):
        pairs = [(source, source) for source in sources]
        finetune(tiny_t5, pairs, FinetuneSettings(epochs=1)).save(tmp_path / "tuned")
        return tmp_path / "tuned"

    return tune


@pytest.mark.parametrize(
    ("source", "flags", "expected"),
    [
        ("It isn't far.", [], "Owls don't sing. They hoot.\n"),
        ("It isn't far.", ["--split-words"], "Owls do n't sing . They hoot .\n"),
        ("It is n't far .", [], "Owls do n't sing . They hoot .\n"),
    ],
)
def test_conllu_is_written_as_the_sources_were(predict, echo, tuned_on, source, flags, expected):
    words = ["Owls", "do", "n't", "sing", ".", "They", "hoot", "."]
    conllu = treeops.to_conllu(treeops.Tree(words, range(8), ["dep"] * 8))
    _, out, _ = predict(conllu, "--json", *flags, model=tuned_on(source))
    assert json.loads(out)["output"] + "\n" == expected
    assert len(json.loads(out)["sentences"]) == 1


def test_json_has_the_record_and_offsets_in_its_unchanged_text(predict, echo, tuned_on):
    text = "  A cafe\u0301 opened.\r\n\r\n- We went.\n"
    line = json.dumps({"id": "n1", "text": text, "ward": {"floor": 2}})
    flags = "--json", "--source-column", "text"
    record = json.loads(predict(line, *flags, model=tuned_on("Owls hunt."), name="a.jsonl")[1])
    assert (record["id"], record["ward"], record["source"]) == ("n1", {"floor": 2}, text)
    assert record["output"] == text.replace("e\u0301", "\xe9")
    found = [text[sentence["start"] : sentence["end"]] for sentence in record["sentences"]]
    assert found == ["A cafe\u0301 opened.", "We went."]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.csv", 'source\nowls hunt\n""\nmice hide\n', "owls hunt\n\nmice hide\n"),
        ("a.tsv", "source\nowls hunt\n\nmice hide\n", "owls hunt\n\nmice hide\n"),
        ("a.csv", "id,source\n1,owls hunt\n2,\n3,mice hide\n", "owls hunt\n\nmice hide\n"),
        ("a.csv", "source\nowl\nsource\nmouse\n", "owl\nsource\nmouse\n"),
        ("a.json", '["owls hunt", "mice hide"]', "owls hunt\nmice hide\n"),
    ],
)
def test_each_row_gets_one_output(predict, echo, name, text, expected):
    assert predict(text, name=name)[:2] == (0, expected)


def test_an_unfinished_finetuning_is_refused_unless_a_checkpoint_is_named(
    predict, tiny_t5, tmp_path
):
    def stop(epoch, _):
        if epoch == 2:
            raise KeyboardInterrupt

    settings, run = FinetuneSettings(epochs=3), RunSettings(save_every=1)
    with pytest.raises(KeyboardInterrupt):
        finetune(tiny_t5, [("a", "b")], settings, out=tmp_path / "run", run=run, after_epoch=stop)
    status, out, error = predict("a", model=tmp_path / "run")
    assert (status, out) == (1, "") and "step-train finetune --out" in error
    assert predict("a", "--max-tokens", "2", model=checkpoints_in(tmp_path / "run")[-1])[0] == 0


def test_raw_text_can_be_split(predict, echo):
    assert predict("I didn't go.\n", "--split-words")[1] == "I did n't go .\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rule obj=revv", "'rev'"),
        ("--rule nsubjj=rev", "'nsubj'"),
        ("--beams 0", "--beams"),
        ("--n-best 65", "--n-best"),
        ("--device tpu", "--device tpu"),
        ("--device cuda:99", "no cuda:99"),
        ("--model ./no/such/folder", "no such folder"),
    ],
)
def test_a_mistake_gives_one_message(predict, flags, message):
    status, out, error = predict("a", *flags.split())
    assert (status, out, error.count("\n")) == (1, "", 1) and message in error


def test_finetune_then_predict(predict, step_folder, tmp_path):
    pairs, out = tmp_path / "pairs.csv", tmp_path / "out"
    pairs.write_text("source;target\r\na b;b a\r\nb a;a b\r\n")
    flags = ["--model", step_folder, "--train", pairs, "--dev", pairs, "--out", out, "--epochs", 2]
    assert main(["finetune", *map(str, flags)]) == 0
    assert read_card(out).finetuned and read_card(out).draft_rules
    assert predict("a b", "--max-tokens", "3", model=out)[0] == 0
    assert "only pre-trained STEP" in predict("a b", "--rule", "obj=rev", model=out)[2]


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("a.jsonl", '{"source": "a b", "target": "x"}\n{"target": "y", "source": "c"}', ""),
        ("a.json", '[{"input": "a b"},\n{"input": "c"}]', ""),
        ("a.tsv", "a b\tx\nc\ty\n", ""),
        ("a.tsv", "source\na b\nc\n", ""),
        ("a.csv", "id;source\n1;a b\n2;c\n", ""),
        ("a.csv", "p,q\na,b\n,c\n", "--source-column p --source-column q"),
        (
            "piped",
            '{"en": {"text": "a b"}}\n{"en": {"text": "c"}}',
            "--input-format json --source-column en.text",
        ),
        ("a.txt", "a\rb\nc\n", ""),
    ],
)
def test_predict_takes_the_sources_of_a_file_of_pairs(predict, echo, name, text, flags):
    assert predict(text, *flags.split(), name=name)[:2] == (0, "a b\nc\n")


@pytest.mark.parametrize("text", ['{"source": "a"}\n', "a\tb\n"])
def test_pairs_that_are_read_as_text_give_a_warning(predict, echo, caplog, text):
    predict(text)
    assert "--input-format tsv or json" in caplog.text


def test_a_message_counts_blank_lines_too(predict, echo):
    status, out, error = predict("a\n\n" * 600 + "word " * 5000, "--no-by-sentence")
    assert status == 1 and "input, line 1201 has more than 4096 tokens" in error
    assert out.startswith("a\n\na\n")


@pytest.mark.parametrize(
    "given", ["a b\n", '{"source": "a b"}\n', treeops.to_conllu(treeops.Tree("ab", [0, 1], "xy"))]
)
def test_predict_answers_while_its_pipe_is_open(step_folder, echo, monkeypatch, given):
    (ours, theirs), (answers, answer) = os.pipe(), os.pipe()
    command = ["predict", "--model", str(step_folder)]
    if "{" in given:
        command += ["--input-format", "json"]
    with open(ours) as stdin, open(answer, "w") as stdout:
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "stdout", stdout)
        predicting = threading.Thread(target=main, args=[command])
        predicting.start()
        try:
            for _ in range(2):
                os.write(theirs, given.encode())
                assert select.select([answers], [], [], 60)[0] and os.read(answers, 99) == b"a b\n"
        finally:
            os.close(theirs)
            predicting.join()
            os.close(answers)


def test_a_table_without_a_header_is_not_cut_in_silence(predict, echo, caplog):
    status, _, error = predict("Well, he left.\nShe came.\n", name="a.csv")
    assert status == 1 and "--input-format text" in error
    assert predict("good\t1\nbad\t0\n", "--source-column", "1", name="a.tsv")[1] == "good\nbad\n"
    assert "Warning" not in caplog.text


def test_decomposed_lines_are_composed(predict, echo):
    assert predict("cafe\u0301\n")[1] == "caf\xe9\n"


def test_help_starts_with_what_is_needed_and_shows_each_recipes_defaults(capsys):
    with pytest.raises(SystemExit):
        main(["finetune", "--help"])
    page = " ".join(capsys.readouterr().out.split())
    order = [page.index(text) for text in ("required: --train", "--dev FILE", "--optimizer {")]
    assert order == sorted(order)
    fast = plan_finetuning(FinetuneSettings(), 100)
    assert f"(default: paper 0.0001, fast {fast.learning_rate})" in page
