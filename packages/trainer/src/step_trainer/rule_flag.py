"""`--rule`, for the commands that give rules to a model."""

import argparse

from step_trainer.model.card import read_card
from treeops import parse_rules


def add_rule_flag(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--rule",
        action="append",
        default=[],
        metavar="REL=OP",
        help=f"{meaning}, such as obj=rev; repeat it for more",
    )


def rules_from(flags: argparse.Namespace) -> dict[str, str]:
    """Checked against the operations of `--model`, before its weights are loaded."""
    return parse_rules(flags.rule, read_card(flags.model).operations or None)
