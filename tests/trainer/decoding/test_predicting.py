import json

from msgspec.structs import replace

from step_datagen import unescape_line_breaks
from step_trainer.decoding.answering import answer_inputs
from step_trainer.decoding.input_files import read_inputs
from step_trainer.decoding.output_lines import json_line, text_lines
from step_trainer.decoding.settings import DecodeSettings


def test_texts_of_several_lines_go_in_and_come_out(copier, tmp_path):
    copier.card = replace(copier.card, escaped=" \n\t", sources=None)
    texts = ["while a:\n    b  = 1\n\n\tc()", "", "the text &#10; is no line break"]
    (path := tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"input": t}) for t in texts))
    inputs = [item for batch in read_inputs(str(path)) for item in batch]

    answers = answer_inputs(copier, inputs, {}, DecodeSettings())

    lines = b"".join(text_lines(answer, False) for answer in answers).decode().split("\n")[:-1]
    assert list(map(unescape_line_breaks, lines)) == texts
    records = [json.loads(json_line(answer, {}, False)) for answer in answers]
    assert [(r["source"], r["output"], r["probability"]) for r in records] == [
        (text, text, 1.0) for text in texts
    ]
    assert len(copier.given) == 2
