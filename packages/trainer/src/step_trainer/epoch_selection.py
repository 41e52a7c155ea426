"""Scoring the epochs of a fine-tuning, and keeping the weights of the best."""

import logging
import math
from collections.abc import Callable

import torch
from msgspec.structs import replace

from step_trainer.data.pairs import EncodedPairs
from step_trainer.finetuning_recipe import EVALUATIONS, PATIENCE
from step_trainer.model import Model
from step_trainer.scoring import score_held_out
from step_trainer.settings import FinetunePlan
from step_trainer.training import Training

AfterEpoch = Callable[[int, Model], float | None]
DevMetric = Callable[[list[str]], float]
"""From the outputs for the dev pairs to a score. Higher is better."""

# A caller's metric has an unknown scale, so beside it the token accuracy only breaks ties.
_TIE_BREAK = 1e-9

log = logging.getLogger(__name__)


class EpochSelection:
    """When a fine-tuning is scored and by what: `after_epoch`, else `metric`, else exact match."""

    def __init__(
        self,
        plan: FinetunePlan,
        dev: EncodedPairs | None,
        metric: DevMetric | None,
        after_epoch: AfterEpoch | None,
    ) -> None:
        self._dev = dev
        self._metric = metric
        self._after_epoch = after_epoch
        # On hard tasks, exact match alone is all ties.
        self._with_token_accuracy = plan.recipe == "fast"
        self.interval = 1
        """The epochs from one score to the next."""
        self.patience = math.inf
        """So many epochs after the best one, the run ends early."""
        if plan.recipe == "fast" and not after_epoch:
            self.interval = math.ceil(plan.epochs / EVALUATIONS)
            self.patience = PATIENCE * self.interval

    def evaluate(self, training: Training) -> None:
        """Score the epoch that has just ended, and keep its weights if it is the best so far."""
        epoch = training.epoch
        if not epoch:
            return
        training.model.card = replace(training.model.card, epoch=epoch)
        if scores := self._scores(training):
            training.log.held_out(training.state.step, "finetune", {"epoch": epoch} | scores)
            token_accuracy = scores.get("token_accuracy", 0.0)
            if "score" in scores:
                _keep_if_best(training, scores["score"] + _TIE_BREAK * token_accuracy)
            else:
                _keep_if_best(training, scores["exact_match"] + token_accuracy)

    def _scores(self, training: Training) -> dict[str, float]:
        model = training.model
        if self._after_epoch and (score := self._after_epoch(training.epoch, model)) is not None:
            return {"score": float(score)}
        if not self._dev:
            return {}
        if self._metric:
            outputs = model.predict([pair.source for pair in self._dev.pairs])
            scores = {"score": float(self._metric(outputs))}
        else:
            scores = {"exact_match": self._dev.exact_match(dev_outputs(model, self._dev))}
        if self._with_token_accuracy:
            gradient = training.gradient
            held_out = score_held_out(model, self._dev.examples, gradient.dtype, gradient.budget)
            scores["token_accuracy"] = held_out["token_accuracy"]
        return scores


def dev_outputs(model: Model, dev: EncodedPairs) -> list[str]:
    """For exact match, under which an output that is longer than every target is wrong anyway."""
    sources = [pair.source for pair in dev.pairs]
    return [answer.output for answer in model.answer(sources, max_tokens=8 + dev.longest[1])]


def restore_best_epoch(training: Training) -> None:
    """Give the model of every process the weights that scored best."""
    model = training.model
    if training.best_weights:
        model.load_state_dict(training.best_weights, strict=False)
        model.card = replace(model.card, epoch=training.state.best_epoch)
        log.info("kept epoch %d, which scored best", model.card.epoch)
    # Only the first process has evaluated the epochs.
    kept = torch.tensor(model.card.epoch or 0, device=model.device)
    training.processes.share([kept, *(parameter.data for parameter in model.parameters())])
    model.card = replace(model.card, epoch=int(kept))


def _keep_if_best(training: Training, score: float) -> None:
    state = training.state
    if math.isnan(score) or (state.best_score is not None and score <= state.best_score):
        return
    training.best_weights = {
        name: parameter.detach().to("cpu", copy=True)
        for name, parameter in training.model.named_parameters()
        if parameter.requires_grad
    }
    # Last, since a stop may break off an evaluation at any point.
    state.best_epoch = training.epoch
    state.best_score = score
