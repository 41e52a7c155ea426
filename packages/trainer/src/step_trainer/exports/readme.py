"""An export's README.md: where the model comes from, how to run it, and its licence."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import ModelCardData, RepoCard

from step_trainer.exports.checking import Agreement
from step_trainer.exports.folder import Format, runtime_of
from step_trainer.exports.snippet import Decoding, snippet
from step_trainer.formats.model_card import ModelCard
from step_trainer.hub.names import BUNDLED, read_card

_TERMS_FILE = "LICENSE.md"
_CREATIVE_COMMONS = re.compile(r"creativecommons\.org/licenses/([a-z-]+)/([0-9.]+)")
_SPDX = re.compile(r"SPDX-License-Identifier: *([\w.-]+)")


class Usage(NamedTuple):
    """How an export is run, and how it did in its check."""

    name: str
    format: Format
    rules: Mapping[str, str]
    decoding: Decoding
    agreement: Agreement
    on_own_sentences: bool


def write_model_card(folder: Path, card: ModelCard, usage: Usage) -> None:
    """A model that was made from a bundled one gets that one's licence."""
    header = ModelCardData(library_name=runtime_of(usage.format), tags=["step", "syntax"])
    root = card.base
    terms = ""
    if card.base in BUNDLED:
        bundled = BUNDLED[card.base]
        origin = read_card(bundled).origin
        root = origin.name if origin else None
        terms = (bundled / _TERMS_FILE).read_text(encoding="utf-8")
        header.license = _licence_id(terms)
        for file in bundled.glob("LICENSE*"):
            if file.name != _TERMS_FILE:
                shutil.copyfile(file, folder / file.name)
    if root and "/" in root:
        header.base_model = root
    RepoCard.from_template(
        header,
        str(Path(__file__).with_name("readme.jinja")),
        card=card,
        # What each stage started from, and then the name that the last one had.
        parents=[root, *(stage.name for stage in card.stages)],
        snippet=snippet(usage.name, usage.format, usage.decoding),
        terms=re.sub(r"^#", "###", terms.strip(), flags=re.MULTILINE),
        **usage._asdict(),
    ).save(folder / "README.md")


def _licence_id(terms: str) -> str:
    """The Hub's name for the licence that a LICENSE.md grants."""
    if spdx := _SPDX.search(terms):
        return spdx[1].lower()
    if link := _CREATIVE_COMMONS.search(terms.partition("## Credit")[0]):
        return f"cc-{link[1]}-{link[2]}"
    return "other"
