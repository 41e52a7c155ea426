"""A network with the vectors that stand before its input: rule embeddings, or a tuned prefix."""

import copy
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from step_datagen import Instances, StepError, TextEncoder
from step_datagen.console.flags import validate
from step_datagen.console.progress import Interval
from step_datagen.console.setting_types import Precision, Preset
from step_trainer.backbones import decoding
from step_trainer.backbones.adapters import is_adapter
from step_trainer.backbones.backbone import Backbone, Setup
from step_trainer.backbones.families import is_t5, make_backbone
from step_trainer.backbones.hardware import DTYPES, choose_precision, halving_on_out_of_memory
from step_trainer.data.examples import EncodedExample, MicroBatch, collate
from step_trainer.model.card import (
    ADAPTERS_FILE,
    CARD_FILE,
    VECTORS_FILE,
    ModelCard,
    RuleIds,
)
from step_trainer.model.checksums import CHECKSUMS_FILE, fingerprint_of, write_checksums
from step_trainer.model.instructions import instruction, rule_ids_of
from step_trainer.model.permissions import copy_permissions
from step_trainer.model.text_codec import TextCodec
from step_trainer.settings import DecodeSettings

LONGEST_TEXT = 4096
"""In tokens. Attention's memory grows with the square of this."""

_VECTORS = ("relation_embeddings", "operation_embeddings", "prefix")
_LEAST_DEFAULT_LIMIT = 256

log = logging.getLogger(__name__)


