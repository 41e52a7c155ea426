"""An export's README.md: where the model comes from, how to run it, and its licence."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import ModelCardData, RepoCard

from step_trainer.exports.checking import Agreement
from step_trainer.exports.ctranslate2_format import Decoding

_APACHE_LICENCE = "LICENSE-APACHE-2.0.txt"


class Usage(NamedTuple):
    """How an export is run."""

    format: str
    out: str | os.PathLike[str]
    repository: str | None
    rules: Mapping[str, str]
    decoding: Decoding
    agreement: Agreement | None


def write_model_card(folder: Path, card: Any, usage: Usage, bundled: Path) -> None:
    """`card` is the model's step.json. One that is made from `bundled` gets that one's licence."""
    header, credit = ModelCardData(library_name=usage.format, tags=["step", "syntax"]), ""
    if card.base == bundled.name:
        header.license, header.base_model = "cc-by-sa-4.0", "google-t5/t5-small"
        credit = (bundled / "LICENSE.md").read_text(encoding="utf-8").partition("## Credit")[2]
        shutil.copyfile(bundled / _APACHE_LICENCE, folder / _APACHE_LICENCE)
    elif card.base and "/" in card.base:
        header.base_model = card.base
    name = usage.repository or os.path.basename(os.path.abspath(usage.out))
    RepoCard.from_template(
        header,
        str(Path(__file__).with_name("readme.jinja")),
        card=card,
        name=name,
        quoted=json.dumps,
        credit=credit.strip(),
        **usage._asdict(),
    ).save(folder / "README.md")
