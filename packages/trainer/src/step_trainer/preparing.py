"""The model as a run starts with it: its new vectors, its blend, and which weights it trains."""

import logging
import math
import os
from collections.abc import Sequence

import torch
from msgspec.structs import replace
from torch import Tensor, nn
from torch.nn import functional

from step_datagen import StepError
from step_trainer.checkpoints import TrainingFolder
from step_trainer.data.edit_tags import EditTags
from step_trainer.data.examples import EncodedExample
from step_trainer.formats.checkpoint_folder import pin_lora_base
from step_trainer.formats.model_card import Adapters, ModelCard
from step_trainer.hardware import choose_device
from step_trainer.hub.lineage import with_all_stages
from step_trainer.hub.loading import keep_end_of_sequence, load
from step_trainer.hub.names import locate
from step_trainer.hub.networks import blend_network
from step_trainer.model import Model, fingerprint_of
from step_trainer.settings import RunSettings
from step_trainer.stock.lora import add_adapters, is_adapter
from step_trainer.t5.packed import PackedT5, is_t5
from step_trainer.tagging import Tagger
from treeops import Operation

_COMMON_TOKENS = 5000

log = logging.getLogger(__name__)


def copy_for_training(
    model: Model | str | os.PathLike[str], run: RunSettings, folder: TrainingFolder | None
) -> Model:
    """A copy of the model that the run in `folder` may change, on the run's device."""
    if folder:
        folder.require_usable_for(model.weights_path if isinstance(model, Model) else locate(model))
    if isinstance(model, Model):
        device = model.device if run.device == "auto" else choose_device(run.device)
        copy = model.copy().to(device)
        if copy.weights_path and not copy.card.adapters:  # As if it had been loaded from there.
            copy.card = with_all_stages(copy.card, copy.weights_path)
    else:
        copy = load(model, run.device)
    copy.preset = run.preset
    copy.tagger = None
    if folder:
        keep_end_of_sequence(copy, folder.path)
    return copy


def choose_trained(
    model: Model, embeddings: str, lora_rank: int | None = None, seed: int = 0
) -> None:
    """Train every weight or only adapters, and the token embeddings as `embeddings` says.

    A model that has adapters goes on with them.
    """
    adapters = model.card.adapters
    if adapters and lora_rank not in (None, adapters.rank):
        raise StepError(f"the model has LoRA of rank {adapters.rank}. Leave out --lora-rank.")
    if lora_rank and not adapters:
        adapters = _start_lora(model, lora_rank, seed)
    if embeddings == "auto":
        trains_embeddings = model.card.kind != "step" and not adapters
    else:
        trains_embeddings = embeddings == "trained"
    model.requires_grad_(True)
    if adapters:
        log.info("training only LoRA's updates, of rank %d", adapters.rank)
        for name, parameter in model.network.named_parameters():
            parameter.requires_grad_(is_adapter(name))
        adapters = replace(adapters, embeddings=adapters.embeddings or trains_embeddings)
    _freeze_fixed_positions(model.network)
    model.card = replace(model.card, adapters=adapters)
    model.weights_path = None  # Training changes the weights.
    model.backbone().token_embeddings.requires_grad_(trains_embeddings)


def _start_lora(model: Model, rank: int, seed: int) -> Adapters:
    if model.weights_path is None:
        raise StepError("LoRA stores no weights of its base. Save the model first.")
    fingerprint = fingerprint_of(model.network)
    adapters = Adapters(rank, pin_lora_base(model.weights_path, fingerprint), fingerprint)
    add_adapters(model.network, rank, seed)
    return adapters


def _freeze_fixed_positions(network: nn.Module) -> None:
    """Marian and its kin keep sines and cosines as weights, which they may not even save."""
    for module in network.modules():
        if "Sinusoidal" in type(module).__name__:
            module.requires_grad_(False)


def embedding_unit(model: Model, in_t5: float) -> float:
    """The factor that carries a setting for T5's vectors over to this model. It is 1 for T5.

    For another family, it makes the value `in_t5` the standard deviation of its token embeddings.
    """
    if is_t5(model.network):
        return 1.0
    return float(model.backbone().token_embeddings.weight.detach().std()) / in_t5


