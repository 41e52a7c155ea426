"""What the rehearsal shows: its checks, and an estimate for a hundred nodes."""

from dataclasses import asdict

from step_datagen import Instances, Trees

_NODES, _WORKERS_ON_A_NODE = 100, 16


def make_report(folder, settings, stages):
    trees, instances = Trees(folder / "cluster/parse"), Instances(folder / "cluster/generate")
    data = {
        "sentences_parsed": trees.counts.sentences,
        "words_in_a_sentence": round(trees.counts.words / trees.counts.sentences, 1),
        "sentences_used": instances.counts.sentences,
        "instances": len(instances),
        "skipped": instances.counts.skipped,
    }
    ratios = {
        name: round(stages["pretrain/whole"][name] / stages["pretrain/hundredth"][name], 2)
        for name in ("first_step_cpu_seconds", "first_step_wall_seconds", "peak_megabytes")
    }
    repeats = data["skipped"].get("sentence: a repeat", 0)
    checks = {
        "same_trees": _same_files(folder / "alone/parse", folder / "cluster/parse"),
        "same_instances": _same_files(folder / "alone/generate", folder / "cluster/generate"),
        "no_finished_unit_done_again": not any(
            stage.get("finished_units_done_again") for stage in stages.values()
        ),
        "planted_repeats_found": repeats >= stages["corpus"]["planted_repeats"],
        "two_instances_for_each_sentence_asked_for": len(instances) >= 2 * settings.sentences,
        "pretrain_start_within_twice": ratios["first_step_cpu_seconds"] <= 2,
        "pretrain_memory_within_twice": ratios["peak_megabytes"] <= 2,
    }
    return {
        "settings": asdict(settings),
        "stages": dict(sorted(stages.items())),
        "data": data,
        "pretrain_whole_over_hundredth": ratios,
        "estimate_for_100_nodes": _estimate(stages, trees.counts.sentences),
        "checks": checks,
    }


def failed_checks(report):
    return {name for name, holds in report["checks"].items() if not holds}


def _same_files(one, other):
    names, other_names = ({p.relative_to(f) for p in f.rglob("*")} for f in (one, other))
    return names == other_names and all(
        (one / name).read_bytes() == (other / name).read_bytes() for name in names
    )


def _estimate(stages, sentences):
    """A long job's pace: that of its workers or of its driver, whichever is slower."""
    # Both commands have the same loop in the driver. Its time for a unit includes what it uses
    # while it waits, so the lower figure is the nearer one.
    measured = [stage.get("driver_cpu_seconds_a_unit") for stage in stages.values()]
    driver_seconds = min(filter(None, measured), default=None)
    if driver_seconds is None:  # The job was too short to time it.
        return None
    workers = _NODES * _WORKERS_ON_A_NODE
    estimate = {"workers": workers, "driver_cpu_seconds_a_unit": driver_seconds}
    for command in "parse", "generate":
        units = stages[f"cluster/{command}"]["units"]
        worker_seconds = stages[f"alone/{command}"]["cpu_seconds"] / units
        fed = worker_seconds / driver_seconds
        pace = min(workers, fed) / worker_seconds * sentences / units
        estimate[command] = {
            "worker_cpu_seconds_a_unit": round(worker_seconds, 3),
            "workers_that_one_driver_feeds": round(fed),
            "sentences_a_second": round(pace),
            "minutes_for_a_billion_sentences": round(1e9 / pace / 60, 1),
        }
    return estimate
