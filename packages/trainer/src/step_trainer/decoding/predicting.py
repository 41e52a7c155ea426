"""Greedy and beam decoding for any backbone. Inputs that have finished leave the batch."""

import logging
from collections.abc import Iterator, Sequence
from typing import Protocol

import torch
from torch import nn

from step_datagen import StepError
from step_datagen.console import Interval, validate
from step_trainer import hardware
from step_trainer.backbone import Backbone, Decoder, DraftReader
from step_trainer.data.cutting import Shape, split_to_fit
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import collate
from step_trainer.data.text_codec import TextCodec
from step_trainer.decoding.drafts import Drafter
from step_trainer.decoding.searches import BeamSearch, GreedySearch, Hypothesis
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.formats.model_card import ModelCard
from step_trainer.settings import Preset

# Dropping rows copies the cache, so it waits until this share of them has finished.
_FINISHED_SHARE = 0.125
_MOST_ROWS = {"cpu": 128, "cuda": 1024}
# On a CPU, drafts in 128 rows gain nothing in fp32, and 15 to 20% in bf16.
# The number for a GPU is an estimate: its pass is over before the host has drafted for more.
_MOST_DRAFTING_ROWS = {"cpu": 128, "cuda": 32}
_CPU_CACHE_BYTES = 2e9

log = logging.getLogger(__name__)


class Predictor(Protocol):
    """What decoding needs of a `Model`."""

    card: ModelCard
    codec: TextCodec
    preset: Preset

    @property
    def device(self) -> torch.device: ...

    @property
    def prefix_length(self) -> int: ...

    def backbone(self, dtype: torch.dtype) -> Backbone: ...

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def decode(
        self, inputs: Sequence[EncodedExample], settings: DecodeSettings
    ) -> list[list[Hypothesis]]: ...


@torch.no_grad()
@hardware.reporting_out_of_memory("decoding")
def decode(
    model: Predictor, inputs: Sequence[EncodedExample], settings: DecodeSettings
) -> list[list[Hypothesis]]:
    """Each input's hypotheses, the best first."""
    # The precision is that of the settings, even if the caller has switched autocast on.
    with torch.autocast(model.device.type, enabled=False), hardware.without_cudnn_attention():
        return _decode_in_batches(model, inputs, validate(settings))


def _decode_in_batches(
    model: Predictor, inputs: Sequence[EncodedExample], settings: DecodeSettings
) -> list[list[Hypothesis]]:
    precision = hardware.choose_precision(settings.precision, model.device)
    backbone = model.backbone(hardware.DTYPES[precision])
    limits = length_limits(model, backbone, inputs, settings.max_tokens)
    beams = max(settings.beams, settings.n_best or 1)
    drafter = Drafter(model.card.draft_rules, backbone.token_embeddings.num_embeddings)

    def search(batch: Sequence[int]) -> list[list[Hypothesis]]:
        examples = [inputs[number] for number in batch]
        batch_limits = [limits[number] for number in batch]
        micro = collate(examples, model.prefix_length).to(model.device)
        decoder = backbone.decoder(micro, beams, max(batch_limits))
        if beams > 1:
            return beam_search(decoder, batch_limits, beams)
        return [[best] for best in greedy(decoder, examples, batch_limits, drafter)]

    source_positions = [example.lengths(model.prefix_length)[0] for example in inputs]
    lengths = list(zip(source_positions, limits, strict=True))
    room = cache_bytes(model.device, model.preset, _held_bytes(model))
    outputs: dict[int, list[Hypothesis]] = {}
    progress = Interval()
    for batch in decoding_batches(backbone, model.device, lengths, beams, room):
        found = hardware.halving_on_out_of_memory(search, batch, "decoding")
        outputs.update(zip(batch, found, strict=True))
        if progress.due():
            log.info("decoded %d of %d", len(outputs), len(inputs))
    return [outputs[number] for number in range(len(inputs))]


def length_limits(
    model: Predictor, backbone: Backbone, inputs: Sequence[EncodedExample], max_tokens: int | None
) -> list[int]:
    """The most tokens of each output: as asked or by default, and as the network allows."""
    limits = []
    for example in inputs:
        source_positions, _ = example.lengths(model.prefix_length)
        free_positions = backbone.longest_target(source_positions)
        if not free_positions:
            beginning = model.codec.decode(example.source_ids)[:40]
            raise StepError(
                f"an input of {len(example.source_ids)} tokens leaves the model no position for "
                f"its output ({beginning!r}...). Split it up."
            )
        default = max(model.card.default_limit, 2 * len(example.source_ids))
        limits.append(min(max_tokens or default, free_positions))
    return limits


