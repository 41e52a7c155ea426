import gzip
import json
import subprocess
import sys
from collections import Counter
from itertools import permutations

import pytest

from step_datagen import (
    GenerateSettings,
    ParseSettings,
    TextEncoder,
    Trees,
    generate,
    parse,
    verify,
)
from tests import oracle
from tests.datagen.folders import contents, flat, write_trees
from tests.treeops.distribution import assert_near, assert_sampled_rightly, relations, tree_with
from tests.treeops.strategies import chain, for_oracle
from treeops import Tree, read_conllu


@pytest.fixture
def make(tmp_path):
    numbers = iter(range(100))

    def make(inputs, **settings):
        if isinstance(inputs, list) and isinstance(inputs[0], Tree):
            inputs = write_trees(tmp_path / "trees.conllu", inputs)
        out = tmp_path / f"out{next(numbers)}"
        return generate(inputs, out, GenerateSettings(**settings), workers=1)

    return make


@pytest.fixture(scope="module")
def parsed_c4(c4, tmp_path_factory):
    folder = tmp_path_factory.mktemp("c4")
    return folder, list(parse(c4, folder, ParseSettings(max_documents=70, unit_kb=64), workers=1))


def with_trees(instances, trees):
    """Each instance with its tree. Both come in the order of the input."""
    remaining, tree = iter(trees), None
    for instance in instances:
        words = (
            instance.source if instances.objective == "step" else instance.source.split(" ", 1)[1]
        )
        while tree is None or " ".join(tree.forms) != words:
            tree = next(remaining)
        yield instance, for_oracle(tree)


def encode(tokenizer, words):
    return tokenizer(words, is_split_into_words=True)["input_ids"]


@pytest.mark.parametrize("dialect", ["paper", "released"])
def test_step_on_c4_is_the_tokenizers_encoding_of_the_oracle(
    make, parsed_c4, t5_tokenizer, dialect
):
    folder, trees = parsed_c4
    instances = make(folder, dialect=dialect)
    assert len(instances) > 2000
    for instance, sentence in with_trees(instances, trees):
        words = oracle.transform(sentence, instance.rules, dialect)
        assert instance.target == " ".join(words)
        assert instance.target_ids == encode(t5_tokenizer, words)
        assert instance.source_ids == encode(t5_tokenizer, [word[0] for word in sentence])
        assert list(instance.rule_ids) == sorted(instance.rule_ids)
    assert instances.longest_target == max(len(i.target_ids) for i in instances) <= 180
    assert instances.longest_source == max(len(i.source_ids) + len(i.rule_ids) for i in instances)

    counts = instances.counts
    skipped = Counter()
    for reason, count in counts.skipped.items():
        skipped[reason.partition(":")[0]] += count
    assert counts.sentences + skipped["sentence"] == len(trees)
    assert counts.instances + skipped["instance"] == 2 * counts.sentences


def test_the_baselines_use_steps_sentences_and_have_no_target_limit(make, parsed_c4, t5_tokenizer):
    folder, trees = parsed_c4
    simple, dep_parse = make(folder, objective="simple-step"), make(folder, objective="dep-parse")
    assert len(simple) == 2 * len(dep_parse) == 2 * make(folder).counts.sentences
    assert simple.longest_target > 180

    names = Counter()
    for instance, sentence in with_trees(simple, trees):
        number = t5_tokenizer.convert_tokens_to_ids("<extra_id_0>") - instance.source_ids[0]
        name = oracle.OPERATIONS[number]
        names[name] += 1
        words = oracle.transform(sentence, {word[3]: name for word in sentence})
        assert instance.target_ids == encode(t5_tokenizer, words)
        assert instance.source.startswith(f"<extra_id_{number}> ")
    assert "ignore-dep" not in names
    for name in oracle.OPERATIONS[:13]:
        assert_near(names[name], len(simple), 1 / 13)

    for instance, sentence in with_trees(dep_parse, trees):
        assert instance.target_ids == encode(t5_tokenizer, oracle.linearize(sentence))
        forms = [word[0] for word in sentence]
        assert instance.source_ids == encode(t5_tokenizer, ["<extra_id_0>", *forms])
        assert instance.rules == {}


@pytest.mark.parametrize("dialect", ["paper", "released"])
@pytest.mark.parametrize(("present", "known"), [(4, 30), (3, 5), (23, 26)])
def test_the_distribution_of_rules(make, dialect, present, known):
    trees = [tree_with(relations(present))] * 100 + [tree_with(relations(known))]
    instances = make(trees, per_sentence=80, dialect=dialect, max_words=present)
    assert len(instances) == 8000
    drawn = [instance.rules for instance in instances]
    assert_sampled_rightly(drawn, relations(present), relations(known), dialect)


