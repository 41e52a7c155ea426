"""Reading a training folder: what its run was asked, what it cost and how it scored."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from step_trainer.checkpoints import TrainingFolder
from step_trainer.formats.checkpoint_folder import CARD_FILE, checkpoints_in
from step_trainer.run_log import HELD_OUT_FILE, STEPS_FILE, read_rows


class Cost(NamedTuple):
    instances: int
    seconds: float


class TrainingHistory:
    """That of the last stage of a model. A model that is no training folder has an empty one."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def settings(self) -> dict[str, Any]:
        """All that decided the weights."""
        return dict(TrainingFolder(self.folder).read_settings())

    def checkpoints(self) -> dict[int, Path]:
        """Those that were kept, by their steps."""
        return {int(path.name.removeprefix("step-")): path for path in checkpoints_in(self.folder)}

    def costs(self, objective: str | None = None) -> dict[int, Cost]:
        """Up to each step: the instances of one objective or of all, and the seconds of all."""
        if not (self.folder / STEPS_FILE).is_file():
            return {}
        instances = 0
        seconds = 0.0
        costs = {0: Cost(instances, seconds)}
        for row in read_rows(self.folder / STEPS_FILE):
            if objective in (None, row["objective"]):
                instances += row["instances"]
            seconds += row["seconds"]
            costs[row["step"]] = Cost(instances, seconds)
        return costs

    def dev_scores(self, objective: str) -> dict[int, dict[str, Any]]:
        """By their steps. There are none until the run has finished."""
        if not all((self.folder / name).is_file() for name in (CARD_FILE, HELD_OUT_FILE)):
            return {}
        rows = read_rows(self.folder / HELD_OUT_FILE)
        return {row["step"]: row for row in rows if row["objective"] == objective}
