"""What a scale needs, checked before its first stage instead of days into it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

import step_datagen
import step_trainer
from step_datagen import GenerateSettings, ParseSettings, StepError
from step_eval.heads.probing.step_models import load_step_model
from step_eval.reproduction.planned_runs import PlannedRuns
from step_eval.reproduction.scale import Scale
from step_eval.reproduction.scale_file import SAMPLE_TEXT
from step_trainer import choose_device, tokenizer_name
from treeops import TreeopsError

CORPUS, DENOISING_TEXT, PARSER = "the corpus", "the text for denoising", "the parser"


def check_needs(
    scale: Scale, weights: bool, met: Collection[str] = ()
) -> Iterator[tuple[str, str | None]]:
    """Each need, and what is wrong with it. Checking the `weights` downloads them."""
    for need, check in _checks(scale, weights):
        try:
            if need not in met:
                check()
        except (StepError, TreeopsError, OSError) as error:
            yield need, str(error)
        else:
            yield need, None


def _checks(scale: Scale, weights: bool) -> Iterator[tuple[str, Callable[[], object]]]:
    parsing, check = scale.parse[0], step_datagen.check
    with_embedded_parser = replace(parsing, parser=None, model=None)
    yield CORPUS, partial(check, scale.corpus.inputs, with_embedded_parser)
    if scale.denoise and scale.corpus.denoise_inputs:
        yield DENOISING_TEXT, partial(check, scale.corpus.denoise_inputs)
    yield PARSER, partial(_require_parser, scale, with_embedded_parser)
    for base in dict.fromkeys(model.base for model in scale.models.values()):
        if data := [m.data for m in scale.models.values() if m.base == base and m.data]:
            yield f"[generate], and the tokenizer of {base}", partial(_require_data, base, data)
        if weights:
            yield f"the weights of {base}", partial(step_trainer.load, base, "cpu")

    if scale.find and weights and not (analysed := scale.models[scale.analysed]).data:
        yield "a STEP model to analyse", partial(load_step_model, analysed.base, "cpu")

    analyses = scale.held_out, scale.find, scale.mask, scale.synthetic, scale.tasks
    devices = {analysis.device for analysis in analyses if analysis}
    devices.update(pretraining.run.device for pretraining in scale.pretrainings)
    devices.update(device for run in scale.runs for device in run.options.device)
    for device in sorted(devices - {"auto", "cpu"}):
        yield f"the device {device}, which the scale's file names", partial(choose_device, device)
    for tasks in dict.fromkeys(run.tasks for run in scale.runs):
        runs = [run for run in scale.runs if run.tasks == tasks]
        yield f"the data of {', '.join(tasks)}", partial(_require_tasks, runs)


def _require_tasks(runs: Sequence[PlannedRuns]) -> None:
    for run in runs:
        run.run([], Path())


def _require_data(base: str, data: Sequence[GenerateSettings]) -> None:
    for settings in data:
        step_datagen.check(SAMPLE_TEXT, replace(settings, tokenizer=tokenizer_name(base)))


def _require_parser(scale: Scale, with_embedded_parser: ParseSettings) -> None:
    inputs, settings = scale.corpus.inputs, scale.parse[0]
    try:
        step_datagen.check(inputs, with_embedded_parser)
    except StepError:  # A missing corpus must not hide a missing parser.
        inputs, settings = (str(SAMPLE_TEXT),), replace(settings, input_format=None)
    step_datagen.check(inputs, settings)
