"""The `step-eval heads` commands. Each imports its analysis late, so that `--help` is instant."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from step_datagen.console.flags import add_flags, add_rule_flag, from_flags
from step_eval.heads.settings import FindSettings, MaskSettings, RealTaskSettings, SyntheticSettings
from treeops import parse_rules

if TYPE_CHECKING:
    from step_eval.heads.results import AnyResult

_TREES = "folders that step-datagen parse wrote, or CoNLL-U files"
_HEADS = "a folder that heads find wrote"
_OUT = "the folder for numbers and figures; the same command again resumes it"


def add_heads(parser: argparse.ArgumentParser) -> None:
    parser.description = "Find the attention heads that read the prefix, and mask them."
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, analyse: Callable[[argparse.Namespace], "AnyResult"], summary: str
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        added.set_defaults(run=lambda flags: _print(analyse(flags), flags.json))
        added.add_argument("--json", action="store_true", help="print one JSON object")
        if name != "tasks":
            added.add_argument("--model", required=True, metavar="DIR", help="a STEP model")
        if name in ("find", "mask", "synthetic"):
            added.add_argument("--trees", required=True, nargs="+", metavar="INPUT", help=_TREES)
        if name in ("synthetic", "tasks"):
            added.add_argument("--heads", required=True, metavar="DIR", help=_HEADS)
        if name in ("find", "synthetic", "tasks"):
            added.add_argument("--out", required=True, metavar="DIR", help=_OUT)
        return added

    add_flags(command("find", _find, "find the look-up heads of each relation"), FindSettings)

    mask = command("mask", _mask, "mask heads' attention to the rules, against two controls")
    mask.add_argument(
        "--heads",
        required=True,
        metavar="all|none|DIR",
        help=f"every encoder head, no head, or the look-up heads in {_HEADS}",
    )
    mask.add_argument("--out", metavar="DIR", help=_OUT)
    add_flags(mask, MaskSettings)

    summary = "fine-tune on hidden transformations, mask their heads and read the prefixes"
    add_flags(command("synthetic", _synthetic, summary), SyntheticSettings)

    prefix = command("prefix", _prefix, "show the rule nearest to each vector of a tuned prefix")
    add_rule_flag(prefix, "a true rule, to score against")
    prefix.add_argument("--out", metavar="DIR", help="the folder for numbers and the figure")

    tasks = command("tasks", _tasks, "mask all look-up heads in the models of step-eval run")
    tasks.add_argument("runs", nargs="+", metavar="DIR", help="results of run --keep-models")
    add_flags(tasks, RealTaskSettings)

    show = command("show", _show, "write a page that shows where each head looks in one sentence")
    sentence = show.add_mutually_exclusive_group(required=True)
    sentence.add_argument("--text", metavar="SENTENCE", help="English, for the embedded parser")
    sentence.add_argument("--trees", nargs="+", metavar="INPUT", help=_TREES)
    show.add_argument(
        "--sentence", type=int, default=1, metavar="N", help="which of --trees (default: 1)"
    )
    add_rule_flag(show, "a rule for a pre-trained model")
    show.add_argument("--heads", metavar="DIR", help=f"{_HEADS}, to mark and mask them")
    show.add_argument("--out", required=True, metavar="FILE", help="the page: inside.html")
    show.add_argument("--overwrite", action="store_true", help="replace a page of another kind")
    show.add_argument("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N")


def _find(flags: argparse.Namespace) -> "AnyResult":
    settings = from_flags(FindSettings, flags)
    from step_eval.heads.find import find_heads

    return find_heads(flags.model, flags.trees, flags.out, settings)


def _mask(flags: argparse.Namespace) -> "AnyResult":
    settings = from_flags(MaskSettings, flags)
    from step_eval.heads.masking import mask_heads

    return mask_heads(flags.model, flags.trees, flags.heads, flags.out, settings)


def _synthetic(flags: argparse.Namespace) -> "AnyResult":
    settings = from_flags(SyntheticSettings, flags)
    from step_eval.heads.synthetic import synthetic_tasks

    return synthetic_tasks(flags.model, flags.trees, flags.heads, flags.out, settings)


def _prefix(flags: argparse.Namespace) -> "AnyResult":
    rules = _rules(flags)
    from step_eval.heads.prefix import read_prefix

    return read_prefix(flags.model, rules, flags.out)


def _tasks(flags: argparse.Namespace) -> "AnyResult":
    settings = from_flags(RealTaskSettings, flags)
    from step_eval.heads.real_tasks import mask_real_tasks

    return mask_real_tasks(flags.runs, flags.heads, flags.out, settings)


def _show(flags: argparse.Namespace) -> "AnyResult":
    rules = _rules(flags)
    from step_eval.heads.show import nth_tree, parse_sentence, show_sentence

    tree = nth_tree(flags.trees, flags.sentence) if flags.trees else parse_sentence(flags.text)
    options = {"device": flags.device, "overwrite": flags.overwrite}
    return show_sentence(flags.model, tree, rules, flags.out, flags.heads, **options)


def _rules(flags: argparse.Namespace) -> dict[str, str]:
    from step_trainer.analysis import read_card

    return parse_rules(flags.rule, read_card(flags.model).operations or None)


def _print(result: "AnyResult", as_json: bool) -> None:
    from step_eval.heads.presentation.sections import section_of
    from step_eval.report.section import Table
    from step_eval.report.table_formats import to_markdown

    if as_json:
        print(msgspec.json.encode(result).decode())
        return
    blocks = section_of(result).blocks
    print(*(to_markdown([b]).rstrip() if isinstance(b, Table) else b for b in blocks), sep="\n\n")
