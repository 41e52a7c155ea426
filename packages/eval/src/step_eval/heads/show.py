"""One sentence on one page: its tree, the model's output, and where each head looks."""

import base64
import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from step_datagen import StepError, parse_texts, read_trees
from step_datagen.console import render_template
from step_datagen.storage import Paths, write_file
from step_eval.heads.prefix import reading_of
from step_eval.heads.probing.instances import LIMITS, AlignedInstance, InstanceMaker
from step_eval.heads.probing.masks import Mask
from step_eval.heads.probing.probe import Probe
from step_eval.heads.probing.step_models import load_step_model, name_of, require_same_lineage
from step_eval.heads.results import FindResult, Head, ShowResult, read_heads
from step_eval.heads.resuming import require_own_names, save_result
from step_eval.report.page import STYLE
from step_trainer import Model
from step_trainer.analysis import EncodedExample
from treeops import Tree, draw

GENERATOR = "step-eval heads show"
_LONGEST_TEXT = 10_000


def show_sentence(
    model: str | os.PathLike[str],
    tree: Tree,
    rules: Mapping[str, str],
    out: str | os.PathLike[str],
    heads: str | os.PathLike[str] | None = None,
    *,
    device: str = "auto",
    overwrite: bool = False,
) -> ShowResult:
    """Write the page `out`, and beside it a figure and its numbers.

    A fine-tuned model takes no rules. An earlier page is replaced; another file only with
    `overwrite`.
    """
    page = Path(out)
    if page.suffix.lower() not in (".html", ".htm"):
        raise StepError(f"--out {out} names the page, so it ends in .html.")
    if page.exists() and GENERATOR.encode() not in page.read_bytes()[:150] and not overwrite:
        raise StepError(f"{page} is another kind of page. Change --out, or pass --overwrite.")
    require_own_names(page.parent, f"{page.stem}-sentence")
    found = None if heads is None else read_heads(heads)
    loaded = load_step_model(model, device)
    if found:
        require_same_lineage(found, loaded, model)
    instance, prefix = _instance(loaded, tree, rules)
    probe, example = Probe(loaded), instance.example
    layers: list[Tensor] = []
    probe.watch([example], lambda _, weights: layers.append(weights[0].cpu()))
    attention = torch.stack(layers)[:, :, : layers[0].shape[-1]]

    pieces = [loaded.tokenizer.vocabulary.pieces[token] for token in example.source_ids]
    word_start = loaded.tokenizer.vocabulary.word_start
    look_up = found.all_heads() if found else []
    head = _head_most_on_rules(attention, instance, len(prefix))
    result = ShowResult(
        model=name_of(model),
        settings={"model_weights": loaded.fingerprint(), "heads": look_up},
        sentence=" ".join(tree.forms),
        rules=instance.rules,
        expected=instance.output if instance.rules else None,
        output=_output(probe, example, []),
        masked_output=_output(probe, example, look_up) if look_up else None,
        positions=prefix + [piece.removeprefix(word_start) or "▁" for piece in pieces],
        prefix_length=len(prefix),
        head=head,
        attention=attention[head].double().round(decimals=4).tolist(),
    )
    write_file(page, _render(result, instance, attention, found))
    save_result(result, page.parent, f"{page.stem}-sentence")
    return result


def nth_tree(trees: Paths, number: int) -> Tree:
    """The tree of that number, counted from 1."""
    if number < 1 or (tree := next(islice(read_trees(trees), number - 1, None), None)) is None:
        raise StepError(f"--trees has no sentence {number}. --sentence counts from 1.")
    return tree


def parse_sentence(text: str) -> Tree:
    """The tree that the embedded parser gives one sentence."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    if not 0 < len(text) <= _LONGEST_TEXT:
        raise StepError(f"--text takes one sentence, with {LIMITS}.")
    (sentences,) = parse_texts([text])
    if len(sentences) != 1:
        raise StepError(f"--text takes one sentence: the parser finds {len(sentences)}.")
    return sentences[0]


def _instance(
    model: Model, tree: Tree, rules: Mapping[str, str]
) -> tuple[AlignedInstance, list[str]]:
    """The instance, and a label for each position of its prefix."""
    tuned = model.card.finetuned
    if tuned and rules:
        raise StepError("A fine-tuned model has a tuned prefix in the place of rules. Drop --rule.")
    if not tuned and not rules:
        raise StepError("Give a pre-trained model at least one rule, such as --rule obj=rev.")
    if (instance := InstanceMaker(model).make(tree, rules)) is None:
        raise StepError(f"The model cannot take this sentence. It needs {LIMITS}.")
    if not tuned:
        return instance, [f"{relation}={name}" for relation, name in instance.rules.items()]
    # Fine-tuning escapes the characters that the tokenizer lacks.
    words = [model.codec.encode(form)[:-1] for form in tree.forms]
    source = [*(token for ids in words for token in ids), model.tokenizer.eos_id]
    instance = AlignedInstance(
        tree, {}, "", EncodedExample((), source), [len(ids) for ids in words]
    )
    nearest = reading_of(model, {}).nearest if model.prefix is not None else []
    return instance, [f"≈ {rule}" for rule in nearest]


def _output(probe: Probe, example: EncodedExample, masked: list[Head]) -> str:
    (ids,) = probe.decode({0: example}, Mask(tuple(masked)))
    ended = ids[-1] == probe.model.tokenizer.eos_id
    return probe.model.codec.decode(ids) + ("" if ended else " … (cut at the length limit)")


def _head_most_on_rules(attention: Tensor, instance: AlignedInstance, prefix_length: int) -> Head:
    if ruled := instance.rule_positions():
        queries, keys = torch.tensor(ruled).T
        totals = attention[:, :, queries, keys].sum(-1)
    else:
        totals = attention[:, :, prefix_length:, :prefix_length].sum((-1, -2))
    return divmod(int(totals.argmax()), attention.shape[1])


def _render(
    result: ShowResult, instance: AlignedInstance, attention: Tensor, found: FindResult | None
) -> bytes:
    tree, relations = instance.tree, [""] * len(result.positions)
    for position, word in instance.word_positions(result.prefix_length):
        relations[position] = tree.relations[word]
    look_up_relations: dict[str, list[str]] = {}
    for relation, evidence in found.heads.items() if found else ():
        for seen in evidence:
            look_up_relations.setdefault(f"{seen.layer} {seen.head}", []).append(relation)
    percent = (100 * attention).round().to(torch.uint8)
    view = {
        "layers": attention.shape[0],
        "heads": attention.shape[1],
        "first": result.head,
        "labels": result.positions,
        "relations": relations,
        "rules": list(result.rules),
        "prefix": result.prefix_length,
        "lookUp": look_up_relations,
        "percent": base64.b64encode(percent.numpy().tobytes()).decode(),
    }
    values = {"generator": GENERATOR, "style": STYLE, "result": result, "tree": draw(tree)}
    return render_template(__package__, "show.html", view=view, **values).encode()
