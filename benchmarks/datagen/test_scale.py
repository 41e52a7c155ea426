"""The paper's 4.2 M instances, and what a second worker and a driver give."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow
import pytest
from pyarrow import parquet

from benchmarks.datagen.processes import cost
from step_datagen import GenerateSettings, Instances, Trees, generate, parse, verify
from step_datagen.jobs.ray_workers import RayWorkers
from step_datagen.storage.text_files import read_lines

COPIES = 18  # Of EWT train. Ten times this gives the paper's number of instances.


@pytest.fixture(scope="module")
def trees(ewt_train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    parse([ewt_train] * COPIES, folder, workers=1)
    return folder


def test_ten_times_the_input(benchmark, trees, tmp_path):
    small = cost("generate", trees, "--workers", 1, "--out", tmp_path / "small")
    job = "generate", *[trees] * 10, "--workers", 1, "--out", tmp_path / "large"
    large = benchmark.pedantic(cost, job)
    verify(tmp_path / "large")
    count = len(Instances(tmp_path / "large"))
    size = sum(path.stat().st_size for path in (tmp_path / "large").iterdir())
    print(f"\n{count:,} instances, {size / count:.1f} bytes each: {large}; a tenth: {small}")
    assert count >= 4_200_000
    assert large.seconds <= 11 * small.seconds
    assert large.peak_megabytes <= 1.3 * small.peak_megabytes


def test_two_workers(benchmark, shared, tmp_path):
    def job(copies, workers, out):
        inputs = [shared / "data/c4"] * copies
        return "parse", *inputs, "--workers", workers, "--out", tmp_path / out

    one = cost(*job(4, 1, "one")).seconds
    began = time.perf_counter()
    with ThreadPoolExecutor() as both:
        list(both.map(lambda out: cost(*job(4, 1, out)), "ab"))
    independent = 2 * one / (time.perf_counter() - began)
    on_ray = 3 * one / benchmark.pedantic(cost, job(12, 2, "two")).seconds
    print(
        f"\none worker parses {Trees(tmp_path / 'one').counts.words / one:,.0f} words a second; "
        f"two give {on_ray:.2f} times that, Ray's start included; "
        f"two independent processes {independent:.2f} times"
    )
    assert on_ray >= min(1.7, 0.9 * independent)


def test_the_drivers_share(benchmark, trees, tmp_path, monkeypatch):
    marks, plain_map = [], RayWorkers.map

    def marking_map(*arguments):
        for result in plain_map(*arguments):
            marks.append((time.process_time(), time.perf_counter()))
            yield result

    monkeypatch.setattr(RayWorkers, "map", marking_map)
    benchmark.pedantic(generate, ([trees] * 4, tmp_path, GenerateSettings()), {"workers": 2})
    # From the tenth unit on, when both workers have started.
    cpu, wall = (
        (last - first) / len(marks[10:]) for first, last in zip(marks[9], marks[-1], strict=True)
    )
    print(
        f"\nthe driver spends {cpu * 1000:.1f} ms on a unit and a worker {2 * wall * 1000:.0f} ms, "
        f"so one driver feeds about {2 * wall / cpu:.0f} workers of generate"
    )
    assert cpu < wall


def test_ten_times_a_parquet_file(benchmark, shared, tmp_path):
    """One row group each, which is the hard case for memory."""
    lines = read_lines(shared / "data/c4/c4-validation.head550.json.gz")
    texts = [json.loads(line)["text"] for line in lines]

    def job(copies):
        rows = [f"{copy}. {text}" for copy in range(copies) for text in texts]
        parquet.write_table(pyarrow.table({"text": rows}), path := tmp_path / f"{copies}.parquet")
        return "parse", path, "--workers", 1, "--out", tmp_path / str(copies)

    small, large = cost(*job(1)), benchmark.pedantic(cost, job(10))
    print(f"\n{large}; a tenth: {small}")
    assert large.seconds <= 11 * small.seconds
    assert large.peak_megabytes <= 1.3 * small.peak_megabytes
