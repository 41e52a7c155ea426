"""Trains the embedded parser on one CPU core.

    python -m step_datagen.parsers.training en_ewt-ud-train.conllu --out DIR

The weights kept are those of the last step. Running it again with the same DIR resumes.
"""

import argparse
import random
import shutil
import sys
import time
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from step_datagen.parsers.embedded.back_end import COMPONENT, EMBEDDED_PIPELINE
from step_datagen.parsers.embedded.model import LEXICON_FILE, WEIGHTS_FILE, Lexicon
from step_datagen.parsers.training.lexicon import build_lexicon
from step_datagen.parsers.training.rows import (
    HEAD,
    IGNORED,
    RELATION,
    START,
    TAG,
    Document,
    encode,
    pack,
)
from step_datagen.parsers.training.settings import Settings
from step_datagen.parsers.training.torch_network import Scores, TorchNetwork
from step_datagen.parsers.treebank import read_treebank

_WARM_UP_STEPS = 40
_DECAY_SHARE = 0.7


def train(treebank: Path, settings: Settings, out: Path) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(settings.seed)
    sentences = read_treebank(treebank)
    lexicon, pretrained = build_lexicon(sentences, settings.embeddings)
    documents, table_rows = encode(sentences, lexicon)
    every = settings.hold_out_every
    held_out = documents[::every] if every else []
    documents = [each for number, each in enumerate(documents) if not every or number % every]

    network = TorchNetwork(settings, lexicon, pretrained, table_rows)
    optimizers = _optimizers(network, settings)
    parts: list[torch.nn.Module | torch.optim.Optimizer] = [network, *optimizers]
    checkpoint, done = out / "checkpoint.pt", 0
    if checkpoint.exists():
        saved_settings, done, states = torch.load(checkpoint, weights_only=True)
        if saved_settings != msgspec.structs.asdict(settings):
            sys.exit(f"{out} was trained with other settings. Choose another --out.")
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    for epoch in range(done, settings.epochs):
        random.seed(settings.seed + epoch)
        torch.manual_seed(settings.seed + epoch)
        loss = _train_epoch(network, optimizers, documents, epoch, settings)
        line = f"epoch {epoch + 1}, {time.process_time():.0f} s, loss {loss:.3f}"
        if held_out:
            line += f", held-out LAS {_greedy_las(network, held_out, settings):.2f}"
        print(line, file=sys.stderr, flush=True)
        _save_pipeline(network, lexicon, out / "pipeline")
        states = [part.state_dict() for part in parts]
        torch.save((msgspec.structs.asdict(settings), epoch + 1, states), out / "checkpoint.part")
        (out / "checkpoint.part").replace(checkpoint)


def _optimizers(network: TorchNetwork, settings: Settings) -> list[torch.optim.Optimizer]:
    """Muon for the inner matrices, where it learns faster than AdamW."""
    matrices, others = [], []
    for name, parameter in network.named_parameters():
        inner = name.startswith(("projection", "lstms", "linear.arc", "linear.pair"))
        if inner and parameter.ndim == 2:
            matrices.append(parameter)
        elif parameter is not network.table:
            others.append(parameter)
    rate, decay = settings.learning_rate, settings.weight_decay
    groups = [{"params": others, "peak": rate}]
    groups.append({"params": [network.table], "peak": settings.table_learning_rate})
    return [
        torch.optim.AdamW(groups, betas=(0.9, 0.95), weight_decay=decay / 2, fused=True),
        torch.optim.Muon(
            [{"params": matrices, "peak": rate}],
            weight_decay=decay,
            momentum=0.9,
            adjust_lr_fn="match_rms_adamw",
        ),
    ]


def _train_epoch(
    network: TorchNetwork,
    optimizers: list[torch.optim.Optimizer],
    documents: list[Document],
    epoch: int,
    settings: Settings,
) -> float:
    network.train()
    rows = pack(documents, settings.row_length, settings.hidden_breaks)
    steps = max(1, len(rows) // settings.rows_per_step)
    total = 0.0
    for step, batch in enumerate(torch.split(rows, settings.rows_per_step)[:steps], epoch * steps):
        left = 1 - step / (steps * settings.epochs)
        share = min((step + 1) / _WARM_UP_STEPS, 1, left / _DECAY_SHARE)
        loss = _loss(_scores(network, batch), batch)
        network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * share
            optimizer.step()
        total += loss.item()
    return total / steps


def _scores(network: TorchNetwork, rows: Tensor) -> Scores:
    with torch.autocast("cpu", torch.bfloat16):
        scores: Scores = network(rows)
    return scores


def _gold_heads(rows: Tensor) -> Tensor:
    heads = torch.arange(rows.shape[1]) + rows[..., HEAD]
    return heads.masked_fill(rows[..., TAG] == IGNORED, IGNORED)


def _loss(scores: Scores, rows: Tensor) -> Tensor:
    words = rows[..., TAG] != IGNORED
    return (
        cross_entropy(scores.arcs.flatten(0, 1), _gold_heads(rows).flatten())
        + cross_entropy(scores.relations.flatten(0, 1), rows[..., RELATION].flatten())
        + 0.7 * cross_entropy(scores.tags.flatten(0, 1), rows[..., TAG].flatten())
        + 2 * binary_cross_entropy_with_logits(scores.starts[words], rows[words][:, START].float())
    )


@torch.no_grad()
def _greedy_las(network: TorchNetwork, documents: list[Document], settings: Settings) -> float:
    """A quick LAS, with gold words and with subtypes, of each word's best head."""
    network.eval()
    rows = pack(documents, settings.row_length, hidden_breaks=0)
    scores = _scores(network, rows)
    right = scores.arcs.argmax(-1) == _gold_heads(rows)
    right &= scores.relations.argmax(-1) == rows[..., RELATION]
    return 100 * float(right.sum() / (rows[..., TAG] != IGNORED).sum())


def _save_pipeline(network: TorchNetwork, lexicon: Lexicon, folder: Path) -> None:
    """The shipped pipeline's config and terms, around the new model."""
    shutil.copytree(
        EMBEDDED_PIPELINE, folder, ignore=shutil.ignore_patterns(COMPONENT), dirs_exist_ok=True
    )
    (folder / COMPONENT).mkdir(exist_ok=True)
    (folder / COMPONENT / LEXICON_FILE).write_bytes(msgspec.json.encode(lexicon))
    np.savez(folder / COMPONENT / WEIGHTS_FILE, allow_pickle=False, **network.export())


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the embedded parser.")
    parser.add_argument("treebank", type=Path, help="the training part of UD English-EWT")
    parser.add_argument("--out", type=Path, required=True, help="gets the folder `pipeline`")
    parser.add_argument("--config", type=Path, default=Path(__file__).with_name("config.toml"))
    arguments = parser.parse_args()
    settings = msgspec.toml.decode(arguments.config.read_bytes(), type=Settings)
    train(arguments.treebank, settings, arguments.out)


if __name__ == "__main__":
    main()
