"""Where the benchmarks' files come from: a local copy, or pinned addresses and a cache."""

import logging
import os
import zipfile
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from step_datagen import StepError
from step_datagen.storage import cache_folder, decode, read_text

ORIGIN = "https://raw.githubusercontent.com"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DataSet:
    name: str
    credit: str
    terms: str


@dataclass(frozen=True)
class DataFile:
    data_set: DataSet
    local: str
    """Its place in a local copy, where it may also be gzipped."""
    address: str
    """Repository, commit and path under `ORIGIN`."""
    sha256: str
    member: str = ""
    """Its name in the zip file at the address. A local copy is unpacked, unless it is encrypted."""
    password: bytes | None = None


_STYLEPTB = DataSet(
    "StylePTB",
    "Lyu, Liang, Pham, Hovy, Póczos, Salakhutdinov and Morency (2021)",
    "CC BY 4.0 in lvyiwei1/StylePTB; none stated for the copy in namednil/f-then-r. "
    "The sentences are from the Penn Treebank (LDC).",
)
_CONLL = DataSet(
    "CoNLL-2000",
    "Tjong Kim Sang and Buchholz (2000)",
    "None stated. The sentences are from the Penn Treebank (LDC).",
)
_SLOG = DataSet(
    "SLOG",
    "Li, Donatelli, Koller, Linzen, Yao and Kim (2023), extending COGS (Kim and Linzen, 2020)",
    "MIT. Never publish the generalization set as plain text: it is encrypted so that language "
    "models are not trained on it.",
)
_ATIS = DataSet(
    "ATIS",
    "Dahl et al. (1994); FunQL by Guo et al. (2020); form and length split by Lindemann, Koller "
    "and Titov (2023)",
    "MIT in JasperGuo/Unimer; none stated for the copy in namednil/f-then-r. "
    "The LDC distributes the original corpus.",
)

_F_THEN_R = (
    "namednil/f-then-r/bd69f318c8558798607c7da040676782a392b7d1/data.zip",
    "399a94f22aa463fbc71cdb804936ec5023f4904ca9d62daa8e93f1b4d65b78e8",
)
_CONLL_AT = "teropa/nlp/f89bc5a15b516208de1cfe2abe9692b7ed9a43e2/resources/corpora"
_SLOG_AT = "bingzhilee/SLOG/1c55df85006d58b842520c79dcb8e1b43df2836f/data"

CONLL_TRAIN = DataFile(
    _CONLL,
    "conll2000/train.txt",
    f"{_CONLL_AT}/conll2000/train.txt",
    "82033cd7a72b209923a98007793e8f9de3abc1c8b79d646c50648eb949b87cea",
)
CONLL_TEST = DataFile(
    _CONLL,
    "conll2000/test.txt",
    f"{_CONLL_AT}/conll2000/test.txt",
    "73b7b1e565fa75a1e22fe52ecdf41b6624d6f59dacb591d44252bf4d692b1628",
)
SLOG_TRAIN = DataFile(
    _SLOG,
    "slog/varfree_LF/train.tsv",
    f"{_SLOG_AT}/varfree_LF/train.tsv",
    "0afc442d1cfca446a3c356c58e979df631d19f863b62edd2c4d6cc70a34e0778",
)
SLOG_GENERALIZATION = DataFile(
    _SLOG,
    "slog/generalization_sets.zip",
    f"{_SLOG_AT}/generalization_sets.zip",
    "99a13618b033b9f5721107f4c163d035d92a2fee340b217a5a1f6abc63842647",
    member="generalization_sets/gen_varfreeLF.tsv",
    password=b"SLOG",  # published in SLOG's README
)


def styleptb_file(name: str) -> DataFile:
    return DataFile(_STYLEPTB, f"styleptb/{name}", *_F_THEN_R, member=f"data/{name}")


def atis_file(name: str) -> DataFile:
    return DataFile(_ATIS, f"atis/lindemann/{name}", *_F_THEN_R, member=f"data/atis/{name}")


class DataFiles:
    """Reads from the folder `local` or, without one, from the cache of downloads."""

    def __init__(self, local: str | os.PathLike[str] | None = None) -> None:
        self._local = None if local is None else Path(local)

    def read(self, file: DataFile) -> str:
        _credit_once(file.data_set)
        path = _download(file) if self._local is None else _local_path(self._local, file)
        if not (file.member and path.suffix == ".zip"):
            return read_text(path)
        try:
            with zipfile.ZipFile(path) as archive:
                return decode(archive.read(file.member, file.password), f"{path}/{file.member}")
        except (zipfile.BadZipFile, zlib.error, KeyError, RuntimeError) as error:
            raise StepError(
                f"{path}: cannot read {file.member} ({error}). Fetch it again."
            ) from None


@cache
def _credit_once(data_set: DataSet) -> None:
    _log.info("%s: %s. Terms: %s", data_set.name, data_set.credit, data_set.terms)


def _local_path(folder: Path, file: DataFile) -> Path:
    for path in (folder / file.local, folder / f"{file.local}.gz"):
        if path.is_file():
            return path
    raise StepError(
        f"{folder} has no {file.local}. Put the file there, or leave out --data to download it."
    )


def _download(file: DataFile) -> Path:
    import pooch

    url = f"{ORIGIN}/{file.address}"
    try:
        path = pooch.retrieve(
            url,
            known_hash=f"sha256:{file.sha256}",
            fname=f"{file.sha256[:16]}-{file.address.rpartition('/')[2]}",
            path=cache_folder("benchmarks"),
        )
    except (OSError, ValueError) as error:  # requests raises the first; a wrong hash, the second
        raise StepError(
            f"Cannot download {file.data_set.name} from {url}: {error} "
            "Try again, or name a local copy with --data."
        ) from None
    return Path(path)
