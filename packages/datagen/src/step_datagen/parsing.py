"""`parse`: files to a folder of trees."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice

from msgspec.structs import replace

from step_datagen.console.flags import validate
from step_datagen.corpus.documents import parser_sized, read_documents
from step_datagen.corpus.inputs import InputFile, find_inputs
from step_datagen.corpus.streams import Inputs, as_paths
from step_datagen.corpus.units import BadInput, FileUnit, UnitReader, input_records
from step_datagen.errors import StepError
from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, row_sums
from step_datagen.formats.counts import NO_FORMS, NOT_ENGLISH, Counts, total
from step_datagen.formats.manifest import MANIFEST, WORK, TreesManifest, read_manifest
from step_datagen.formats.shards import TreeShard
from step_datagen.formats.trees import Trees
from step_datagen.inspection.quality import looks_foreign, warn_about
from step_datagen.jobs.job import Job, Receipt, open_job
from step_datagen.jobs.planning import estimated_bytes, plan_files
from step_datagen.jobs.workers import Workers
from step_datagen.parsers import Parser, load_parser, prepare_parser
from step_datagen.parsers.embedded import back_end as embedded
from step_datagen.settings import ParseSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.paths import Paths
from treeops import Tree

_CHARACTERS_IN_A_CALL = 128 << 10
# Our own parser does much once for each distinct word of a call.
_CHARACTERS_IN_OUR_CALL = 640 << 10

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
        draft = draft_trees(files, settings, folder)
        seconds = parsing_seconds(files, settings)
        with (
            open_job(folder, draft) as job,
            job.workers(workers, ray_address, gpus_per_worker, seconds) as pool,
        ):
            parse_files(job, draft, files, pool, gpus_per_worker > 0)
    assert job.finished
    warn_about(job.finished.counts)
    return Trees(out)


def unparsed_inputs(
    inputs: Paths, settings: ParseSettings, out: Folder | None = None
) -> list[InputFile]:
    parsed, files = find_inputs(inputs, settings.input_format, out)
    if parsed:
        raise StepError(f"{parsed[0].folder} is parsed already. Give it to step-datagen generate.")
    return files


def draft_trees(
    files: Sequence[InputFile], settings: ParseSettings, out: Folder | None = None
) -> TreesManifest:
    """Check the parser, if one is needed, before any work starts."""
    treebanks = [file.url for file in files if file.format == "conllu"]
    if treebanks:
        require_documents(settings, treebanks[0])
    has_text = len(treebanks) < len(files)
    if not has_text and (settings.model or settings.parser != ParseSettings().parser):
        raise StepError(
            "CoNLL-U needs no parser, so --parser and --model have no effect. Leave them out."
        )
    fingerprint = prepare_parser(settings.parser, settings.model) if has_text else None
    if has_text and (settings.parser, settings.model) == ("spacy", None) and out:
        stored = (read_manifest(folder) for folder in (out, out / WORK) if folder.has(MANIFEST))
        if any(manifest.parser_fingerprint == embedded.fp32_fingerprint() for manifest in stored):
            logger.info("%s was started with the parser in fp32, and so goes on with it.", out)
            fingerprint = embedded.fp32_fingerprint()
    if settings.text_field != "text" and {"jsonl", "parquet"}.isdisjoint(f.format for f in files):
        raise StepError("--text-field is for JSON lines and Parquet. Leave it out.")
    return TreesManifest(settings=settings, parser_fingerprint=fingerprint)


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
    maker = _TreeMaker(_with_full_model_path(settings), gpu, draft.parser_fingerprint or "")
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
    maker: "_TreeMaker",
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


def _with_full_model_path(settings: ParseSettings) -> ParseSettings:
    """A worker has another working folder."""
    if settings.model and os.path.exists(settings.model):
        return replace(settings, model=os.path.abspath(settings.model))
    return settings


def _lacks_text(forest: Forest) -> Array:
    """Which sentences have `_` for every word, as in a treebank whose text is licensed apart."""
    blank = forest.strings.index("_") if "_" in forest.strings else -1
    lacking: Array = (row_sums(forest.forms != blank, forest.lengths) == 0) & (forest.lengths > 1)
    return lacking


@dataclass
class _TreeMaker:
    settings: ParseSettings
    gpu: bool
    fingerprint: str
    reader: UnitReader = field(default_factory=UnitReader)

    def __call__(self, unit: FileUnit) -> tuple[TreeShard, Counts]:
        data, counts = self.reader.read(unit), Counts()
        if unit.format == "conllu":
            forest = self._read_treebank(unit, data, counts)
        else:
            forest = self._parse_text(unit, data, counts)
            if self.settings.model in (None, "en", "english") and looks_foreign(
                forest.counts_of(forest.forms)
            ):
                counts.note(NOT_ENGLISH, len(forest.forms))
        counts.sentences, counts.words = len(forest), len(forest.forms)
        counts.relations = forest.relation_counts()
        return TreeShard.of(forest), counts

    @cached_property
    def _parser(self) -> Parser:
        if self.fingerprint == embedded.fp32_fingerprint():
            return embedded.load(None, self.gpu, in_fp32=True)
        return load_parser(self.settings.parser, self.settings.model, gpu=self.gpu)

    def _read_treebank(self, unit: FileUnit, data: bytes, counts: Counts) -> Forest:
        try:
            forest = unit.conllu_forest(data, counts if self.settings.skip_bad_lines else None)
        except BadInput as fault:
            raise BadInput(f"{str(fault).removesuffix('.')}. Or pass --skip-bad-lines.") from None
        if not _lacks_text(forest).any():
            return forest
        # The limit counts only the sentences that are kept.
        forest = replace(unit, limit=None).conllu_forest(data, Counts()) if unit.limit else forest
        empty = _lacks_text(forest)
        counts.skip(NO_FORMS, int(empty.sum()))
        return Forest.of_trees(forest.take(~empty).first(unit.limit).trees())

    def _parse_text(self, unit: FileUnit, data: bytes, counts: Counts) -> Forest:
        calls = self._calls(unit, data, counts)
        if unit.limit or not isinstance(self._parser, embedded.EmbeddedParser):
            return Forest.of_trees(self._trees(unit, calls, counts))
        return Forest.joined(list(map(self._parser.parse_to_forest, calls)))

    def _trees(self, unit: FileUnit, calls: Iterator[list[str]], counts: Counts) -> Iterator[Tree]:
        kept = 0
        for paragraphs in calls:
            for sentence in self._parser.parse(paragraphs):
                if not isinstance(sentence, Tree):
                    counts.skip(f"sentence: {sentence}")
                elif kept == unit.limit:
                    counts.skip("sentence: past --max-sentences")
                else:
                    kept += 1
                    yield sentence
            if kept == unit.limit:
                return

    def _calls(self, unit: FileUnit, data: bytes, counts: Counts) -> Iterator[list[str]]:
        """The unit's paragraphs, in portions for the parser."""
        paragraphs: list[str] = []
        is_ours = self.fingerprint.startswith(embedded.INT8) and not unit.limit
        size, most = 0, _CHARACTERS_IN_OUR_CALL if is_ours else _CHARACTERS_IN_A_CALL
        for document in read_documents(unit, data, self.settings, counts):
            counts.documents += 1
            for paragraph in document:
                for piece in parser_sized(paragraph, counts):
                    paragraphs.append(piece)
                    size += len(piece)
                    if size >= most:
                        yield paragraphs
                        paragraphs, size = [], 0
        if paragraphs:
            yield paragraphs
