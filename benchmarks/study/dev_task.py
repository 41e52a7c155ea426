"""A task outside the benchmarks, on which the study's settings are chosen.

    python benchmarks/study/dev_task.py UD_EWT_FOLDER ewt-passives.tsv

It makes passives by rule from UD English-EWT, of sentences that pre-training does not see.
"""

import sys
from collections import Counter
from pathlib import Path

from step_datagen.objectives.splits import split_of
from treeops import Tree, read_conllu

HELD_OUT = 0.05
MOST_WORDS = 16
AS_OBJECT = {"i": "me", "he": "him", "she": "her", "we": "us", "they": "them"}
AS_SUBJECT = {other: pronoun for pronoun, other in AS_OBJECT.items()}


def dependents(tree: Tree, head: int, *relations: str) -> list[int]:
    return [
        word
        for word in range(len(tree))
        if tree.heads[word] == head + 1 and (not relations or tree.relations[word] in relations)
    ]


def subtree(tree: Tree, head: int, without: tuple[str, ...] = ()) -> list[int]:
    """The positions under `head`, without punctuation or its own dependents in `without`."""
    kept = [d for d in dependents(tree, head) if tree.relations[d] not in ("punct", *without)]
    return sorted([head, *(word for dependent in kept for word in subtree(tree, dependent))])


def passives(tree: Tree, participles: dict[str, str]):
    """Each transitive clause, and its passive."""
    words = [form.lower() for form in tree.forms]
    for verb in range(len(tree)):
        subjects, objects = dependents(tree, verb, "nsubj"), dependents(tree, verb, "obj")
        clause = subtree(tree, verb, ("mark", "cc", "conj", "parataxis", "advcl", "discourse"))
        participle = participles.get(tree.lemmas[verb])
        if not (subjects and objects and participle) or len(clause) > MOST_WORDS:
            continue
        if not subjects[0] < verb < objects[0] or tree.lemmas[verb] == "have":
            continue
        agent, patient = subtree(tree, subjects[0]), subtree(tree, objects[0])
        auxiliaries = [tree.lemmas[word] for word in dependents(tree, verb, "aux")]
        if "do" in auxiliaries or tree.xpos[subjects[0]].startswith("W"):
            continue
        plural = "Plur" in tree.features[objects[0]] or words[objects[0]] == "you"
        finite = {"VBD": ("was", "were"), "VBZ": ("is", "are"), "VBP": ("is", "are")}
        other = {"VB": "be", "VBN": "been", "VBG": "being"}
        tag = tree.xpos[verb]
        if tag not in finite | other:
            continue
        rest = [word for word in clause if word not in (verb, *agent, *patient)]
        passive = [
            *(words[word] for word in rest if word < agent[0]),
            *(
                AS_SUBJECT.get(words[w], words[w]) if len(patient) == 1 else words[w]
                for w in patient
            ),
            *(words[word] for word in rest if agent[0] < word < verb),
            finite[tag][plural] if tag in finite else other[tag],
            participle,
            "by",
            *(AS_OBJECT.get(words[w], words[w]) if len(agent) == 1 else words[w] for w in agent),
            *(words[word] for word in rest if word > verb),
        ]
        yield " ".join(words[word] for word in clause), " ".join(passive)


def main(treebank: Path, out: Path) -> None:
    train = list(read_conllu(treebank / "en_ewt-ud-train.conllu.gz"))
    dev = list(read_conllu(treebank / "en_ewt-ud-dev.conllu.gz"))
    counts = Counter(
        (lemma, form.lower())
        for tree in train
        for lemma, form, tag in zip(tree.lemmas, tree.forms, tree.xpos, strict=True)
        if tag == "VBN"
    )
    participles = dict(pair for pair, _ in reversed(counts.most_common()))
    unseen = dev + [tree for tree in train if split_of(tree.forms, HELD_OUT) != "train"]
    pairs = dict(pair for tree in unseen for pair in passives(tree, participles))
    out.write_text("".join(f"{source}\t{target}\n" for source, target in pairs.items()), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
