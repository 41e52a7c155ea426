"""The resume.json of a checkpoint."""

import msgspec

from step_trainer.formats.model_card import VERSION

STATE_FILE = "resume.json"


class ResumeState(msgspec.Struct, kw_only=True):
    """What resuming needs, beside the weights and the optimizers."""

    version: int = VERSION
    step: int = 0
    precision: str = ""
    preset: str = ""
    budget_halvings: int = msgspec.field(default=0, name="halvings")
    """How often the preset's budget was halved for lack of memory."""
    loss_scale: float | None = None
    """Only in fp16."""
    best_epoch: int | None = None
    best_score: float | None = None
    unevaluated: bool = msgspec.field(default=False, name="unreviewed")
    """Whether the run was stopped before it had taken the held-out scores of `step`."""
    finished: bool = False
    """Whether this goes with the published model, and not with a checkpoint's."""
