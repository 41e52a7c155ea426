"""`generate`: trees, CoNLL-U or text to a folder of instances. `check` tries only its start."""

import os
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import asdict, replace

from step_datagen.console.flags import convert, flag_of, validate, warn_of_no_effect
from step_datagen.corpus.inputs import InputFile, TreeFolder, find_inputs
from step_datagen.corpus.streams import Inputs, as_paths
from step_datagen.corpus.units import Unit, cut_trees, input_records
from step_datagen.errors import StepError
from step_datagen.formats.counts import total
from step_datagen.formats.instances import Instances
from step_datagen.formats.manifest import (
    BARE_TREES,
    InputRecord,
    InstancesManifest,
    TokenizerRecord,
    TreesManifest,
    read_manifest,
)
from step_datagen.inspection.quality import warn_about
from step_datagen.jobs.job import STAGING, Job, Receipt, ShardMaker, open_job
from step_datagen.jobs.planning import estimated_bytes, plan_files
from step_datagen.jobs.repeats import mark_repeats
from step_datagen.jobs.workers import Workers
from step_datagen.objectives.denoising import DenoisingMaker
from step_datagen.objectives.from_trees import TreeInstanceMaker, choose_operations, task_names
from step_datagen.parsing import (
    draft_trees,
    parse_files,
    parsing_seconds,
    require_documents,
    unparsed_inputs,
)
from step_datagen.settings import GenerateSettings, ParseSettings, WorkerSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths
from step_datagen.tokens.text_encoder import TextEncoder
from treeops import Operation

# Rough speeds of one core, to judge whether an input repays the start of Ray.
_INSTANCES_A_SECOND = 70e3
_DENOISED_BYTES_A_SECOND = 10e6

_OF_RULES = "per_sentence", "operation", "operations_file"
_WITHOUT_EFFECT = {
    "dep-parse": _OF_RULES,
    "denoise": (*_OF_RULES, "min_words", "max_words", "deduplicate"),
}


class _Corpus(NamedTuple):
    parsed: list[TreeFolder]
    texts: list[InputFile]
    """What is denoised as it is."""
    unparsed: list[InputFile]
    """These become trees first, because sampling needs all the relations of the corpus."""
    staging: TreesManifest
    """The draft of those trees."""


def generate(
    inputs: Inputs,
    out: str | os.PathLike[str],
    settings: GenerateSettings = GenerateSettings(),
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    gpus_per_worker: float = 0.0,
) -> Instances:
    """Make the instances of one objective in the folder `out`. Calling it again resumes.

    Text is parsed on the way, unless the objective is `denoise`. By default every core works,
    unless the input is too small to repay the start of Ray.
    """
    settings = with_defaults(validate(settings))
    folder = Folder(out)
    with as_paths(inputs, settings, folder) as paths:
        corpus = _find_corpus(paths, settings, folder)
        tokenizer = TextEncoder(settings.tokenizer)
        draft = _draft_instances(corpus, settings, tokenizer)
        seconds = _estimated_seconds(corpus, settings)
        where = WorkerSettings(workers, ray_address, gpus_per_worker)
        with open_job(folder, draft) as job, job.workers(where, seconds) as pool:
            _make_instances(job, draft, corpus, tokenizer, pool, gpus_per_worker > 0)
    warn_about(read_manifest(folder).counts)
    return Instances(out)


def check(inputs: Paths, settings: ParseSettings = ParseSettings()) -> None:
    """Check the inputs, the parser and, with `GenerateSettings`, the tokenizer. Start no job.

    It fetches the models that the job would, and reads no input.
    """
    settings = validate(settings)
    if isinstance(settings, GenerateSettings):
        choose_operations(with_defaults(settings), TextEncoder(settings.tokenizer))
        draft_trees(find_inputs(inputs, settings.input_format)[1], settings)
    else:
        draft_trees(unparsed_inputs(inputs, settings), settings)


def with_defaults(settings: GenerateSettings) -> GenerateSettings:
    """Refuses settings that contradict each other, and fills in the default for the objective."""
    for name in _WITHOUT_EFFECT.get(settings.objective, ()):
        is_as_usual = name == "per_sentence" and settings.per_sentence == 1
        if getattr(settings, name) and not is_as_usual:
            raise StepError(f"{flag_of(name)} has no effect on {settings.objective}. Leave it out.")
    if settings.objective != "step":
        limits = ["max_target_tokens"]
        if settings.objective == "denoise":
            limits.insert(0, "max_source_tokens")
        warn_of_no_effect(settings, GenerateSettings(), limits, f"on {settings.objective}")
    if settings.max_words and (settings.min_words or 1) > settings.max_words:
        raise StepError("--min-words is above --max-words, so no sentence would be kept")
    usual = 1 if settings.objective in _WITHOUT_EFFECT else 2
    return replace(settings, per_sentence=settings.per_sentence or usual)


