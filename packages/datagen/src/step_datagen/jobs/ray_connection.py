"""Joining a Ray cluster, or starting a local one that talks to nothing but loopback."""

import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from step_datagen.console.signals import handling_signals
from step_datagen.errors import StepError

# Under `uv run`, Ray would otherwise ship the whole working folder to each worker.
_ALWAYS = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
QUIET = _ALWAYS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every system, this means loopback only.
    "RAY_USAGE_STATS_ENABLED": "0",
    # At Ray's default of 15, a worker gets 4% of a core that another program wants too.
    "RAY_worker_niceness": "0",
    "RAY_AUTH_MODE": "token",
    # Ray reads its token once in a process, so all local clusters of this process share one.
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}

logger = logging.getLogger(__name__)


def is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def connect(address: str | None, local_cpus: int | None) -> AbstractContextManager[None]:
    """Be connected to the cluster at `address`, or to a new local one."""
    if find_spec("ray") is None:
        raise StepError(
            "several workers need Ray. Install step-datagen's `ray` extra, or pass --workers 1."
        )
    if is_connected():
        return nullcontext()
    return _joined(address) if address else _local(local_cpus)


@contextmanager
def quiet_home() -> Iterator[str]:
    """Ray asks the cloud providers' metadata addresses where it runs, unless this is its home."""
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        yield home


@contextmanager
def _joined(address: str) -> Iterator[None]:
    if address == "local":  # Ray would take this for an order to start a cluster its own way.
        raise StepError("for a local Ray, give --workers and no --ray-address")
    with _environment(_ALWAYS):
        import ray

    try:
        with _keeping_sigterm():
            ray.init(address, logging_level=logging.WARNING)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise StepError(f"cannot join the Ray cluster at {address}: {error}") from None
    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    cpus = sum(node["Resources"].get("CPU", 0) for node in alive)
    logger.info("Working on the Ray cluster at %s. Nodes: %d. CPUs: %d.", address, len(alive), cpus)
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _local(cpus: int | None) -> Iterator[None]:
    logger.info("Starting Ray with %s workers.", cpus)
    real_home = str(Path.home())
    with _environment(QUIET), quiet_home() as home:
        import ray
        from ray._private import ray_constants

        # Ray read this setting when it was first imported, which a program may have done before.
        setting, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
        try:
            with _environment(_as_home(home)), _keeping_sigterm():
                ray.init(
                    address="local",
                    num_cpus=cpus,
                    include_dashboard=False,
                    resources={"TPU": 0},  # Spares another request to a metadata address.
                    object_store_memory=200 << 20,  # No text passes through it.
                    runtime_env={"env_vars": _as_home(real_home)},
                    logging_level=logging.WARNING,
                )
            yield
        finally:
            ray.shutdown()
            ray_constants.ENABLE_RAY_CLUSTER = setting


def _as_home(folder: str) -> dict[str, str]:
    return {"HOME": folder, "USERPROFILE": folder}  # On Windows, `~` is the second.


def _keeping_sigterm() -> AbstractContextManager[None]:
    """`ray.init` installs a handler of its own, which prints a C++ stack."""
    return handling_signals([signal.SIGTERM])


@contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
