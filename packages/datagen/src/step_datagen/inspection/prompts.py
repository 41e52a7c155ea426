"""Instances as prompt and completion, for trainers that know nothing of rule embeddings."""

from step_datagen.formats.instances import Instance, Instances
from treeops import Operation

_TRANSFORM = (
    "Rewrite the sentence by its dependency tree. Each head takes its dependents one at a time, "
    "the left ones first and the nearest first."
)
_TASKS = {
    "dep-parse": "Write the sentence's dependency tree in brackets.",
    "denoise": "Write what is missing from this text.",
}
_SLOTS = {
    "{head}": "the head",
    "{dep}": "the dependent",
    "{left}": "the left one",
    "{right}": "the right one",
    "{label}": "the relation",
    "{head.lemma}": "the head's lemma",
    "{dep.lemma}": "the dependent's lemma",
}
_CONDITIONS = {
    "left": "left of its head",
    "leaf": "a single word",
    "first": "the first with this rule",
    "last": "the last with this rule",
}


class Prompter:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self._in_words = {o.name: _in_words(o) for o in instances.operations}
        named = instances._manifest.tokenizer.task_names
        tasks = map(tuple, named) if named else ((n,) for n in instances._vocabulary.sentinel_ids)
        self._operations = dict(zip(tasks, instances.operations, strict=False))

    def row(self, instance: Instance) -> dict[str, str]:
        """The form that TRL reads. The prompt ends in a line break, so no token spans both."""
        objective, source = self._instances.objective, instance.source
        lines = [_TASKS.get(objective, _TRANSFORM)]
        if instance.task_length:
            task = self._instances._vocabulary.decode(instance.source_ids[: instance.task_length])
            source = source.removeprefix(task).lstrip()
        if objective == "step":
            lines += [f"For {r}, write {self._in_words[o]}." for r, o in instance.rules.items()]
            lines.append("For any other relation, keep the order.")
        elif objective == "simple-step":
            operation = self._operations[tuple(instance.source_ids[: instance.task_length])]
            lines.append(f"For every relation, write {self._in_words[operation.name]}.")
        prompt = "\n".join([*lines, f"Sentence: {source}", "Output:\n"]) if source else ""
        return {"prompt": prompt, "completion": instance.target, "split": instance.split}


def _in_words(operation: Operation) -> str:
    pieces = [_piece_in_words(piece) for piece in operation.template.split()]
    listed = ", then ".join(pieces) if len(pieces) > 1 else f"only {pieces[0]}"
    return f"{listed} ({operation.name})"


def _piece_in_words(piece: str) -> str:
    condition, _, rest = piece.removeprefix("[").partition("]")
    if piece.startswith("[") and (meaning := _CONDITIONS.get(condition.removeprefix("!"))):
        word = "unless" if condition.startswith("!") else "if"
        return f"{_piece_in_words(rest)} {word} the dependent is {meaning}"
    return _SLOTS.get(piece, f'"{piece}"')
