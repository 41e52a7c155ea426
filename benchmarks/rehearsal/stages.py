"""The stages. Each has a subfolder, and beside it its log and, once finished, its figures."""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial

from benchmarks.rehearsal.commands import running
from benchmarks.rehearsal.corpus import write_corpus
from benchmarks.rehearsal.disturbing import DisturbedJob
from benchmarks.rehearsal.report import make_report
from step_datagen import ParseSettings, Trees

_COMMANDS = "parse", "generate"
_SETTINGS = "rehearsal-settings.json"
_STEPS = 3


@dataclass(frozen=True)
class Settings:
    sentences: int = 2_100_000
    unit_kb: int = ParseSettings().unit_kb
    model: str | None = None
    """For `pretrain`. Without it a tiny random T5, whose own cost hides little of the data's."""


class Rehearsal:
    def __init__(self, folder, data, settings):
        self._folder, self._data, self._settings = folder.resolve(), data, settings
        self._stages = {}
        self._claim_folder()

    def run(self, three_nodes, side_by_side=False):
        """The report. `three_nodes()` is a context with the cluster, entered only if needed."""
        self._stage("corpus", self._corpus)
        with ThreadPoolExecutor(1) as beside:
            alone = beside.submit(self._run_alone)
            if not side_by_side:
                alone.result()
            self._run_on_cluster(three_nodes)
            alone.result()
        for command in _COMMANDS:
            self._stage(f"verify/{command}", partial(self._verify, f"cluster/{command}"))
        self._stage("hundredth", self._hundredth)
        if not self._settings.model:
            self._stage("model", _tiny_t5)
        self._stage("pretrain/hundredth", partial(self._pretrain, "hundredth"))
        self._stage("pretrain/whole", partial(self._pretrain, "cluster/generate"))
        report = make_report(self._folder, self._settings, self._stages)
        (self._folder / "report.json").write_text(json.dumps(report, indent=1) + "\n")
        return report

    def _claim_folder(self):
        file, asked = self._folder / _SETTINGS, json.dumps(asdict(self._settings))
        self._folder.mkdir(parents=True, exist_ok=True)
        if not any(self._folder.iterdir()):
            file.write_text(asked)
        if not file.exists() or file.read_text() != asked:
            raise SystemExit(f"{self._folder} holds other work. Give --out a new or empty folder.")

    def _record(self, name):
        return self._folder / f"{name}.json"

    def _stage(self, name, work):
        """An unfinished stage starts again, since its figures would lack what it has done."""
        record, out = self._record(name), self._folder / name
        if not record.exists():
            print(f"{time.strftime('%X')} {name} ...", file=sys.stderr, flush=True)
            shutil.rmtree(out, ignore_errors=True)
            out.parent.mkdir(exist_ok=True)
            record.write_text(json.dumps(work(out)))
        self._stages[name] = json.loads(record.read_text())
        print(f"{time.strftime('%X')} {name}: {self._stages[name]}", file=sys.stderr, flush=True)

    def _corpus(self, out):
        wall, cpu = time.monotonic(), time.process_time()
        out.mkdir()
        counts = write_corpus(self._data / "c4", out, self._settings.sentences)
        wall, cpu = round(time.monotonic() - wall, 2), round(time.process_time() - cpu, 2)
        return {"wall_seconds": wall, "cpu_seconds": cpu, **counts}

    def _arguments(self, command, side):
        if command == "parse":
            return "parse", self._folder / "corpus", "--unit-kb", self._settings.unit_kb
        return "generate", self._folder / f"{side}/parse", "--deduplicate"

    def _run_alone(self):
        for command in _COMMANDS:
            job = partial(self._on_one_worker, self._arguments(command, "alone"))
            self._stage(f"alone/{command}", job)

    def _run_on_cluster(self, three_nodes):
        is_done = all(self._record(f"cluster/{command}").exists() for command in _COMMANDS)
        with nullcontext() if is_done else three_nodes() as cluster:
            for command in _COMMANDS:
                self._stage(f"cluster/{command}", partial(self._disturbed, cluster, command))

    def _disturbed(self, cluster, command, out):
        if command == "parse":
            units = self._stages["corpus"]["bytes"] / (self._settings.unit_kb << 10)
        else:
            units = self._stages["cluster/parse"]["units"]
        return DisturbedJob(cluster, self._arguments(command, "cluster"), out).run(units)

    def _hundredth(self, out):
        limit = "--max-sentences", Trees(self._folder / "cluster/parse").counts.sentences // 100
        return self._on_one_worker((*self._arguments("generate", "cluster"), *limit), out)

    def _on_one_worker(self, arguments, out):
        with running(
            "step_datagen", *arguments, "--out", out, "--workers", 1, log=out.with_suffix(".log")
        ) as job:
            return job.finish()

    def _verify(self, name, out):
        with running(
            "step_datagen", "verify", self._folder / name, log=out.with_suffix(".log")
        ) as verify:
            return verify.finish()

    def _pretrain(self, data, out):
        flags = "--model", self._settings.model or self._folder / "model", "--device", "cpu"
        flags += "--data", self._folder / data, "--max-steps", _STEPS, "--out", out
        with running("step_trainer", "pretrain", *flags, log=out.with_suffix(".log")) as training:
            training.wait_until(lambda: f"step 1/{_STEPS}" in training.printed())
            first_step = training.usage()
            return training.finish() | {
                "first_step_wall_seconds": first_step["wall_seconds"],
                "first_step_cpu_seconds": first_step["cpu_seconds"],
            }


def _tiny_t5(out):
    import torch
    from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2}
    model = T5ForConditionalGeneration(T5Config(**sizes, decoder_start_token_id=0))
    model.save_pretrained(out)
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(out)
    return {"parameters": model.num_parameters()}
