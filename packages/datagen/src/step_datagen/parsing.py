"""`parse`: files to a folder of trees."""

import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from step_datagen.console.flags import validate
from step_datagen.console.progress import with_progress
from step_datagen.corpus.file_units import cut_files
from step_datagen.corpus.inputs import InputFile, find_inputs
from step_datagen.corpus.streams import Inputs, as_paths
from step_datagen.corpus.units import FileUnit, input_records
from step_datagen.errors import StepError
from step_datagen.formats.counts import Counts, total
from step_datagen.formats.manifest import (
    BARE_TREES,
    MANIFEST,
    WORK,
    TreesManifest,
    read_manifest,
)
from step_datagen.formats.trees import Trees
from step_datagen.inspection.quality import warn_about
from step_datagen.jobs.job import Job, Receipt, open_job
from step_datagen.jobs.planning import estimated_bytes, plan_files
from step_datagen.jobs.workers import Workers
from step_datagen.parsers import choose_parser, prepare_parser
from step_datagen.settings import ParseSettings, WorkerSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths
from step_datagen.tree_maker import TreeMaker
from treeops import Tree

# Rough speeds of one core, to judge whether an input repays the start of Ray.
_TEXT_BYTES_A_SECOND = 200e3
_CONLLU_BYTES_A_SECOND = 50e6

logger = logging.getLogger(__name__)


def parse(
    inputs: Inputs,
    out: str | os.PathLike[str],
    settings: ParseSettings = ParseSettings(),
    *,
    workers: int | None = None,
    ray_address: str | None = None,
    gpus_per_worker: float = 0.0,
) -> Trees:
    """Parse text, or take over CoNLL-U, into the folder `out`. Calling it again resumes.

    By default every core works, unless the input is too small to repay the start of Ray.
    """
    settings = validate(settings)
    folder = Folder(out)
    with as_paths(inputs, settings, folder) as paths:
        files = unparsed_inputs(paths, settings, folder)
        draft = _in_stored_version(draft_trees(files, settings), folder)
        seconds = parsing_seconds(files, settings)
        where = WorkerSettings(workers, ray_address, gpus_per_worker)
        with open_job(folder, draft) as job, job.workers(where, seconds) as pool:
            parse_files(job, draft, files, pool, gpus_per_worker > 0)
    assert job.finished
    warn_about(job.finished.counts)
    return Trees(out)


def parse_lazily(
    inputs: Inputs, settings: ParseSettings, gpu: bool = False
) -> Generator[Tree, None, None]:
    """The trees that `parse` would store, a unit at a time and in this process."""
    settings, counts = validate(settings), Counts()
    with TemporaryDirectory() as work, as_paths(inputs, settings, Folder(work) / "out") as paths:
        files = unparsed_inputs(paths, settings)
        maker = _tree_maker(draft_trees(files, settings), gpu)
        with closing(maker.reader):
            for unit in with_progress(cut_files(files, settings), "parse", "unit", None):
                missing = settings.max_sentences and settings.max_sentences - counts.sentences
                forest, of_unit = maker.forest(replace(unit, limit=missing))
                yield from forest.trees()
                counts = total([counts, of_unit])
                if counts.sentences == settings.max_sentences:
                    break
    for reason, count in counts.skipped.items():
        logger.info("Skipped %d (%s).", count, reason)
    if not counts.sentences:
        raise StepError("the input has no sentence that can be used")
    warn_about(counts)


def unparsed_inputs(
    inputs: Paths, settings: ParseSettings, out: Folder | None = None
) -> list[InputFile]:
    parsed, files = find_inputs(inputs, settings.input_format, out)
    if parsed:
        raise StepError(f"{parsed[0].folder} is parsed already. Give it to step-datagen generate.")
    return files


