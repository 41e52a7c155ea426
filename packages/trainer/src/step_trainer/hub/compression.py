"""Rounding a STEP model's difference from its base, so that it fits into a few megabytes.

Each weight's precision follows its effect on the loss. The error of one column is made up for in
those that are not yet rounded, as in GPTQ (Frantar et al., 2023). Maintainers make the
package's models with `packages/trainer/compress.py`.
"""

import os
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from step_datagen import Instances, StepError
from step_datagen.console import with_progress
from step_datagen.storage import require_same, staged_folder, write_json
from step_trainer import Model, load
from step_trainer.data.examples import EncodedExample
from step_trainer.formats.model_card import BASE_FILE
from step_trainer.formats.model_folder import BASE_VERSION, DIFFERENCE_FILE, Base, read_base
from step_trainer.hub.difference import RoundedMatrix
from step_trainer.model import fingerprint_of

_INSTANCES = 512
_BATCH = 16
_DAMPING = 0.05
"""Keeps precision for inputs that the sample lacks, such as those of a later task."""
_BLOCK = 64
_TRIES = 12
_LEAST_FILL = 0.98


class _Sensitivity(NamedTuple):
    """Sums over the sample's tokens, for one matrix."""

    inputs: Tensor
    """Of the outer product of its input."""
    outputs: Tensor
    """Of the squared gradient at its output."""


def compress(
    model: str | os.PathLike[str],
    base: str,
    data: str | os.PathLike[str] | Sequence[EncodedExample],
    out: str | os.PathLike[str],
    megabytes: float,
) -> None:
    """Store `model`, trained from `base` on instances like `data`, in the folder `out`.

    `data` is a folder of instances, or a sample of them.
    """
    trained = load(model, "cpu")
    original = load(base, "cpu")
    card = trained.card
    if card.kind != "step" or card.adapters or not trained.network.config.is_encoder_decoder:
        raise StepError("only a sequence-to-sequence STEP model without LoRA can be compressed")
    asked = {"model": trained.fingerprint(), "max_mb": megabytes}
    if earlier := read_base(os.fspath(out)):
        require_same(earlier.settings, asked, out)
        return
    if isinstance(data, str | os.PathLike):
        data = [
            EncodedExample(trained.rule_ids(i.rules), i.source_ids, i.target_ids)
            for i in Instances(data).sample("train", _INSTANCES)
        ]
    start = {name: weight.detach() for name, weight in original.network.named_parameters()}
    changed = {
        name: weight.detach()
        for name, weight in trained.network.named_parameters()
        if not weight.equal(start[name])
    }
    sensitivities = _measure(trained, list(changed), data)
    whole = {name: weight for name, weight in changed.items() if name not in sensitivities}
    roundings = {n: _Rounding(changed[n] - start[n], found) for n, found in sensitivities.items()}

    with staged_folder(out, last=DIFFERENCE_FILE) as staging:
        # The small files come first, to see what room they leave. The checksums are redone below.
        trained.save_vectors_and_card(staging, [])
        base_name = original.weights_path or base
        stored_base = Base(BASE_VERSION, base_name, fingerprint_of(original.network), asked)
        write_json(staging / BASE_FILE, stored_base)
        room = int(megabytes * 1e6) - sum(file.stat().st_size for file in staging.iterdir())
        (staging / DIFFERENCE_FILE).write_bytes(_fit(roundings, whole, room))
        trained.save_vectors_and_card(staging, [staging / DIFFERENCE_FILE])


