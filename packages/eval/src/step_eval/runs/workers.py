"""Works through runs, one at a time or side by side.

A worker locks each run that it takes, so separate commands can share a grid too. The system
frees the lock of a process that dies.
"""

import logging
import multiprocessing
import os
import pickle
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing import connection
from multiprocessing.connection import Connection
from typing import NoReturn, cast

import torch

from step_datagen import StepError
from step_datagen.console import show_logs
from step_datagen.storage import FolderBusy
from step_eval.runs.execution import execute
from step_eval.runs.folders import GridFolder
from step_eval.runs.loaded_models import LoadedModels
from step_eval.runs.records import describe_overlap, read_record
from step_eval.runs.run import Run
from step_trainer import choose_device

_log = logging.getLogger(__name__)


def finish_runs(runs: Sequence[Run], devices: Sequence[str], runs_per_device: int) -> None:
    waiting = [run for run in runs if not run.is_finished()]
    # Draw by draw, so that a grid that is stopped early can already compare its models.
    waiting.sort(key=lambda run: (run.draw, run.fold or 0))
    device_of_worker = (list(devices) * runs_per_device)[: len(waiting)]
    models = LoadedModels()
    if len(device_of_worker) > 1:
        _take_in_parallel(waiting, device_of_worker)
    else:
        _take_runs(waiting, models, devices[0])
    _take_runs(waiting, models, devices[0], wait=True)


def _take_runs(runs: Sequence[Run], models: LoadedModels, device: str, wait: bool = False) -> None:
    for number, run in enumerate(runs, start=1):
        if run.is_finished():
            continue
        if wait:
            _log.info("Waiting for the command that is running %s", run)
        with suppress(FolderBusy), GridFolder(run.folder).lock(wait=wait):
            if not run.is_finished():
                _log.info("Run %d of %d: %s", number, len(runs), run)
                execute(run, models.get(run.model), choose_device(device))
                _log_score(run)


def _log_score(run: Run) -> None:
    record = read_record(run.folder)
    name = "exact match" if record.headline == "accuracy" else record.headline
    overlap = describe_overlap([record])
    note = f" ({overlap})" if overlap else ""
    _log.info("%s: %s %.4g%s", run, name, record.score(record.headline), note)


def _take_in_parallel(runs: Sequence[Run], device_of_worker: list[str]) -> None:
    """The first error ends all the workers. Their checkpoints stay."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
    pickled_runs = _pickled(runs)
    workers = {}
    try:
        for device in device_of_worker:
            our_end, its_end = context.Pipe()
            arguments = its_end, device, device_of_worker.count(device), len(device_of_worker)
            worker = context.Process(target=_work, args=arguments)
            worker.start()
            workers[our_end] = worker
            its_end.close()
        # Sending waits until a worker has imported torch, so all are started first.
        for pipe in workers:
            pipe.send_bytes(pickled_runs)
        working = list(workers)
        while working:
            finished = cast(Connection, connection.wait(working)[0])
            working.remove(finished)
            if error := finished.recv():
                raise error
    except (EOFError, ConnectionError):
        raise StepError(
            "A worker failed, as shown above, or was killed, perhaps for lack of memory. "
            "The same command resumes."
        ) from None
    finally:
        for worker in workers.values():
            worker.terminate()  # A run that is training saves first.
        for worker in workers.values():
            worker.join()


def _pickled(runs: Sequence[Run]) -> bytes:
    # The data is loaded already, and a loader such as a lambda cannot be sent.
    runs = [replace(run, task=replace(run.task, load=_not_loaded)) for run in runs]
    try:
        return pickle.dumps(runs)
    except (pickle.PicklingError, AttributeError):
        raise StepError(
            "For runs side by side, a metric must stand at the top of a module."
        ) from None


def _not_loaded(files: object) -> NoReturn:
    raise AssertionError("a run has its splits")


def _work(parent: Connection, device: str, workers_on_device: int, all_workers: int) -> None:
    """Receive the runs. Answer None when they are taken, or else the user's mistake."""
    show_logs()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):  # The parent reports it.
            runs = parent.recv()
            _keep_to_share(choose_device(device), workers_on_device, all_workers)
            _take_runs(runs, LoadedModels(), device)
        parent.send(None)
    except (StepError, OSError) as error:
        parent.send(error)


def _keep_to_share(device: torch.device, workers_on_device: int, all_workers: int) -> None:
    """Limit this process to its share of the host's cores and of its card's memory."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // all_workers))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # The trainer sizes its micro-batches and its decoding by this limit.
        torch.cuda.set_per_process_memory_fraction(1 / workers_on_device, device)


def _exit_with_parent() -> None:
    """A killed command must not leave workers behind that hold the GPUs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
