"""A job turns units into the shards of one folder, and can be resumed.

Until the manifest is written, `work/` holds a draft of it and one receipt for each finished unit.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import zip_longest
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from step_datagen.console.progress import progress_bar
from step_datagen.corpus.units import BadInput, Unit, changed_input
from step_datagen.errors import StepError
from step_datagen.formats.counts import Counts
from step_datagen.formats.manifest import (
    MANIFEST,
    WORK,
    InputRecord,
    InstancesManifest,
    Manifest,
    ManifestKind,
    ShardRecord,
    read_manifest,
    write_manifest,
)
from step_datagen.formats.shards import SUFFIX, InstanceShard, TreeShard, pack
from step_datagen.jobs.workers import InProcess, Workers, open_workers
from step_datagen.settings import WorkerSettings
from step_datagen.storage.folder import Folder
from step_datagen.storage.ownership import is_half_written, json_marker, require_ours
from step_datagen.storage.resuming import ResumableFolder, Settings, require_same
from step_datagen.tokens.vocabulary import VOCABULARY, Vocabulary

STAGING = "trees"
"""The subfolder of `work/` in which `generate` parses its files."""

_RECEIPT = ".receipt"

logger = logging.getLogger(__name__)

ShardMaker = Callable[[Any], tuple[TreeShard | InstanceShard, Counts]]


class Receipt(Struct):
    """Proof that a unit is finished."""

    fingerprint: str
    limit: int | None
    shard: ShardRecord
    counts: Counts
    longest_source: int = 0
    longest_target: int = 0


@dataclass
class _ShardWriter:
    """What a worker does with a unit."""

    make: ShardMaker
    out: Folder

    def __call__(self, unit: Unit) -> Receipt:
        try:
            shard, counts = self.make(unit)
        except BadInput as fault:
            fault.unit = unit
            raise
        data = pack(shard)
        described = unit.name + SUFFIX, sha256(data).hexdigest(), len(data)
        if isinstance(shard, TreeShard):
            record, longest = ShardRecord(*described, counts.sentences), (0, 0)
        else:
            record, longest = ShardRecord(*described, *shard.split_sizes()), shard.longest()
        receipt = Receipt(unit.fingerprint, unit.limit, record, counts, *longest)
        self.out.write(record.name, data)
        self.out.write(f"{WORK}/{unit.name}{_RECEIPT}", msgspec.json.encode(receipt))
        return receipt


class Job(ResumableFolder):
    """A resumable `parse` or `generate`. The manifest's draft holds its settings."""

    settings_file, marker_types = MANIFEST, (ManifestKind,)

    def __init__(self, out: Folder, asked: Manifest) -> None:
        super().__init__(out / WORK, out)
        self.out, self._draft = out, asked
        self.stored: Manifest | None = None
        """The manifest of an earlier call that came to its end."""
        self.finished: Manifest | None = None
        """The manifest, once the folder holds every file that it lists."""
        self._sound_shards: dict[str, ShardRecord] = {}
        self._earlier_inputs: list[InputRecord] = []
        self._receipts: dict[str, Receipt] = {}

    def read_settings(self) -> Settings:
        return _identity(read_manifest(self.work))

    def write_settings(self, settings: Settings) -> None:
        self._save_draft([])

    def load_progress(self) -> None:
        """Read what earlier calls left: the manifest, or else the draft and the receipts."""
        if self.out.has(MANIFEST):
            self.stored = stored = read_manifest(self.out)
            require_same(_identity(stored), _identity(self._draft), self.out)
            self._earlier_inputs, sizes = stored.inputs, self.out.sizes()
            self._sound_shards = {s.name: s for s in stored.shards if sizes.get(s.name) == s.size}
            if len(self._sound_shards) == len(stored.shards) and self._has_vocabulary(stored):
                self.finished = stored
        else:
            self._earlier_inputs = read_manifest(self.work).inputs
        if not self.finished:
            self._load_receipts()

    def workers(self, asked: WorkerSettings, seconds: float) -> AbstractContextManager[Workers]:
        if self.finished:  # Its inputs are only read again, and nothing is written.
            return nullcontext(InProcess())
        return open_workers(self.work, asked, seconds)

    def require_inputs(self, inputs: Sequence[InputRecord]) -> None:
        """Refuse inputs other than those that the job was started on."""
        if self._earlier_inputs:
            for before, now in zip_longest(self._earlier_inputs, inputs):
                if not (before and now and before.fingerprint == now.fingerprint):
                    raise changed_input((now or before).name)

    def units_needed(self, first_input: int = 0) -> int | None:
        """How many units an earlier call read to reach `max_sentences`; None without a limit."""
        if not self._draft.settings.max_sentences:
            return None
        return sum(record.units for record in self._earlier_inputs[first_input:])

    def run(
        self,
        label: str,
        make: ShardMaker,
        units: Sequence[Unit],
        workers: Workers,
        inputs: list[InputRecord],
    ) -> list[Receipt]:
        """A receipt for each unit. Finished units are not done again.

        From now on, the job can be resumed only on `inputs`.
        """
        waiting = []
        for unit in units:
            if shard := self._sound_shards.get(unit.name + SUFFIX):
                counts = Counts(sentences=shard.count)
                self._receipts[unit.name] = Receipt(unit.fingerprint, unit.limit, shard, counts)
            receipt = self._receipts.get(unit.name)
            if receipt and receipt.fingerprint != unit.fingerprint:
                raise changed_input(unit.url)
            if not receipt or not _is_still_valid(receipt, unit):
                waiting.append(unit)
        self._save_draft(inputs)
        if len(waiting) < len(units):
            logger.info("%d of %d units are done already.", len(units) - len(waiting), len(units))
        results = workers.map(_ShardWriter(make, self.out), waiting, attrgetter("input"))
        try:
            with progress_bar(label, "unit", len(units), len(units) - len(waiting)) as bar:
                for unit, receipt in results:
                    self._receipts[unit.name] = receipt
                    bar.update()
        except BadInput as fault:
            self._allow_mending(fault.unit, units)
            raise
        return [self._receipts[unit.name] for unit in units]

    def finish(self, manifest: Manifest, vocabulary: Vocabulary | None = None) -> None:
        if self.stored:
            self._require_stored_shards(self.stored, manifest)
            manifest = self.stored
        if not any(shard.count for shard in manifest.shards):
            self._discard()
            skipped = ", ".join(f"{n:,} ({why})" for why, n in manifest.counts.skipped.items())
            raise StepError(
                f"nothing in the input can be used. Skipped: {skipped}"
                if skipped
                else "the input is empty"
            )
        self._remove_shards_but({shard.name for shard in manifest.shards})
        if vocabulary:
            vocabulary.write(self.out)
        write_manifest(self.out, manifest)
        self.finished = manifest

    def has_progress(self) -> bool:
        folders = self.out, self.work, self.work / STAGING, self.work / STAGING / WORK
        return any(name.endswith((_RECEIPT, SUFFIX)) for f in folders for name in f.sizes())

    def _has_vocabulary(self, manifest: Manifest) -> bool:
        if isinstance(manifest, InstancesManifest):
            try:
                Vocabulary.read(self.out, manifest.tokenizer.fingerprint)
            except StepError:
                return False
        return True

    def _require_stored_shards(self, stored: Manifest, remade: Manifest) -> None:
        """The counts of a manifest hold only for the very shards that it lists."""
        if remade.shards != stored.shards:
            self._remove_shards_but(set(self._sound_shards))
            raise StepError(
                f"{self.out} lacks a shard, which comes out differently on this machine or with "
                "this release. Restore it from a copy, or choose another --out."
            )

    def _allow_mending(self, faulty: Unit, units: Sequence[Unit]) -> None:
        """Mending a line may move the cuts after it. The receipts before it still guard theirs."""
        self._save_draft([])
        for unit in units:
            later = unit.input == faulty.input and unit.number > faulty.number
            if later and unit.name in self._receipts:
                self.work.remove(unit.name + _RECEIPT)

    def _save_draft(self, inputs: list[InputRecord]) -> None:
        write_manifest(self.work, msgspec.structs.replace(self._draft, inputs=inputs))

    def _load_receipts(self) -> None:
        sizes = self.out.sizes()
        names = [name for name in self.work.sizes() if name.endswith(_RECEIPT)]
        for name, data in zip(names, self.work.read_all(names), strict=True):
            with suppress(msgspec.DecodeError):  # Then the unit is simply done again.
                receipt = msgspec.json.decode(data, type=Receipt)
                if sizes.get(receipt.shard.name) == receipt.shard.size:
                    self._receipts[name.removesuffix(_RECEIPT)] = receipt

    def _remove_shards_but(self, kept: set[str]) -> None:
        for name in self.out.sizes():
            whole = name.rsplit(".", 2)[0] if is_half_written(name) else name
            is_left_over = whole != name and whole in (MANIFEST, VOCABULARY)
            if (whole.endswith(SUFFIX) and name not in kept) or is_left_over:
                self.out.remove(name)

    def _discard(self) -> None:
        self._remove_shards_but(set())
        for name in self.work.sizes():
            if name == STAGING or name.endswith(_RECEIPT):
                self.work.remove(name)