def _find_corpus(paths: Paths, settings: GenerateSettings, out: Folder) -> _Corpus:
    parsed, files = find_inputs(paths, settings.input_format, out)
    texts = [file for file in files if settings.objective == "denoise" and file.format != "conllu"]
    unparsed = [f for f in files if settings.objective != "denoise" or f.format == "conllu"]
    if parsed:
        require_documents(settings, parsed[0].folder)
    if texts and settings.max_sentences:
        raise StepError("denoise does not cut text into sentences. Use --max-documents.")
    parse_settings = convert(asdict(settings), ParseSettings)
    if texts:
        parse_settings = replace(parse_settings, text_field="text")
    staging = replace(draft_trees(unparsed, parse_settings), version=BARE_TREES)
    return _Corpus(parsed, texts, unparsed, staging)


def _draft_instances(
    corpus: _Corpus, settings: GenerateSettings, tokenizer: TextEncoder
) -> InstancesManifest:
    operations = choose_operations(settings, tokenizer)
    return InstancesManifest(
        settings=replace(settings, parser=corpus.staging.settings.parser),
        parser_fingerprint=corpus.staging.parser_fingerprint,
        tokenizer=TokenizerRecord(
            tokenizer.fingerprint, tokenizer.eos_id, task_names(settings, tokenizer, operations)
        ),
        operations=[(operation.name, operation.template) for operation in operations],
    )


def _estimated_seconds(corpus: _Corpus, settings: GenerateSettings) -> float:
    sentences = sum(trees.manifest.counts.sentences for trees in corpus.parsed)
    instances = min(sentences, settings.max_sentences or sentences) * (settings.per_sentence or 1)
    denoising = estimated_bytes(corpus.texts, settings) / _DENOISED_BYTES_A_SECOND
    return parsing_seconds(corpus.unparsed, settings) + instances / _INSTANCES_A_SECOND + denoising


def _make_instances(
    job: Job,
    draft: InstancesManifest,
    corpus: _Corpus,
    tokenizer: TextEncoder,
    workers: Workers,
    gpu: bool,
) -> None:
    settings = draft.settings
    parsed, texts, unparsed, _ = corpus
    text_units = list(plan_files(texts, settings, workers, len(parsed) + bool(unparsed)))
    records = input_records([*cut_trees(parsed), *text_units])
    # Until the job has ended, the job that stages the unparsed files checks them.
    planned = plan_files(unparsed if job.stored else [], settings, workers)
    job.require_inputs(records + input_records(islice(planned, job.units_needed(len(records)))))
    if job.finished:
        return
    staged = corpus.staging
    if unparsed:
        parsed = [*parsed, _stage(job, corpus, workers, gpu)]
        staged = parsed[-1].manifest
    if settings.objective != "denoise":
        relations = {name for trees in parsed for name in trees.manifest.counts.relations}
        draft = replace(draft, relations=sorted(relations))
    tree_units = list(cut_trees(parsed, settings.max_sentences, draft.relations))
    if settings.deduplicate:
        tree_units = mark_repeats(tree_units, workers, job.work)
    units: list[Unit] = [*tree_units, *text_units]
    receipts = job.run("generate", _maker(draft, tokenizer), units, workers, records)
    job.finish(_manifest(draft, records, staged, receipts), tokenizer.vocabulary)


def _stage(job: Job, corpus: _Corpus, workers: Workers, gpu: bool) -> TreeFolder:
    with open_job(job.work / STAGING, corpus.staging) as staging:
        parse_files(staging, corpus.staging, corpus.unparsed, workers, gpu)
    assert isinstance(staging.finished, TreesManifest)
    return TreeFolder(staging.out, staging.finished)


def _manifest(
    draft: InstancesManifest,
    inputs: list[InputRecord],
    staged: TreesManifest,
    receipts: Sequence[Receipt],
) -> InstancesManifest:
    of_parsing = replace(staged.counts, sentences=0, words=0, relations={})
    longest_name = max(map(len, draft.tokenizer.task_names), default=0)
    return replace(
        draft,
        counts=total([of_parsing, *(receipt.counts for receipt in receipts)]),
        inputs=inputs + staged.inputs,
        shards=[receipt.shard for receipt in receipts],
        longest_source=longest_name + max((r.longest_source for r in receipts), default=0),
        longest_target=max((r.longest_target for r in receipts), default=0),
    )


def _maker(draft: InstancesManifest, tokenizer: TextEncoder) -> ShardMaker:
    if draft.settings.objective == "denoise":
        return DenoisingMaker(draft.settings, tokenizer)
    operations = [Operation(name, template) for name, template in draft.operations]
    return TreeInstanceMaker(draft.settings, tokenizer, operations, draft.relations)