def test_the_limits_are_exact(make):
    sources = make([flat(*["the"] * length) for length in (90, 91)], objective="dep-parse")
    assert [len(instance.source_ids) for instance in sources] == [1 + 90 + 1]
    assert sources.counts.skipped == {"sentence: source over 90 tokens": 1}

    # concat-rel makes 179 words of 90. Each is one token, but for the relation "thes".
    targets = make([flat(*["the"] * 90)], operation=("concat-rel",), per_sentence=20)
    assert max(len(instance.target_ids) for instance in targets) == 179 + 1
    longer = Tree(["the"] * 90, [0] + [1] * 89, ["root", "thes"] + ["flat"] * 88)
    targets = make([longer], operation=("concat-rel",), per_sentence=20)
    assert targets.longest_target < 180
    assert targets.counts.skipped["instance: target of 180 tokens or more"] > 0


@pytest.mark.parametrize("word", ["</s>", "<pad>", "<unk>", "a<extra_id_0>b", "＜/s＞"])
def test_control_tokens_are_skipped_and_counted(make, tmp_path, word):
    in_lemma = Tree(["a"], [0], ["root"], [word])
    instances = make([flat("see", word), in_lemma, flat("see", "me")])
    assert {instance.source for instance in instances} == {"see me"}
    assert instances.counts.skipped == {"sentence: spells a control token": 2}

    (tmp_path / "text.txt").write_text(f"We see {word} here.\nWe see nothing here.\n", "utf-8")
    denoising = make(tmp_path / "text.txt", objective="denoise")
    assert len(denoising) == 1
    assert denoising.counts.skipped == {"document: spells a control token": 1}


def test_unknown_tokens_are_counted_and_the_text_is_kept(make, t5_tokenizer):
    forms = ["a", "{", "½", "New  York", "你好"]
    instances = make([flat(*forms)], operation=("concat",))
    unknown = encode(t5_tokenizer, forms).count(t5_tokenizer.unk_token_id)
    assert instances.counts.noted == {"unknown tokens in the sentences": unknown}
    for instance in instances:
        assert instance.source == instance.target == " ".join(forms)
        assert instance.target_ids == encode(t5_tokenizer, forms)


def test_denoising_can_be_put_together_again(make, c4, t5_tokenizer):
    with gzip.open(c4, "rt", encoding="utf-8") as lines:
        texts = [json.loads(next(lines))["text"] for _ in range(40)]
    instances = make(c4, objective="denoise", max_documents=40, unit_kb=32)
    sentinels = set(range(32000, 32100))
    rebuilt, hidden, spans = [], 0, 0
    for instance in instances:
        *source, end = instance.source_ids
        *target, other_end = instance.target_ids
        assert end == other_end == t5_tokenizer.eos_token_id
        fills = {}
        for token in target:
            if token in sentinels:
                fill = fills[token] = []
            else:
                fill.append(token)
        assert list(fills) == list(range(32099, 32099 - len(fills), -1))
        piece = [token for part in source for token in fills.get(part, [part])]
        assert len(piece) <= 80
        rebuilt += piece
        hidden, spans = hidden + len(target) - len(fills), spans + len(fills)
    whole = t5_tokenizer(" ".join(texts).replace("\u200b", " "), add_special_tokens=False)
    assert rebuilt == whole["input_ids"]
    assert hidden / len(rebuilt) == pytest.approx(0.15, abs=0.005)
    assert hidden / spans == pytest.approx(3, abs=0.25)


def test_denoising_hides_any_part_of_a_sentence(make):
    orders = permutations(["one", "two", "three", "four", "five"])
    instances = make([flat(*words) for words in orders], objective="denoise")
    assert {instance.source_ids.index(32099) for instance in instances} == {1, 2, 3, 4}


def test_denoising_skips_a_document_with_an_enormous_word(make, tmp_path):
    (tmp_path / "text.txt").write_text("x" * 100_001 + "\nA short one.\n")
    counts = make(tmp_path / "text.txt", objective="denoise").counts
    assert counts.documents == 1
    assert counts.skipped == {"document: a word of over 100,000 characters": 1}


def test_duplicates_share_a_split_whatever_the_seed_and_objective(make, parsed):
    splits = {}
    for settings in {}, {"seed": 1}, {"objective": "dep-parse"}:
        instances = make([parsed, parsed], held_out=0.2, **settings)
        for instance in instances:
            words = instance.source.removeprefix("<extra_id_0> ")
            assert splits.setdefault(words, instance.split) == instance.split
        assert instances.count("dev") == len(list(instances.read("dev")))
    for split, chance in ("train", 0.6), ("dev", 0.2), ("test", 0.2):
        assert_near(list(splits.values()).count(split), len(splits), chance)


