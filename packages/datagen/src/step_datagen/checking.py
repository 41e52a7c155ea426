"""`check`: what would stop a job at its start, found without starting it."""

from step_datagen.command_line import checked
from step_datagen.inputs import Paths, find_inputs
from step_datagen.parsing import draft_trees
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.tokenizer import Tokenizer
from step_datagen.tree_objectives import choose_operations


def check(inputs: Paths, settings: ParseSettings = ParseSettings()) -> None:
    """Raise `StepError` unless the inputs, the parser and any tokenizer and operations are there.

    It fetches the models that the job would, and reads no input.
    """
    settings = checked(settings)
    draft_trees(find_inputs(inputs, settings.input_format)[1], settings)
    if isinstance(settings, GenerateSettings):
        choose_operations(settings, Tokenizer(settings.tokenizer))
