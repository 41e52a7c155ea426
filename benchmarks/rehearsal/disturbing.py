"""One `parse` or `generate` on a cluster of three nodes, which loses a node and then its driver."""

import os
import time
from contextlib import suppress

import psutil

from benchmarks.rehearsal.commands import running, usage_of
from step_datagen.jobs.ray_connection import QUIET
from tests.datagen.cluster import descendants, title

NODES = 3

_PATIENCE_SECONDS = 1800
_SAMPLE_SECONDS = 1.0


class DisturbedJob:
    def __init__(self, cluster, arguments, out):
        self._cluster, self._out = cluster, out
        self._arguments = *arguments, "--out", out, "--ray-address", cluster.address
        self._usage = _ClusterUsage(cluster)
        self._paused = []

    def run(self, expected_units):
        began = time.monotonic()
        try:
            with self._driver("killed") as driver:
                self._wait(driver, lambda: self._done() >= expected_units / 4)
                at_node_kill = self._replace_a_node(driver)
                self._wait(driver, lambda: self._done() >= expected_units / 2)
                killed, deaths = driver.kill(), driver.printed().count("A worker died")
                finished = self._finished_shards()
        finally:
            self._resume(self._paused)
        with self._driver("restarted") as driver:
            seconds_a_unit = self._follow_to_the_end(driver)
            restarted = driver.finish()
        drivers = killed, restarted
        driver_seconds = round(sum(usage["cpu_seconds"] for usage in drivers), 2)
        return {
            "wall_seconds": round(time.monotonic() - began, 2),
            "cpu_seconds": round(driver_seconds + self._usage.cpu_seconds(), 2),
            "driver_cpu_seconds": driver_seconds,
            "driver_cpu_seconds_a_unit": seconds_a_unit,
            "driver_peak_megabytes": max(usage["peak_megabytes"] for usage in drivers),
            **self._usage.of_workers(),
            "units": len(list(self._out.glob("*.msgpack.zst"))),
            "units_at_node_kill": at_node_kill,
            "units_at_driver_kill": len(finished),
            "finished_units_done_again": sum(
                shard.stat().st_mtime_ns != written for shard, written in finished.items()
            ),
            "workers_died": deaths,
        }

    def _driver(self, name):
        log = self._out.with_name(f"{self._out.name}-{name}.log")
        return running("step_datagen", *self._arguments, log=log, environment=QUIET)

    def _replace_a_node(self, driver):
        """Paused workers hold on to their units, so a short job cannot outrun its disturbance."""
        self._wait(driver, lambda: self._pause_busy_workers() >= NODES)
        done = self._done()
        self._usage.sample()
        self._cluster.kill_node()
        self._cluster.add_node()
        self._wait(driver, lambda: "A worker died" in driver.printed() and self._done() > done)
        self._resume(self._living_paused()[1:])  # The first is left to hang.
        return done

    def _pause_busy_workers(self):
        for worker in self._cluster.actors():
            if ".run" in title(worker) and worker not in self._paused:
                worker.suspend()
                self._paused.append(worker)
        return len(self._living_paused())

    def _living_paused(self):
        return [worker for worker in self._paused if title(worker)]

    def _resume(self, workers):
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.resume()

    def _follow_to_the_end(self, driver):
        """The driver's processor time for a unit, between its first and its last one."""
        marks = {}

        def has_ended():
            if (done := self._done()) > max(marks, default=0):
                marks[done] = driver.usage()["cpu_seconds"]
            return not driver.is_running()

        # The killed driver's workers may still finish the units that they hold.
        before = self._done() + NODES
        self._wait(driver, has_ended)
        own = [done for done in marks if done > before]
        if len(own) < 2:
            return None
        return round((marks[own[-1]] - marks[own[0]]) / (own[-1] - own[0]), 5)

    def _wait(self, driver, condition):
        last_progress = {}

        def holds():
            self._usage.sample(unless_recent=True)
            since = last_progress.setdefault(self._done(), time.monotonic())
            if time.monotonic() - since > _PATIENCE_SECONDS:
                raise RuntimeError(f"{self._out} makes no progress.\n{driver.printed()}")
            return condition()

        driver.wait_until(holds)

    def _receipts(self):
        with suppress(FileNotFoundError):
            return [name for name in os.listdir(self._out / "work") if name.endswith(".receipt")]
        return []

    def _done(self):
        return len(self._receipts())

    def _finished_shards(self):
        shards = [self._out / name.replace(".receipt", ".msgpack.zst") for name in self._receipts()]
        return {shard: shard.stat().st_mtime_ns for shard in shards}


class _ClusterUsage:
    """What the workers and Ray's own processes use from now on, as of their last sample."""

    def __init__(self, cluster):
        self._cluster, self._latest, self._workers = cluster, {}, set()
        self.sample()
        self._before = sum(seconds for seconds, _ in self._latest.values())

    def sample(self, unless_recent=False):
        if unless_recent and time.monotonic() - self._sampled_at < _SAMPLE_SECONDS:
            return
        for process in descendants(self._cluster.process):
            with suppress(psutil.Error, OSError):
                seconds, peak = usage_of(process)
                if peak:  # Else it has just ended.
                    self._latest[process] = seconds, peak
                    if title(process).startswith("ray::_Actor"):
                        self._workers.add(process)
        self._sampled_at = time.monotonic()

    def cpu_seconds(self):
        return sum(seconds for seconds, _ in self._latest.values()) - self._before

    def of_workers(self):
        seconds, peaks = zip(*(self._latest[worker] for worker in self._workers), strict=True)
        return {"workers_cpu_seconds": round(sum(seconds), 2), "worker_peak_megabytes": max(peaks)}
