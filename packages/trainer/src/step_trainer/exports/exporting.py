"""`export`: a folder that stock transformers or CTranslate2 runs, without any code of ours."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from step_datagen import StepError
from step_trainer.decoding.instructions import instruction
from step_trainer.exports.checking import LEAST_PERCENT, Agreement, Check, prepare_check
from step_trainer.exports.ctranslate2_format import convert, require_ctranslate2
from step_trainer.exports.folder import Format, export_folder
from step_trainer.exports.readme import Usage, write_model_card
from step_trainer.exports.snippet import Decoding
from step_trainer.exports.transformers_format import decoding_of, write_for_transformers
from step_trainer.formats.saving import no_progress_bars
from step_trainer.hub.loading import load
from step_trainer.model import Model

log = logging.getLogger(__name__)


def export(
    model: Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    rules: Mapping[str, str] | None = None,
    *,
    format: Format = "transformers",
    check: Sequence[str] | None = None,
    overwrite: bool = False,
) -> Agreement:
    """Write `model` to the folder `out`, and return how many outputs equal `predict`'s.

    The prefix becomes a part of the tokenizer: the tuned one, or that of a pre-trained model's
    `rules`. The outputs are those of the inputs `check`, or else of sentences of our own. If
    fewer than 90% are equal, nothing is written.
    """
    if isinstance(check, str):
        raise TypeError("check takes a list of inputs, not one string")
    rules = rules or {}
    with export_folder(out, format, overwrite) as folder, _quiet_transformers():
        if format != "transformers":
            require_ctranslate2()
        model = model.copy().cpu() if isinstance(model, Model) else load(model, "cpu")
        prefix, task_ids = _fixed_task(model, rules)
        decoding = decoding_of(model)
        added_positions = len(task_ids) + (0 if prefix is None else len(prefix))
        comparison = prepare_check(model, rules, check, added_positions, decoding.max_tokens)

        stock = folder if format == "transformers" else folder / "stock"
        stock.mkdir(exist_ok=True)
        write_for_transformers(model, prefix, task_ids, stock, for_int8=format == "ctranslate2")
        if format != "transformers":
            convert(stock, folder, in_int8=format == "ctranslate2")
        agreement = comparison.run(folder, format, decoding)
        if not agreement.is_enough:
            cure = _cure(format, stock, comparison, decoding)
            raise _disagreement(format, agreement, cure, on_own_sentences=not check)
        log.info("%s", agreement)
        if format != "transformers":
            shutil.rmtree(stock)

        name = os.path.basename(os.path.abspath(out))
        usage = Usage(name, format, rules, decoding, agreement, on_own_sentences=not check)
        write_model_card(folder, model.card, usage)
    return agreement


@torch.no_grad()
def _fixed_task(model: Model, rules: Mapping[str, str]) -> tuple[torch.Tensor | None, list[int]]:
    """The vectors and the token ids that are to stand before every input."""
    if model.card.kind == "step" and not (model.card.finetuned or rules):
        raise StepError(
            "an export has one fixed task, and this model is only pre-trained. "
            "Fine-tune it, or give the task as --rule REL=OP."
        )
    rule_ids, task_ids = instruction(model.card, model.tokenizer, rules)
    prefix = model.rule_vectors(torch.tensor(rule_ids)) if rule_ids else model.prefix
    return prefix, task_ids


def _cure(failed: Format, stock: Path, check: Check, decoding: Decoding) -> str:
    """Name the nearest format that passes the check. `stock` has the export for transformers."""
    if failed == "ctranslate2":
        in_fp32 = stock.with_name("fp32")
        in_fp32.mkdir()
        convert(stock, in_fp32, in_int8=False)
        agreement = check.run(in_fp32, "ctranslate2-fp32", decoding)
        if agreement.is_enough:
            return f"Use --format ctranslate2-fp32, in which {agreement}."
    if failed != "transformers":
        agreement = check.run(stock, "transformers", decoding)
        if agreement.is_enough:
            return f"Use --format transformers, in which {agreement}."
    return "No format is more exact, so run this model with step-train predict."


def _disagreement(
    format: Format, agreement: Agreement, cure: str, on_own_sentences: bool
) -> StepError:
    message = (
        f"in the format {format}, only {agreement}. An export needs {LEAST_PERCENT}%, so "
        f"nothing was written. {cure}"
    )
    if on_own_sentences:
        message += (
            " The inputs were plain English sentences. If this model's are of another kind, "
            "give some with --check FILE."
        )
    return StepError(message)


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Without its bars, and its warning that the output layer has weights of its own."""

    def is_another(record: logging.LogRecord) -> bool:
        return "NOT tie them" not in record.getMessage()

    logger = logging.getLogger("transformers.modeling_utils")
    logger.addFilter(is_another)
    try:
        with no_progress_bars():
            yield
    finally:
        logger.removeFilter(is_another)
