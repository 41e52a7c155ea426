"""How a task is trained and tested, and the flags that depart from the paper's way."""

from typing import Annotated

import msgspec

from step_datagen.console import Count, all_optional, flag
from step_eval.metrics import METRIC_CHOICES
from step_trainer import FinetunePlan, Preset, TrainingPrecision

MAX_DRAWS = 999
SAMPLING_FIELDS = ("shots", "test_size", "seed", "folds")


class Protocol(FinetunePlan, frozen=True, kw_only=True):
    """The settings of fine-tuning, and how examples are drawn and scored."""

    prefix_length: Annotated[
        int, flag("tunable vectors before a STEP model's input", ge=0, le=512)
    ] = 10
    draws: Annotated[int, flag("draws, or seeds, for each model", ge=1, le=MAX_DRAWS)]
    shots: Annotated[Count | None, flag("training examples of a draw")] = None
    """None is all of them, as for `test_size`."""
    folds: Annotated[
        Annotated[int, msgspec.Meta(ge=2, le=MAX_DRAWS)] | None,
        flag("cross-validate a task that has no test set, in so many folds", "K"),
    ] = None
    test_size: Annotated[Count | None, flag("the most test examples, and dev examples")] = None
    scored_epochs: Annotated[Count, flag("average the scores of this many last epochs")] = 1
    """With a dev set, the best epoch counts instead."""
    max_tokens: Annotated[Count | None, flag("the decoder's length limit")] = None
    """None lets it follow from the training targets and the sources."""

    def seed_of(self, draw: int) -> int:
        return self.seed * (MAX_DRAWS + 1) + draw

    def seed_of_fold(self, draw: int, fold: int) -> int:
        return self.seed_of(draw * (self.folds or 1) + fold)

    def differences(self, paper: "Protocol") -> list[str]:
        """Lines like `epochs 2 (protocol: 80)`. Not for the draws: a later command may add some."""
        ours, theirs = msgspec.structs.asdict(self), msgspec.structs.asdict(paper)

        def show(name: str, value: object) -> str:
            if value is None:
                return {"shots": "all", "test_size": "all", "folds": "none"}.get(name, "automatic")
            return f"{value:g}" if isinstance(value, float) else str(value)

        return [
            f"{name.replace('_', ' ')} {show(name, ours[name])} (protocol: {show(name, value)})"
            for name, value in theirs.items()
            if ours[name] != value and name not in ("draws", "seed")
        ]


class ProtocolChanges(all_optional(Protocol), frozen=True, kw_only=True):  # type: ignore[misc,call-arg]
    """Departures from each task's own protocol. The results name them."""

    seed: Annotated[int, flag("fixes the draws and each run's seed", ge=0, le=1_000_000)] = 0

    def applied_to(self, protocol: Protocol) -> Protocol:
        given = {k: v for k, v in msgspec.structs.asdict(self).items() if v is not None}
        if self.folds:  # One draw of folds tests every example.
            given.setdefault("draws", 1)
        changed = msgspec.structs.replace(protocol, **given)
        return msgspec.structs.replace(
            changed, scored_epochs=min(changed.scored_epochs, changed.epochs)
        )


class GridOptions(msgspec.Struct, frozen=True, kw_only=True):
    """Where the data is, where the runs happen and what they keep."""

    data: Annotated[
        str | None,
        flag("a local copy of the data sets (default: download)", "DIR"),
    ] = None
    metric: Annotated[str, flag(f"how your own files are scored: {METRIC_CHOICES}")] = "text"
    search: Annotated[
        bool, flag("search for SLOG's hyperparameters, instead of taking the paper's")
    ] = False
    trials: Annotated[int, flag("configurations that --search tries", ge=1, le=MAX_DRAWS)] = 10
    keep_models: Annotated[
        bool, flag("keep the fine-tuned models; repeats finished runs that kept none")
    ] = False
    keep_slog_predictions: Annotated[
        bool,
        flag(
            "keep SLOG's predictions, which reveal its test set and must not be "
            "published; repeats finished runs that kept none"
        ),
    ] = False
    device: Annotated[
        tuple[str, ...],
        flag("cpu, cuda or cuda:N; repeat it to run on several at once (default: auto)", "NAME"),
    ] = ("auto",)
    runs_per_device: Annotated[
        int, flag("runs side by side on each device, which share its memory", ge=1, le=64)
    ] = 1
    precision: Annotated[
        TrainingPrecision, flag("of fine-tuning; auto takes bf16 where the hardware has it")
    ] = "auto"
    preset: Annotated[Preset, flag("the memory to plan for")] = "auto"
