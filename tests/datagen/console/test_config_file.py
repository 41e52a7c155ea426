import pytest

from step_datagen import Instances, StepError
from tests.commands import MAINS, arguments_of, parser_of

PRETRAIN = "pretrain --model m --out o"


def parsed(tmp_path, text, command, program="step-train"):
    (tmp_path / "my.toml").write_bytes(text.encode())
    return parser_of(program).parse_args([*command.split(), "--config", str(tmp_path / "my.toml")])


@pytest.mark.parametrize("program", sorted(MAINS.keys() - {"treeops"}))
def test_every_command_takes_one(program):
    arguments = list(arguments_of(parser_of(program)))
    assert {name for name, action in arguments if action.dest == "config"} == dict(arguments).keys()


def test_keys_are_flags_however_the_file_is_saved(tmp_path):
    text = """\ufeffmodel = "-odd name"\r
        out = "o"\r
        trees = ["a b", "c"]\r
        max_steps = 3\r
        learning-rate = 1\r
        operation = ["rev", "bracket"]\r
        compile = true\r
        tensorboard = false"""
    flags = parsed(tmp_path, text, "pretrain")
    assert (flags.model, flags.trees, flags.max_steps) == ("-odd name", ["a b", "c"], 3)
    assert (flags.learning_rate, flags.operation, flags.compile) == (1.0, ["rev", "bracket"], True)
    assert "tensorboard" not in flags


def test_a_flag_wins_also_over_a_list_and_over_its_alternative(tmp_path):
    text = 'seed = 1\noperation = ["rev"]\ndata = "d"\nmodel = "other"'
    flags = parsed(tmp_path, text, f"{PRETRAIN} --seed=2 --operation triple --trees t")
    assert (flags.seed, flags.operation, flags.model) == (2, ["triple"], "m")
    assert (flags.data, flags.trees) == (None, ["t"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max-step = 1", "Did you mean 'max-steps'"),
        ("max-steps = 1.5", "--max-steps: invalid int"),
        ("max-steps = [1, 2]", "takes one value"),
        ("max-steps = true", "takes a value"),
        ("compile = 'no'", "takes true or false"),
        ("recipe = 'quick'", "invalid choice"),
        ("max-steps = 1\nmax_steps = 2", "twice"),
        ("[pretrain]\nseed = 1", "top level"),
        ("config = 'my.toml'", "no flag --config"),
        ("seed 1", "line 1"),
    ],
)
def test_a_mistake_names_the_file(tmp_path, text, message):
    with pytest.raises(StepError, match=f"my.toml: .*{message}"):
        parsed(tmp_path, text, f"{PRETRAIN} --data d")


def test_a_job_takes_its_settings_from_the_file(run, refused, treebank, tmp_path):
    (tmp_path / "my.toml").write_text(f"per-sentence = 3\nout = '{tmp_path}/out'")
    assert run("generate", "--config", tmp_path / "my.toml", treebank).status == 0
    assert len(Instances(tmp_path / "out")) == 36
    assert "no such file" in refused("generate", treebank, "--config", tmp_path / "none.toml")