@contextmanager
def open_job(out: Folder, asked: Manifest) -> Iterator[Job]:
    """Take the folder for one job: a new one, or one that was started with the same settings."""
    markers = (json_marker(name, ManifestKind) for name in (MANIFEST, f"{WORK}/{MANIFEST}"))
    require_ours(out, *markers, guarded=[WORK])
    job = Job(out, asked)
    if not job.work.has(MANIFEST):
        if out.has(MANIFEST):  # A finished folder may be read-only, so it is not locked.
            job.load_progress()
        if job.finished:
            yield job
            return
    with job.claim(_identity(asked)):
        try:
            job.load_progress()
            yield job
        finally:
            if job.finished or not job.has_progress():
                out.remove(WORK)


def _is_still_valid(receipt: Receipt, unit: Unit) -> bool:
    """Whether the unit would give the same shard again: its limit is the same, or never reached."""
    limits = [limit for limit in (receipt.limit, unit.limit) if limit is not None]
    return receipt.limit == unit.limit or receipt.counts.sentences < min(limits)


def _identity(manifest: Manifest) -> dict[str, object]:
    """What decides the shards. Models and files count by their content, not their name."""
    identity = msgspec.structs.asdict(manifest.settings)
    # Skipping changes no unit that could be finished without it.
    del identity["skip_bad_lines"]
    del identity["parser"]  # The model's fingerprint tells it.
    identity |= {"command": "parse", "model": manifest.parser_fingerprint}
    if isinstance(manifest, InstancesManifest):
        del identity["operation"], identity["operations_file"]
        identity |= {
            "command": "generate",
            "tokenizer": manifest.tokenizer.fingerprint,
            "operations": manifest.operations,
        }
    return identity
