import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from step_datagen import StepError
from step_trainer.data.loading import default_workers, prepared_ahead

# It has no main guard. Its batches are larger than a pipe, so the workers wait to hand them over.
SCRIPT = """
import multiprocessing, sys, time
from step_datagen.console import deferred_stop
from step_trainer.data.loading import prepared_ahead

with deferred_stop(True) as stop:
    with prepared_ahead(lambda step: bytes(300_000), range(10**6), 2) as batches:
        next(batches)
        print(*(worker.pid for worker in multiprocessing.active_children()), flush=True)
        while not stop.number:
            time.sleep(0.01)
        for _ in range(50):
            next(batches)
        print("saved", flush=True)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("workers", [0, 1, 3])
def test_steps_come_in_order_with_their_tensors_whole(workers):
    def prepare(step):
        return os.getpid(), [torch.arange(2 * step).view(-1, 2).T, torch.tensor([step > 8])]

    randomness = torch.get_rng_state()
    with prepared_ahead(prepare, range(5, 32), workers, in_a_row=4) as batches:
        pids, tensors = zip(*batches, strict=True)
    torch.testing.assert_close(list(tensors), [prepare(step)[1] for step in range(5, 32)])
    assert len(set(pids) - {os.getpid()}) == workers
    assert torch.equal(torch.get_rng_state(), randomness)
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_users_mistake_keeps_its_message_and_its_turn(workers):
    def prepare(step):
        if step == 3:
            raise StepError("the shard is missing")
        return step

    seen = []
    mistake = pytest.raises(StepError, match=r"^the shard is missing$")
    with mistake, prepared_ahead(prepare, range(1, 9), workers) as batches:
        seen.extend(batches)
    assert seen == [1, 2]
    assert not multiprocessing.active_children()


def test_leaving_early_ends_the_workers():
    with prepared_ahead(lambda step: bytes(300_000), range(1000), 2) as batches:
        next(batches)
        assert len(multiprocessing.active_children()) == 2
    assert not multiprocessing.active_children()


def test_a_worker_that_is_killed_while_it_hands_over_a_batch_is_an_error():
    death = pytest.raises(StepError, match="a data worker died")
    with death, prepared_ahead(lambda step: bytes(300_000), range(1000), 2) as batches:
        next(batches)
        os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
        list(batches)
    assert not multiprocessing.active_children()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_worker_and_a_stop_can_finish_its_step(number, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as script:
        workers = [int(pid) for pid in script.stdout.readline().split()]
        assert len(workers) == 2
        if number == signal.SIGKILL:
            script.kill()
        else:
            os.killpg(script.pid, number)  # As a terminal, torchrun and Slurm do.
            assert script.communicate(timeout=60)[0] == b"saved\n"
            assert script.returncode == 0
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, workers))


def test_a_gpu_gets_the_cores_that_its_loop_leaves(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    assert default_workers(torch.device("cpu")) == 0
    assert default_workers(torch.device("cuda")) == 8
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert default_workers(torch.device("cuda")) == 3


def test_another_thread_than_the_main_one_starts_no_workers():
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(default_workers, torch.device("cuda")).result() == 0
        with pytest.raises(StepError, match="--data-workers 0"):
            thread.submit(prepared_ahead, str, range(3), 1).result()
