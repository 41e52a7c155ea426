import pytest
from msgspec.structs import replace

from step_datagen import GenerateSettings, Sentences, StepError, TreeTransformer, parse
from step_datagen.corpus.units import TreeUnit
from treeops import Operation, transform

SETTINGS = GenerateSettings(held_out=0.2, min_words=4)


@pytest.fixture
def count(treebank, tmp_path, monkeypatch):
    """A function from settings to what was counted, and whether that took reading the trees."""
    monkeypatch.setenv("STEP_CACHE", str(tmp_path / "cache"))
    parse(treebank, tmp_path / "trees", workers=1)
    reads, read = [], TreeUnit.read
    monkeypatch.setattr(TreeUnit, "read", lambda *a, **k: reads.append(1) or read(*a, **k))

    def counted(settings):
        reads.clear()
        sentences = Sentences(tmp_path / "trees", settings, tmp_path / "unused")
        has_read = bool(reads)
        splits = [list(sentences.read(split)) for split in ("train", "dev", "test")]
        longest = sentences.longest_source, sentences.longest_target
        return (splits, longest, sentences.counts), has_read

    return counted


def test_a_corpus_is_counted_once_for_the_same_settings(count):
    first, has_read = count(SETTINGS)
    assert has_read and count(SETTINGS) == (first, False)
    for change in (
        {"held_out": 0.4},
        {"min_words": 7},
        {"per_sentence": 3},
        {"tokenizer": "openai-community/gpt2"},
    ):
        assert count(replace(SETTINGS, **change))[1]


def test_a_damaged_or_unusable_cache_only_costs_time(count, tmp_path, monkeypatch):
    first, _ = count(SETTINGS)
    (path,) = (tmp_path / "cache/sentences").iterdir()
    for damaged in b"", path.read_bytes()[:-6], path.read_bytes()[:-6] + bytes(6):
        path.write_bytes(damaged)
        assert count(SETTINGS) == (first, True)
    assert count(SETTINGS) == (first, False)
    monkeypatch.setenv("STEP_CACHE", str(path))
    assert count(SETTINGS) == (first, True)


def test_a_split_that_does_not_exist_is_named(treebank, tmp_path):
    with pytest.raises(StepError, match="no split 'validation'"):
        Sentences(treebank, SETTINGS, tmp_path).shard_counts("validation")


def test_each_token_of_a_transformed_tree_knows_its_word(treebank, tmp_path):
    sentences = Sentences(treebank, SETTINGS, tmp_path)
    trees, tag = list(sentences.read("train")), Operation("tag", "{dep} < {head}")
    transformer = TreeTransformer(sentences.encoder, [tag])
    source, target = transformer.transform(trees, [{"obj": "tag"}] * len(trees))
    decode, forms = sentences.encoder.decode, [form for tree in trees for form in tree.forms]
    outputs = [word for tree in trees for word in transform(tree, {"obj": tag})]
    assert decode(target.ids).replace("&#60;", "<").split() == outputs and "<" in outputs
    for tokens in source, target:
        assert [decode(tokens.ids[tokens.words == n]) for n in range(len(forms))] == forms
