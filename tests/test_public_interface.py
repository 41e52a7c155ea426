"""A program written against a release keeps working, so no line may leave the listing.

`python -m tests.test_public_interface` prints the listing as it is now.
"""

import inspect
from pathlib import Path

import pytest

import step_datagen
import step_eval
import step_trainer
import treeops
from step_eval.runs.records import Record
from tests.commands import MAINS, arguments_of, parser_of

ABBREVIATED = (
    "treeops apply a --dial paper",
    "step-datagen show a --js",
    "step-train predict --model a --beam 2",
    "step-eval heads prefix --model a --js",
)
METHODS = {
    step_trainer.Model: ("predict", "save"),
    step_datagen.Instances: ("count", "read"),
    treeops.Evaluator: ("evaluate",),
    treeops.RuleSampler: ("sample",),
    treeops.Tree: ("from_spacy",),
    treeops.Unfolded: ("binary_tree",),
}
ATTRIBUTES = {
    Record: ("score",),
    step_datagen.Instance: ("rules", "source", "target", "source_ids", "target_ids", "split"),
    treeops.Tree: ("forms", "heads", "relations", "lemmas"),
}
# Only the library makes these.
RETURNED = (step_trainer.Model, step_datagen.Instance, treeops.Unfolded)


def parameters(name, function):
    yield name
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if own.kind is own.KEYWORD_ONLY else f"position {place}"
        yield f"{name}({own.name}): {position}"
        if own.default is not own.empty:
            yield f"{name}({own.name}): optional"


def listing():
    for program in MAINS:
        for command, action in arguments_of(parser_of(program)):
            for flag in action.option_strings or [action.metavar or action.dest]:
                yield f"{command} {flag}"
                yield from (f"{command} {flag} {choice}" for choice in action.choices or ())
    for package in treeops, step_datagen, step_trainer, step_eval:
        for short in package.__all__:
            name, value = f"{package.__name__}.{short}", getattr(package, short)
            made = inspect.isclass(value) and not issubclass(value, (Exception, *RETURNED))
            yield from (
                parameters(name, value)
                if made or inspect.isfunction(inspect.unwrap(value))
                else [name]
            )
            for method in METHODS.get(value, ()):
                yield from parameters(f"{name}.{method}", getattr(value, method))
    for owner, names in ATTRIBUTES.items():
        yield from (f"{owner.__name__}.{name}" for name in names if hasattr(owner, name))


def test_no_flag_can_be_abbreviated():
    for program, *arguments in map(str.split, ABBREVIATED):
        with pytest.raises(SystemExit):
            parser_of(program).parse_args(arguments)


def test_the_interface_is_the_listed_one():
    listed = set(Path(__file__).with_name("public_interface.txt").read_text().splitlines())
    now = set(listing())
    assert not listed - now, "these were promised"
    assert not now - listed, "list these if they are meant to be promised"


if __name__ == "__main__":
    print(*listing(), sep="\n")
