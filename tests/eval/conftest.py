from functools import cache

import pytest

from step_eval.data_sets import DataFiles
from step_eval.tasks import TASKS


@pytest.fixture(scope="session")
def splits_of(shared):
    """A benchmark's real examples by the task's name, loaded once."""
    return cache(lambda name: TASKS[name].load(DataFiles(shared / "data")))
