"""An instance or a pair as a model takes it: ids, and no text."""

from step_datagen import SOURCE_LABELS as SOURCE_LABELS
from step_datagen import AuxLabels as AuxLabels
from step_datagen import EncodedExample as EncodedExample
from step_datagen import RuleIds as RuleIds
