"""A network with the vectors that stand before its input: rule embeddings, or a tuned prefix."""

import copy
import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from step_datagen import TextEncoder
from step_trainer import hardware
from step_trainer.backbone import Backbone, Setup
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import MicroBatch, collate
from step_trainer.data.pairs import encode_text
from step_trainer.data.text_codec import TextCodec
from step_trainer.decoding import predicting
from step_trainer.decoding.answering import answer_texts
from step_trainer.decoding.answers import Answer, Prediction, warn_of_losses
from step_trainer.decoding.instructions import rule_ids_of
from step_trainer.decoding.searches import Hypothesis
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.flat_weights import state_on_cpu
from step_trainer.formats import saving
from step_trainer.formats.model_card import ModelCard, RuleIds
from step_trainer.settings import Preset
from step_trainer.stock.lora import is_adapter
from step_trainer.t5.packed import PackedT5, is_t5
from step_trainer.tagging import Tagger


class Model(nn.Module):
    """A network with its tokenizer and prefix.

    `predict`, `predict_n_best`, `answer`, `save`, `network` and `t5` are public.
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
        self.t5 = network
        self.card = card
        self.tokenizer = tokenizer
        self.codec = TextCodec(tokenizer)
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
        self, lines: Iterable[str], rules: Mapping[str, str] | None = None, **settings: Any
    ) -> list[str]:
        """One output for each text. It warns of each that may lack text. Else as `answer`."""
        return [best.output for best, *_ in self.predict_n_best(lines, rules, **settings)]

    def predict_n_best(
        self, lines: Iterable[str], rules: Mapping[str, str] | None = None, **settings: Any
    ) -> list[list[Prediction]]:
        """Up to `n_best=1` outputs for each text, with their probabilities. Else as `predict`."""
        answers = self.answer(lines, rules, **settings)
        warn_of_losses(answers)
        return [list(answer.n_best) for answer in answers]

    def answer(
        self,
        texts: Iterable[str] | Mapping[str, str],
        rules: Mapping[str, str] | None = None,
        **settings: Any,
    ) -> list[Answer]:
        """All that the model has to say about each text, and about each of its sentences.

        In a mapping, the texts' keys are the names by which messages call them.
        `rules` maps relations to operations, for a pre-trained STEP model. Simple STEP takes one
        rule, for the relation `all`. `settings` are the flags of `step-train predict`: `beams`,
        `n_best`, `max_tokens`, `precision`, `by_sentence` and `split_words`.
        """
        if isinstance(texts, str):
            raise TypeError("predict takes a list of texts, not one string")
        if not isinstance(texts, Mapping):
            texts = {f"input {number}": text for number, text in enumerate(texts, 1)}
        return answer_texts(self, texts, rules or {}, DecodeSettings(**settings))

    def predict_ids(self, inputs: Sequence[EncodedExample], **settings: Any) -> list[list[int]]:
        """Each input's output. It ends in end-of-sequence, unless it reached the limit."""
        return [found[0].ids for found in self.decode(inputs, DecodeSettings(**settings))]

    def decode(
        self, inputs: Sequence[EncodedExample], settings: DecodeSettings
    ) -> list[list[Hypothesis]]:
        """Each input's hypotheses, the best first."""
        return predicting.decode(self, inputs, settings)

    def length_limits(
        self, backbone: Backbone, inputs: Sequence[EncodedExample], max_tokens: int | None
    ) -> list[int]:
        """The most tokens of each output: as asked or by default, and as the network allows."""
        return predicting.length_limits(self, backbone, inputs, max_tokens)

    def encode(self, text: str, place: str) -> list[int]:
        """`codec.encode`, which refuses a text that is too long, and names it by `place`."""
        return encode_text(self.codec, text, place, self.card.escaped)

    def rule_ids(self, rules: Mapping[str, str]) -> RuleIds:
        """(relation id, operation id) for each rule, in the order that pre-training used."""
        return rule_ids_of(self.card, rules)

    def rule_vectors(self, rule_ids: Tensor) -> Tensor:
        """STEP's prefix: for each rule, its relation's embedding plus its operation's."""
        relation_ids, operation_ids = rule_ids.unbind(1)
        relation_embeddings, operation_embeddings = self.rule_embeddings
        relations = functional.embedding(relation_ids, relation_embeddings)
        return relations + functional.embedding(operation_ids, operation_embeddings)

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
        """What a backbone needs of this model."""
        if self.tokenizer:
            eos_id = self.tokenizer.eos_id
            newline_id = self.tokenizer.vocabulary.newline_id
        else:  # Tests and benchmarks make models that have no tokenizer.
            eos_id = self.network.config.eos_token_id
            newline_id = None
        vectors = self._prefix_vectors
        return Setup(self.network, vectors, dtype, dropout, compiled, eos_id, newline_id)

    def adapter_weights(self) -> dict[str, Tensor]:
        """What a model with adapters stores of its network."""
        assert self.card.adapters is not None
        has_embeddings = self.card.adapters.embeddings
        embeddings = self.backbone().token_embeddings.weight if has_embeddings else None
        return {
            name: weight.detach()
            for name, weight in self.network.named_parameters()
            if is_adapter(name) or weight is embeddings
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `load` opens, and that transformers opens unless it is LoRA's.

        The folder is new or empty, or holds a model of this toolkit, which is then replaced.
        """
        saving.save_model(folder, self.write)
        self.note_saved_in(folder)

    def note_saved_in(self, folder: str | os.PathLike[str]) -> None:
        """`folder` now has the network's weights, unless it holds only LoRA's updates."""
        if not self.card.adapters:
            self.weights_path = os.path.abspath(folder)

    @hardware.reporting_out_of_memory("saving the model")
    def write(self, folder: Path) -> None:
        """Write the model's files into a folder that is known to be ours."""
        if not saving.is_writing_process():
            return
        if self.card.adapters:
            weights = saving.write_adapters(folder, self.adapter_weights())
        else:
            state = state_on_cpu(self.network)
            weights = saving.write_network(folder, self.network, state, self._tokenizer_files)
        self.save_vectors_and_card(folder, weights)

    def save_vectors_and_card(self, folder: Path, weights: Sequence[Path]) -> None:
        """Complete a folder that has the network in the files `weights`."""
        vectors = dict(self.named_parameters(recurse=False))
        saving.write_vectors_and_card(folder, vectors, self.card, weights)

    def copy(self) -> "Model":
        """A copy with weights of its own. It shares the parts that never change."""
        shared = self.tokenizer, self.codec, self.card
        return copy.deepcopy(self, {id(part): part for part in shared})

    def fingerprint(self) -> str:
        """A short hash of all the weights."""
        return fingerprint_of(self)

    def _prefix_vectors(self, micro: MicroBatch) -> Tensor | None:
        """The prefixes of all the micro-batch's examples, end to end."""
        if self.prefix is not None:
            examples = len(micro.source.real)
            return self.prefix.repeat(examples, 1)
        return self.rule_vectors(micro.rule_ids) if len(micro.rule_ids) else None


def fingerprint_of(module: nn.Module) -> str:
    """A short hash of all the weights."""
    digest = hashlib.sha256()
    for parameter in module.parameters():
        digest.update(parameter.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:16]
