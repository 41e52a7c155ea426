"""Writing a model's folder: the network or LoRA's updates, our vectors, and last the card."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.torch
import torch
from torch import Tensor

from step_datagen.storage import (
    CHECKSUMS_FILE,
    copy_permissions,
    json_marker,
    staged_folder,
    write_checksums,
)
from step_trainer.formats.checkpoint_folder import CARD_FILE
from step_trainer.formats.model_card import ADAPTERS_FILE, VECTORS_FILE, ModelCard


class _CardMarker(msgspec.Struct):
    """What every card has, and a user's own file of that name has not."""

    version: int
    kind: Literal["plain", "step", "simple-step", "dep-parse"]
    finetuned: bool


def save_model(folder: str | os.PathLike[str], write: Callable[[Path], None]) -> None:
    """Put the files that `write` makes into a folder that is new, empty or a model of ours."""
    if not is_writing_process():
        return
    is_ours = json_marker(CARD_FILE, _CardMarker)
    with staged_folder(folder, is_ours, overwrite=True, last=CARD_FILE) as staging:
        write(staging)


def is_writing_process() -> bool:
    """Of the processes that train together, transformers writes only in the first."""
    return not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0


def write_network(
    folder: Path, network: Any, state: Mapping[str, Tensor], tokenizer_files: Mapping[str, bytes]
) -> list[Path]:
    """Write what transformers opens. Returns the files of weights."""
    folder.mkdir(parents=True, exist_ok=True)
    with no_progress_bars():
        network.save_pretrained(folder, state_dict=state)
    for name, content in tokenizer_files.items():
        (folder / name).write_bytes(content)
    return list(folder.glob("model*.safetensors"))


def write_adapters(folder: Path, weights: dict[str, Tensor]) -> list[Path]:
    """Write LoRA's updates. Returns the files of weights."""
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(weights, folder / ADAPTERS_FILE)
    return [folder / ADAPTERS_FILE]


def write_vectors_and_card(
    folder: Path, vectors: Mapping[str, Tensor], card: ModelCard, weights: Sequence[Path]
) -> None:
    """Complete a folder that has the network in the files `weights`."""
    tensors = {name: vector.detach().contiguous() for name, vector in vectors.items()}
    safetensors.torch.save_file(tensors, folder / VECTORS_FILE)
    tensor_files = [*weights, folder / VECTORS_FILE]
    write_checksums(folder, tensor_files)
    copy_permissions(folder / CHECKSUMS_FILE, tensor_files)
    (folder / CARD_FILE).write_bytes(msgspec.json.encode(card))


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
