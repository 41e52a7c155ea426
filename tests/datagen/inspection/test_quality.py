"""Input that is mostly wrong never passes without a word."""

import unicodedata
import zipfile

import pytest

from step_datagen import GenerateSettings, ParseSettings, Sentences, generate, parse
from tests.datagen.folders import flat, write_trees

FOREIGN = {
    "German": "Der Zug fährt heute später ab, weil es in den Bergen stark geschneit hat. ",
    "Dutch": "De trein is vandaag te laat, omdat het in de bergen hard gesneeuwd heeft. ",
    "Russian": "Поезд сегодня опаздывает, потому что в горах всю ночь шёл сильный снег. ",
}


def test_a_binary_file_is_refused_even_when_lines_may_be_skipped(run, refused, parsed, tmp_path):
    run("export", parsed, "--format", "parquet", "--out", tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as archive:
        archive.writestr("document.xml", "Some\nlines\nof text")
    (tmp_path / "a.pdf").write_text("%PDF-1.7\n1 0 obj\n")
    flags = "--input-format", "text", "--skip-bad-lines", "--out", tmp_path / "out"
    for name, kind in ("a.parquet", "Parquet"), ("a.docx", "Office document"), ("a.pdf", "PDF"):
        assert kind in refused("generate", tmp_path / name, *flags)


def test_many_bad_lines_give_a_warning(run, tmp_path, caplog):
    (tmp_path / "a.jsonl").write_text('{"body": "Owls hunt."}\n' * 3 + '{"text": "Owls hunt."}')
    assert (
        run("parse", tmp_path / "a.jsonl", "--skip-bad-lines", "--out", tmp_path / "o").status == 0
    )
    assert "Warning: 3 of 4 lines are bad" in caplog.text


def test_sentences_without_their_text_are_left_out(run, refused, tmp_path, caplog):
    blank, real = flat("_", "_", "_"), flat("Owls", "_", "hunt")
    only = write_trees(tmp_path / "only.conllu", [blank] * 3)
    assert "3 (sentence: every form is _)" in refused("generate", only, "--out", tmp_path / "a")
    mixed = write_trees(tmp_path / "mixed.conllu", [blank, real, blank, real, real])
    assert list(parse(mixed, tmp_path / "b", ParseSettings(max_sentences=2))) == [real] * 2
    assert "2 of 4 sentences have _ for every word" in caplog.text


@pytest.mark.parametrize("language", FOREIGN)
def test_another_language_gives_a_warning_with_the_cure(tmp_path, caplog, language):
    (tmp_path / "a.txt").write_text(FOREIGN[language] * 4)
    generate(tmp_path / "a.txt", tmp_path / "out")
    assert "does not look like English" in caplog.text and "--parser udpipe" in caplog.text
    assert ("google/mt5-base" in caplog.text) == (language == "Russian")


def test_unknown_tokens_give_a_warning_for_every_use(tmp_path, caplog):
    trees = write_trees(tmp_path / "a.conllu", [flat("Tàu", "đến", "trễ", "rồi")])
    generate(trees, tmp_path / "step")
    generate(trees, tmp_path / "denoise", GenerateSettings(objective="denoise"))
    Sentences(trees, GenerateSettings(), tmp_path / "trees")
    assert caplog.text.count("unknown tokens, which no model can copy") == 3


def test_english_gives_no_warning(sample_text, tmp_path, caplog):
    for file in sample_text, sample_text.with_name("short-sentences.txt"):
        generate(file, tmp_path / file.stem)
    assert "Warning" not in caplog.text


def test_invisible_differences_give_the_same_trees(tmp_path):
    clean = "Renée found the notebook in Málaga."
    typed = [
        unicodedata.normalize("NFD", clean),
        clean.replace("Renée", "\u200eRenée\u200e").replace("notebook", "note\u200bbook"),
        "\u2060 " + clean.replace("notebook", "note\xadbook") + "\ufeff",
    ]
    (tmp_path / "a.txt").write_text("\n".join([clean, *typed]))
    first, *others = parse(tmp_path / "a.txt", tmp_path / "out", ParseSettings(contains="Renée"))
    assert others == [first] * 3
