"""The settings of `suggest`."""

from typing import Annotated

from msgspec import Struct

from step_datagen.console import flag


class SuggestSettings(Struct, frozen=True, kw_only=True):
    count: Annotated[int, flag("how many sentences to choose", ge=1, le=100_000)] = 50
    seed: Annotated[int, flag("decides which sentences of a large pool are looked at", ge=0)] = 0
