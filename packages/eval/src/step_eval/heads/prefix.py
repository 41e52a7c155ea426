"""Reading a tuned prefix: the rule nearest to each vector."""

import os
from collections.abc import Mapping

import torch
from torch.nn import functional

from step_datagen import StepError
from step_eval.heads.probing.step_models import load_step_model, name_of
from step_eval.heads.results import NearRule, PrefixResult, Reading
from step_eval.heads.resuming import save_result, stored_result
from step_trainer import Model, rule_names


def read_prefix(
    model: str | os.PathLike[str],
    rules: Mapping[str, str] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> PrefixResult:
    """What a fine-tuned model's prefix resembles. With the true `rules`, also the F-score."""
    loaded = load_step_model(model, "cpu")
    if loaded.prefix is None:
        raise StepError(
            f"{model} has no tuned prefix. Name a model that step-train finetune made from it."
        )
    reading = reading_of(loaded, rules or {})
    asked = {"model_weights": loaded.fingerprint(), "rules": reading.rules}
    result = PrefixResult(model=name_of(model), settings=asked, reading=reading)
    if not stored_result(out, "prefix", asked):
        save_result(result, out, "prefix")
    return result


@torch.no_grad()
def reading_of(model: Model, rules: Mapping[str, str]) -> Reading:
    assert model.prefix is not None
    relations, operations = rule_names(model.card)
    every = torch.cartesian_prod(torch.arange(len(relations)), torch.arange(len(operations)))
    vectors = functional.normalize(model.rule_vectors(every.to(model.device)))
    cosines, places = (functional.normalize(model.prefix) @ vectors.T).sort(descending=True)

    def ranked(rank: int) -> list[NearRule]:
        rank = min(rank, len(every) - 1)
        pairs = zip(every[places[:, rank].cpu()].tolist(), cosines[:, rank].tolist(), strict=True)
        return [NearRule(relations[r], operations[o], cosine) for (r, o), cosine in pairs]

    nearest = ranked(0)
    true = {relations[r]: operations[o] for r, o in model.rule_ids(rules)}
    if not true:
        return Reading(nearest, ranked(1), true)
    read = {(rule.relation, rule.operation) for rule in nearest}
    right = 100 * len(read & true.items())
    f1 = 2 * right / (len(read) + len(true))
    return Reading(nearest, ranked(1), true, right / len(read), right / len(true), f1)
