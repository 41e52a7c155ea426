"""One `[[run]]` of a scale: a command of `step-eval run`."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict

import step_eval
from step_datagen import StepError
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.protocol import SAMPLING_FIELDS, GridOptions, ProtocolChanges
from step_trainer import PairFormat


class PlannedRuns(NamedTuple):
    tasks: tuple[str, ...]
    models: tuple[str, ...]
    changes: ProtocolChanges
    options: GridOptions
    pair_format: PairFormat
    curve: tuple[int, ...] = ()
    """The numbers of training examples, if there are several."""

    @property
    def each_task(self) -> list[str]:
        """The names under which the results are kept."""
        tasks = [task for name in self.tasks for task in (TASKS if name == "all" else [name])]
        return [f"{task}-{shots}-shots" for task in tasks for shots in self.curve] or tasks

    def keeps(self, model: str) -> bool:
        return self.options.keep_models and model in self.models

    def run(self, models: Sequence[str], out: Path) -> None:
        """With no models, it only checks the tasks' data."""
        settings = self.changes, self.options, self.pair_format
        step_eval.run_grid(self.tasks, models, out, *settings, shots=self.curve)


def require_agreement(grids: Sequence[PlannedRuns]) -> None:
    """The grids share a folder, which would refuse the later one only when its turn comes."""
    for first, second in combinations(grids, 2):
        if tasks := set(first.each_task) & set(second.each_task):
            ours, theirs = (
                asdict(grid.changes) | {"precision": grid.options.precision, "draws": None}
                for grid in (first, second)
            )
            same_model = set(first.models) & set(second.models)
            for key in ours if same_model else SAMPLING_FIELDS:
                if ours[key] != theirs[key]:
                    raise StepError(
                        f"two [[run]] tables have {min(tasks)}, and differ in "
                        f"{key.replace('_', '-')}. Give both the same."
                    )
