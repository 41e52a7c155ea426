"""The real benchmarks, through the loaders, the draws and the metrics."""

import random
from collections import Counter

import pytest

from step_datagen import TextEncoder
from step_eval.metrics import METRICS, score
from step_eval.metrics.atis import UNORDERED, arity, read_functional, read_prefix, same_tree
from step_eval.metrics.slog import CASES
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.splits import draw_from
from step_trainer.data.text_codec import TextCodec

SIZES = {
    "passivization": (100, 0, 2635),
    "adjective-emphasis": (100, 0, 596),
    "verb-emphasis": (100, 0, 1101),
    "chunking": (100, 0, 2012),
    "slog": (32755, 0, 17000),
    "atis-iid": (4465, 497, 448),
    "atis-length": (4017, 942, 331),
}


def targets(splits):
    return [example.target for example in (*splits.train, *splits.dev, *splits.test)]


def rows(path):
    return [line.split("\t") for line in path.read_text().splitlines()]


@pytest.mark.parametrize("name", TASKS)
def test_sizes_are_the_papers(splits_of, name):
    draw = draw_from(splits_of(name), TASKS[name].protocol, seed=0)
    assert (len(draw.train), len(draw.dev), len(draw.test)) == SIZES[name]
    assert splits_of(name).fingerprint == TASKS[name].fingerprint


@pytest.mark.parametrize("name", ["passivization", "adjective-emphasis", "verb-emphasis"])
def test_no_draw_tests_on_what_it_trains_on(splits_of, name):
    splits, protocol = splits_of(name), TASKS[name].protocol
    draws = [draw_from(splits, protocol, protocol.seed_of(n)) for n in range(protocol.draws)]
    assert len({tuple(draw.train) for draw in draws}) == 10
    for draw in draws:
        assert sorted(draw.train + draw.test) == list(range(len(splits.train)))


def test_slog_has_17_cases_and_no_nmod_before_prepositions(splits_of):
    splits = splits_of("slog")
    assert Counter(example.case for example in splits.test) == dict.fromkeys(CASES, 1000)
    assert sum("nmod ." in target for target in targets(splits)) == 0
    assert any("nmod =" in target for target in targets(splits))


@pytest.mark.parametrize("name", TASKS)
def test_gold_scores_100_after_the_models_encoding_and_fits_the_limit(splits_of, name):
    codec, task = TextCodec(TextEncoder("google-t5/t5-small")), TASKS[name]
    golds = targets(splits_of(name))
    encoded = [codec.encode(gold) for gold in golds]
    assert max(map(len, encoded)) * 1.25 < task.protocol.max_tokens
    decoded = [codec.decode(ids) for ids in encoded]
    assert sum(a.split() != b.split() for a, b in zip(golds, decoded, strict=True)) == 0
    for measure, value in score(task.metric, golds, decoded).values.items():
        assert value == pytest.approx(0 if measure.endswith("ter") else 100), measure


def shuffled_slog(form, rng):
    levels = [[[]]]  # for each open bracket, its children, each a list of tokens
    for token in form.split():
        if token == "(":
            levels.append([[]])
        elif token == ",":
            levels[-1].append([])
        elif token == ")":
            children = [" ".join(child) for child in levels.pop()]
            rng.shuffle(children)
            levels[-1][-1].append(f"( {' , '.join(children)} )")
        else:
            levels[-1][-1].append(token)
    return " ".join(levels[0][0])


def shuffled_atis(form, rng):
    def build(symbol, arguments):
        if symbol in UNORDERED:
            return f"( {symbol} {' '.join(rng.sample(arguments, len(arguments)))} )"
        return " ".join([symbol, *arguments])

    return read_prefix(form, build)


def spoiled(form, rng):
    """One leaf or role is replaced by another, or one bracket is dropped, doubled or moved."""
    tokens = form.split()
    at = rng.choice([n for n, token in enumerate(tokens) if token not in ",=*"])
    if tokens[at] in "()":
        swap = [tokens[at], tokens[at - 1]] if tokens[at - 1] != tokens[at] else []
        before = tokens[at - 1]
        tokens[at - 1 : at + 1] = rng.choice([[before], [before, *[tokens[at]] * 2], swap])
    elif tokens[at + 1 : at + 2] == ["="]:
        tokens[at] = "theme" if tokens[at] == "agent" else "agent"
    else:
        tokens[at] += "s"
    return " ".join(tokens)


@pytest.mark.parametrize(
    ("name", "shuffled"),
    [("slog", shuffled_slog), ("atis-iid", shuffled_atis), ("atis-length", shuffled_atis)],
)
def test_order_keeps_the_score_and_any_other_change_loses_it(splits_of, name, shuffled):
    rng, splits, matches = random.Random(0), splits_of(name), METRICS[TASKS[name].metric].matches
    golds = [example.target for example in splits.test] if name == "slog" else targets(splits)
    reordered = [shuffled(gold, rng) for gold in golds]
    assert sum(a != b for a, b in zip(golds, reordered, strict=True)) > len(golds) / 2
    assert sum(map(matches, golds, reordered)) == len(golds)
    assert sum(map(matches, golds, (spoiled(form, rng) for form in reordered))) == 0


@pytest.mark.parametrize("part", ["train", "dev", "test"])
def test_atis_arities_give_the_trees_that_unimer_brackets(shared, part):
    def build(symbol, arguments):
        assert symbol in UNORDERED or len(arguments) == arity(symbol)
        return (symbol, *arguments)

    unimer = rows(shared / f"data/atis/unimer/atis_funql_{part}.tsv")
    lindemann = rows(shared / f"data/atis/lindemann/atis_funql_{part}_brackets.tsv")
    for (_, functional), (_, prefix) in zip(unimer, lindemann, strict=True):
        assert read_functional(functional, build) == read_prefix(prefix, build) != None  # noqa: E711


@pytest.mark.parametrize(("name", "stem"), [("atis-iid", ""), ("atis-length", "length4_")])
def test_reordering_conjuncts_never_changes_the_meaning(shared, splits_of, name, stem):
    files = [f"atis_funql_{stem}{part}_brackets.tsv" for part in ("train", "dev", "test")]
    published = [row[1] for file in files for row in rows(shared / "data/atis/lindemann" / file)]
    reordered = targets(splits_of(name))
    assert sum(a != b for a, b in zip(published, reordered, strict=True)) > 1000
    assert all(map(same_tree, published, reordered))