def _measure(
    model: Model, names: Sequence[str], examples: Sequence[EncodedExample]
) -> dict[str, _Sensitivity]:
    """The sensitivity of those of the named weights that are a linear layer's."""
    found: dict[str, _Sensitivity] = {}

    def watch(sums: _Sensitivity, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        def add(gradient: Tensor) -> None:
            # Padding has no gradient.
            rows = inputs[0].detach()[gradient.any(-1)]
            sums.inputs.addmm_(rows.T, rows)
            sums.outputs.add_(gradient.square().sum((0, 1)))

        output.requires_grad_().register_hook(add)  # type: ignore[no-untyped-call]

    for name, layer in model.network.named_modules():
        if isinstance(layer, nn.Linear) and f"{name}.weight" in names:
            outputs, inputs = layer.weight.shape
            found[f"{name}.weight"] = _Sensitivity(
                torch.zeros(inputs, inputs), torch.zeros(outputs)
            )
            layer.register_forward_hook(partial(watch, found[f"{name}.weight"]))
    model.requires_grad_(False)
    tokens = model.network.get_input_embeddings()
    ordered = sorted(examples, key=lambda example: len(example.target_ids))
    batches = [ordered[first : first + _BATCH] for first in range(0, len(ordered), _BATCH)]
    for batch in with_progress(batches, "measure", "batch", len(batches)):
        sources = [
            torch.cat([model.rule_vectors(torch.tensor(rules)), tokens(torch.tensor(source))])
            for rules, source, *_ in batch
        ]
        targets = [torch.tensor(example.target_ids) for example in batch]
        labels = pad_sequence(targets, batch_first=True, padding_value=-100)
        masks = [torch.ones(len(source)) for source in sources]
        passed: Any = model.network(
            inputs_embeds=pad_sequence(sources, batch_first=True),
            attention_mask=pad_sequence(masks, batch_first=True),
            labels=labels,
        )
        (passed.loss * (labels >= 0).sum()).backward()
    return found


class _Rounding:
    """Rounds one matrix. A step of 1 costs about the same loss in every weight of every matrix."""

    def __init__(self, matrix: Tensor, sensitivity: _Sensitivity) -> None:
        inputs, outputs = (sums.double() for sums in sensitivity)
        inputs += torch.diag(_DAMPING * (inputs.diag() + inputs.diag().median()) + 1e-12)
        factor = torch.linalg.cholesky(torch.linalg.inv(inputs), upper=True)
        self._column_scales = factor.diag().float()
        self._row_scales = (outputs + _DAMPING * outputs.mean() + 1e-12).rsqrt().float()
        self._feedback = (factor / factor.diag()).float()
        self.scaled = matrix.T / self._column_scales[:, None] / self._row_scales
        """The transposed matrix, in steps of 1."""

    def round(self, step: float) -> RoundedMatrix:
        rest = self.scaled / step
        codes = torch.empty_like(rest)
        for first in range(0, len(rest), _BLOCK):
            end = min(first + _BLOCK, len(rest))
            for column in range(first, end):
                codes[column] = rest[column].round().clamp(-127, 127)
                rest[column] -= codes[column]
                later = slice(column + 1, end)
                rest[later].addr_(self._feedback[column, later], rest[column], alpha=-1)
            rest[end:].addmm_(self._feedback[first:end, end:].T, rest[first:end], alpha=-1)
        return RoundedMatrix(codes.T.to(torch.int8), self._row_scales * step, self._column_scales)


def _fit(roundings: dict[str, _Rounding], whole: dict[str, Tensor], room: int) -> bytes:
    """The most precise file that was found within `room` bytes."""
    weights = sum(rounding.scaled.numel() for rounding in roundings.values())
    step = float(torch.stack([r.scaled.std() for r in roundings.values()]).median())
    best = b""
    for _ in range(_TRIES):
        stored = _encode_difference({n: r.round(step) for n, r in roundings.items()}, whole)
        if len(best) < len(stored) <= room:
            best = stored
        if len(best) >= _LEAST_FILL * room:
            break
        # A step twice as large saves a bit on each weight, or less.
        step *= 2 ** max(-1, min(1, 8 * (len(stored) - 0.995 * room) / weights))
    if not best:
        raise StepError(f"the model takes {len(stored) / 1e6:.3g} MB at the least. Allow more.")
    return best


def _encode_difference(rounded: dict[str, RoundedMatrix], whole: dict[str, Tensor]) -> bytes:
    """The file for these differences, and for the `whole` tensors that replace the base's."""
    parts = {
        f"{name}/{part}": tensor.contiguous()
        for name, matrix in rounded.items()
        for part, tensor in matrix._asdict().items()
    }
    # The codes are noise, in which a search for repeats only wastes bits.
    packer = zlib.compressobj(wbits=16 + zlib.MAX_WBITS, memLevel=9, strategy=zlib.Z_HUFFMAN_ONLY)
    return packer.compress(safetensors.torch.save(parts | whole)) + packer.flush()
