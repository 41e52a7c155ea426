"""The processes that train together under `torchrun`, and the signals that stop them."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import distributed


class Processes(NamedTuple):
    rank: int = 0
    size: int = 1

    def sum(self, tensor: torch.Tensor) -> None:
        if self.size > 1:
            distributed.all_reduce(tensor)

    def wait(self) -> None:
        if self.size > 1:
            distributed.barrier()


@contextmanager
def process_group(device: torch.device) -> Iterator[Processes]:
    """Join the other processes of `torchrun`, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    starts_group = not distributed.is_initialized()
    if starts_group:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        backend = "nccl" if device.type == "cuda" else "gloo"
        # The others wait while the first process decodes a dev set.
        distributed.init_process_group(backend, timeout=timedelta(hours=2))
    if distributed.get_rank():
        logging.getLogger("step_trainer").setLevel(logging.WARNING)
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size())
    finally:
        if starts_group:
            distributed.destroy_process_group()


@dataclass
class StopRequest:
    number: int = 0
    """The signal that this process got, if any."""

    def exception(self) -> BaseException:
        return KeyboardInterrupt() if self.number == signal.SIGINT else SystemExit(143)


@contextmanager
def deferred_stop(enabled: bool) -> Iterator[StopRequest]:
    """Turns SIGTERM and the first Ctrl-C into a request, so that the step can end and be saved."""
    request = StopRequest()

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and request.number:
            raise KeyboardInterrupt
        request.number = number
        # The logging module may be in the middle of a line, and is not re-entrant.
        os.write(2, b"stopping after this step; Ctrl-C stops at once, without saving\n")

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if enabled and in_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
