"""What a user can say of a file of pairs."""

from typing import Annotated, Literal

from msgspec import Struct

from step_datagen.console.setting_types import flag


class PairFormat(Struct, frozen=True, kw_only=True):
    """The columns, the header and the quoting of a file, where it leaves them ambiguous."""

    source_column: Annotated[
        tuple[str, ...] | str | None,
        flag(
            "its name, as in `text` or `pair.en`, or its number from 1; repeat it to join several "
            "(default: by the header, or the first)",
            "COLUMN",
        ),
    ] = None
    target_column: Annotated[
        str | None,
        flag("its name, or its number from 1 (default: by the header, or the second)", "COLUMN"),
    ] = None
    quotes: Annotated[
        Literal["auto", "csv", "literal"],
        flag("whether quotes in a TSV file wrap cells, as in CSV, or are text"),
    ] = "auto"
    header: Annotated[
        bool | None, flag("whether the first row names the columns (default: by its cells)")
    ] = None
