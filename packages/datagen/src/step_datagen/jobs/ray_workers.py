"""A pool of Ray actors that grows with its cluster and survives the death of any of them."""

import logging
import os
import secrets
import socket
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from step_datagen.errors import StepError
from step_datagen.storage.folder import Folder

Item = TypeVar("Item")
Result = TypeVar("Result")

_PROBE = "probe"
_MOST_ATTEMPTS = 4
_POLL_SECONDS = 1.0
_PATIENCE_SECONDS = 60
_ONE_THREAD = {
    f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "BLIS", "RAYON")
}

logger = logging.getLogger(__name__)


class _Actor:
    def check_in(self, work: Folder, token: bytes) -> None:
        try:
            visible = work.read(_PROBE) == token
        except OSError:
            visible = False
        if not visible:
            raise StepError(
                f"the worker on {socket.gethostname()} cannot see {os.path.dirname(work.url)}. "
                "Give --out a folder that all nodes share, such as NFS or s3://."
            )

    def run(self, new_task: Callable[[Any], Any] | None, item: Any) -> Any:
        if new_task is not None:
            self._task = new_task
        return self._task(item)


@dataclass(eq=False)
class _Worker:
    actor: Any
    failed_starts_before: int
    task: object = None
    affinity: Hashable = None
    position: int | None = None
    """Of the item that it is working on. None while it starts or idles."""


class _Backlog:
    """The positions of waiting items, in one queue for each affinity."""

    def __init__(self, affinities: Sequence[Hashable]) -> None:
        self._affinities = affinities
        self._queues: dict[Hashable, deque[int]] = {}
        for position, affinity in enumerate(affinities):
            self._queues.setdefault(affinity, deque()).append(position)

    def __bool__(self) -> bool:
        return bool(self._queues)

    def assign(self, worker: _Worker) -> int:
        if worker.affinity not in self._queues:
            # Queues are handed out in turn, so workers share a file only when they must.
            worker.affinity = next(iter(self._queues))
            self._queues[worker.affinity] = self._queues.pop(worker.affinity)
        worker.position = self._queues[worker.affinity].popleft()
        if not self._queues[worker.affinity]:
            del self._queues[worker.affinity]
        return worker.position

    def give_back(self, position: int) -> None:
        self._queues.setdefault(self._affinities[position], deque()).appendleft(position)


class RayWorkers:
    """Each actor has at most one item, so a death costs one, and work in flight is bounded."""

    def __init__(self, work: Folder, count: int | None, gpus: float, own_cluster: bool) -> None:
        self._work, self._count, self._gpus = work, count, gpus
        if own_cluster and gpus and not ray.cluster_resources().get("GPU"):
            raise StepError("--gpus-per-worker is set, but Ray finds no GPU on this machine")
        self._token = secrets.token_bytes(16)
        work.write(_PROBE, self._token)
        self._actor_class: Any = ray.remote(
            num_cpus=1, num_gpus=gpus, runtime_env={"env_vars": _ONE_THREAD}
        )(_Actor)
        self._workers: set[_Worker] = set()
        self._idle: list[_Worker] = []
        self._answers: SimpleQueue[tuple[_Worker, Future[Any]]] = SimpleQueue()
        self._failed_starts = 0

    def map(
        self,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        affinity: Callable[[Item], Hashable] = type,
    ) -> Iterator[tuple[Item, Result]]:
        backlog = _Backlog([affinity(item) for item in items])
        stored_task = ray.put(task)
        deaths: Counter[int] = Counter()
        # After an error the items in flight still finish, so that no worker writes unseen.
        errors: dict[int, BaseException] = {}
        left, in_flight = len(items), 0
        hired_at, active_at = 0.0, time.monotonic()
        while in_flight or (backlog and not errors):
            now = time.monotonic()
            if now - hired_at > _POLL_SECONDS:
                self._hire(left)
                hired_at = now
            while self._idle and backlog and not errors:
                worker = self._idle.pop()
                item = items[backlog.assign(worker)]
                new_task = None if worker.task is task else stored_task
                worker.task = task
                self._expect(worker, worker.actor.run.remote(new_task, item))
                in_flight += 1
            if in_flight:
                active_at = now
            elif now - active_at > _PATIENCE_SECONDS:
                logger.warning("Still waiting for the cluster to have room for a worker.")
                active_at = now
            try:
                worker, answer = self._answers.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            position, worker.position = worker.position, None
            error = answer.exception()
            if position is None:
                self._started(worker, error)
                continue
            in_flight -= 1
            if error is None:
                self._idle.append(worker)
                left -= 1
                yield items[position], answer.result()
            elif isinstance(error, RayTaskError) and not isinstance(error.cause, RayError):
                errors[position] = _original(error)
            else:
                self._replace_dead(worker)
                backlog.give_back(position)
                deaths[position] += 1
                if deaths[position] == _MOST_ATTEMPTS:
                    errors[position] = StepError(
                        f"{_MOST_ATTEMPTS} workers died on the same unit, {items[position]}. "
                        f"If memory ran out, use fewer --workers. Ray says: {error}"
                    )
        if errors:
            raise errors[min(errors)]

    def close(self) -> None:
        for worker in list(self._workers):
            self._dismiss(worker)

    def _hire(self, items_left: int) -> None:
        for _ in range(min(self._count or self._capacity(), items_left) - len(self._workers)):
            worker = _Worker(self._actor_class.remote(), self._failed_starts)
            self._workers.add(worker)
            self._expect(worker, worker.actor.check_in.remote(self._work, self._token))

    def _capacity(self) -> int:
        resources = ray.cluster_resources()
        capacity = resources.get("CPU", 0)
        if self._gpus:
            capacity = min(capacity, resources.get("GPU", 0) / self._gpus)
        # One actor that waits for room is what makes an autoscaler add a node.
        return max(1, int(capacity))

    def _expect(self, worker: _Worker, call: Any) -> None:
        call.future().add_done_callback(lambda answer: self._answers.put((worker, answer)))

    def _started(self, worker: _Worker, error: BaseException | None) -> None:
        if error is None:
            self._idle.append(worker)
            self._failed_starts = 0
            return
        if isinstance(error, RayTaskError):
            raise _original(error)
        self._dismiss(worker)
        # Workers that were hired together fail as one, as when their node is lost.
        self._failed_starts = max(self._failed_starts, worker.failed_starts_before + 1)
        running = len(self._idle) + sum(other.position is not None for other in self._workers)
        hopeless = self._failed_starts >= _MOST_ATTEMPTS * (1 + running)
        if hopeless or getattr(error, "actor_init_failed", False):
            raise StepError(
                f"workers cannot start. Install step-datagen on every node. Ray says: {error}"
            )

    def _replace_dead(self, worker: _Worker) -> None:
        logger.warning("A worker died. Its unit goes to another.")
        # The idle ones may have died with its node, and each would seem to die of this item.
        # New workers take their place, since those start only on a living node.
        for suspect in worker, *self._idle:
            self._dismiss(suspect)
        self._idle.clear()

    def _dismiss(self, worker: _Worker) -> None:
        self._workers.discard(worker)
        ray.kill(worker.actor)


def _original(error: RayTaskError) -> BaseException:
    """A user's mistake as the worker raised it. Anything else keeps the remote traceback."""
    return error.cause if isinstance(error.cause, StepError | OSError) else error