@torch.no_grad()
def start_rule_embeddings(
    model: Model,
    patterns: Sequence[str],
    operations: Sequence[Operation | str],
    seed: int,
    scale: float,
    name_similarity: float,
) -> None:
    """Give `model` an embedding for each of these. It keeps those that it has already.

    A new one is random, with the standard deviation `scale`. `name_similarity` is its cosine with
    the embedding of its name.
    """
    tokens = model.backbone().token_embeddings.weight
    generator = torch.Generator().manual_seed(seed)

    def start(
        keys: Sequence[object], names: Sequence[str], known: Sequence[object], old: Tensor | None
    ) -> nn.Parameter:
        new = torch.randn(len(keys), tokens.shape[1], generator=generator).to(model.device)
        if name_similarity:
            named = torch.stack([tokens[model.codec.encode(name)[:-1]].mean(0) for name in names])
            named = functional.rms_norm(named - named.mean(0), named.shape[1:])
            new = name_similarity * named + math.sqrt(1 - name_similarity**2) * new
        new = new * scale
        for number, key in enumerate(keys):
            if old is not None and key in known:
                new[number] = old[known.index(key)]
        return nn.Parameter(new)

    card = model.card
    names = [each.name if isinstance(each, Operation) else each for each in operations]
    model.relation_embeddings = start(
        patterns, patterns, card.relations + card.tag_patterns, model.relation_embeddings
    )
    model.operation_embeddings = start(
        operations, names, card.operations + card.edits, model.operation_embeddings
    )


@torch.no_grad()
def start_prefix(model: Model, length: int, seed: int) -> None:
    """Start the tuned prefix as the mean of the pre-training prefixes, or else as common tokens."""
    if model.prefix is not None or length == 0:
        return
    if model.card.kind != "step":
        rows = model.backbone().token_embeddings.weight[:_COMMON_TOKENS]
        drawn = torch.randint(len(rows), [length], generator=torch.Generator().manual_seed(seed))
        model.prefix = nn.Parameter(rows[drawn.to(model.device)])
        return
    sample = model.card.prefix_sample
    means = []
    for position in range(max(map(len, sample))):
        rule_ids = [rules[position] for rules in sample if position < len(rules)]
        means.append(model.rule_vectors(torch.tensor(rule_ids, device=model.device)).mean(0))
    # Past the longest pre-training prefix, the means repeat.
    model.prefix = nn.Parameter(torch.stack([means[n % len(means)] for n in range(length)]))


def start_tagger(model: Model, examples: Sequence[EncodedExample], loss_weight: float) -> None:
    """Only a T5 without LoRA gets one, and only if the examples have edit tags."""
    if not loss_weight or not isinstance(model.backbone(), PackedT5):
        return
    tags = EditTags(examples)
    if tags.shares:
        log.info("the encoder also learns %d edit tags", len(tags.shares))
        model.tagger = Tagger(tags, loss_weight, model.network.config.d_model, model.device)


def blend_for_finetuning(model: Model, share: float, folder: TrainingFolder | None) -> float:
    """Blend a model that is only pre-trained, and return the share that it has kept."""
    if model.card.kind == "plain" or model.card.finetuned:
        share = 1.0
    if share < 1:
        try:
            blend_with_origin(model, share)
            log.info("blended with its base, keeping %g of pre-training's change", share)
        except StepError:
            # A run that is resumed takes its weights from a checkpoint.
            if not (folder and folder.has_progress()):
                raise
    model.card = _without_local_origin(model.card)
    return share


@torch.no_grad()
def blend_with_origin(model: Model, share: float) -> None:
    """Keep this share of all that pre-training changed, in the weights or through LoRA.

    A pre-trained network has partly forgotten its base. See Choshen et al. (2022) on fusing
    fine-tuned models, and Wortsman et al. (2022) on WiSE-FT.
    """
    origin = model.card.origin
    adapters = model.card.adapters
    only_adapters_changed = (
        adapters is not None
        and origin is not None
        and adapters.base_fingerprint == origin.fingerprint
    )
    if not only_adapters_changed:
        try:
            blend_network(model.network, origin, share)
        except StepError as error:
            raise StepError(
                f"the model cannot be blended with its base: {error}. Make that base available, "
                "or pass --blend 1 to train without a blend, which may learn less."
            ) from error
        if adapters:  # Pre-training may have blended their base already.
            adapters = replace(adapters, blend=adapters.blend * share)
            model.card = replace(model.card, adapters=adapters)
    for name, weight in model.network.named_parameters():
        if name.endswith(".lora_up"):
            weight.mul_(share)


def _without_local_origin(card: ModelCard) -> ModelCard:
    """A fine-tuned model is not blended again, so its card need not name a folder as its origin."""
    is_blended_on_loading = card.adapters is not None and card.adapters.blend < 1
    if card.origin and os.path.isabs(card.origin.name) and not is_blended_on_loading:
        return replace(card, origin=None)
    return card
