"""The `step-eval heads` commands."""

from argparse import Namespace

import msgspec

import step_eval
from step_datagen.console import CommandParser, add_rule_flag, from_flags
from step_eval.heads.results import AnyResult
from step_eval.heads.settings import FindSettings, MaskSettings, RealTaskSettings, SyntheticSettings
from treeops import parse_rules

_SUMMARY = "Find the attention heads that read the prefix, and mask them."
_TREES = "folders that step-datagen parse wrote, or CoNLL-U files"
_HEADS = "a folder that heads find wrote"
_OUT = "the folder for numbers and figures; the same command again resumes it"


def add_heads(parent: CommandParser) -> None:
    parser = parent.commands.add_parser("heads", help=_SUMMARY, description=_SUMMARY)
    find = parser.add_command("find", _find, FindSettings)
    mask = parser.add_command("mask", _mask, MaskSettings)
    synthetic = parser.add_command("synthetic", _synthetic, SyntheticSettings)
    prefix = parser.add_command("prefix", _prefix)
    tasks = parser.add_command("tasks", _tasks, RealTaskSettings)
    show = parser.add_command("show", _show)
    for command in parser.commands.choices.values():
        command.add_json_flag()
    for command in find, mask, synthetic, prefix, show:
        command.require("--model", "DIR", "a STEP model")
    for command in find, mask, synthetic:
        command.require("--trees", "INPUT", _TREES, nargs="+")
    for command in synthetic, tasks:
        command.require("--heads", "DIR", _HEADS)
    for command in find, mask, synthetic, prefix, tasks:
        command.add_argument(
            "--out", required=command not in (mask, prefix), metavar="DIR", help=_OUT
        )
    mask.require("--heads", "all|none|DIR", f"every encoder head, none, or those in {_HEADS}")
    add_rule_flag(prefix, "a true rule, to score against")
    tasks.add_argument("runs", nargs="+", metavar="DIR", help="results of run --keep-models")

    sentence = show.add_mutually_exclusive_group(required=True)
    sentence.add_argument("--text", metavar="SENTENCE", help="English, for the embedded parser")
    sentence.add_argument("--trees", nargs="+", metavar="INPUT", help=_TREES)
    show.add_argument("--sentence", type=int, default=1, metavar="N", help="which of --trees")
    add_rule_flag(show, "a rule for a pre-trained model")
    show.add_argument("--heads", metavar="DIR", help=f"{_HEADS}, to mark and mask them")
    show.require("--out", "FILE", "the page: inside.html")
    show.add_argument("--overwrite", action="store_true", help="replace a page of another kind")
    show.add_argument("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N")
    for command in find, synthetic, tasks:
        command.show_first("--limit")
    mask.show_first("--out", "--limit", "--relation")
    prefix.show_first("--out", "--rule")
    show.show_first("--rule", "--heads")


def _find(flags: Namespace) -> None:
    """Find the look-up heads of each relation."""
    settings = from_flags(FindSettings, flags)
    _print(step_eval.find_heads(flags.model, flags.trees, flags.out, settings), flags)


def _mask(flags: Namespace) -> None:
    """Mask heads' attention to the rules, against two controls."""
    settings = from_flags(MaskSettings, flags)
    _print(step_eval.mask_heads(flags.model, flags.trees, flags.heads, flags.out, settings), flags)


def _synthetic(flags: Namespace) -> None:
    """Fine-tune on hidden transformations, mask their heads and read the prefixes."""
    settings = from_flags(SyntheticSettings, flags)
    result = step_eval.synthetic_tasks(flags.model, flags.trees, flags.heads, flags.out, settings)
    _print(result, flags)


def _prefix(flags: Namespace) -> None:
    """Show the rule nearest to each vector of a tuned prefix."""
    _print(step_eval.read_prefix(flags.model, _rules(flags), flags.out), flags)


def _tasks(flags: Namespace) -> None:
    """Mask all look-up heads in the models that step-eval run kept."""
    settings = from_flags(RealTaskSettings, flags)
    _print(step_eval.mask_real_tasks(flags.runs, flags.heads, flags.out, settings), flags)


def _show(flags: Namespace) -> None:
    """Write a page that shows where each head looks in one sentence."""
    from step_eval.heads.show import nth_tree, parse_sentence, show_sentence

    rules, options = _rules(flags), {"device": flags.device, "overwrite": flags.overwrite}
    tree = nth_tree(flags.trees, flags.sentence) if flags.trees else parse_sentence(flags.text)
    _print(show_sentence(flags.model, tree, rules, flags.out, flags.heads, **options), flags)


def _rules(flags: Namespace) -> dict[str, str]:
    from step_trainer import read_card

    return parse_rules(flags.rule, read_card(flags.model).operations or None)


def _print(result: AnyResult, flags: Namespace) -> None:
    from step_eval.heads.presentation.sections import section_of
    from step_eval.report.section import Table
    from step_eval.report.table_formats import to_markdown

    if flags.json:
        print(msgspec.json.encode(result).decode())
        return
    blocks = section_of(result).blocks
    print(*(to_markdown([b]).rstrip() if isinstance(b, Table) else b for b in blocks), sep="\n\n")
