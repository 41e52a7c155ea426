import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from step_datagen import StepError
from step_datagen.storage.stored_json import write_json
from step_eval import export_results, write_report
from step_eval.runs.records import read_record

HERE = Path(__file__).parent
RECORD = read_record(HERE / "report" / "fixtures" / "run-v1")


@pytest.fixture
def results(tmp_path):
    folder = tmp_path / "results"
    shutil.copytree(HERE / "heads" / "fixtures", folder / "heads")
    local = replace(RECORD.model, source=str(tmp_path / "private" / "model"))
    write_json(folder / "task/model/draw-00/record.json", replace(RECORD, model=local))
    (folder / "task/model/draw-00/model.safetensors").write_text("weights")
    return folder


def test_a_copy_has_the_same_tables_and_no_text_weights_or_path(results, tmp_path):
    export_results(results, tmp_path / "copy")
    copied = "".join(path.read_text() for path in (tmp_path / "copy").rglob("*.*"))
    texts = [*RECORD.sources, *RECORD.golds, *RECORD.epochs[-1].predictions]
    assert not [text for text in texts if len(text.split()) > 2 and text in copied]
    assert "private" not in copied and not list((tmp_path / "copy").rglob("*.safetensors"))
    before, after = (
        write_report(str(tmp_path / name), tmp_path / f"{name}.html")[1].read_text()
        for name in ("results", "copy")
    )
    assert before == after


def test_it_overwrites_nothing_and_stays_out_of_its_source(results, tmp_path):
    with pytest.raises(StepError, match="holds other files"):
        export_results(results, tmp_path)
    with pytest.raises(StepError, match="lies within"):
        export_results(results, results / "copy")


def test_several_folders_each_become_a_subfolder(results, tmp_path):
    more = shutil.copytree(results / "task", tmp_path / "more")
    export_results([results, more], tmp_path / "copy")
    found = {p.parent.relative_to(tmp_path / "copy") for p in tmp_path.glob("copy/**/record.json")}
    assert found == {Path("results/task/model/draw-00"), Path("more/model/draw-00")}
    with pytest.raises(StepError, match="lies within"):
        export_results([results, results / "task"], tmp_path / "twice")
    with pytest.raises(StepError, match="Two folders are called model"):
        export_results([results / "task/model", more / "model"], tmp_path / "same")
