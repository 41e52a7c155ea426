"""`export`: a folder that stock transformers runs, without our code or remote code."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import ModelCardData, RepoCard
from tokenizers import Tokenizer
from transformers.models.auto.tokenization_auto import MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS

from step_datagen import StepError
from step_datagen.batches.instructions import instruction
from step_datagen.storage.folder import Folder
from step_datagen.storage.local_files import copy_permissions, raising_os_errors
from step_datagen.storage.ownership import text_marker
from step_datagen.storage.staging import staged_folder
from step_datagen.storage.uploading import require_repository_name, upload
from step_datagen.tokens.exported_tokenizer import (
    Surroundings,
    write_tokenizer,
)
from step_trainer.hub.loading import load
from step_trainer.hub.names import BUNDLED
from step_trainer.hub.prefix_rows import append_prefix
from step_trainer.model import Model, no_progress_bars
from step_trainer.stock.lora import merge_adapters

_PROBE = "The  {cat} &#60; sleeps ."
_APACHE_LICENCE = "LICENSE-APACHE-2.0.txt"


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
    if push:
        require_repository_name(push)
    folder, rules = Path(os.path.abspath(out)), rules or {}
    with staged_folder(out, _is_export, overwrite=overwrite, last="config.json") as staging:
        model = model.copy().cpu() if isinstance(model, Model) else load(model, "cpu")
        if model.card.kind == "step" and not (model.card.finetuned or rules):
            raise StepError(
                "an export has one fixed task, and this model is only pre-trained. "
                "Fine-tune it, or give the task as --rule REL=OP."
            )
        _write_model_card(model, staging, push or folder.name, rules)
        with raising_os_errors():
            _write(model, rules, staging)
        files = [folder / file.name for file in sorted(staging.iterdir())]
    if push:
        upload(files, push)


def _is_export(folder: Folder) -> bool:
    # The config alone is no proof: it is copied into each model that is trained from an export.
    has_card = text_marker("README.md", "Trained with the STEP toolkit")
    return has_card(folder) and text_marker("config.json", '"step_export"')(folder)


@torch.no_grad()
def _write(model: Model, rules: Mapping[str, str], folder: Path) -> None:
    network, frame = model.network, model.backbone().frame
    rule_ids, task_ids = instruction(model.card, model.tokenizer, rules)
    vectors = model.rule_vectors(torch.tensor(rule_ids)) if rule_ids else model.prefix
    merge_adapters(network)
    prefix_ids = [] if vectors is None else append_prefix(network, vectors)
    pad_id = _write_tokenizer(model, folder, prefix_ids, task_ids)
    make_settings: Any = transformers.GenerationConfig
    network.generation_config = make_settings(
        max_new_tokens=min(model.default_limit, model.backbone().longest_target(0) // 2),
        eos_token_id=model.tokenizer.eos_id,
        pad_token_id=pad_id,
        decoder_start_token_id=getattr(network.config, "decoder_start_token_id", None),
        forced_bos_token_id=frame.start if network.config.is_encoder_decoder else None,
        suppress_tokens=prefix_ids or None,
        # They are never the likeliest, but would take a share of each beam's probability.
        renormalize_logits=True,
    )
    network.config.step_export, network.config.task_specific_params = True, None
    with no_progress_bars():
        network.save_pretrained(folder)
    copy_permissions(folder / "config.json", folder.glob("*.safetensors"))
    ours = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(_PROBE).ids
    if transformers.AutoTokenizer.from_pretrained(folder)(_PROBE).input_ids != ours:
        raise StepError("transformers rebuilds this family's tokenizer: the export would be wrong")


def _write_tokenizer(model: Model, folder: Path, prefix_ids: list[int], task_ids: list[int]) -> int:
    config, rows = model.network.config, model.network.get_input_embeddings().num_embeddings
    settings: dict[str, Any] = {"padding_side": "right" if config.is_encoder_decoder else "left"}
    if config.model_type in MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS:
        # These families ignore `tokenizer_class`, unless there is such an entry. It names no code.
        settings["auto_map"] = {"AutoTokenizer": [None, None]}
    around = Surroundings(*model.backbone().frame, prefix_ids, task_ids)
    return write_tokenizer(folder, model.codec, model.card.escaped, rows, around, settings)


def _write_model_card(model: Model, folder: Path, name: str, rules: Mapping[str, str]) -> None:
    """Write README.md, and any licence that it refers to."""
    base, credit = model.card.base, ""
    header = ModelCardData(library_name="transformers", tags=["step", "syntax"])
    if base == BUNDLED.name:
        header.license, header.base_model = "cc-by-sa-4.0", "google-t5/t5-small"
        credit = (BUNDLED / "LICENSE.md").read_text(encoding="utf-8").partition("## Credit")[2]
        shutil.copyfile(BUNDLED / _APACHE_LICENCE, folder / _APACHE_LICENCE)
    elif base and "/" in base:
        header.base_model = base
    is_seq2seq = model.network.config.is_encoder_decoder
    RepoCard.from_template(
        header,
        str(Path(__file__).with_name("model_card.jinja")),
        card=model.card,
        name=name,
        quoted_name=json.dumps(name),
        loader="AutoModelForSeq2SeqLM" if is_seq2seq else "AutoModelForCausalLM",
        rules=rules,
        credit=credit.strip(),
    ).save(folder / "README.md")
