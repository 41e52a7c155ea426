"""`generate`: trees, CoNLL-U or text to a folder of instances."""

import os
from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from step_datagen.console.flags import flag_of, validate, warn_of_no_effect
from step_datagen.corpus.inputs import InputFile, TreeFolder, find_inputs
from step_datagen.corpus.streams import Inputs, as_paths
from step_datagen.corpus.units import Unit, cut_trees, input_records
from step_datagen.errors import StepError
from step_datagen.formats.counts import Counts, total
from step_datagen.formats.instances import Instances
from step_datagen.formats.manifest import (
    InstancesManifest,
    TokenizerRecord,
    TreesManifest,
    read_manifest,
)
from step_datagen.inspection.quality import warn_about
from step_datagen.jobs.job import STAGING, Job, ShardMaker, open_job
from step_datagen.jobs.planning import estimated_bytes, plan_files
from step_datagen.jobs.repeats import mark_repeats
from step_datagen.jobs.workers import Workers
from step_datagen.objectives.denoising import DenoisingMaker
from step_datagen.objectives.from_trees import TreeInstanceMaker, choose_operations, task_names
from step_datagen.parsing import draft_trees, parse_files, parsing_seconds, require_documents
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths
from step_datagen.tokens.text_encoder import TextEncoder
from treeops import Operation

# Rough speeds of one core, to judge whether an input repays the start of Ray.
_INSTANCES_A_SECOND = 70e3
_DENOISED_BYTES_A_SECOND = 10e6

_WITHOUT_EFFECT = {
    "dep-parse": ("per_sentence", "operation", "operations_file"),
    "denoise": (
        "per_sentence",
        "operation",
        "operations_file",
        "min_words",
        "max_words",
        "deduplicate",
    ),
}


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
    settings, folder = with_defaults(validate(settings)), Folder(out)
    with as_paths(inputs, settings, folder) as paths:
        _generate(paths, folder, settings, workers, ray_address, gpus_per_worker)
    warn_about(read_manifest(folder).counts)
    return Instances(out)


def _generate(
    inputs: Paths,
    folder: Folder,
    settings: GenerateSettings,
    workers: int | None,
    ray_address: str | None,
    gpus_per_worker: float,
) -> None:
    parsed, files = find_inputs(inputs, settings.input_format, folder)
    texts = [file for file in files if settings.objective == "denoise" and file.format != "conllu"]
    unparsed = [
        file for file in files if settings.objective != "denoise" or file.format == "conllu"
    ]
    if parsed:
        require_documents(settings, parsed[0].folder)
    if texts and settings.max_sentences:
        raise StepError("denoise does not cut text into sentences. Use --max-documents.")
    tokenizer = TextEncoder(settings.tokenizer)
    operations = choose_operations(settings, tokenizer)
    parse_settings = ParseSettings(
        **{name: getattr(settings, name) for name in ParseSettings.__struct_fields__}
    )
    staging = draft_trees(
        unparsed, replace(parse_settings, text_field="text") if texts else parse_settings, folder
    )
    draft = InstancesManifest(
        settings=settings,
        parser_fingerprint=staging.parser_fingerprint,
        tokenizer=TokenizerRecord(
            tokenizer.fingerprint, tokenizer.eos_id, task_names(settings, tokenizer, operations)
        ),
        operations=[(operation.name, operation.template) for operation in operations],
    )
    seconds = parsing_seconds(unparsed, settings) + _seconds(parsed, texts, settings)
    with (
        open_job(folder, draft) as job,
        job.workers(workers, ray_address, gpus_per_worker, seconds) as pool,
    ):
        text_units = list(plan_files(texts, settings, pool, len(parsed) + bool(unparsed)))
        records = input_records([*cut_trees(parsed), *text_units])
        if job.stored:
            planned = plan_files(unparsed, settings, pool)
            needed = islice(planned, job.units_needed(len(records)))
            job.require_inputs(records + input_records(needed))
        else:
            job.require_inputs(records)
        if job.finished:
            return
        staged_records, of_parsing = [], Counts()
        if unparsed:
            staged = _stage(job, staging, unparsed, pool, gpus_per_worker > 0)
            parsed.append(staged)
            staged_records = staged.manifest.inputs
            of_parsing = replace(staged.manifest.counts, sentences=0, words=0, relations={})
        if settings.objective != "denoise":
            relations = {name for trees in parsed for name in trees.manifest.counts.relations}
            draft = replace(draft, relations=sorted(relations))
        tree_units = list(cut_trees(parsed, settings.max_sentences, draft.relations))
        if settings.deduplicate:
            tree_units = mark_repeats(tree_units, pool, job.work)
        units: list[Unit] = [*tree_units, *text_units]
        receipts = job.run("generate", _maker(draft, tokenizer), units, pool, records)
        job.finish(
            replace(
                draft,
                counts=total([of_parsing, *(receipt.counts for receipt in receipts)]),
                inputs=records + staged_records,
                shards=[receipt.shard for receipt in receipts],
                longest_source=max((receipt.longest_source for receipt in receipts), default=0)
                + max(map(len, draft.tokenizer.task_names), default=0),
                longest_target=max((receipt.longest_target for receipt in receipts), default=0),
            ),
            tokenizer.vocabulary,
        )


def with_defaults(settings: GenerateSettings) -> GenerateSettings:
    """Refuses settings that contradict each other, and fills in the default for the objective."""
    for name in _WITHOUT_EFFECT.get(settings.objective, ()):
        if getattr(settings, name) and (name, settings.per_sentence) != ("per_sentence", 1):
            raise StepError(f"{flag_of(name)} has no effect on {settings.objective}. Leave it out.")
    limits = ["max_source_tokens"] * (settings.objective == "denoise") + ["max_target_tokens"]
    if settings.objective != "step":
        warn_of_no_effect(settings, GenerateSettings(), limits, f"on {settings.objective}")
    if settings.max_words and (settings.min_words or 1) > settings.max_words:
        raise StepError("--min-words is above --max-words, so no sentence would be kept")
    usual = 1 if settings.objective in _WITHOUT_EFFECT else 2
    return replace(settings, per_sentence=settings.per_sentence or usual)


def _seconds(
    parsed: Sequence[TreeFolder], texts: Sequence[InputFile], settings: GenerateSettings
) -> float:
    sentences = sum(trees.manifest.counts.sentences for trees in parsed)
    instances = min(sentences, settings.max_sentences or sentences) * (settings.per_sentence or 1)
    text = estimated_bytes(texts, settings)
    return instances / _INSTANCES_A_SECOND + text / _DENOISED_BYTES_A_SECOND


def _stage(
    job: Job, draft: TreesManifest, files: Sequence[InputFile], workers: Workers, gpu: bool
) -> TreeFolder:
    """Files become trees first, because sampling needs all the relations of the corpus."""
    with open_job(job.work / STAGING, draft) as staging:
        parse_files(staging, draft, files, workers, gpu)
    assert isinstance(staging.finished, TreesManifest)
    return TreeFolder(staging.out, staging.finished)


def _maker(draft: InstancesManifest, tokenizer: TextEncoder) -> ShardMaker:
    if draft.settings.objective == "denoise":
        return DenoisingMaker(draft.settings, tokenizer)
    operations = [Operation(name, template) for name, template in draft.operations]
    return TreeInstanceMaker(draft.settings, tokenizer, operations, draft.relations)
