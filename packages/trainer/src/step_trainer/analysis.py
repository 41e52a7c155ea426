"""What other packages may use to look inside a model: its backbone, batches and scores."""

from step_trainer.backbone import Backbone, Decoder
from step_trainer.data.cutting import Shape, split_to_fit
from step_trainer.data.examples import EncodedExample
from step_trainer.data.micro_batches import MicroBatch
from step_trainer.data.pretraining_data import require_tokenizer
from step_trainer.data.tree_examples import ExampleMaker
from step_trainer.decoding.predicting import cache_bytes, decoding_batches, greedy
from step_trainer.hardware import DTYPES, choose_precision, reporting_out_of_memory
from step_trainer.history import TrainingHistory
from step_trainer.scoring import ExampleScore, score_examples
from step_trainer.stock.backbones import StockCausal
from step_trainer.t5.packed import PackedT5

__all__ = [
    "DTYPES",
    "Backbone",
    "Decoder",
    "EncodedExample",
    "ExampleMaker",
    "ExampleScore",
    "MicroBatch",
    "PackedT5",
    "Shape",
    "StockCausal",
    "TrainingHistory",
    "cache_bytes",
    "choose_precision",
    "decoding_batches",
    "greedy",
    "reporting_out_of_memory",
    "require_tokenizer",
    "score_examples",
    "split_to_fit",
]
