"""Works through runs on one device or several.

A worker locks each run that it takes, so separate commands can share a grid too. The system
frees the lock of a process that dies.
"""

import logging
import multiprocessing
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from itertools import repeat

import torch

from step_datagen import StepError
from step_datagen.console.command import show_logs
from step_datagen.storage.lock import FolderBusy
from step_eval.runs.folders import GridFolder
from step_eval.runs.records import read_record
from step_eval.runs.run import Run

_log = logging.getLogger(__name__)


def finish_runs(runs: Sequence[Run], devices: Sequence[str]) -> None:
    # Draw by draw, so that a grid that is stopped early can already compare its models.
    waiting = sorted((run for run in runs if not run.is_finished()), key=lambda run: run.draw)
    if min(len(devices), len(waiting)) > 1:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        try:
            with ProcessPoolExecutor(len(devices), context, _start_worker, (len(devices),)) as pool:
                list(pool.map(_take_runs, repeat(waiting), devices))
        except BrokenProcessPool:
            raise StepError(
                "A worker was killed, perhaps for lack of memory. The same command resumes."
            ) from None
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
                _log.info("%s: accuracy %.1f", run, read_record(run.folder).score("accuracy"))


def _start_worker(workers: int) -> None:
    show_logs()
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, (os.cpu_count() or 1) // workers))
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A killed command must not leave workers behind that hold the GPUs."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