@pytest.mark.parametrize("objective", ["step", "simple-step", "denoise"])
def test_instances_follow_from_the_seed_and_not_from_the_units(make, corpus, objective):
    whole = list(make(corpus, objective=objective))
    assert list(make(corpus, objective=objective, unit_kb=1)) == whole
    assert list(make(corpus, objective=objective, seed=1)) != whole


def test_a_repeated_sentence_gets_other_rules(make, treebank):
    instances = list(make([treebank, treebank]))
    assert [i.source for i in instances[:24]] == [i.source for i in instances[24:]]
    assert [i.rules for i in instances[:24]] != [i.rules for i in instances[24:]]


def test_text_trees_and_conllu_give_the_same_instances(make, corpus, parsed, tmp_path):
    from_trees = list(make(parsed))
    assert list(make(corpus)) == from_trees
    assert list(make(list(Trees(parsed)))) == from_trees
    assert make(parsed, objective="denoise").counts.sentences == len(Trees(parsed))


def test_limits_in_words_and_sentences(make, treebank):
    instances = make(treebank, min_words=5, max_words=7, max_sentences=6)
    lengths = [len(tree) for tree in read_conllu(treebank)][:6]
    assert instances.counts.sentences == sum(5 <= length <= 7 for length in lengths) == 3
    assert instances.counts.skipped == {"sentence: over 7 words": 2, "sentence: under 5 words": 1}


def test_a_subset_and_operations_of_ones_own(make, treebank, tmp_path):
    (tmp_path / "own").write_text("of = {dep} of {head}\nunused = {head}\n")
    settings = {"operations_file": tmp_path / "own", "operation": ("of", "revl-rel")}
    instances = make(treebank, per_sentence=30, **settings)
    assert [operation.name for operation in instances.operations] == ["rev-rel", "of"]
    assert {name for i in instances for name in i.rules.values()} == {"rev-rel", "of"}
    assert "a cat of Mary saw" in {instance.target for instance in instances}


def test_settings_that_cannot_work_are_refused(refused, treebank, tmp_path):
    for flags, message in {
        ("--operation", "brakcet"): "Did you mean 'bracket'",
        ("--objective", "dep-parse", "--per-sentence", 2): "no effect",
        ("--held-out", 0.7): "--held-out: Expected `float` <= 0.5",
        ("--contains", "?"): "select documents of text",
        ("--model", "google-t5/t5-small"): "CoNLL-U needs no parser",
        ("--workers", 0): "--workers: Expected `int` >= 1",
        ("--max-words", 1): "nothing in the input can be used. Skipped: 12 (sentence: over 1",
    }.items():
        assert message in refused("generate", treebank, "--out", tmp_path / "out", *flags)
        assert not (tmp_path / "out").exists() or not contents(tmp_path / "out")


def test_units_without_a_usable_sentence(make, tmp_path):
    instances = make([chain(2000), flat("Hi")], unit_kb=1)
    assert instances.shard_counts() == [0, 2]
    assert [instance.target for instance in instances] == ["Hi", "Hi"]
    verify(tmp_path / "out0")


def test_ewt_takes_at_most_75_bytes_an_instance(make, shared, tmp_path):
    instances = make(shared / "data/ud-ewt/en_ewt-ud-train.conllu.gz")
    assert sum(map(len, contents(tmp_path / "out0").values())) / len(instances) <= 75


def test_generating_imports_nothing_heavy_and_help_even_less(treebank, tmp_path):
    script = f"""
import contextlib, sys
from step_datagen.cli import main
with contextlib.suppress(SystemExit):
    main(["generate", "--help"])
assert not {{"numpy", "tokenizers", "fsspec"}} & sys.modules.keys()
assert main(["generate", {str(treebank)!r}, "--out", {str(tmp_path)!r}]) == 0
assert not {{"torch", "transformers", "ray", "spacy"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "24  instances of step" in done.stdout
    assert "100%" in done.stderr


@pytest.mark.parametrize("objective", ["step", "simple-step"])
def test_an_operations_own_words_are_escaped(make, treebank, tmp_path, objective):
    (tmp_path / "own").write_text("tag = {head} <s> {dep} ½ </s>\n", "utf-8")
    settings = {"operations_file": tmp_path / "own", "operation": ("tag",), "objective": objective}
    instances = make(treebank, per_sentence=5, **settings)
    encoder = TextEncoder(instances.tokenizer_name)
    tagged = [instance for instance in instances if "<s>" in instance.target]
    assert len(tagged) > 20
    for instance in tagged:
        escaped = instance.target.replace("<", "&#60;").replace("½", "&#189;")
        assert instance.target_ids == [*encoder.encode(escaped), encoder.eos_id]
