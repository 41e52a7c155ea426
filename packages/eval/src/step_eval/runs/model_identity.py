"""Which model a run starts from: a fingerprint of its weights, its stages and their cost."""

from step_eval.runs.records import ModelIdentity, StageCost
from step_trainer import Model


def identify(label: str, source: str, model: Model) -> ModelIdentity:
    """`model` is what `source` holds."""
    stages = stages_of(model)
    return ModelIdentity(
        name=label,
        source=source,
        kind=model.card.kind,
        fingerprint=model.fingerprint(),
        parameters=sum(parameter.numel() for parameter in model.network.parameters()),
        pretraining=_cost_of_pretraining(stages),
        stages=stages,
    )


def stages_of(model: Model) -> tuple[StageCost, ...]:
    return tuple(StageCost(s.name, s.command, s.instances, s.seconds) for s in model.card.stages)


def _cost_of_pretraining(stages: tuple[StageCost, ...]) -> tuple[int, float] | None:
    """None if any stage's is unknown, since a part would pass for the whole."""
    instances, seconds = 0, 0.0
    for stage in stages:
        if stage.command == "pretrain":
            if stage.instances is None or stage.seconds is None:
                return None
            instances += stage.instances
            seconds += stage.seconds
    return (instances, seconds) if instances else None
