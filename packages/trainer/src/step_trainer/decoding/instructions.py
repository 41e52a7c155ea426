"""A user's rules and lines as the ids that each kind of model takes, and its outputs as text."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import treeops
from step_datagen import EncodedExample, RuleIds, StepError, TextEncoder
from step_datagen.console import suggest
from step_trainer.data.pairs import encode_text
from step_trainer.data.text_codec import TextCodec
from step_trainer.decoding.answers import Prediction
from step_trainer.decoding.searches import Hypothesis
from step_trainer.formats.model_card import ModelCard

log = logging.getLogger(__name__)


def rule_names(card: ModelCard) -> tuple[list[str], list[str]]:
    """Those of the rows of the model's two rule embeddings."""
    operations = [operation.name for operation in card.operations]
    return [*card.relations, *card.tag_patterns], [*operations, *card.edits]


def parse_rules(card: ModelCard, rules: Sequence[str]) -> dict[str, str]:
    """Rules as people write them, for this model."""
    return treeops.parse_rules(rules, card.operations or None, card.edits)


def encode_inputs(
    card: ModelCard, codec: TextCodec, lines: Mapping[str, str], rules: Mapping[str, str]
) -> list[EncodedExample]:
    """`lines` are keyed by their places, which messages name."""
    rule_ids, task_ids = instruction(card, codec.tokenizer, rules)
    return [
        EncodedExample(rule_ids, task_ids + encode_text(codec, line, place, card.escaped))
        for place, line in lines.items()
    ]


def output_limits(
    codec: TextCodec,
    inputs: Sequence[EncodedExample],
    rooms: Sequence[int],
    asked: int | None,
    usual: int,
) -> list[int]:
    """The most tokens of each output. `rooms` has the most that the network has positions for."""
    limits = []
    for example, room in zip(inputs, rooms, strict=True):
        if not room:
            raise StepError(
                f"an input of {len(example.source_ids)} tokens leaves the model no position for "
                f"its output ({codec.decode(example.source_ids)[:40]!r}...). Split it up."
            )
        limits.append(min(asked or max(usual, 2 * len(example.source_ids)), room))
    return limits


def decode_outputs(
    codec: TextCodec, places: Sequence[str], found: Sequence[Sequence[Hypothesis]], n_best: int
) -> list[list[Prediction]]:
    """Each input's best prediction or, if `n_best` is more than 1, its most probable ones."""
    end = codec.tokenizer.eos_id
    if cut := [place for place, each in zip(places, found, strict=True) if each[0].ids[-1] != end]:
        log.warning(
            f"{len(cut)} of {len(found)} outputs were cut at the length limit "
            f"(--max-tokens), first that of {cut[0]}"
        )
    return [_most_probable(codec, each if n_best > 1 else each[:1])[:n_best] for each in found]


def _most_probable(codec: TextCodec, hypotheses: Sequence[Hypothesis]) -> list[Prediction]:
    """Hypotheses that spell the same text in other tokens are one prediction."""
    probabilities: defaultdict[str, float] = defaultdict(float)
    for ids, log_probability in hypotheses:
        probabilities[codec.decode(ids)] += math.exp(log_probability)
    predictions = (Prediction(text, min(total, 1.0)) for text, total in probabilities.items())
    return sorted(predictions, key=lambda prediction: -prediction.probability)


def rule_ids_of(card: ModelCard, rules: Mapping[str, str]) -> RuleIds:
    """(relation id, operation id) for each rule, in the order that pre-training used."""
    are_edits = {operation in card.edits for operation in rules.values()}
    if len(are_edits) > 1:
        raise StepError("the model was not trained on edits and other operations together")
    relations = rule_names(card)[0] if any(are_edits) else card.relations
    ids = []
    for relation, operation in rules.items():
        if relation not in relations:
            hint = suggest(relation, relations)
            raise StepError(f"the model was not trained on the relation {relation!r}. {hint}")
        ids.append((relations.index(relation), _operation_id(card, operation)))
    return tuple(sorted(ids))


def instruction(
    card: ModelCard, tokenizer: TextEncoder, rules: Mapping[str, str]
) -> tuple[RuleIds, list[int]]:
    """What tells a pre-trained model its task: rule ids, or tokens before the source."""
    kind = "fine-tuned" if card.finetuned else card.kind
    if kind == "step" and not card.relations:
        raise StepError("the published checkpoint has no rule embeddings. Fine-tune it first.")
    if kind == "step":
        # Every pre-training instance had a rule, and one for the root changes nothing.
        if not rules and "root" in card.relations:
            return ((card.relations.index("root"), 0),), []
        return rule_ids_of(card, rules), []
    if kind == "simple-step":
        if list(rules) != ["all"]:
            raise StepError(
                "a Simple STEP model gives all relations one operation: "
                "name it as --rule all=OPERATION"
            )
        number = _operation_id(card, rules["all"])
        return (), tokenizer.task_ids(number, card.operations[number].name)
    if rules:
        raise StepError(f"this is a {kind} model, and only pre-trained STEP models take rules")
    return (), tokenizer.task_ids() if kind == "dep-parse" else []


def _operation_id(card: ModelCard, name: str) -> int:
    (name,) = treeops.parse_rules([f"relation={name}"], card.operations, card.edits).values()
    return rule_names(card)[1].index(name)
