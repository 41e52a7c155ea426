import os
import subprocess
import sys

import pytest

from treeops.cli import main


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


def test_apply_prints_a_line_for_each_sentence(run, treebank):
    status, out, err = run("apply", treebank, "--rule", "obj=rev", "--rule", "det=ignore-dep")
    assert (status, err) == (0, "")
    assert out.splitlines()[0] == "cat Mary saw"
    assert len(out.splitlines()) == 12


def test_apply_reads_standard_input_and_needs_only_the_standard_library(treebank):
    source = str(treebank.parents[1] / "packages/treeops/src")
    command = [sys.executable, "-S", "-m", "treeops", "apply", "-", "--rule", "nsubj=triple"]
    done = subprocess.run(
        [*command, "--dialect", "released"],
        input=b"\xef\xbb\xbf" + treebank.read_bytes(),
        capture_output=True,
        cwd=source,
        check=True,
    )
    assert done.stdout.splitlines()[0] == b"saw ( see nsubj Mary ) a cat"


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["obj=brakcet"], "Did you mean 'bracket'"),
        (["obj"], "RELATION=OPERATION"),
        (["obj=rev", "obj=triple"], "two rules"),
    ],
)
def test_bad_rules(run, treebank, rules, message):
    status, out, err = run("apply", treebank, *(f"--rule={rule}" for rule in rules))
    assert (status, out) == (1, "")
    assert message in err


def test_a_rule_for_an_absent_relation_gets_a_warning(run, treebank):
    status, _, err = run("apply", treebank, "--rule", "vocative=rev")
    assert status == 0
    assert "warning: the relation 'vocative' never occurs" in err


@pytest.mark.parametrize("command", ["apply", "explain"])
def test_a_misspelt_relation_is_an_error(run, treebank, command):
    status, _, err = run(command, treebank, "--rule", "nsubjj=rev")
    assert status == 1
    assert "'nsubjj' never occurs. Did you mean 'nsubj'?" in err


def test_a_missing_file(run):
    status, _, err = run("apply", "nowhere.conllu")
    assert status == 1
    assert "nowhere.conllu" in err


def test_operations_come_with_an_example_and_ones_own_too(run, tmp_path):
    (tmp_path / "own").write_bytes(b"\xef\xbb\xbf# mine\r\nof = {dep} of {head}\r\n")
    lines = run("operations", "--operations-file", tmp_path / "own")[1].splitlines()
    assert len(lines) == 1 + 14 + 1
    assert lines[-1].endswith("a cat of Mary saw")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"rev = {dep}", "already"),
        (b"{dep}", "name = template"),
        (b"a = \xe9", "not UTF-8"),
        (b"a = {dep} # why", "line of its own"),
    ],
)
def test_a_bad_operations_file(run, tmp_path, text, message):
    (tmp_path / "own").write_bytes(b"\n" + text)
    status, _, err = run("operations", "--operations-file", tmp_path / "own")
    assert status == 1
    assert "own, line 2" in err
    assert message in err


def test_explain(run, treebank):
    out = run("explain", treebank, "--rule", "obj=bracket")[1]
    assert "└─ obj: cat" in out
    assert "obj(nsubj(Mary, saw), det(a, cat))" in out
    assert "det=concat    a cat\n" in out
    assert "obj=bracket   Mary saw ( obj a cat )\n" in out
    assert "has no sentence 13; it has 12" in run("explain", treebank, "--sentence", 13)[2]


def test_linearize(run, treebank):
    assert run("linearize", treebank)[1].startswith("( saw nsubj Mary obj ( cat det a ) )\n")


@pytest.mark.parametrize(
    "flags",
    [
        "apply --order sov --order vso",
        "apply --dialect paper --dialect released",
        "explain --sentence 1 --sentence 2",
        "draw --picture tree --picture unfolded",
    ],
)
def test_a_flag_with_one_value_refuses_a_second(flags, treebank, capsys):
    with pytest.raises(SystemExit):
        main([*flags.split(), str(treebank)])
    assert "is given twice" in capsys.readouterr().err


def test_every_operations_file_counts(run, tmp_path):
    flags = []
    for number, text in enumerate(["of = {dep} of {head}", "to = {dep} to {head}", "of = {dep}"]):
        (tmp_path / str(number)).write_text(text)
        flags.append(f"--operations-file={tmp_path / str(number)}")
    assert len(run("operations", *flags[:2])[1].splitlines()) == 1 + 14 + 2
    assert "an earlier file has 'of'" in run("operations", *flags)[2]


@pytest.mark.parametrize("command", ["apply", "explain", "draw"])
def test_the_operations_file_may_be_a_pipe(run, treebank, command):
    reading, writing = os.pipe()
    os.write(writing, b"of = {dep} whose {head}")
    os.close(writing)
    status, out, _ = run(command, treebank, "--rule=obj=of", f"--operations-file=/dev/fd/{reading}")
    os.close(reading)
    assert status == 0 and "whose" in out
