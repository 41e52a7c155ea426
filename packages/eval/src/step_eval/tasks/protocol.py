"""How a task is trained and tested, and the flags that depart from the paper's way."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from step_datagen.console.setting_types import Precision, Preset

MetricName = Literal["text", "chunking", "slog", "atis"]

MAX_DRAWS = 999
DECIDE_THE_DRAWS = ("shots", "test_size", "seed")


class Protocol(msgspec.Struct, frozen=True, kw_only=True):
    draws: int
    epochs: int
    shots: int | None = None
    """Training examples of a draw; None is all of them."""
    test_size: int | None = None
    """The most test examples, and the most dev examples; None is all of them."""
    scored_epochs: int = 1
    """A run's score is the mean over this many last epochs. With a dev set, the best one counts."""
    batch_size: int = 16
    learning_rate: float = 1e-4
    prefix_learning_rate: float = 10.0
    max_tokens: int | None = None
    """The decoder's limit; None lets it follow from the training targets and the sources."""
    seed: int = 0

    def seed_of(self, draw: int) -> int:
        return self.seed * (MAX_DRAWS + 1) + draw

    def differences(self, paper: "Protocol") -> list[str]:
        """Such as `epochs 2 (protocol: 80)`. Not the draws: a later command may add some."""
        ours, theirs = msgspec.structs.asdict(self), msgspec.structs.asdict(paper)
        unset = {"max_tokens": "automatic"}
        return [
            f"{name.replace('_', ' ')} {ours[name]:g} (protocol: {value or unset.get(name, 'all')})"
            for name, value in theirs.items()
            if ours[name] != value and name not in ("draws", "seed")
        ]


class ProtocolChanges(msgspec.Struct, frozen=True, kw_only=True):
    """Departures from each task's own protocol. The results name them."""

    draws: (
        Annotated[int, Meta(ge=1, le=MAX_DRAWS, description="draws, or seeds, for each model")]
        | None
    ) = None
    epochs: Annotated[int, Meta(ge=1, description="epochs of fine-tuning")] | None = None
    shots: Annotated[int, Meta(ge=1, description="training examples of a draw")] | None = None
    test_size: (
        Annotated[int, Meta(ge=1, description="the most test examples, and the most dev examples")]
        | None
    ) = None
    scored_epochs: (
        Annotated[int, Meta(ge=1, description="average the scores of this many last epochs")] | None
    ) = None
    batch_size: Annotated[int, Meta(ge=1, description="examples in a step")] | None = None
    learning_rate: Annotated[float, Meta(gt=0, description="the model's rate")] | None = None
    prefix_learning_rate: Annotated[float, Meta(gt=0, description="the prefix's rate")] | None = (
        None
    )
    max_tokens: Annotated[int, Meta(ge=1, description="the decoder's length limit")] | None = None
    seed: Annotated[
        int, Meta(ge=0, le=1_000_000, description="fixes the draws and each run's seed")
    ] = 0

    def applied_to(self, protocol: Protocol) -> Protocol:
        given = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}
        changed = msgspec.structs.replace(protocol, **given)
        return msgspec.structs.replace(
            changed, scored_epochs=min(changed.scored_epochs, changed.epochs)
        )


class GridOptions(msgspec.Struct, frozen=True, kw_only=True):
    """Where the data is, where the runs happen and what they keep."""

    data: Annotated[
        str | None,
        Meta(
            description="a local copy of the data sets (default: download)",
            extra={"metavar": "DIR"},
        ),
    ] = None
    metric: Annotated[MetricName, Meta(description="how your own files are scored")] = "text"
    search: Annotated[
        bool, Meta(description="search for SLOG's hyperparameters, instead of taking the paper's")
    ] = False
    trials: Annotated[
        int, Meta(ge=1, le=MAX_DRAWS, description="configurations that --search tries")
    ] = 10
    keep_models: Annotated[
        bool, Meta(description="keep the fine-tuned models; repeats finished runs that kept none")
    ] = False
    keep_slog_predictions: Annotated[
        bool,
        Meta(
            description="keep SLOG's predictions, which reveal its test set and must not be "
            "published; repeats finished runs that kept none"
        ),
    ] = False
    device: Annotated[
        tuple[str, ...],
        Meta(
            description="cpu, cuda or cuda:N; repeat it to run on several at once (default: auto)",
            extra={"metavar": "NAME"},
        ),
    ] = ("auto",)
    precision: Annotated[
        Precision, Meta(description="of fine-tuning; auto takes bf16 where the hardware has it")
    ] = "auto"
    preset: Annotated[Preset, Meta(description="the memory to plan for")] = "auto"