class Model(nn.Module):
    """A network with its tokenizer and prefix. `predict`, `save`, `network` and `t5` are public."""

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
        self.preset: Preset = "auto"
        """The memory that decoding keeps to."""
        self.home: str | None = None
        """The name or folder that has the network's present weights, adapters aside."""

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
        if isinstance(lines, str):
            raise TypeError("predict takes a list of lines, not one string")
        settings = DecodeSettings(beams=beams, max_tokens=max_tokens, precision=precision)
        places = [f"input {number}" for number in range(1, len(lines) + 1)]
        return self.predict_placed(lines, places, rules or {}, settings)

    def predict_placed(
        self,
        lines: Sequence[str],
        places: Sequence[str],
        rules: Mapping[str, str],
        settings: DecodeSettings,
    ) -> list[str]:
        """`predict`, whose messages name each line by its entry in `places`."""
        rule_ids, task_ids = instruction(self.card, self.tokenizer, rules)
        inputs = [
            EncodedExample(rule_ids, task_ids + self.encode(line, place))
            for line, place in zip(lines, places, strict=True)
        ]
        outputs = self.predict_ids(inputs, **msgspec.structs.asdict(settings))
        if cut := [places[n] for n, ids in enumerate(outputs) if ids[-1] != self.tokenizer.eos_id]:
            log.warning(
                "%d of %d outputs were cut at the length limit (--max-tokens), first that of %s",
                len(cut),
                len(outputs),
                cut[0],
            )
        return [self.codec.decode(ids) for ids in outputs]

    @torch.no_grad()
    def predict_ids(
        self,
        inputs: Sequence[EncodedExample],
        *,
        beams: int = 1,
        max_tokens: int | None = None,
        precision: Precision = "fp32",
    ) -> list[list[int]]:
        """Decode each input. An output ends in end-of-sequence, unless it reached the limit."""
        validate(DecodeSettings(beams=beams, max_tokens=max_tokens, precision=precision))
        backbone = self.backbone(DTYPES[choose_precision(precision, self.device)])
        limits = self.length_limits(backbone, inputs, max_tokens)
        sources = [example.lengths(self.prefix_length)[0] for example in inputs]
        lengths = list(zip(sources, limits, strict=True))
        outputs: dict[int, list[int]] = {}
        progress = Interval()

        def decode(batch: Sequence[int]) -> list[list[int]]:
            micro = self.collate([inputs[n] for n in batch]).to(self.device)
            batch_limits = [limits[n] for n in batch]
            decoder = backbone.decoder(micro, beams, max(batch_limits))
            if beams == 1:
                return decoding.greedy(decoder, batch_limits)
            return decoding.beam_search(decoder, batch_limits, beams)

        held = sum(p.nbytes * (1 if p.grad is None else 2) for p in self.parameters())
        room = decoding.cache_bytes(self.device, self.preset, held)
        for batch in decoding.decoding_batches(backbone, self.device, lengths, beams, room):
            found = halving_on_out_of_memory(decode, batch, "decoding")
            outputs.update(zip(batch, found, strict=True))
            if progress.due():
                log.info("decoded %d of %d", len(outputs), len(inputs))
        return [outputs[n] for n in range(len(inputs))]

    def length_limits(
        self, backbone: Backbone, inputs: Sequence[EncodedExample], max_tokens: int | None
    ) -> list[int]:
        """The most tokens of each output: as asked or by default, and as the network allows."""
        limits = []
        for example in inputs:
            positions = example.lengths(self.prefix_length)[0]
            if not (room := backbone.longest_target(positions)):
                raise StepError(
                    f"an input of {positions} tokens leaves the model no position for its output "
                    f"({self.codec.decode(example.source_ids)[:40]!r}...). Split it up."
                )
            usual = max(self.default_limit, 2 * len(example.source_ids))
            limits.append(min(max_tokens or usual, room))
        return limits

    @property
    def default_limit(self) -> int:
        """The most tokens of a short input's output, unless the caller sets a limit."""
        return max(_LEAST_DEFAULT_LIMIT, 2 * self.card.longest_target)

    def encode(self, text: str, place: str) -> list[int]:
        """`codec.encode`, which refuses a text that is too long, and names it by `place`."""
        if len(text) > 64 * LONGEST_TEXT or len(ids := self.codec.encode(text)) > LONGEST_TEXT:
            raise StepError(
                f"{place} has more than {LONGEST_TEXT} tokens ({text[:40]!r}...). Split it up."
            )
        return ids

    def rule_ids(self, rules: Mapping[str, str]) -> RuleIds:
        """(relation id, operation id) for each rule, in the order that pre-training used."""
        return rule_ids_of(self.card, rules)

    def rule_vectors(self, rule_ids: Tensor) -> Tensor:
        assert self.relation_embeddings is not None and self.operation_embeddings is not None
        relations = functional.embedding(rule_ids[:, 0], self.relation_embeddings)
        return relations + functional.embedding(rule_ids[:, 1], self.operation_embeddings)

    def collate(self, examples: Sequence[EncodedExample]) -> MicroBatch:
        return collate(examples, self.prefix_length)

    def backbone(
        self,
        dtype: torch.dtype = torch.float32,
        dropout: float | None = 0.0,
        compiled: bool = False,
    ) -> Backbone:
        """What runs the network with its present weights. A `dropout` of None is its own."""
        return make_backbone(self.setup(dtype, dropout, compiled), self.card.adapters is not None)

    def setup(
        self,
        dtype: torch.dtype = torch.float32,
        dropout: float | None = 0.0,
        compiled: bool = False,
    ) -> Setup:
        tokens: tuple[int, int | None] = self.network.config.eos_token_id, None
        if self.tokenizer:
            tokens = self.tokenizer.eos_id, self.tokenizer.vocabulary.newline_id
        return Setup(self.network, self._prefix_vectors, dtype, dropout, compiled, *tokens)

    def embedding_unit(self, in_t5: float) -> float:
        """1 for T5. For others, their token embeddings' standard deviation over `in_t5`."""
        tokens = self.backbone().token_embeddings.weight.detach()
        return 1.0 if is_t5(self.network) else float(tokens.std()) / in_t5

    def adapter_weights(self) -> dict[str, Tensor]:
        """What a model with adapters stores of its network."""
        assert self.card.adapters is not None
        tokens = self.card.adapters.embeddings and self.backbone().token_embeddings.weight
        named = self.network.named_parameters()
        return {name: w.detach() for name, w in named if is_adapter(name) or w is tokens}

    def require_tokenizer_of(self, instances: Instances) -> None:
        """Refuse data that was made with another tokenizer than this model's."""
        if instances.tokenizer_fingerprint != self.tokenizer.fingerprint:
            raise StepError(
                f"the {instances.objective} data was made with the tokenizer of "
                f"{instances.tokenizer_name}, and the model has another. Generate the data again, "
                "with --tokenizer naming the model."
            )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load` opens, and that transformers opens unless it is LoRA's."""
        if torch.distributed.is_initialized() and torch.distributed.get_rank():
            return  # transformers writes only in the first process of a group.
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        if self.card.adapters:
            safetensors.torch.save_file(self.adapter_weights(), folder / ADAPTERS_FILE)
        else:
            with no_progress_bars():
                self.network.save_pretrained(folder)
            for name, content in self._tokenizer_files.items():
                (folder / name).write_bytes(content)
            self.home = os.path.abspath(folder)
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


@contextmanager
def no_progress_bars() -> Iterator[None]:
    """Hide the bars that transformers shows while it loads or saves."""
    bars: Any = transformers.utils.logging
    shown = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            bars.enable_progress_bar()
