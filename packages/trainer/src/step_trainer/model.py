"""A network with the vectors that stand before its input: rule embeddings, or a tuned prefix."""

import copy
import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from step_datagen import EncodedExample, RuleIds, TextEncoder
from step_datagen.console import Interval, Precision, Preset, validate
from step_datagen.storage import CHECKSUMS_FILE, copy_permissions, write_checksums
from step_trainer import hardware
from step_trainer.backbone import Backbone, Setup
from step_trainer.data.micro_batches import MicroBatch, collate
from step_trainer.data.pairs import encode_text
from step_trainer.data.text_codec import TextCodec
from step_trainer.decoding import predicting
from step_trainer.decoding.answers import Prediction
from step_trainer.decoding.drafts import Drafter
from step_trainer.decoding.instructions import (
    decode_outputs,
    encode_inputs,
    output_limits,
    rule_ids_of,
)
from step_trainer.decoding.searches import Hypothesis
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.flat_weights import state_on_cpu
from step_trainer.formats.checkpoint_folder import CARD_FILE
from step_trainer.formats.model_card import ADAPTERS_FILE, VECTORS_FILE, ModelCard
from step_trainer.stock.lora import is_adapter
from step_trainer.t5.packed import PackedT5, is_t5
from step_trainer.tagging import Tagger

_VECTORS = ("relation_embeddings", "operation_embeddings", "prefix")

log = logging.getLogger(__name__)


