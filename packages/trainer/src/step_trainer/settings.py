"""The settings of training, declared once. The flags and their help follow from these structs."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct
from msgspec.structs import asdict, force_setattr

from step_datagen.console import Count, all_optional, flag

NonNegative = Annotated[float, Meta(ge=0, le=1e6)]
Epochs = Annotated[Count, flag("passes over the training pairs")]
LearningRate = Annotated[NonNegative, flag("the model's learning rate")]
PrefixLearningRate = Annotated[NonNegative, flag("the learning rate of the tuned prefix")]
Device = Annotated[str, flag("cpu, cuda or cuda:N; auto takes a GPU if any", "NAME")]
Precision = Literal["auto", "fp32", "bf16"]
TrainingPrecision = Literal["auto", "fp32", "bf16", "fp16"]
Preset = Literal["auto", "cpu", "11gb", "16gb", "24gb", "40gb", "80gb"]
Seed = Annotated[int, flag("decides the order of the data and the dropout", ge=0)]
Dropout = Annotated[
    Annotated[float, Meta(ge=0, le=0.99)] | None,
    flag("dropout rate (default: the model's own, 0.1 for T5; in fast pre-training 0)"),
]
OptimizerName = Annotated[
    Literal["adafactor", "adamw", "scaled-adam"],
    flag("scaled-adam multiplies the learning rate by each tensor's initial RMS"),
]
WarmupSteps = Annotated[int, flag("steps in which the learning rate rises linearly", ge=0)]
DecayShare = Annotated[
    float, flag("the last share of the steps, in which the learning rate falls to 0", ge=0, le=1)
]
MaxGradNorm = Annotated[
    Annotated[float, Meta(gt=0)] | None, flag("scale a longer gradient down to this norm")
]
PrefixLength = Annotated[int, Meta(ge=0, le=512)]
Embeddings = Annotated[
    Literal["auto", "frozen", "trained"],
    flag("the token embeddings; auto freezes them for STEP only"),
]
Blend = Annotated[
    float, flag("how much of earlier pre-training's change to start from", "SHARE", ge=0, le=1)
]
LoraRank = Annotated[
    Annotated[int, Meta(ge=1, le=1024)] | None,
    flag("train and store only updates of this rank (LoRA), such as 16"),
]


class OptimizerSettings(Struct, frozen=True, kw_only=True):
    """Which weights are updated and how, in pre-training and fine-tuning alike."""

    optimizer: OptimizerName = "adafactor"
    warmup_steps: WarmupSteps = 0
    decay_share: DecayShare = 0.0
    max_grad_norm: MaxGradNorm = None
    lora_rank: LoraRank = None

    @property
    def depends_on_length(self) -> bool:
        """Whether a step depends on how many there are in all, so that no more can be added."""
        return self.decay_share > 0


_RECIPES: dict[str, dict[str, object]] = {
    "paper": asdict(OptimizerSettings()) | {"rule_scale": 1.0},
    "fast": {
        "optimizer": "scaled-adam",
        "warmup_steps": 15,
        "decay_share": 0.6,
        "batch_size": 24,
        "dropout": 0.0,
        "rule_scale": 16.0,
    },
}
_BY_RECIPE: Any = UNSET
"""The default of a setting that the recipe decides."""


class PretrainSettings(OptimizerSettings, frozen=True, kw_only=True):
    """What pre-training computes. A setting that is not given takes its value from the recipe."""

    recipe: Annotated[
        Literal["paper", "fast"], flag("fast needs far fewer steps; it changes other settings")
    ] = "paper"
    optimizer: OptimizerName = _BY_RECIPE
    warmup_steps: WarmupSteps = _BY_RECIPE
    decay_share: DecayShare = _BY_RECIPE
    max_steps: Annotated[
        Count | None,
        flag("steps of the main objective; without --epochs, the data is cycled"),
    ] = None
    epochs: Annotated[
        Count | None, flag("passes over the data (default: 2 for dep-parse, else 1)")
    ] = None
    batch_size: Annotated[
        Count | None,
        flag("instances a step (default: step 80, simple-step 30, dep-parse 48; fast 24)"),
    ] = None
    edit_share: Annotated[
        float, flag("the share of instances with edit rules; needs --trees in English", ge=0, le=1)
    ] = 0.0
    blend: Blend = 1.0
    denoise_batch_size: Annotated[Count, flag("instances a denoising step")] = 50
    learning_rate: LearningRate | None = None
    dropout: Dropout = None
    rule_scale: Annotated[
        NonNegative,
        flag("standard deviation of T5's new rule embeddings; for others, see the manual"),
    ] = _BY_RECIPE
    embeddings: Embeddings = "auto"
    seed: Seed = 0
    eval_every: Annotated[Count, flag("steps between held-out measurements")] = 1000
    eval_instances: Annotated[int, flag("most dev instances in a held-out measurement", ge=0)] = 512

    def __post_init__(self) -> None:
        # An unknown recipe is refused later, by `validate`.
        for name, value in _RECIPES.get(self.recipe, _RECIPES["paper"]).items():
            if getattr(self, name) in (UNSET, None):
                force_setattr(self, name, value)
        # The default rate of scaled-adam depends on the number of steps, so `pretrain` sets it.
        if self.learning_rate is None and self.optimizer != "scaled-adam":
            force_setattr(self, "learning_rate", 3e-4)

    @property
    def depends_on_length(self) -> bool:
        return self.decay_share > 0 or self.recipe == "fast"


class FinetunePlan(OptimizerSettings, frozen=True, kw_only=True):
    """All that fine-tuning computes by. The defaults are the paper's for 100 examples."""

    recipe: Annotated[
        Literal["paper", "fast"],
        flag("decides the settings that are not given"),
    ] = "paper"
    epochs: Epochs = 80
    batch_size: Annotated[Count, flag("pairs a step")] = 16
    learning_rate: LearningRate = 1e-4
    prefix_learning_rate: PrefixLearningRate = 10.0
    prefix_length: Annotated[
        PrefixLength | None, flag("tunable vectors before the input (default: 10 for STEP, else 0)")
    ] = None
    blend: Blend = 1.0
    tag_weight: Annotated[NonNegative, flag("the weight of the loss for edit tags, in T5")] = 0.0
    dropout: Dropout = None
    embeddings: Embeddings = "auto"
    seed: Seed = 0


