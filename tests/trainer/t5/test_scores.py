import torch

from step_trainer.t5.blocks import T5Layers


def test_attention_in_bf16_tells_large_scores_apart(plain_model):
    """The scores are 1,024 and 1,025, which bf16 would round to the same number."""
    layers = T5Layers(plain_model.network, torch.bfloat16, dropout=0.0)
    query = torch.tensor([[[[32.0, 1.0]]]]).bfloat16()
    keys = torch.tensor([[[[32.0, 0.0], [32.0, 1.0]]]]).bfloat16()
    values = torch.tensor([[[[0.0], [1.0]]]]).bfloat16()
    mixed = layers.attend(query, keys, values, torch.zeros(1, 1, 1, 2).bfloat16())
    assert abs(mixed.item() - torch.tensor(1.0).sigmoid().item()) < 0.01
