"""Works through runs on one device or several.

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
from typing import Any, NoReturn, cast

import torch

from step_datagen import StepError
from step_datagen.console import show_logs
from step_datagen.storage import FolderBusy
from step_eval.runs.folders import GridFolder
from step_eval.runs.records import describe_overlap, read_record
from step_eval.runs.run import Run

_log = logging.getLogger(__name__)


def finish_runs(runs: Sequence[Run], devices: Sequence[str]) -> None:
    # Draw by draw, so that a grid that is stopped early can already compare its models.
    waiting = [run for run in runs if not run.is_finished()]
    waiting.sort(key=lambda run: (run.draw, run.fold or 0))
    if min(len(devices), len(waiting)) > 1:
        _take_in_parallel(waiting, devices)
    else:
        _take_runs(waiting, devices[0])
    _take_runs(waiting, devices[0], wait=True)


def _take_runs(runs: Sequence[Run], device: str, wait: bool = False) -> None:
    for number, run in enumerate(runs, start=1):
        if run.is_finished():
            continue
        if wait:
            _log.info("Waiting for the command that is running %s", run)
        with suppress(FolderBusy), GridFolder(run.folder).lock(wait=wait):
            if not run.is_finished():
                _log.info("Run %d of %d: %s", number, len(runs), run)
                run.execute(device)
                record = read_record(run.folder)
                name = "exact match" if record.headline == "accuracy" else record.headline
                overlap = f" ({text})" if (text := describe_overlap([record])) else ""
                _log.info("%s: %s %.4g%s", run, name, record.score(record.headline), overlap)


def _take_in_parallel(runs: Sequence[Run], devices: Sequence[str]) -> None:
    """One process for each device. The first error ends them all; their checkpoints stay."""
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    # The data is loaded already, and a loader such as a lambda cannot be sent.
    runs = [replace(run, task=replace(run.task, load=_not_loaded)) for run in runs]
    try:
        pickle.dumps([run.task for run in runs])
    except (pickle.PicklingError, AttributeError):
        raise StepError("On several devices, a metric must stand at the top of a module.") from None
    workers = {}
    try:
        for device in devices:
            answers, answer = context.Pipe(duplex=False)
            worker = context.Process(target=_work, args=(runs, device, len(devices), answer))
            worker.start()
            workers[answers] = worker
            answer.close()
        working: list[Any] = list(workers)
        while working:
            working.remove(ready := connection.wait(working)[0])
            if error := cast(Any, ready).recv():
                raise error
    except EOFError:
        raise StepError(
            "A worker failed, as shown above, or was killed, perhaps for lack of memory. "
            "The same command resumes."
        ) from None
    finally:
        for worker in workers.values():
            worker.terminate()  # A run that is training saves first.
        for worker in workers.values():
            worker.join()


def _not_loaded(files: object) -> NoReturn:
    raise AssertionError("a run has its splits")


def _work(runs: Sequence[Run], device: str, workers: int, answer: Any) -> None:
    """Send None when the runs are taken, or else the user's mistake."""
    show_logs()
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // workers))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        with suppress(KeyboardInterrupt):  # The parent reports it.
            _take_runs(runs, device)
        answer.send(None)
    except (StepError, OSError) as error:
        answer.send(error)


def _exit_with_parent() -> None:
    """A killed command must not leave workers behind that hold the GPUs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