class FinetuneSettings(all_optional(FinetunePlan), frozen=True, kw_only=True):  # type: ignore[misc,call-arg]
    """What is asked of fine-tuning. A setting that is not given follows from the recipe."""


class RunSettings(Struct, frozen=True, kw_only=True):
    """How training runs. All but an explicit precision may change when a run is resumed."""

    device: Device = "auto"
    precision: Annotated[
        TrainingPrecision,
        flag("auto takes bf16 where the hardware has it; fp16, for T5, is untested on GPUs"),
    ] = "auto"
    preset: Annotated[Preset, flag("the memory to plan for; auto asks the device")] = "auto"
    activation_checkpointing: Annotated[
        Literal["auto", "always", "never"],
        flag("recompute activations; auto does so for instances that would not fit"),
    ] = "auto"
    compile: Annotated[bool, flag("compile T5's blocks")] = False
    data_workers: Annotated[
        Annotated[int, Meta(ge=0, le=256)] | None,
        flag("processes that prepare batches (default: up to 8 to pre-train on a GPU, else none)"),
    ] = None
    save_every: Annotated[Count, flag("steps between checkpoints")] = 2000
    save_minutes: Annotated[NonNegative, flag("most minutes between checkpoints")] = 30.0
    keep: Annotated[
        Count | None, flag("checkpoints to keep (default: 3, and none after fine-tuning)")
    ] = None
    tensorboard: Annotated[bool, flag("also log to OUT/tensorboard")] = False


def by_recipe(paper: Struct, fast: Struct, **described: str) -> dict[str, object]:
    """Each setting's default, as the help shows it."""
    defaults = asdict(paper)
    for name, in_fast in asdict(fast).items():
        if defaults[name] != in_fast:
            defaults[name] = f"paper {defaults[name]}, fast {in_fast}"
    return defaults | described
