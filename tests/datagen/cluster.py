"""A Ray cluster on loopback, in a process of its own, and jobs to watch on it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from ipaddress import ip_address

import psutil

from step_datagen.jobs.ray_connection import QUIET, quiet_home

PATIENCE_SECONDS = 180


class Cluster:
    def __init__(self, process):
        self.process = process
        self.address, self.dashboard = process.stdout.readline().split()

    def add_node(self, cpus=1):
        self._order(cpus)

    def kill_node(self):
        """The newest one, with all its processes at once, as when its machine is lost."""
        self._order("kill")

    def restore(self):
        """Two nodes again, and Ray has noticed every lost one, which takes it some seconds."""
        self._order("restore")

    def _order(self, command):
        print(command, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"

    def actors(self):
        return [p for p in descendants(self.process) if title(p).startswith("ray::_Actor")]


@contextmanager
def two_nodes(dashboard=True):
    with (
        quiet_home() as home,
        subprocess.Popen(
            [sys.executable, __file__, *["--dashboard"] * dashboard],
            env=os.environ | QUIET | {"HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        yield Cluster(process)


@contextmanager
def driver(*arguments, log):
    """`step-datagen` as a process, with its standard error in the file `log`."""
    command = [sys.executable, "-m", "step_datagen", *map(str, arguments)]
    environment = os.environ | (QUIET if "--ray-address" in arguments else {})
    with log.open("w") as errors:
        process = subprocess.Popen(command, env=environment, stderr=errors)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def descendants(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def addresses(processes):
    """Every address that the processes listen on or are connected to."""
    found = set()
    for process in processes:
        with suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                ends = [end.ip for end in (connection.laddr, connection.raddr) if end]
                if connection.status != psutil.CONN_CLOSE:
                    found |= {ip_address(end.removeprefix("::ffff:")) for end in ends}
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _kill(cluster, node):
    raylet = node.all_processes["raylet"][0].process
    for process in raylet, *descendants(raylet):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    cluster.remove_node(node, allow_graceful=False)


def _serve():
    answers, sys.stdout = sys.stdout, sys.stderr
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "resources": {"TPU": 0}, "object_store_memory": 100 << 20}
    port = free_port()
    dashboard = {"dashboard_host": "127.0.0.1", "dashboard_port": port}
    dashboard["include_dashboard"] = "--dashboard" in sys.argv
    cluster = Cluster(initialize_head=True, head_node_args=node | dashboard)
    try:
        node |= {"num_gpus": 1, "dashboard_agent_listen_port": 0}  # Ray only counts its GPUs.
        added = [cluster.add_node(**node)]
        print(cluster.address, f"http://127.0.0.1:{port}", file=answers, flush=True)
        for command in sys.stdin:
            if command == "kill\n":
                _kill(cluster, added.pop())
            elif command == "restore\n":
                while len(added) > 1:
                    _kill(cluster, added.pop())
                added = added or [cluster.add_node(**node)]
                cluster.wait_for_nodes(PATIENCE_SECONDS)
            else:
                added.append(cluster.add_node(**node | {"num_cpus": int(command)}))
            print("done", file=answers, flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _serve()
