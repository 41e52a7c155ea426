"""The processes that train together under `torchrun`, and the signals that stop them."""

import logging
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import torch
from torch import distributed

from step_datagen.console.signals import handling_signals


class Processes(NamedTuple):
    rank: int = 0
    size: int = 1

    def sum(self, tensor: torch.Tensor) -> None:
        if self.size > 1:
            distributed.all_reduce(tensor)

    def any(self, flag: bool, device: torch.device) -> bool:
        """Whether any process has the flag."""
        if self.size == 1:
            return flag
        count = torch.tensor(float(flag), device=device)
        self.sum(count)
        return bool(count)

    def share(self, tensors: Iterable[torch.Tensor]) -> None:
        """Give every process the values of the first."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)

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
    # After an error the group stays: under NCCL, ending it waits for the others, which wait for us.
    yield Processes(distributed.get_rank(), distributed.get_world_size())
    if starts_group:
        distributed.destroy_process_group()


class _Abandoned(BaseException):
    pass


@dataclass
class StopRequest:
    number: int = 0
    """The signal that this process got, if any."""
    abandons: bool = False

    def run_unless_made(self, work: Callable[[], object]) -> bool:
        """Do `work`, but give it up as soon as a stop is requested. Says whether it was done."""
        with suppress(_Abandoned):
            try:
                self.abandons = True
                if not self.number:
                    work()
                    return True
            finally:
                self.abandons = False
        return False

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
        if request.abandons:
            raise _Abandoned

    with handling_signals((signal.SIGINT, signal.SIGTERM) if enabled else (), note):
        yield request
