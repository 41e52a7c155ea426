"""Where units run: in this process, or on Ray."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from msgspec.structs import astuple

from step_datagen.console.flags import validate
from step_datagen.jobs.ray_connection import connect, is_connected
from step_datagen.settings import WorkerSettings
from step_datagen.storage.folder import Folder

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORK_THAT_REPAYS_RAY_SECONDS = 25


class Workers(Protocol):
    def map(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        affinity: Callable[[Item], Hashable] = ...,
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, in any order.

        A worker keeps `task`, and what it has loaded, from item to item. It stays with items of
        one `affinity` while there are some, and takes them in order.
        """
        ...


class InProcess:
    def map(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        affinity: Callable[[Item], Hashable] = type,
    ) -> Iterator[tuple[Item, Result]]:
        return ((item, task(item)) for item in items)


@contextmanager
def open_workers(work: Folder, asked: WorkerSettings, seconds: float) -> Iterator[Workers]:
    """Workers that can all see `work`. By default, as many as repay about `seconds` of work."""
    count, ray_address, gpus = astuple(validate(asked))
    if ray_address is None and count != 1:
        # `ray job submit` sets the variable, and a program may have connected to Ray itself.
        ray_address = "auto" if is_connected() else os.environ.get("RAY_ADDRESS")
    if ray_address is None and count is None:
        worth_it = seconds > _WORK_THAT_REPAYS_RAY_SECONDS
        count = _usable_cores() if worth_it else 1
    if ray_address is None and count == 1:
        yield InProcess()
        return

    with connect(ray_address, count):
        from step_datagen.jobs.ray_workers import RayWorkers

        workers = RayWorkers(work, count, gpus, own_cluster=ray_address is None)
        try:
            yield workers
        finally:
            workers.close()


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
