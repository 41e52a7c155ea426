"""A user's rules as the ids that tell each kind of model its task."""

from collections.abc import Mapping, Sequence

import treeops
from step_datagen import StepError, TextEncoder
from step_datagen.console import suggest
from step_trainer.formats.model_card import ModelCard, RuleIds


def rule_names(card: ModelCard) -> tuple[list[str], list[str]]:
    """Those of the rows of the model's two rule embeddings."""
    operations = [operation.name for operation in card.operations]
    return [*card.relations, *card.tag_patterns], [*operations, *card.edits]


def parse_rules(card: ModelCard, rules: Sequence[str]) -> dict[str, str]:
    """Rules as people write them, for this model."""
    return treeops.parse_rules(rules, card.operations or None, card.edits)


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
