"""Preparing the coming steps' batches while the loop trains, in a thread or in worker processes."""

import copyreg
import gc
import io
import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from step_datagen import StepError

Prepared = TypeVar("Prepared")

# Each worker holds a window of shards, so more than a card needs would only cost memory.
_MOST_DEFAULT_WORKERS = 8


def default_workers(device: torch.device) -> int:
    """None for a CPU, whose cores are busy training. For a GPU, the cores that its loop leaves."""
    if device.type == "cpu" or not _can_fork():
        return 0
    cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(0, min(cores - 1, _MOST_DEFAULT_WORKERS))


def prepared_ahead(
    prepare: Callable[[int], Prepared], steps: range, workers: int, in_a_row: int = 1
) -> AbstractContextManager[Iterator[Prepared]]:
    """Gives an iterator of `prepare(step)` for each of `steps`, in order.

    Workers are forked, so `prepare` may be any function, and sees the program as it is on entry.
    It must not use a GPU. Its results are pickled, which is quick for arrays and tensors, and slow
    for many small objects. With no workers, a thread of this process stays one step ahead.

    Each worker takes `in_a_row` consecutive steps at a time.
    """
    if workers == 0:
        return _in_thread(prepare, steps)
    if not _can_fork():
        raise StepError(
            "data workers are forked, which needs Linux or macOS, the program's main thread, and "
            "a process that may have children. Use --data-workers 0."
        )
    return _in_workers(_Steps(prepare, steps), workers, in_a_row)


@contextmanager
def _in_thread(prepare: Callable[[int], Prepared], steps: range) -> Iterator[Iterator[Prepared]]:
    def results(thread: ThreadPoolExecutor) -> Iterator[Prepared]:
        coming = None
        for step in steps:
            prepared = coming.result() if coming else prepare(step)
            coming = thread.submit(prepare, step + 1) if step + 1 in steps else None
            yield prepared

    with ThreadPoolExecutor(1) as thread:
        yield results(thread)


@contextmanager
def _in_workers(dataset: Dataset[Any], workers: int, in_a_row: int) -> Iterator[Iterator[Any]]:
    try:
        pickles = _start_workers(dataset, workers, in_a_row)
        try:
            yield _unpickled(pickles)
        finally:
            _end_workers(pickles)
    except RuntimeError as error:
        # torch raises this as soon as a worker dies, wherever the main thread then is.
        if not str(error).startswith("DataLoader worker"):
            raise
        raise StepError(
            "a data worker died, most often for lack of memory. The same command goes on from "
            f"the last checkpoint, also with fewer --data-workers. ({str(error).strip()})"
        ) from None


class _Steps(Dataset[Prepared | StepError]):
    def __init__(self, prepare: Callable[[int], Prepared], steps: range) -> None:
        self._prepare = prepare
        self._steps = steps

    def __len__(self) -> int:
        return len(self._steps)

    def __getitem__(self, index: int) -> Prepared | StepError:
        try:
            return self._prepare(self._steps[index])
        except StepError as error:
            return error  # torch would put a traceback into a message that is meant for the user.


def _start_workers(dataset: Dataset[Any], workers: int, in_a_row: int) -> Any:
    # A worker's garbage collector must never free a GPU's tensor that it has inherited.
    gc.freeze()
    # Ctrl-C and a scheduler's SIGTERM reach the workers too. They inherit this mask, and so live
    # on until the loop has ended its step and saved it.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")
            loader = DataLoader(
                dataset,
                batch_size=in_a_row,
                collate_fn=_pickled,
                num_workers=workers,
                worker_init_fn=_set_up_worker,
                multiprocessing_context="fork",
                generator=torch.Generator(),  # Or it would draw from the training's own.
            )
            return iter(loader)
    finally:
        gc.unfreeze()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end_workers(iterator: Any) -> None:
    """torch would wait for the iterator to be freed, and a traceback can keep it alive."""
    iterator._shutdown_workers()
    for worker in iterator._workers:  # One that is stuck in a read does not get torch's SIGTERM.
        worker.kill()
        worker.join()


def _set_up_worker(worker: int) -> None:
    # Batches are many small objects without cycles, which the collector would search in vain.
    gc.set_threshold(100_000)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """After SIGKILL, torch's workers would wait for good to hand over their last batches."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


def _can_fork() -> bool:
    """Only the main thread hears of a worker's death. Any other could wait for it for good."""
    return (
        "fork" in multiprocessing.get_all_start_methods()
        and threading.current_thread() is threading.main_thread()
        and not multiprocessing.current_process().daemon
    )


def _pickled(value: object) -> bytes:
    """A worker's steps as one string of bytes, in which tensors are NumPy arrays.

    torch would pass every tensor through a file of shared memory, at a round trip for each.
    """
    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {**copyreg.dispatch_table, torch.Tensor: _as_array}
    pickler.dump(value)
    return file.getvalue()


def _as_array(tensor: torch.Tensor) -> tuple[Any, ...]:
    return torch.from_numpy, (tensor.numpy(),)


def _unpickled(pickles: Iterable[bytes]) -> Iterator[Any]:
    for prepared in chain.from_iterable(map(pickle.loads, pickles)):
        if isinstance(prepared, StepError):
            raise prepared
        yield prepared
