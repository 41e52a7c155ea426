"""Doing a run, from the model that it starts with to its record."""

import platform
import shutil
from importlib.metadata import distributions

import torch
from msgspec.structs import replace

from step_datagen.storage import write_json
from step_eval.metrics import LENIENT, score
from step_eval.metrics.own import metric_name
from step_eval.runs.answering import tested_epoch
from step_eval.runs.folders import remove_unfinished
from step_eval.runs.records import MODEL_FOLDER, RECORD_FILE, Record, describe_overlap
from step_eval.runs.rescoring import describe_test_set, rescored
from step_eval.runs.run import Run
from step_eval.runs.tuning import Outcome, tune_and_test
from step_trainer import Model, count_trained_on
from step_trainer.analysis import choose_precision

# This package is installed under one of the first two names.
_LIBRARIES = ("step-eval", "step-toolkit", "torch", "transformers", "sacrebleu")


def execute(run: Run, start: Model, device: torch.device) -> None:
    """Do the run, or the rest of it. The record is written last."""
    if run.task.trains:
        outcome = tune_and_test(run, start, device)
    else:
        outcome = _test_as_it_is(run, start, device)
    # The metric may have changed since an earlier command tested the first epochs.
    record = rescored(_record(run, outcome, device), run.task.metric, run.splits)
    if run.options.keep_models:
        _keep_model(run, outcome.model, record)
    write_json(run.folder / RECORD_FILE, record)
    remove_unfinished(run.folder)


def _test_as_it_is(run: Run, model: Model, device: torch.device) -> Outcome:
    model.preset = run.options.preset
    try:
        epoch = tested_epoch(run, model.to(device), model.card.epoch or 0)
    finally:
        model.cpu()  # The worker keeps it.
    return Outcome(model, [epoch], dev_scores={}, seconds=None)


def _record(run: Run, outcome: Outcome, device: torch.device) -> Record:
    task, splits = run.task, run.splits
    _, test, _ = splits.examples(run.positions)
    signatures = {}
    if isinstance(task.metric, str):  # They follow from the references alone.
        references = splits.references(splits.test_pool, run.positions.test)
        signatures = score(task.metric, references, [""] * len(test)).signatures
    sources_trained_on = None
    if not task.trains:
        sources_trained_on = count_trained_on(outcome.model.card, [e.source for e in test])
    return Record(
        task=task.name,
        title=task.title,
        metric=metric_name(task.metric),
        model=run.model,
        draw=run.draw,
        fold=run.fold,
        seed=run.seed,
        protocol=run.protocol,
        full_protocol=task.protocol_for(run.model.kind),
        data_fingerprint=splits.fingerprint,
        data_altered=task.fingerprint not in (None, splits.fingerprint),
        **describe_test_set(splits, run.positions, task.secret),
        cases=[example.case for example in test] if test[0].case else None,
        dev_accuracies=list(outcome.dev_scores.values()),
        dev_epochs=list(outcome.dev_scores),
        epochs=outcome.epochs,
        signatures=signatures,
        environment=_environment(run, device),
        headline=run.headline,
        lower_is_better=run.lower_is_better,
        own=task.own,
        curve=task.curve,
        seconds=outcome.seconds,
        trained=task.trains,
        sources_trained_on=sources_trained_on,
    )


def _environment(run: Run, device: torch.device) -> dict[str, str]:
    return {
        "python": platform.python_version(),
        **{name: found.version for name in _LIBRARIES for found in distributions(name=name)},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": choose_precision(run.options.precision, device) if run.task.trains else "fp32",
    }


def _keep_model(run: Run, tuned: Model, record: Record) -> None:
    """Save the model with its test scores in its card."""
    test_set = f"{len(record.positions.test):,} test examples of {run.task.title}"
    if overlap := describe_overlap([record]):
        test_set += f" ({overlap})"
    strict_scores = {
        f"{name} on {test_set}": value
        for name, value in record.epochs[-1].scores.items()
        if not name.startswith(LENIENT)
    }
    *earlier, last = tuned.card.stages
    last = replace(last, scores=last.scores | strict_scores)
    tuned.card = replace(tuned.card, stages=(*earlier, last))
    staged = run.unfinished / MODEL_FOLDER
    kept = run.folder / MODEL_FOLDER
    shutil.rmtree(staged, ignore_errors=True)  # A stop may have left half of one.
    tuned.save(staged)
    shutil.rmtree(kept, ignore_errors=True)
    staged.rename(kept)