def _held_bytes(model: Predictor) -> int:
    """The memory of the weights, and of their gradients while the model is trained."""
    weights = list(model.parameters())
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    return sum(tensor.nbytes for tensor in weights + gradients)


def cache_bytes(device: torch.device, preset: str, held_bytes: int) -> float:
    """The memory for one batch's cache, beside the `held_bytes` of weights and gradients."""
    if (memory := hardware.tensor_memory(device, preset)) is None:
        return _CPU_CACHE_BYTES
    # Dropping finished rows holds the cache twice for a moment.
    return (memory - held_bytes) / 3


def decoding_batches(
    backbone: Backbone,
    device: torch.device,
    lengths: Sequence[tuple[int, int]],
    beams: int,
    room: float,
) -> Iterator[list[int]]:
    """The inputs' indices, longest first, in batches whose cache fits even if none stops early.

    `lengths` has each input's source positions and its length limit.
    """

    def fits(shape: Shape) -> bool:
        few_enough = shape.examples * beams <= _MOST_ROWS[device.type]
        return few_enough and backbone.decoding_bytes(shape, beams) <= room

    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    return (batch for batch, _ in split_to_fit(order, lengths.__getitem__, fits))


def greedy(
    decoder: Decoder,
    inputs: Sequence[EncodedExample],
    limits: Sequence[int],
    drafter: Drafter | None = None,
) -> list[Hypothesis]:
    """Each input's most likely token at each position, up to its limit."""
    searches = [
        GreedySearch(example.source_ids, limit, start, decoder.eos_id)
        for example, limit, start in zip(inputs, limits, decoder.start.tolist(), strict=True)
    ]
    batch = searches
    reader = decoder if isinstance(decoder, DraftReader) else None
    most_drafting = _MOST_DRAFTING_ROWS[decoder.start.device.type] if reader else 0
    while True:
        drafting = drafter if len(batch) <= most_drafting else None
        proposals = [search.propose(len(batch), drafting) for search in batch]
        if reader:
            logits = reader.read(proposals, [len(search.ids) for search in batch])
        else:
            logits = decoder.step(decoder.start.new_tensor([search.newest for search in batch]))
            logits = logits[[not search.finished for search in batch]]
        log_probabilities, best = logits.log_softmax(-1, dtype=torch.float32).max(-1)
        choices = zip(best.tolist(), log_probabilities.tolist(), strict=True)
        for search in batch:
            search.advance(choices)
        active = [row for row, search in enumerate(batch) if not search.finished]
        if not active:
            return [Hypothesis(search.ids, search.log_probability) for search in searches]
        if len(active) <= (1 - _FINISHED_SHARE) * len(batch):
            rows = decoder.start.new_tensor(active)
            decoder.keep(rows, rows)
            batch = [batch[row] for row in active]


def beam_search(decoder: Decoder, limits: Sequence[int], beams: int) -> list[list[Hypothesis]]:
    """Each input's outputs under beam search, up to its limit, the best first."""
    searches = [BeamSearch(beams, limit, decoder.eos_id, decoder.forced) for limit in limits]
    active = searches
    tokens = decoder.start
    while True:
        totals = decoder.step(tokens).log_softmax(-1, dtype=torch.float32)
        so_far = [beam.log_probability for search in active for beam in search.running]
        totals += totals.new_tensor(so_far)[:, None]
        vocabulary_size = totals.shape[1]
        # Each beam has one way to end, so among twice as many candidates enough go on.
        best = totals.view(len(active), -1).topk(2 * beams)
        kept = []
        rows = []
        for n, search in enumerate(active):
            choices = [divmod(index, vocabulary_size) for index in best.indices[n].tolist()]
            if parents := search.advance(best.values[n].tolist(), choices):
                kept.append(n)
                rows += [n * beams + parent for parent in parents]
        if not kept:
            return [search.ended for search in searches]
        inputs = tokens.new_tensor(kept) if len(kept) < len(active) else None
        decoder.keep(tokens.new_tensor(rows), inputs)
        active = [active[n] for n in kept]
        tokens = tokens.new_tensor([beam.ids[-1] for search in active for beam in search.running])
