"""The data of one objective of pre-training: stored instances, or trees to transform."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from step_datagen import GenerateSettings, Instances, Sentences, StepError, TextEncoder, split_of
from step_datagen.storage import Paths, lock, one_or_many
from step_trainer.data.examples import EncodedExample
from step_trainer.data.sources import BatchSource, example_of, shard_source
from step_trainer.data.tree_source import TreeSource
from step_trainer.formats.checkpoint_folder import TREES_FOLDER, TREES_LOCK, CheckpointFolder
from step_trainer.formats.model_card import ModelCard, RuleIds
from treeops import Operation

_PREFIX_SAMPLE = 512


class Sampling(NamedTuple):
    """How a run draws its batches and its dev set from the data."""

    batch_sizes: Mapping[str, int]
    """For each objective that the run can take."""
    seed: int
    dev_size: int
    earlier_held_out: float | None
    """If the model was pre-trained before: the share of sentences that was held out then."""
    edit_share: float = 0.0

    def held_out(self, share: float) -> float:
        """The share that no stage has trained on, if the data holds out `share`.

        It is the smaller one, as a smaller share's dev and test lie within a larger one's.
        """
        return share if self.earlier_held_out is None else min(share, self.earlier_held_out)


class HeldOut(NamedTuple):
    """The sentences of dev and test."""

    read: Callable[[], Iterator[Sequence[int]]]
    """Gives the tokens of each."""
    fingerprint: str


class PretrainingData(NamedTuple):
    """The batches and the dev set of the main objective, and what the model's card says of them."""

    objective: Literal["step", "simple-step", "dep-parse"]
    source: BatchSource
    dev: list[EncodedExample]
    dialect: str | None
    held_out: float
    held_out_sentences: HeldOut
    relations: tuple[str, ...]
    operations: tuple[Operation, ...]
    prefix_sample: tuple[RuleIds, ...]
    """The rules of some training instances."""
    tag_patterns: tuple[str, ...] = ()
    edits: tuple[str, ...] = ()

    def noted_in(self, card: ModelCard) -> ModelCard:
        """The card of a model that is now pre-trained on this data."""
        return replace(
            card,
            kind=self.objective,
            finetuned=False,
            epoch=None,
            dialect=self.dialect,
            held_out=self.held_out,
            longest_target=self.source.longest[1],
            relations=self.relations,
            operations=self.operations,
            tag_patterns=self.tag_patterns,
            edits=self.edits,
            prefix_sample=self.prefix_sample,
            # What an earlier fine-tuning learnt of its pairs no longer describes the model's task.
            draft_rules=(),
            sources=None,
            target_changes={},
        )


def open_instances(
    folder: str | os.PathLike[str], flag: str, objectives: Sequence[str], tokenizer: TextEncoder
) -> Instances:
    """The instances that `flag` names, once they are known to suit the model of `tokenizer`."""
    instances = Instances(folder)
    if instances.objective not in objectives:
        raise StepError(
            f"{flag} {os.fspath(folder)} holds {instances.objective} instances, and must hold "
            f"{' or '.join(objectives)}. See step-datagen generate --objective."
        )
    if not instances.count("train"):
        raise StepError(f"{flag} {os.fspath(folder)} has no training instances")
    require_tokenizer(instances, tokenizer)
    return instances


def require_tokenizer(instances: Instances, tokenizer: TextEncoder) -> None:
    """Refuse data that was made with another tokenizer. Else give it our end-of-sequence."""
    if instances.tokenizer_fingerprint != tokenizer.fingerprint:
        raise StepError(
            f"the {instances.objective} data was made with the tokenizer of "
            f"{instances.tokenizer_name}, and the model has another. Generate the data again, "
            "with --tokenizer naming the model."
        )
    instances.eos_id = tokenizer.eos_id


def open_stored(folder: Any, tokenizer: TextEncoder, sampling: Sampling) -> PretrainingData:
    """The instances of `--data`."""
    if sampling.edit_share:
        raise StepError("--edit-share needs the trees. Give --trees in place of --data.")
    data = open_instances(folder, "--data", list(sampling.batch_sizes), tokenizer)
    assert data.objective != "denoise"
    source = shard_source(data, sampling.batch_sizes[data.objective], (sampling.seed, 0))
    held_out = sampling.held_out(data.held_out)
    dev = []
    for instance in data.sample("dev", sampling.dev_size):
        task = tokenizer.decode(instance.source_ids[: instance.task_length])
        if split_of([instance.source.removeprefix(task)], held_out) == "dev":
            dev.append(example_of(instance))
    first_epoch = chain.from_iterable(map(source.batch, range(1, source.steps_per_epoch + 1)))

    def held_out_tokens() -> Iterator[Sequence[int]]:
        for instance in chain(data.read("dev"), data.read("test")):
            yield instance.source_ids[instance.task_length : -1]

    return PretrainingData(
        objective=data.objective,
        source=source,
        dev=dev,
        dialect=data.dialect,
        held_out=held_out,
        held_out_sentences=HeldOut(held_out_tokens, data.fingerprint),
        relations=data.relations,
        operations=data.operations,
        prefix_sample=_rules_of(list(islice(first_epoch, _PREFIX_SAMPLE))),
    )


def open_trees(
    inputs: Paths,
    settings: GenerateSettings,
    tokenizer: TextEncoder,
    sampling: Sampling,
    run: CheckpointFolder,
) -> PretrainingData:
    """The trees of `--trees`, to be transformed on the fly. Files are parsed into `run`."""
    inputs = one_or_many(inputs)
    if "-" in inputs:
        raise StepError(
            "--trees cannot read standard input, since resuming reads the data again. Store it "
            "with `step-datagen parse - --out DIR`, and give --trees DIR."
        )
    if sampling.edit_share and settings.objective != "step":
        raise StepError(f"--edit-share needs the objective step: {settings.objective} has no rules")
    # Under torchrun one process parses, and the others then find the trees.
    with lock(run.work, TREES_LOCK, run.path, wait=True):
        data = Sentences(inputs, settings, run.path / TREES_FOLDER, tokenizer, out=run.path)
    if not sum(data.shard_counts("train")):
        skipped = ", ".join(f"{n:,} ({why})" for why, n in data.counts.skipped.items())
        raise StepError(f"--trees has no sentence to train on. Skipped: {skipped or 'none'}")
    objective = settings.objective
    assert objective != "denoise"
    source = TreeSource(data, sampling.batch_sizes[objective], sampling.seed, sampling.edit_share)
    held_out = sampling.held_out(settings.held_out)

    def held_out_tokens() -> Iterator[Sequence[int]]:
        """By the words, and as it was written: in French, `de le` was `du`."""
        for tree in chain(data.read("dev"), data.read("test")):
            spellings = {" ".join(tree.forms), " ".join(token.form for token in tree.tokens())}
            yield from tokenizer.encode_each(list(spellings))

    return PretrainingData(
        objective=objective,
        source=source,
        dev=source.sample("dev", sampling.dev_size, held_out),
        dialect=settings.dialect,
        held_out=held_out,
        held_out_sentences=HeldOut(held_out_tokens, data.fingerprint),
        relations=data.relations,
        operations=data.operations,
        prefix_sample=_rules_of(source.sample("train", _PREFIX_SAMPLE, held_out)),
        tag_patterns=source.tag_patterns,
        edits=source.edits,
    )


def _rules_of(examples: Sequence[EncodedExample]) -> tuple[RuleIds, ...]:
    return tuple(tuple(example.rule_ids) for example in examples if example.rule_ids)
