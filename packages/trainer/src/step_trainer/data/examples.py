"""An instance or a pair as a model takes it: ids, and no text."""

from step_datagen import EncodedExample as EncodedExample
from step_datagen import RuleIds as RuleIds
