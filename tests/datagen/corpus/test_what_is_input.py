import io
import sys

import pytest

from step_datagen import ParseSettings, parse
from step_datagen.corpus.streams import as_paths
from step_datagen.storage.folder import Folder

WORD = "1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_"


@pytest.mark.parametrize(
    ("piped", "extension"),
    [
        ('We asked for the list.\n{"items": []}\nIt was empty.\n', ".txt"),
        ('{"items": []}\nThat was all.\n', ".txt"),
        (f"A row looks so:\n{WORD}\nIt has ten columns.\n", ".txt"),
        ("# Notes\n\nThe header is\n# global.columns = ID FORM\nin that format.\n", ".txt"),
        ("[1] A footnote.\n", ".txt"),
        ("", ".txt"),
        ('\ufeff\r\n{"text": "One."}\r\n{"text": "Two."}', ".jsonl"),
        ('{"text": "One."}\nbroken\n{"text": "Two."}', ".jsonl"),
        ('[\n  {\n    "text": "One."\n  }\n]', ".jsonl"),
        (f"# a note\n# another\n{WORD}\n", ".conllu"),
        ("# global.columns = ID FORM HEAD DEPREL\n1\tGo\t0\troot\n", ".conllu"),
    ],
)
def test_no_single_line_decides_the_format_of_a_pipe(tmp_path, monkeypatch, piped, extension):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
    with as_paths("-", ParseSettings(), Folder(tmp_path / "out")) as (path,):
        assert path.endswith(extension)


@pytest.mark.parametrize("named", ["corpus", "corpus/*", "corpus/**", "link", "link/*"])
def test_a_jobs_own_output_is_no_input(tmp_path, named):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/a.conllu").write_text(f"{WORD}\n\n")
    (tmp_path / "link").symlink_to(tmp_path / "corpus")
    for _ in range(2):
        assert len(list(parse(tmp_path / named, tmp_path / "corpus/trees"))) == 1
