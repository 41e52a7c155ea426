"""The operations of one step. On a fast card, launching them takes longer than running them."""

import os
from collections import Counter

from torch.utils._python_dispatch import TorchDispatchMode
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks.trainer.comparison import bare_model
from step_trainer import RunSettings
from step_trainer.accumulation import Gradient
from step_trainer.hardware import choose_device
from step_trainer.optimizers import make_optimizer
from tests.trainer.small_models import random_examples

# t5-base's layers at a twelfth of its width, which on a GPU does not change the count.
NARROW = T5Config(
    d_model=64, d_kv=16, d_ff=256, num_layers=12, num_heads=4, decoder_start_token_id=0
)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view:
            self.counts[operator.overloadpacket.__name__] += 1
        return operator(*args, **(kwargs or {}))


def test_a_step_of_24_layers_in_bf16():
    device = choose_device(os.environ.get("STEP_TEST_DEVICE", "auto"))
    model = bare_model(T5ForConditionalGeneration(NARROW)).to(device)
    gradient = Gradient(model, "bf16", 0.0, RunSettings())
    optimizer = make_optimizer("adafactor", model.parameters(), 3e-4)
    batch = gradient.prepare(random_examples(8))
    for _ in range(2):  # The first step also makes the optimizer's state.
        with Operations() as operations:
            gradient.compute(batch, 0)
            optimizer.step()
    print(f"\n{operations.counts.total()} operations: {operations.counts.most_common(24)}")
    assert len(batch.parts) == 1 and operations.counts.total() <= 4000