def draft_trees(files: Sequence[InputFile], settings: ParseSettings) -> TreesManifest:
    """Check the parser, if one is needed, before any work starts."""
    if treebanks := [file.url for file in files if file.format == "conllu"]:
        require_documents(settings, treebanks[0])
    if settings.text_field != "text" and {"jsonl", "parquet"}.isdisjoint(f.format for f in files):
        raise StepError("--text-field is for JSON lines and Parquet. Leave it out.")
    if len(treebanks) < len(files):
        settings = replace(settings, parser=choose_parser(settings.parser, settings.model))
        fingerprint = prepare_parser(settings.parser, settings.model)
        return TreesManifest(settings=settings, parser_fingerprint=fingerprint)
    if settings.model or choose_parser(settings.parser, None) != "embedded":
        raise StepError(
            "CoNLL-U needs no parser, so --parser and --model have no effect. Leave them out."
        )
    return TreesManifest(settings=settings)


def _in_stored_version(draft: TreesManifest, out: Folder) -> TreesManifest:
    """A folder that was started in version 1 goes on in it, so that all its trees are alike."""
    for folder in out, out / WORK:
        with suppress(StepError):  # Opening the job reports it.
            stored = read_manifest(folder) if folder.has(MANIFEST) else None
            if isinstance(stored, TreesManifest) and stored.version == BARE_TREES:
                logger.warning(
                    "%s was started by an earlier release, so its trees have no tags, features "
                    "or spacing. For those, choose another --out.",
                    out,
                )
                return replace(draft, version=BARE_TREES)
    return draft


def require_documents(settings: ParseSettings, trees: object) -> None:
    if settings.contains or settings.max_documents:
        raise StepError(
            f"{trees} holds trees, and --contains and --max-documents select documents of text. "
            "Use --max-sentences."
        )


def parsing_seconds(files: Sequence[InputFile], settings: ParseSettings) -> float:
    text = estimated_bytes([file for file in files if file.format != "conllu"], settings)
    conllu = estimated_bytes([file for file in files if file.format == "conllu"], settings)
    return text / _TEXT_BYTES_A_SECOND + conllu / _CONLLU_BYTES_A_SECOND


def parse_files(
    job: Job, draft: TreesManifest, files: Sequence[InputFile], workers: Workers, gpu: bool
) -> None:
    settings = draft.settings
    planned = plan_files(files, settings, workers)
    units = list(islice(planned, job.units_needed()))
    job.require_inputs(input_records(units))
    if job.finished:
        return
    maker = _tree_maker(draft, gpu)
    if settings.max_sentences:
        receipts = _parse_up_to(settings.max_sentences, job, maker, units, planned, workers)
    else:
        receipts = job.run("parse", maker, units, workers, input_records(units))
    job.finish(
        replace(
            draft,
            counts=total(receipt.counts for receipt in receipts),
            inputs=input_records(units[: len(receipts)]),
            shards=[receipt.shard for receipt in receipts],
        )
    )


def _parse_up_to(
    wanted: int,
    job: Job,
    maker: TreeMaker,
    units: list[FileUnit],
    planned: Iterator[FileUnit],
    workers: Workers,
) -> list[Receipt]:
    """Parse in rounds, each of as many units as the sentences so far suggest. Extends `units`."""
    receipts: list[Receipt] = []
    missing = wanted
    while missing:
        done = len(receipts)
        estimate = missing * done // max(1, wanted - missing)
        end = done + max(1, min(estimate, 64 * done))
        units += islice(planned, max(0, end - len(units)))
        if len(units) == done:
            break
        run = partial(job.run, "parse", maker, workers=workers, inputs=input_records(units))
        batch = [replace(unit, limit=missing) for unit in units[done:end]]
        for unit, receipt in zip(batch, run(batch), strict=True):
            if receipt.counts.sentences >= missing and unit.limit != missing:
                (receipt,) = run([replace(unit, limit=missing)])
            receipts.append(receipt)
            missing -= receipt.counts.sentences
            if not missing:
                break
    return receipts


def _tree_maker(draft: TreesManifest, gpu: bool) -> TreeMaker:
    settings = draft.settings
    if settings.model and os.path.exists(settings.model):  # A worker has another working folder.
        settings = replace(settings, model=os.path.abspath(settings.model))
    return TreeMaker(settings, gpu, draft.version > BARE_TREES)
