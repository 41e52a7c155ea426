"""`export`: a folder that stock transformers runs, without our code or remote code."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import CommitOperationAdd, HfApi
from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]
from torch import Tensor

from step_datagen import StepError
from step_trainer.backbones.adapters import merge_adapters
from step_trainer.model.card import CARD_FILE, checkpoints_in
from step_trainer.model.instructions import instruction
from step_trainer.model.loading import load
from step_trainer.model.model import Model, no_progress_bars
from step_trainer.model.permissions import copy_permissions
from step_trainer.shipping.model_card import model_card
from step_trainer.shipping.stock_tokenizer import require_own_steps, write_tokenizer

log = logging.getLogger(__name__)


def export(
    model: Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    rules: Mapping[str, str] | None = None,
    *,
    push: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `model` to the folder `out`, and upload that to the repository `push` on the Hub.

    The prefix becomes a part of the tokenizer: the tuned one, or that of a pre-trained model's
    `rules`. A repository that does not exist is made private.
    """
    folder = Path(os.path.abspath(out))
    if (folder / CARD_FILE).exists() or checkpoints_in(folder):
        raise StepError(f"{out} holds a model of ours. Choose another --out.")
    if (folder / "config.json").exists() and b'"step_export"' not in (
        folder / "config.json"
    ).read_bytes():
        raise StepError(f"{out} holds a model that is no export of ours. Choose another --out.")
    if folder.exists() and any(folder.iterdir()) and not overwrite:
        raise StepError(f"{out} holds other files. Choose another --out, or pass --overwrite.")
    try:
        validate_repo_id(push or "none")
    except ValueError:
        raise StepError(f"--push {push} names no repository. Write USER/NAME.") from None
    model = model.copy().cpu() if isinstance(model, Model) else load(model, "cpu")
    if model.card.kind == "step" and not (model.card.finetuned or rules):
        raise StepError(
            "an export has one fixed task, and this model is only pre-trained. "
            "Fine-tune it, or give the task as --rule REL=OP."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as staging:
        card = model_card(model, push or folder.name, rules or {})
        Path(staging, "README.md").write_text(card, encoding="utf-8")
        _write(model, rules or {}, Path(staging))
        folder.mkdir(exist_ok=True)
        files = [file.replace(folder / file.name) for file in sorted(Path(staging).iterdir())]
    if push:
        _upload(files, push)


@torch.no_grad()
def _write(model: Model, rules: Mapping[str, str], folder: Path) -> None:
    network, frame = model.network, model.backbone().frame
    rule_ids, task_ids = instruction(model.card, model.tokenizer, rules)
    vectors = model.rule_vectors(torch.tensor(rule_ids)) if rule_ids else model.prefix
    merge_adapters(network)
    prefix_ids = [] if vectors is None else _append_rows(network, vectors)
    rows = network.get_input_embeddings().num_embeddings
    pad_id = write_tokenizer(model, folder, prefix_ids + task_ids, frame, rows)
    make_settings: Any = transformers.GenerationConfig
    network.generation_config = make_settings(
        max_new_tokens=min(model.default_limit, model.backbone().longest_target(0) // 2),
        eos_token_id=model.tokenizer.eos_id,
        pad_token_id=pad_id,
        decoder_start_token_id=getattr(network.config, "decoder_start_token_id", None),
        forced_bos_token_id=frame.start if network.config.is_encoder_decoder else None,
        suppress_tokens=prefix_ids or None,
        # Otherwise the suppressed tokens would take a share of each beam's probability.
        renormalize_logits=True,
    )
    network.config.step_export, network.config.task_specific_params = True, None
    with no_progress_bars():
        network.save_pretrained(folder)
    copy_permissions(folder / "config.json", folder.glob("*.safetensors"))
    require_own_steps(folder)


def _append_rows(network: Any, vectors: Tensor) -> list[int]:
    """Add the vectors to the token embeddings, and return their ids.

    They do not take T5's spare rows, since those have a small share in every softmax.
    """
    tokens, head = network.get_input_embeddings().weight, network.get_output_embeddings()
    first = len(tokens)
    # In place, since `resize_token_embeddings` would tie an output layer that has its own weights.
    if head.weight is not tokens:
        head.weight.data = torch.cat([head.weight, torch.zeros_like(vectors)])
    tokens.data = torch.cat([tokens, vectors])
    for bias in getattr(head, "bias", None), getattr(network, "final_logits_bias", None):
        if bias is not None:
            bias.data = torch.nn.functional.pad(bias, (0, len(vectors)))
    network.config.get_text_config().vocab_size = len(tokens)
    network.get_input_embeddings().num_embeddings = len(tokens)
    return list(range(first, len(tokens)))


def _upload(files: list[Path], repository: str) -> None:
    hub = HfApi()
    try:
        url = hub.create_repo(repository, private=True, exist_ok=True)
        additions = [CommitOperationAdd(file.name, file) for file in files]
        hub.create_commit(url.repo_id, additions, commit_message="Upload the model")
    except Exception as error:  # The hub's errors share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise StepError(
            f"the export is written, but uploading it to {repository} failed ({reason}). "
            "Check `hf auth whoami`, and run this again with --overwrite."
        ) from None
    log.info("uploaded to %s", url)
