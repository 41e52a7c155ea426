"""The stages of a scale. Each is one public function, which resumes its chosen folder."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

import step_datagen
import step_eval
import step_trainer
from step_datagen import GenerateSettings, StepError
from step_datagen.storage import make_once, needs_no_input
from step_eval.reproduction.estimate import describe_time
from step_eval.reproduction.needs import CORPUS, DENOISING_TEXT, PARSER, check_needs
from step_eval.reproduction.planned_models import PlannedModel, Pretraining
from step_eval.reproduction.scale import Scale, read_scale
from step_eval.reproduction.scale_file import Recipe
from step_trainer import compress, tokenizer_name

_REPORT = "report.html"

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    name: str
    run: Callable[[], object]


def reproduce(
    scale: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    corpus: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    data: str | os.PathLike[str] | None = None,
    recipe: Recipe | None = None,
) -> Path:
    """Run every stage of `scale`, a name or a file, under `out`. Returns the report's path.

    A `recipe` replaces that of every pre-training.
    """
    if "://" in os.fspath(out):
        raise StepError(f"--out {out} must be a local folder, because training writes there.")
    chosen = read_scale(scale, corpus, data, recipe)
    needs = check_needs(chosen, weights=True, met=set(_met_needs(chosen, Path(out))))
    if missing := [f"{need}: {fault}" for need, fault in needs if fault]:
        raise StepError("\n  ".join(["No stage was started, for lack of:", *missing]))
    stages = stages_of(chosen, Path(out))
    for number, stage in enumerate(stages, 1):
        log.info("=== Stage %d of %d: %s ===", number, len(stages), stage.name)
        stage.run()
    return Path(out, _REPORT)


def dry_run(scale: Scale) -> None:
    """Print the stages, their time and their needs. Raises `StepError` if a need is not met."""
    print("Stages:")
    for number, stage in enumerate(stages_of(scale, Path()), 1):
        print(f"{number:4}  {stage.name}", flush=True)
    if recipes := sorted({plan.settings.recipe for plan in scale.pretrainings}):
        print(f"Recipe of the pre-training: {', '.join(recipes)}", flush=True)
    print(*describe_time(scale), sep="\n", flush=True)
    needs = list(check_needs(scale, weights=False))
    print("Needs:")
    for need, fault in needs:
        print(f"  MISSING  {need}: {fault}" if fault else f"  ok       {need}")
    if missing := sum(bool(fault) for _, fault in needs):
        raise StepError(f"{missing} of the needs above {'is' if missing == 1 else 'are'} not met.")


def stages_of(scale: Scale, out: Path) -> list[Stage]:
    report = partial(step_eval.write_report, [out], out / _REPORT)
    return [
        *_making_data(scale, out),
        *_pretraining(scale, out),
        *_benchmarks(scale, out),
        *_head_analysis(scale, out),
        Stage("report", report),
    ]


def _making_data(scale: Scale, out: Path) -> Iterator[Stage]:
    trees = out / "trees"
    settings, workers = scale.parse
    parse = partial(step_datagen.parse, scale.corpus.inputs, trees, settings, **asdict(workers))
    yield Stage("parse", partial(make_once, trees, scale.corpus.inputs, settings, parse))

    def generating(name: str, inputs: Sequence[str | Path], chosen: GenerateSettings) -> Stage:
        folder, workers = out / "data" / name, asdict(scale.generate[1])
        generate = partial(step_datagen.generate, inputs, folder, chosen, **workers)
        return Stage(f"generate {name}", partial(make_once, folder, inputs, chosen, generate))

    for model in scale.models.values():
        if model.pretraining:
            chosen = replace(model.pretraining.data, tokenizer=tokenizer_name(model.base))
            yield generating(model.name, [trees], chosen)
    if scale.denoise:
        inputs: Sequence[str | Path] = scale.corpus.denoise_inputs or [trees]
        yield generating("denoise", inputs, _denoising_settings(scale))


def _denoising_settings(scale: Scale) -> GenerateSettings:
    common, tokenizer = scale.generate[0], tokenizer_name(scale.model)
    return GenerateSettings(
        objective="denoise", seed=common.seed, tokenizer=tokenizer, held_out=common.held_out
    )


def _met_needs(scale: Scale, out: Path) -> Iterator[str]:
    """The needs of finished stages. Their input may be out of reach by now."""
    if needs_no_input(out / "trees", scale.corpus.inputs, scale.parse[0]):
        yield from (CORPUS, PARSER)
    denoised = out / "data" / "denoise"
    if needs_no_input(denoised, scale.corpus.denoise_inputs, _denoising_settings(scale)):
        yield DENOISING_TEXT


def _pretraining(scale: Scale, out: Path) -> Iterator[Stage]:
    for model in scale.models.values():
        if not (last := model.last_pretrained):
            continue
        name, data = model.name, out / "data" / last.name
        if model.pretraining:
            yield Stage(f"pretrain {name}", partial(_pretrain, model, model.pretraining, out))
        elif model.max_mb:
            folders = model.start_place(out), model.base, data, model.place(out)
            yield Stage(f"compress {name}", partial(compress, *folders, model.max_mb))
        else:
            continue
        measure = partial(_measure, scale, Path(model.place(out)), data, out / "held-out" / name)
        yield Stage(f"held-out {name}", measure)


def _pretrain(model: PlannedModel, plan: Pretraining, out: Path) -> None:
    on_trees = plan.settings.recipe == "fast"
    step_trainer.pretrain(
        model.start_place(out),
        out / "trees" if on_trees else out / "data" / model.name,
        model.place(out),
        plan.settings,
        denoise=out / "data" / "denoise" if plan.denoise else None,
        run=plan.run,
        from_trees=plan.data if on_trees else None,
    )


def _measure(scale: Scale, model: Path, data: Path, out: Path) -> None:
    if step_datagen.Instances(data).count("test"):
        step_eval.measure_held_out(model, data, out, scale.held_out)
    else:
        log.warning("The corpus is too small to have a test split, so nothing is measured.")


def _benchmarks(scale: Scale, out: Path) -> Iterator[Stage]:
    for run in scale.runs:
        models = [f"{name}={scale.models[name].place(out)}" for name in run.models]
        curve = f", from {' and '.join(map(str, run.curve))} examples" if run.curve else ""
        name = f"run {', '.join(run.tasks)} with {', '.join(run.models)}{curve}"
        yield Stage(name, partial(run.run, models, out / "benchmarks"))


def _head_analysis(scale: Scale, out: Path) -> Iterator[Stage]:
    if not scale.find:
        return
    model, trees, heads = scale.models[scale.analysed].place(out), out / "trees", out / "heads"
    yield Stage("heads find", partial(step_eval.find_heads, model, trees, heads, scale.find))
    if scale.mask:
        mask = partial(step_eval.mask_heads, model, trees, heads, heads, scale.mask)
        yield Stage("heads mask", mask)
    if scale.synthetic:
        tune = partial(step_eval.synthetic_tasks, model, trees, heads, heads, scale.synthetic)
        yield Stage("heads synthetic", tune)
    if scale.tasks:
        real = partial(step_eval.mask_real_tasks, [out / "benchmarks"], heads, heads, scale.tasks)
        yield Stage("heads tasks", real)
