"""Actors that die while they start. Ray is faked, as that moment is too short to kill a node in."""

from concurrent.futures import Future
from itertools import count
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError

from step_datagen import StepError
from step_datagen.jobs import ray_workers
from step_datagen.storage.folder import Folder

WORKERS = 16


def method(function):
    def remote(*arguments):
        answer = Future()
        try:
            answer.set_result(function(*arguments))
        except ActorDiedError as error:
            answer.set_exception(error)
        return SimpleNamespace(future=lambda: answer)

    return SimpleNamespace(remote=remote)


@pytest.fixture
def negate(monkeypatch, tmp_path):
    def negate(items, doomed):
        starts = count()

        def check_in(*_):
            if next(starts) < doomed:
                raise ActorDiedError

        def new_actor():
            run = ray_workers._Actor().run
            return SimpleNamespace(check_in=method(check_in), run=method(run))

        actor_class = SimpleNamespace(remote=new_actor)
        ray = SimpleNamespace(remote=lambda **_: lambda _: actor_class, put=lambda x: x, kill=id)
        monkeypatch.setattr(ray_workers, "ray", ray)
        monkeypatch.setattr(ray_workers, "_POLL_SECONDS", 0.05)
        workers = ray_workers.RayWorkers(Folder(tmp_path), WORKERS, 0, own_cluster=False)
        return dict(workers.map(int.__neg__, items))

    return negate


def test_a_node_is_lost_while_its_actors_start(negate):
    assert negate(range(40), doomed=WORKERS) == {item: -item for item in range(40)}


def test_actors_that_never_start_stop_the_job(negate):
    with pytest.raises(StepError, match="workers cannot start"):
        negate(range(40), doomed=10 * WORKERS)
