"""`export`: a folder that stock transformers or CTranslate2 runs, without any code of ours."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from transformers.models.auto.tokenization_auto import MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS

from step_datagen import StepError
from step_datagen.storage import copy_permissions
from step_trainer.decoding.instructions import instruction
from step_trainer.exports import ctranslate2_format
from step_trainer.exports.checking import Agreement, compare_outputs, read_dev_sources
from step_trainer.exports.ctranslate2_format import Decoding
from step_trainer.exports.folder import Format, export_folder
from step_trainer.exports.prefix_rows import append_prefix, spread_outliers
from step_trainer.exports.readme import Usage, write_model_card
from step_trainer.exports.tokenizer import Surroundings, write_tokenizer
from step_trainer.formats.saving import no_progress_bars
from step_trainer.hub.loading import load
from step_trainer.hub.names import BUNDLED
from step_trainer.model import Model
from step_trainer.stock.lora import merge_adapters
from step_trainer.t5.packed import is_t5

_PROBE = "The  {cat} &#60; sleeps ."
_BATCH_SIZE = 16


def export(
    model: Model | str | os.PathLike[str],
    out: str | os.PathLike[str],
    rules: Mapping[str, str] | None = None,
    *,
    format: Format = "transformers",
    check: Sequence[str] | None = None,
    push: str | None = None,
    overwrite: bool = False,
) -> Agreement | None:
    """Write `model` to the folder `out`, and upload that to the repository `push` on the Hub.

    The prefix becomes a part of the tokenizer: the tuned one, or that of a pre-trained model's
    `rules`. Returns how many outputs equal `predict`'s, on the inputs `check` or else on dev.
    """
    with export_folder(out, format, push, overwrite) as folder, no_progress_bars():
        sources = check or read_dev_sources(
            model.weights_path if isinstance(model, Model) else model
        )
        model = model.copy().cpu() if isinstance(model, Model) else load(model, "cpu")
        if model.card.kind == "step" and not (model.card.finetuned or rules):
            raise StepError(
                "an export has one fixed task, and this model is only pre-trained. "
                "Fine-tune it, or give the task as --rule REL=OP."
            )
        predicted = model.predict(sources, rules)
        decoding = _write(model, rules or {}, folder, for_int8=format == "ctranslate2")
        if format == "ctranslate2":
            ctranslate2_format.convert(folder)
            outputs = ctranslate2_format.run(folder, sources, decoding) if sources else []
        else:
            outputs = _run_stock(type(model.network), folder, sources) if sources else []
        usage = Usage(format, out, push, rules or {}, decoding, compare_outputs(outputs, predicted))
        write_model_card(folder, model.card, usage, BUNDLED["step-small"])
    return usage.agreement


@torch.no_grad()
def _write(model: Model, rules: Mapping[str, str], folder: Path, for_int8: bool) -> Decoding:
    """Write the export for transformers."""
    network, frame = model.network, model.backbone().frame
    rule_ids, task_ids = instruction(model.card, model.tokenizer, rules)
    vectors = model.rule_vectors(torch.tensor(rule_ids)) if rule_ids else model.prefix
    merge_adapters(network)
    prefix_ids = [] if vectors is None else append_prefix(network, vectors)
    if for_int8 and is_t5(network):
        spread_outliers(network)
    pad_id = _write_tokenizer(model, folder, prefix_ids, task_ids)
    limit = min(model.card.default_limit, model.backbone().longest_target(0) // 2)
    forced = frame.start if network.config.is_encoder_decoder else None
    make_settings: Any = transformers.GenerationConfig
    network.generation_config = make_settings(
        max_new_tokens=limit,
        eos_token_id=model.tokenizer.eos_id,
        pad_token_id=pad_id,
        decoder_start_token_id=getattr(network.config, "decoder_start_token_id", None),
        forced_bos_token_id=forced,
        suppress_tokens=prefix_ids or None,
        # They are never the likeliest, but would take a share of each beam's probability.
        renormalize_logits=True,
    )
    network.config.step_export, network.config.task_specific_params = True, None
    network.save_pretrained(folder)
    copy_permissions(folder / "config.json", folder.glob("*.safetensors"))
    ours = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(_PROBE).ids
    if transformers.AutoTokenizer.from_pretrained(folder)(_PROBE).input_ids != ours:
        raise StepError("transformers rebuilds this family's tokenizer: the export would be wrong")
    token = None if forced is None else model.tokenizer.vocabulary.pieces[forced]
    return Decoding(network.config.is_encoder_decoder, limit, token)


def _write_tokenizer(model: Model, folder: Path, prefix_ids: list[int], task_ids: list[int]) -> int:
    config, rows = model.network.config, model.network.get_input_embeddings().num_embeddings
    settings: dict[str, Any] = {"padding_side": "right" if config.is_encoder_decoder else "left"}
    if config.model_type in MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS:
        # These families ignore `tokenizer_class`, unless there is such an entry. It names no code.
        settings["auto_map"] = {"AutoTokenizer": [None, None]}
    around = Surroundings(*model.backbone().frame, prefix_ids, task_ids)
    return write_tokenizer(folder, model.codec, model.card.escaped, rows, around, settings)


def _run_stock(family: Any, folder: Path, texts: Sequence[str]) -> list[str]:
    """The export's outputs, by the calls that its card shows."""
    network, outputs = family.from_pretrained(folder), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for start in range(0, len(texts), _BATCH_SIZE):
        inputs = tokenizer([*texts[start : start + _BATCH_SIZE]], return_tensors="pt", padding=True)
        prompt = 0 if network.config.is_encoder_decoder else inputs.input_ids.shape[1]
        written = network.generate(**inputs)[:, prompt:]
        outputs += tokenizer.batch_decode(written, skip_special_tokens=True)
    return outputs
