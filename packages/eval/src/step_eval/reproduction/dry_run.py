"""`reproduce --dry-run`: the stages, their estimated cost, and whether their needs are met."""

import shutil
import sys
from pathlib import Path

from step_datagen import StepError
from step_eval.reproduction.needs import check_needs
from step_eval.reproduction.scale import Scale
from step_eval.reproduction.stages import stages_of


def dry_run(scale: Scale, out: str) -> None:
    """Writes nothing under `out`. Raises `StepError` at the end if something is missing."""
    stages, rates = stages_of(scale, Path(out)), scale.rates
    print(f"Stages, with their estimated time on {rates.machine}:" if rates else "Stages:")
    times = [stage.seconds(rates) if rates else None for stage in stages]
    for number, (stage, seconds) in enumerate(zip(stages, times, strict=True), 1):
        print(f"{number:4}  {_duration(seconds):>9}  {stage.name}")
    if rates:
        total = sum(filter(None, times))
        existing = next(
            path for path in (Path(out), *Path(out).absolute().parents) if path.exists()
        )
        free = shutil.disk_usage(existing).free / 1e9
        print(f"{'':4}  {_duration(total):>9}  in all")
        print(f"\nThis assumes the scale's own corpus, of {rates.sentences:,.0f} sentences.")
        print(f"Disk: an estimated {rates.disk_gb:g} GB, and {free:.0f} GB are free.\n")
    sys.stdout.flush()  # The checks take a while.
    needs = list(check_needs(scale, weights=False))
    print("Needs:")
    for need, fault in needs:
        print(f"  MISSING  {need}: {fault}" if fault else f"  ok       {need}", flush=True)
    if missing := sum(bool(fault) for _, fault in needs):
        raise StepError(f"{missing} of the needs above {'is' if missing == 1 else 'are'} not met.")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    for unit, size in ("days", 86400), ("h", 3600), ("min", 60):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"
