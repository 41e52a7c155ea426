from functools import cache

import pytest

from step_eval.tasks.catalog import TASKS
from step_eval.tasks.data_sets import DataFiles


@pytest.fixture(scope="session")
def splits_of(shared):
    """A benchmark's real examples by the task's name, loaded once."""
    return cache(lambda name: TASKS[name].load(DataFiles(shared / "data")))
