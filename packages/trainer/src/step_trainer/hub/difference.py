"""A network stored as its rounded difference from a published one, as `step-small` is."""

import gzip
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from step_datagen import StepError
from step_trainer.formats.model_folder import DIFFERENCE_FILE, Base, read_base
from step_trainer.hub.names import locate
from step_trainer.model import fingerprint_of


class RoundedMatrix(NamedTuple):
    """A matrix of small whole numbers, with a scale for each row and for each column."""

    codes: Tensor
    row_scales: Tensor
    column_scales: Tensor

    def values(self) -> Tensor:
        # Nothing is summed, so every processor gives the same bits.
        return self.codes.float().mul_(self.row_scales[:, None]).mul_(self.column_scales)


def tokenizer_name(model: str) -> str:
    """The name or folder that has a model's tokenizer. A difference has its base's."""
    base = read_base(locate(model))
    return tokenizer_name(base.name) if base else model


@torch.no_grad()
def add_difference(network: Any, location: str, base: Base) -> None:
    """Turn the network of `base` into the one that is stored in `location`."""
    with ThreadPoolExecutor(1) as thread:  # Hashing and unpacking take about as long.
        fingerprint = thread.submit(fingerprint_of, network)
        path = Path(location, DIFFERENCE_FILE)
        tensors = safetensors.torch.load(gzip.decompress(path.read_bytes()))
    if fingerprint.result() != base.fingerprint:
        raise StepError(
            f"{Path(location).name} is stored as its difference from {base.name}, but the weights "
            "that were found under that name are not the ones it was made from. If they are in a "
            "folder of yours, move it away. Otherwise delete them from Hugging Face's cache."
        )
    for name, weight in network.named_parameters():
        if name in tensors:
            weight.data = tensors[name]
        elif f"{name}/codes" in tensors:
            # Each matrix takes memory once, and its codes are freed as it is made.
            parts = (tensors.pop(f"{name}/{part}") for part in RoundedMatrix._fields)
            weight.data = RoundedMatrix(*parts).values().add_(weight)
