import json
from functools import partial

from msgspec.structs import replace

from step_datagen import PairFormat, unescape_line_breaks
from step_trainer import Model
from step_trainer.decoding.answers import answer_batches
from step_trainer.decoding.input_files import read_input_batches
from step_trainer.decoding.searches import Hypothesis
from step_trainer.decoding.settings import DecodeSettings


def test_texts_of_several_lines_go_in_and_come_out(step_model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Model, "decode", lambda _, inputs, __: [[Hypothesis(e.source_ids, 0.0)] for e in inputs]
    )
    monkeypatch.setattr(step_model, "card", replace(step_model.card, escaped=" "))
    texts = ["while a:\n    b  = 1\n\n\tc()", "", "the text &#10; is no line break"]
    (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"input": t}) for t in texts))

    def printed(as_json):
        predict = partial(step_model.predict_placed, rules={}, settings=DecodeSettings())
        batches = read_input_batches(str(path), None, PairFormat(), False)
        return "".join(answer_batches(batches, predict, as_json)).split("\n")[:-1]

    assert list(map(unescape_line_breaks, printed(False))) == texts
    records = [{"source": text, "output": text, "probability": 1.0} for text in texts]
    assert list(map(json.loads, printed(True))) == records
