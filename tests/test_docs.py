"""The manual's examples run, its links lead somewhere, and its flags exist."""

import doctest
import io
import re
import shlex
import shutil
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

from tests.commands import MAINS, parser_of
from tests.doc_flags import misplaced_flags

ROOT = Path(__file__).parent.parent
README, MANUAL = ROOT / "README.md", sorted(ROOT.glob("docs/**/*.md"))
TOUR = ROOT / "docs/tutorials/pretraining.md"
# Of a block under either comment, only the flags are checked here. test_readme.py runs the latter.
BLOCK = re.compile(
    r"(<!-- (?:flags only|with the real model) -->\n)?^```(\w*)\n(.*?)^```$",
    re.DOTALL | re.MULTILINE,
)


def text_of(page):
    return page.read_text(encoding="utf-8")


def commands_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def output_of(words, given=""):
    """What a line of the shell prints. It may have `echo`, `cat`, our commands, `|` and `>`."""
    if words[-2] == ">":
        Path(words[-1]).write_text(output_of(words[:-2], given), encoding="utf-8")
        return ""
    if "|" in words:
        at = words.index("|")
        return output_of(words[at + 1 :], output_of(words[:at], given))
    if words[0] == "echo":
        return " ".join(words[1:]) + "\n"
    if words[0] == "cat":
        return text_of(Path(words[1]))
    stdin, stdout = (io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (given.encode(), b""))
    with mock.patch("sys.stdin", stdin), redirect_stdout(stdout):
        assert MAINS[words[0]](words[1:]) == 0, shlex.join(words)
    stdout.seek(0)
    return stdout.read()


def check_flags(words):
    if "make" in words:
        assert f"\n{words[words.index('make') + 1]}:" in text_of(ROOT / "Makefile")
    words = ["step-train" if word == "step_trainer" else word for word in words]
    words = words[: words.index(">")] if ">" in words else words
    assert words[0] in MAINS or not words[0].startswith("step"), words[0]
    for at, word in enumerate(words):
        if word in MAINS:
            parser_of(word).parse_args(words[at + 1 :])


def run_examples(page):
    names = {}
    for flags_only, language, block in BLOCK.findall(text_of(page)):
        if language == "sh":
            for words in commands_in(block):
                (check_flags if flags_only else output_of)(words)
        elif language == "slurm":
            for words in commands_in(block):
                check_flags(words)
        elif block.startswith(">>>"):
            examples = doctest.DocTestParser().get_doctest(block, names, page.name, None, 0)
            assert not doctest.DocTestRunner().run(examples, clear_globs=False).failed
            names = examples.globs
        elif language not in ("bibtex", "text"):
            assert language == "python"
            exec(block, names)


@pytest.fixture(scope="module")
def toured(tiny_t5, tmp_path_factory):
    """A clone after the tutorial on pre-training. A folder goes before a model of the same name."""
    folder = tmp_path_factory.mktemp("tour")
    for name in "docs", "examples":
        (folder / name).symlink_to(ROOT / name)
    (folder / "google-t5").mkdir()
    (folder / "google-t5" / "t5-small").symlink_to(tiny_t5)
    with chdir(folder):
        run_examples(TOUR)
    return folder


def test_the_readmes_four_commands_end_in_a_report_and_an_export(toured, tmp_path):
    page = text_of(README)
    _, _, commands = BLOCK.findall(page[page.index("### Pre-train, evaluate") :])[0]
    _, _, metric = BLOCK.findall(text_of(ROOT / "docs/reference/score.md"))[-1]
    added = {
        "pretrain": "--max-steps 2",
        "run": "--epochs 1 --draws 1 --max-tokens 4 --metric my_metric:score",
    }
    pairs = text_of(ROOT / "examples/passive.tsv").splitlines(keepends=True)
    with chdir(tmp_path):
        Path("google-t5").symlink_to(toured / "google-t5")
        shutil.copy(ROOT / "examples/sample.txt", "corpus.txt")
        for name, text in {
            "my_metric.py": metric,
            "train.tsv": pairs[:9],
            "test.tsv": pairs[9:],
        }.items():
            Path(name).write_text("".join(text))
        for words in commands_in(commands):
            output_of(words + added.get(words[1], "").split())
    assert "task, by score:" in text_of(tmp_path / "runs/report.html")
    assert "score on 24 test examples" in text_of(tmp_path / "my-model/README.md")


@pytest.mark.parametrize("page", ["README.md", "packages/treeops/README.md"])
def test_a_readmes_examples_run(page):
    with chdir(ROOT):
        run_examples(ROOT / page)


def test_the_tour_ends_in_a_report(toured):
    assert "Copying the source" in text_of(toured / "runs/report.html")


@pytest.mark.parametrize(
    "page", [p for p in MANUAL if "```" in text_of(p) and p != TOUR], ids=lambda p: p.stem
)
def test_a_pages_examples_run(page, toured, tmp_path):
    with chdir(shutil.copytree(toured, tmp_path / "clone", symlinks=True)):
        run_examples(page)


@pytest.mark.parametrize("page", [README, *MANUAL], ids=lambda page: page.stem)
def test_links_and_flags_exist(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((.+?)\)", text_of(page))
    ):
        if "://" not in target:
            path = page.parent / target if target else page
            assert path.exists(), target
            if anchor:
                headings = re.findall(r"^#+ (.*)", text_of(path).lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    assert not misplaced_flags(text_of(page))
    assert page == README or f"({page.relative_to(ROOT)})" in text_of(README)


@pytest.mark.parametrize(
    ("page", "misplaced"),
    [
        ("`step-train predict --json` and `finetune`, which takes `--train`.", []),
        ("`step-train predict --train a` and `finetune`.", ["--train in"]),
        ("`predict --epochs 1` and `finetune`.", ["--epochs in"]),
        ("`step-datagen export --model a` and `step-train export --model a`.", ["--model in"]),
        ("`step-train predict` takes `--max-words`.", ["--max-words"]),
    ],
)
def test_one_commands_flag_does_not_pass_for_anothers(page, misplaced):
    assert [found.partition(" `")[0] for found in misplaced_flags(page)] == misplaced


def test_a_line_with_a_misspelt_command_or_flag_fails():
    check_flags(["step-train", "predict", "--model", "a"])
    with pytest.raises(SystemExit):
        check_flags(["step-train", "predict", "--model", "a", "--epochs", "1"])
    with pytest.raises(AssertionError):
        check_flags(["step-trainer", "predict", "--model", "a"])


def test_the_ablation_ends_in_shared_tables_and_one_plot(toured, tmp_path):
    page = text_of(TOUR)
    _, _, commands = BLOCK.findall(page[page.index("## Compare two ways") :])[0]
    with chdir(shutil.copytree(toured, tmp_path / "clone", symlinks=True)):
        for words in commands_in(commands):
            output_of(words)
        report = text_of(Path("runs/ablation.html"))
    assert (report.count("<table>"), report.count("<img")) == (3, 1)
    assert "Exact match on" in report and "few with another" in report and "all with" in report
