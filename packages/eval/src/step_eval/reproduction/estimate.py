"""How long a scale takes on one H100, estimated from the rates in docs/study.md."""

import math
from collections.abc import Iterator

from step_eval.reproduction.planned_models import PlannedModel, Pretraining
from step_eval.reproduction.planned_runs import PlannedRuns
from step_eval.reproduction.scale import Scale
from step_eval.tasks.catalog import FEW_SHOT, TASKS
from step_trainer import FinetuneSettings, plan_finetuning, read_card

# Of t5-base in bf16. A small step takes as long as the host needs to launch it.
_INSTANCES_A_SECOND = 2300
_LEAST_STEP_SECONDS = 0.08
_STEP_SECONDS_SIDE_BY_SIDE = 0.13
_MOST_SIDE_BY_SIDE = 7
# A pass without a gradient has a third of the arithmetic.
_PASSES_A_SECOND = 3 * _INSTANCES_A_SECOND

_PAPERS_BATCH_SIZE = 80
_RELATIONS_WITH_HEADS = 30
_TRAINING_EXAMPLES = {"slog": 32_755, "atis-iid": 4465, "atis-length": 4017}


def describe_time(scale: Scale) -> Iterator[str]:
    """A line for each kind of stage."""
    pretraining = [_pretraining_seconds(plan) for plan in scale.pretrainings]
    seconds = {
        "pre-training": sum(time for time in pretraining if time is not None),
        "benchmarks": sum(_grid_seconds(grid, scale) for grid in scale.runs),
        "head analysis": _analysis_seconds(scale),
    }
    yield "Estimated time on one H100, at the speed of t5-base:"
    for stage, time in (seconds | {"in all": sum(seconds.values())}).items():
        yield f"  {math.ceil(time / 60):>6,} minutes  {stage}"
    if None in pretraining:
        yield "  Pre-training without max-steps depends on the corpus, and is not counted."
    yield "  Making the data, compressing and decoding come on top."


def _step_seconds(batch_size: int) -> float:
    return max(_LEAST_STEP_SECONDS, batch_size / _INSTANCES_A_SECOND)


def _pretraining_seconds(plan: Pretraining) -> float | None:
    settings = plan.settings
    if settings.max_steps is None:
        return None
    step = _step_seconds(settings.batch_size or _PAPERS_BATCH_SIZE)
    if plan.denoise:
        step += _step_seconds(settings.denoise_batch_size)
    return settings.max_steps * step


def _grid_seconds(grid: PlannedRuns, scale: Scale) -> float:
    tasks = [task for name in grid.tasks for task in (TASKS if name == "all" else [name])]
    steps = sum(
        _finetuning_steps(grid, task, scale.models[model], shots)
        for task in tasks
        for model in grid.models
        for shots in grid.curve or [None]
    )
    side_by_side = min(grid.options.runs_per_device, _MOST_SIDE_BY_SIDE)
    return steps * min(_LEAST_STEP_SECONDS, _STEP_SECONDS_SIDE_BY_SIDE / side_by_side)


def _finetuning_steps(grid: PlannedRuns, task: str, model: PlannedModel, shots: int | None) -> int:
    """Of all draws."""
    kind = model.data.objective if model.data else "plain"
    protocol = TASKS[task].protocol_for(kind) if task in TASKS else FEW_SHOT
    protocol = grid.changes.applied_to(protocol)
    pairs = shots or protocol.shots or _TRAINING_EXAMPLES[task]
    epochs, batch_size = protocol.epochs, protocol.batch_size
    if protocol.recipe == "fast":
        given = FinetuneSettings(epochs=grid.changes.epochs, batch_size=grid.changes.batch_size)
        plan = plan_finetuning(given, pairs, card=read_card("step-base"))
        epochs, batch_size = plan.epochs, plan.batch_size
    return protocol.draws * epochs * math.ceil(pairs / batch_size)


def _analysis_seconds(scale: Scale) -> float:
    """Each instance passes once without a mask, once with it, and once for each control."""
    passes = steps = 0.0
    if find := scale.find:
        passes += find.limit
    if mask := scale.mask:
        relations = len(mask.relation) or _RELATIONS_WITH_HEADS
        passes += relations * mask.limit * (2 + 2 * mask.control_draws)
    if synthetic := scale.synthetic:
        tested = synthetic.limit / 5
        passes += synthetic.tasks * tested * (2 + 2 * synthetic.control_draws)
        batches = (synthetic.limit - tested) / FEW_SHOT.batch_size
        steps += synthetic.tasks * synthetic.epochs * batches
    return passes / _PASSES_A_SECOND + steps * _LEAST_STEP_SECONDS
