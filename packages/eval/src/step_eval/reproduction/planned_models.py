"""The models of a scale: what each is made from, and how."""

from pathlib import Path
from typing import NamedTuple

from step_datagen import GenerateSettings
from step_trainer import PretrainSettings, RunSettings


class Pretraining(NamedTuple):
    data: GenerateSettings
    settings: PretrainSettings
    run: RunSettings
    denoise: bool


class PlannedModel(NamedTuple):
    """It is pre-trained, or compressed to `max_mb`, or else its `start` as it is."""

    name: str
    start: "PlannedModel | str"
    """An earlier model of the scale, or a name or a folder."""
    pretraining: Pretraining | None = None
    max_mb: float | None = None

    @property
    def base(self) -> str:
        """The name or folder that this model and those before it start from."""
        return self.start if isinstance(self.start, str) else self.start.base

    @property
    def last_pretrained(self) -> "PlannedModel | None":
        """This model, or the nearest before it that the scale pre-trains."""
        if self.pretraining:
            return self
        return None if isinstance(self.start, str) else self.start.last_pretrained

    @property
    def data(self) -> GenerateSettings | None:
        """The data that it was last pre-trained on, if the scale knows it."""
        last = self.last_pretrained
        return last.pretraining.data if last and last.pretraining else None

    def start_place(self, out: Path) -> str:
        return self.start if isinstance(self.start, str) else self.start.place(out)

    def place(self, out: Path) -> str:
        is_made = self.pretraining or self.max_mb
        return str(out / "models" / self.name) if is_made else self.start_place(out)
