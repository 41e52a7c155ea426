"""Training the network, one resumable epoch at a time."""

import io
from collections.abc import Sequence
from random import Random

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from step_datagen.console.progress import progress_bar
from step_datagen.errors import StepError
from step_datagen.parsers.embedded.model import (
    FORMAT_VERSION,
    LEXICON_FILE,
    MORPHOLOGY_FILE,
    WEIGHTS_FILE,
)
from step_datagen.parsers.embedded.morphology import Tables
from step_datagen.parsers.training.lexicon import build_lexicon
from step_datagen.parsers.training.morphology import learn_morphology
from step_datagen.parsers.training.muon import Muon
from step_datagen.parsers.training.rows import HEAD, IGNORED, RELATION, START, TAG, encode, pack
from step_datagen.parsers.training.torch_network import Scores, TorchNetwork
from step_datagen.parsers.treebank import Sentence
from step_datagen.settings import TrainParserSettings
from step_datagen.storage.folder import Folder

_CHECKPOINT = "checkpoint.pt"
_WORDS_IN_ALL, _FEWEST_EPOCHS, _MOST_EPOCHS = 2_000_000, 20, 100
_MOST_ROWS_IN_A_STEP, _STEPS_IN_AN_EPOCH = 24, 32
_LEARNING_RATE, _TABLE_LEARNING_RATE, _WEIGHT_DECAY = 4e-3, 6e-3, 0.1
_WARM_UP_STEPS, _DECAY_SHARE = 40, 0.7


def train(sentences: Sequence[Sentence], settings: TrainParserSettings, out: Folder) -> None:
    """Leave the last epoch's parser in `out`."""
    words = sum(len(sentence.tree) for sentence in sentences)
    epochs = settings.epochs or max(_FEWEST_EPOCHS, min(_MOST_EPOCHS, _WORDS_IN_ALL // words))
    lexicon, pretrained = build_lexicon(sentences, settings)
    documents, table_rows = encode(sentences, lexicon)
    torch.manual_seed(settings.seed)
    network = TorchNetwork(settings.width, lexicon, pretrained, table_rows)
    optimizers = _optimizers(network)
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimizers]
    done = _restore(parts, out)
    with progress_bar("train", "epoch", epochs, done) as bar:
        for epoch in range(done, epochs):
            torch.manual_seed(seed := settings.seed * _WORDS_IN_ALL + epoch)
            loss = _train_epoch(network, optimizers, pack(documents, Random(seed)), epoch, epochs)
            torch.save((epoch + 1, [part.state_dict() for part in parts]), file := io.BytesIO())
            out.write(_CHECKPOINT, file.getvalue())
            bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update()
    np.savez_compressed(file := io.BytesIO(), allow_pickle=False, **network.export())
    out.write(WEIGHTS_FILE, file.getvalue())
    tables = Tables(FORMAT_VERSION, learn_morphology(sentences))
    out.write(MORPHOLOGY_FILE, msgspec.json.encode(tables))
    out.write(LEXICON_FILE, msgspec.json.encode(lexicon))  # Last, since it marks the end.
    out.remove(_CHECKPOINT)


def _restore(parts: Sequence[torch.nn.Module | torch.optim.Optimizer], out: Folder) -> int:
    """The epochs that are done."""
    if not out.has(_CHECKPOINT):
        return 0
    data = out.read(_CHECKPOINT)
    try:
        done, states = torch.load(io.BytesIO(data), weights_only=True)
    except Exception:  # torch's loader has no error class of its own.
        raise StepError(f"{out}/{_CHECKPOINT} is damaged. Delete it to start over.") from None
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    return int(done)


def _optimizers(network: TorchNetwork) -> list[torch.optim.Optimizer]:
    """Muon for the inner matrices, where it learns faster than AdamW."""
    matrices, others = [], []
    for name, parameter in network.named_parameters():
        inner = name.startswith(("projection", "lstms", "linear.arc", "linear.pair"))
        if inner and parameter.ndim == 2:
            matrices.append(parameter)
        elif parameter is not network.table:
            others.append(parameter)
    groups = [{"params": others, "peak": _LEARNING_RATE}]
    groups.append({"params": [network.table], "peak": _TABLE_LEARNING_RATE})
    return [
        torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=_WEIGHT_DECAY / 2, fused=True),
        Muon([{"params": matrices, "peak": _LEARNING_RATE}], _WEIGHT_DECAY),
    ]


def _train_epoch(
    network: TorchNetwork,
    optimizers: list[torch.optim.Optimizer],
    rows: Tensor,
    epoch: int,
    epochs: int,
) -> float:
    batches = torch.split(rows, max(4, min(_MOST_ROWS_IN_A_STEP, len(rows) // _STEPS_IN_AN_EPOCH)))
    steps, total = len(batches), 0.0
    for step, batch in enumerate(batches, epoch * steps):
        left = 1 - step / (steps * epochs)
        share = min((step + 1) / _WARM_UP_STEPS, 1, left / _DECAY_SHARE)
        loss = _loss(network(batch), batch)
        network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * share
            optimizer.step()
        total += loss.item()
    return total / steps


def _loss(scores: Scores, rows: Tensor) -> Tensor:
    words = rows[..., TAG] != IGNORED
    heads = (torch.arange(rows.shape[1]) + rows[..., HEAD]).masked_fill(~words, IGNORED)
    return (
        cross_entropy(scores.arcs.flatten(0, 1), heads.flatten())
        + cross_entropy(scores.relations.flatten(0, 1), rows[..., RELATION].flatten())
        + 0.7 * cross_entropy(scores.tags.flatten(0, 1), rows[..., TAG].flatten())
        + 2 * binary_cross_entropy_with_logits(scores.starts[words], rows[words][:, START].float())
    )
