import zipfile

from tests.conftest import ROOT


def test_the_wheel_holds_every_source_and_data_file(wheel):
    files = {
        path.relative_to(source).as_posix()
        for source in ROOT.glob("packages/*/src")
        for path in source.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert "step_trainer/hub/step-small/difference.safetensors.gz" in files
    assert "step_trainer/hub/step-small-2/difference.safetensors.gz" in files
    assert "step_trainer/hub/step-base/difference.safetensors.gz" in files
    assert wheel("whole").stat().st_size < 100e6
    assert files - set(zipfile.ZipFile(wheel("whole")).namelist()) == set()
