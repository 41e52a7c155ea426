"""`--rule`, for the commands that give rules to a model."""

import argparse

from step_trainer.model.card import read_card
from treeops import parse_rules


def rules_from(flags: argparse.Namespace) -> dict[str, str]:
    """Checked against the operations of `--model`, before its weights are loaded."""
    return parse_rules(flags.rule, read_card(flags.model).operations or None)