class Model(nn.Module):
    """A network with its tokenizer and prefix.

    `predict`, `predict_n_best`, `save`, `network` and `t5` are public.
    """

    def __init__(
        self,
        network: Any,
        tokenizer: TextEncoder,
        tokenizer_files: dict[str, bytes],
        card: ModelCard,
    ) -> None:
        super().__init__()
        # Checkpoints name the parameters after this attribute, whatever the model family.
        self.t5, self.card = network, card
        self.tokenizer, self.codec = tokenizer, TextCodec(tokenizer)
        self._tokenizer_files = tokenizer_files
        self.relation_embeddings: nn.Parameter | None = None
        self.operation_embeddings: nn.Parameter | None = None
        self.prefix: nn.Parameter | None = None
        self.tagger: Tagger | None = None
        """Only while the model is fine-tuned."""
        self.preset: Preset = "auto"
        """The memory that decoding keeps to."""
        self.weights_path: str | None = None
        """The name or folder that has the network's present weights: LoRA's base."""

    @property
    def network(self) -> Any:
        """The transformers model."""
        return self.t5

    @property
    def device(self) -> torch.device:
        device: torch.device = self.network.device
        return device

    @property
    def prefix_length(self) -> int:
        """The number of tuned prefix vectors; 0 without any."""
        return 0 if self.prefix is None else len(self.prefix)

    @property
    def rule_embeddings(self) -> list[nn.Parameter]:
        """Those of the relations and of the operations, if it has them."""
        return [e for e in (self.relation_embeddings, self.operation_embeddings) if e is not None]

    def predict(
        self,
        lines: Sequence[str],
        rules: Mapping[str, str] | None = None,
        *,
        beams: int = 1,
        max_tokens: int | None = None,
        precision: Precision = "fp32",
    ) -> list[str]:
        """One output for each line.

        `rules` maps relations to operations, for a pre-trained STEP model. Simple STEP takes one
        rule, for the relation `all`.
        """
        found = self.predict_n_best(
            lines, rules, beams=beams, max_tokens=max_tokens, precision=precision
        )
        return [predictions[0].output for predictions in found]

    def predict_n_best(
        self, lines: Sequence[str], rules: Mapping[str, str] | None = None, **settings: Any
    ) -> list[list[Prediction]]:
        """Up to `n_best=1` outputs for each line, with their probabilities. Else as `predict`."""
        if isinstance(lines, str):
            raise TypeError("predict takes a list of lines, not one string")
        placed = {f"input {number}": line for number, line in enumerate(lines, 1)}
        return self.predict_placed(placed, rules or {}, DecodeSettings(**settings))

    def predict_placed(
        self, lines: Mapping[str, str], rules: Mapping[str, str], settings: DecodeSettings
    ) -> list[list[Prediction]]:
        """`predict_n_best` for lines that are keyed by their places, which messages then name."""
        found = self.decode(encode_inputs(self.card, self.codec, lines, rules), settings)
        return decode_outputs(self.codec, list(lines), found, settings.n_best or 1)

    def predict_ids(self, inputs: Sequence[EncodedExample], **settings: Any) -> list[list[int]]:
        """Each input's output. It ends in end-of-sequence, unless it reached the limit."""
        return [found[0].ids for found in self.decode(inputs, DecodeSettings(**settings))]

    @torch.no_grad()
    @hardware.reporting_out_of_memory("decoding")
    def decode(
        self, inputs: Sequence[EncodedExample], settings: DecodeSettings
    ) -> list[list[Hypothesis]]:
        """Each input's hypotheses, the best first."""
        settings = validate(settings)
        precision = hardware.choose_precision(settings.precision, self.device)
        backbone = self.backbone(hardware.DTYPES[precision])
        limits = self.length_limits(backbone, inputs, settings.max_tokens)
        sources = [example.lengths(self.prefix_length)[0] for example in inputs]
        lengths = list(zip(sources, limits, strict=True))
        beams = max(settings.beams, settings.n_best or 1)
        drafter = Drafter(self.card.draft_rules, backbone.token_embeddings.num_embeddings)
        outputs: dict[int, list[Hypothesis]] = {}
        progress = Interval()

        def search(batch: Sequence[int]) -> list[list[Hypothesis]]:
            examples, batch_limits = [inputs[n] for n in batch], [limits[n] for n in batch]
            micro = self.collate(examples).to(self.device)
            decoder = backbone.decoder(micro, beams, max(batch_limits))
            if beams > 1:
                return predicting.beam_search(decoder, batch_limits, beams)
            return [[best] for best in predicting.greedy(decoder, examples, batch_limits, drafter)]

        held = sum(p.nbytes * (1 if p.grad is None else 2) for p in self.parameters())
        room = predicting.cache_bytes(self.device, self.preset, held)
        for batch in predicting.decoding_batches(backbone, self.device, lengths, beams, room):
            with hardware.without_cudnn_attention():
                found = hardware.halving_on_out_of_memory(search, batch, "decoding")
            outputs.update(zip(batch, found, strict=True))
            if progress.due():
                log.info("decoded %d of %d", len(outputs), len(inputs))
        return [outputs[n] for n in range(len(inputs))]

    def length_limits(
        self, backbone: Backbone, inputs: Sequence[EncodedExample], max_tokens: int | None
    ) -> list[int]:
        """The most tokens of each output: as asked or by default, and as the network allows."""
        rooms = [backbone.longest_target(e.lengths(self.prefix_length)[0]) for e in inputs]
        return output_limits(self.codec, inputs, rooms, max_tokens, self.card.default_limit)

    def encode(self, text: str, place: str) -> list[int]:
        """`codec.encode`, which refuses a text that is too long, and names it by `place`."""
        return encode_text(self.codec, text, place, self.card.escaped)

    def rule_ids(self, rules: Mapping[str, str]) -> RuleIds:
        """(relation id, operation id) for each rule, in the order that pre-training used."""
        return rule_ids_of(self.card, rules)

    def rule_vectors(self, rule_ids: Tensor) -> Tensor:
        relations, operations = map(functional.embedding, rule_ids.unbind(1), self.rule_embeddings)
        return relations + operations

    def collate(self, examples: Sequence[EncodedExample]) -> MicroBatch:
        return collate(examples, self.prefix_length)

    def backbone(
        self,
        dtype: torch.dtype = torch.float32,
        dropout: float | None = 0.0,
        compiled: bool = False,
    ) -> Backbone:
        """What runs the network with its present weights. A `dropout` of None is its own."""
        if is_t5(self.network) and not self.card.adapters:
            return PackedT5(self.setup(dtype, dropout, compiled))
        from step_trainer.stock.backbones import stock_backbone  # It imports transformers.

        return stock_backbone(self.setup(dtype, dropout, compiled))

    def setup(self, dtype: torch.dtype, dropout: float | None, compiled: bool) -> Setup:
        tokens: tuple[int, int | None] = self.network.config.eos_token_id, None
        if self.tokenizer:
            tokens = self.tokenizer.eos_id, self.tokenizer.vocabulary.newline_id
        return Setup(self.network, self._prefix_vectors, dtype, dropout, compiled, *tokens)

    def adapter_weights(self) -> dict[str, Tensor]:
        """What a model with adapters stores of its network."""
        assert self.card.adapters is not None
        tokens = self.card.adapters.embeddings and self.backbone().token_embeddings.weight
        named = self.network.named_parameters()
        return {name: w.detach() for name, w in named if is_adapter(name) or w is tokens}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load` opens, and that transformers opens unless it is LoRA's."""
        self.write(Path(folder))
        self.note_saved_in(folder)

    def note_saved_in(self, folder: str | os.PathLike[str]) -> None:
        if not self.card.adapters:
            self.weights_path = os.path.abspath(folder)

    @hardware.reporting_out_of_memory("saving the model")
    def write(self, folder: Path) -> None:
        if torch.distributed.is_initialized() and torch.distributed.get_rank():
            return  # transformers writes only in the first process of a group.
        folder.mkdir(parents=True, exist_ok=True)
        if self.card.adapters:
            safetensors.torch.save_file(self.adapter_weights(), folder / ADAPTERS_FILE)
        else:
            with no_progress_bars():
                self.network.save_pretrained(folder, state_dict=state_on_cpu(self.network))
            for name, content in self._tokenizer_files.items():
                (folder / name).write_bytes(content)
        weights = folder.glob(ADAPTERS_FILE if self.card.adapters else "model*.safetensors")
        self.save_vectors_and_card(folder, list(weights))

    def save_vectors_and_card(self, folder: Path, weights: Sequence[Path]) -> None:
        """Complete a folder that has the network in the files `weights`."""
        vectors = {name: getattr(self, name) for name in _VECTORS}
        safetensors.torch.save_file(
            {name: v.detach().contiguous() for name, v in vectors.items() if v is not None},
            folder / VECTORS_FILE,
        )
        tensor_files = [*weights, folder / VECTORS_FILE]
        write_checksums(folder, tensor_files)
        copy_permissions(folder / CHECKSUMS_FILE, tensor_files)
        (folder / CARD_FILE).write_bytes(msgspec.json.encode(self.card))

    def copy(self) -> "Model":
        shared = self.tokenizer, self.codec, self.card
        return copy.deepcopy(self, {id(part): part for part in shared})

    def fingerprint(self) -> str:
        """A short hash of all the weights."""
        return fingerprint_of(self)

    def _prefix_vectors(self, micro: MicroBatch) -> Tensor | None:
        if self.prefix is not None:
            return self.prefix.repeat(len(micro.source.real), 1)
        return self.rule_vectors(micro.rule_ids) if len(micro.rule_ids) else None


def fingerprint_of(module: nn.Module) -> str:
    """A short hash of all the weights."""
    digest = hashlib.sha256()
    for parameter in module.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide the bars that transformers shows while it loads or saves."""
    import transformers

    bars: Any = transformers.utils.logging
    shown = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            bars.enable_progress_bar()
