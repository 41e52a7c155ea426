"""`check`: what would stop a job at its start, found without starting it."""

from step_datagen.console.flags import validate
from step_datagen.corpus.inputs import find_inputs
from step_datagen.generation import with_defaults
from step_datagen.objectives.from_trees import choose_operations
from step_datagen.parsing import draft_trees, unparsed_inputs
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.storage.paths import Paths
from step_datagen.tokens.text_encoder import TextEncoder


def check(inputs: Paths, settings: ParseSettings = ParseSettings()) -> None:
    """Check the inputs, the parser and, with `GenerateSettings`, the tokenizer. Start no job.

    It fetches the models that the job would, and reads no input.
    """
    settings = validate(settings)
    if isinstance(settings, GenerateSettings):
        choose_operations(with_defaults(settings), TextEncoder(settings.tokenizer))
        draft_trees(find_inputs(inputs, settings.input_format)[1], settings)
    else:
        draft_trees(unparsed_inputs(inputs, settings), settings)
