"""What a scale needs, checked before its first stage instead of days into it."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

import step_datagen
import step_eval
from step_datagen import ParseSettings, StepError
from step_eval.reproduction.scale import SAMPLE_TEXT, Scale
from treeops import TreeopsError


def check_needs(scale: Scale) -> Iterator[tuple[str, str | None]]:
    """Each need, and what is wrong with it."""
    for need, check in _checks(scale):
        try:
            check()
        except (StepError, TreeopsError, OSError) as error:
            yield need, str(error)
        else:
            yield need, None


def _checks(scale: Scale) -> Iterator[tuple[str, Callable[[], object]]]:
    parsing, check = scale.parse[0], step_datagen.check
    # The sample text stands in for the corpus, so that one fault hides no other.
    with_embedded_parser = replace(parsing, parser=ParseSettings().parser, model=None)
    yield "the corpus", partial(check, scale.corpus.inputs, with_embedded_parser)
    if scale.denoise and scale.corpus.denoise_inputs:
        yield "the text for denoising", partial(check, scale.corpus.denoise_inputs)
    yield "the parser", partial(check, SAMPLE_TEXT, replace(parsing, input_format=None))
    yield f"the tokenizer of {scale.model}", partial(check, SAMPLE_TEXT, scale.generate[0])

    analyses = scale.held_out, scale.find, scale.mask, scale.synthetic, scale.tasks
    devices = {scale.pretrain[1].device, *(own.device for own in analyses if own)}
    devices.update(device for _, _, options in scale.runs for device in options.device)
    for device in sorted(devices - {"auto", "cpu"}):
        yield f"the device {device}", partial(_require_gpu, device)
    for grid, changes, options in scale.runs:
        without_models = partial(step_eval.run_grid, grid.tasks, [], ".", changes, options)
        yield f"the data of {', '.join(grid.tasks)}", without_models


def _require_gpu(device: str) -> None:
    import torch

    count = torch.cuda.device_count()
    if device not in ["cuda"][:count] + [f"cuda:{number}" for number in range(count)]:
        raise StepError(f"torch sees {count} GPUs. Set another `device` in a copy of the scale.")
