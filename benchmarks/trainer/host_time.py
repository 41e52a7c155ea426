"""Takes a step for each line of its input, and prints the processor seconds of that step.

The T5 has t5-base's 24 layers, and is so narrow that nearly all the time goes into starting
operations. It runs on a CPU, along the code's path for a GPU. This also runs with earlier releases.
"""

import sys
import time

import torch
from torch.nn import functional
from transformers import T5Config, T5ForConditionalGeneration

from benchmarks.trainer.comparison import bare_model
from step_trainer import RunSettings
from step_trainer.accumulation import Gradient
from step_trainer.optimizers import make_optimizer
from step_trainer.t5 import blocks, kernels, sparse_relu
from tests.trainer.small_models import VOCABULARY, random_examples


def act_as_on_a_gpu():
    """A GPU has one kernel for attention and one for a norm, so the CPU's fused ones stand in."""
    attention = functional.scaled_dot_product_attention

    def fused_attention(query, key, value, bias, dropout, scale):
        return attention(query, key, value, bias.detach(), scale=scale)

    def fused_norm(hidden, shape, weight, epsilon):
        return torch.layer_norm(hidden, shape, weight, None, epsilon)

    functional.scaled_dot_product_attention = fused_attention
    functional.rms_norm = torch.rms_norm = fused_norm
    kernels.is_eager_on_cpu = sparse_relu.is_eager_on_cpu = lambda tensor: False
    blocks._UNFUSED_TRAINING = ()


def main():
    act_as_on_a_gpu()
    torch.set_num_threads(1)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_heads": 2, "vocab_size": VOCABULARY}
    config = T5Config(num_layers=12, decoder_start_token_id=0, **sizes)
    model = bare_model(T5ForConditionalGeneration(config))
    gradient = Gradient(model, "bf16", 0.1, RunSettings())
    optimizer = make_optimizer("adafactor", model.parameters(), 1e-4)
    batch = gradient.prepare(random_examples(2, longest=5))
    for _ in sys.stdin:
        start = time.process_time()
        gradient.compute(batch, 0)
        optimizer.step()
        print(time.process_time() - start, flush=True)


if __name__ == "__main__":
    main()
