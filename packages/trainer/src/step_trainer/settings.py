"""Every setting, declared once. The flags and their help follow from these structs."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Precision = Literal["auto", "fp32", "bf16"]
Preset = Literal["auto", "cpu", "11gb", "16gb", "24gb", "40gb", "80gb"]

BATCH_SIZES = {"step": 80, "simple-step": 30, "dep-parse": 48}
_EPOCHS = {"step": 1, "simple-step": 1, "dep-parse": 2}

Count = Annotated[int, Meta(ge=1)]
Rate = Annotated[float, Meta(ge=0, le=1e6)]
Seed = Annotated[int, Meta(ge=0, description="decides the order of the data and the dropout")]
Dropout = Annotated[
    Annotated[float, Meta(ge=0, le=0.99)] | None,
    Meta(description="dropout rate (default: the model's own, 0.1 for T5)"),
]
Embeddings = Annotated[
    Literal["auto", "frozen", "trained"],
    Meta(description="the token embeddings; auto freezes them for STEP only"),
]
Device = Annotated[
    str,
    Meta(description="cpu, cuda or cuda:N; auto takes a GPU if any", extra={"metavar": "NAME"}),
]


class PretrainSettings(Struct, frozen=True, kw_only=True):
    """What pre-training computes. The defaults are the paper's."""

    max_steps: Annotated[
        Count | None,
        Meta(description="steps of the main objective; without --epochs, the data is cycled"),
    ] = None
    epochs: Annotated[
        Count | None, Meta(description="passes over the data (default: 2 for dep-parse, else 1)")
    ] = None
    batch_size: Annotated[
        Count | None,
        Meta(description="instances a step (default: step 80, simple-step 30, dep-parse 48)"),
    ] = None
    denoise_batch_size: Annotated[Count, Meta(description="instances a denoising step")] = 50
    learning_rate: Annotated[Rate, Meta(description="Adafactor's, with no warm-up")] = 3e-4
    dropout: Dropout = None
    rule_scale: Annotated[Rate, Meta(description="deviation of new rule embeddings")] = 1.0
    embeddings: Embeddings = "auto"
    seed: Seed = 0
    eval_every: Annotated[Count, Meta(description="steps between held-out measurements")] = 1000
    eval_instances: Annotated[
        int, Meta(ge=0, description="most dev instances in a held-out measurement")
    ] = 512


def pretraining_steps(settings: PretrainSettings, objective: str, steps_per_epoch: int) -> int:
    steps = (settings.epochs or _EPOCHS[objective]) * steps_per_epoch
    if settings.max_steps and not settings.epochs:
        return settings.max_steps
    return min(steps, settings.max_steps or steps)


class FinetuneSettings(Struct, frozen=True, kw_only=True):
    """What fine-tuning computes. The defaults are the paper's for 100 examples."""

    epochs: Annotated[Count, Meta(description="passes over the training pairs")] = 80
    batch_size: Annotated[Count, Meta(description="pairs a step")] = 16
    learning_rate: Annotated[Rate, Meta(description="Adafactor's, with no warm-up")] = 1e-4
    prefix_learning_rate: Annotated[Rate, Meta(description="for a STEP model's prefix")] = 10.0
    prefix_length: Annotated[
        int, Meta(ge=0, le=512, description="tunable vectors before a STEP model's input")
    ] = 10
    dropout: Dropout = None
    embeddings: Embeddings = "auto"
    seed: Seed = 0


class RunSettings(Struct, frozen=True, kw_only=True):
    """How training runs. All but an explicit precision may change when a run is resumed."""

    device: Device = "auto"
    precision: Annotated[
        Precision, Meta(description="auto takes bf16 where the hardware has it")
    ] = "auto"
    preset: Annotated[Preset, Meta(description="the memory to plan for; auto asks the device")] = (
        "auto"
    )
    activation_checkpointing: Annotated[
        Literal["auto", "always", "never"],
        Meta(description="recompute activations; auto does so for instances that would not fit"),
    ] = "auto"
    compile: Annotated[bool, Meta(description="fuse the norms with torch.compile")] = False
    save_every: Annotated[Count, Meta(description="steps between checkpoints")] = 2000
    save_minutes: Annotated[Rate, Meta(description="most minutes between checkpoints")] = 30.0
    keep: Annotated[Count, Meta(description="checkpoints to keep")] = 3
    tensorboard: Annotated[bool, Meta(description="also log to OUT/tensorboard")] = False


class DecodeSettings(Struct, frozen=True, kw_only=True):
    beams: Annotated[int, Meta(ge=1, le=64, description="beam width; 1 is greedy")] = 1
    max_tokens: Annotated[
        Annotated[int, Meta(ge=1, le=16384)] | None,
        Meta(
            description="longest output (default: the most of 256, twice the input and twice "
            "the longest training target)"
        ),
    ] = None
    precision: Annotated[
        Precision, Meta(description="in bf16 an output can depend on its batch")
    ] = "fp32"


class PairFormat(Struct, frozen=True, kw_only=True):
    """What a fine-tuning file may leave ambiguous."""

    source_column: Annotated[
        str | None,
        Meta(description="its name, or its number from 1", extra={"metavar": "COLUMN"}),
    ] = None
    target_column: Annotated[
        str | None,
        Meta(description="its name, or its number from 1", extra={"metavar": "COLUMN"}),
    ] = None
    quotes: Annotated[
        Literal["auto", "csv", "literal"],
        Meta(description="whether quotes in a TSV file wrap cells, as in CSV, or are text"),
    ] = "auto"
