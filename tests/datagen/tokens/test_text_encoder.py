import io
import itertools

import pytest
import sentencepiece
import tokenizers
from huggingface_hub import hf_hub_download

from step_datagen import GenerateSettings, StepError, TextEncoder, generate, verify
from step_datagen.tokens import word_cache
from tests import oracle
from tests.datagen.folders import write_trees
from tests.treeops.strategies import for_oracle
from treeops import Tree

TEXT = "We didn't pay 3½ € ( twice ) , naïvely {x} ."
SPECIAL = ["<pad>", "</s>", "<unk>", "<extra_id_0>"]


@pytest.fixture(scope="module")
def t5():
    return TextEncoder("google-t5/t5-base")


def sentencepiece_model(path, documents, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(documents),
        model_writer=model,
        vocab_size=300,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
        num_threads=1,
        **options,
    )
    path.write_bytes(model.getvalue())
    return path


def test_it_encodes_as_transformers_does_and_decodes_without_clean_up(t5, t5_tokenizer):
    assert t5.encode(TEXT) == t5_tokenizer(TEXT, add_special_tokens=False)["input_ids"]
    assert t5.decode([*t5.encode("did n't go , ok ."), t5.eos_id, 0]) == "did n't go , ok ."
    assert t5.decode([32127]) == "<unk>"
    with pytest.raises(StepError, match="control tokens"):
        t5.encode("a </s>")


def test_the_family_shares_a_fingerprint_in_any_form(t5, tiny_t5):
    model_only = TextEncoder(hf_hub_download("google-t5/t5-small", "spiece.model"))
    for other in model_only, TextEncoder(tiny_t5), TextEncoder("google/flan-t5-small"):
        assert other.fingerprint == t5.fingerprint
        assert other.encode(TEXT) == t5.encode(TEXT)


def test_a_sentencepiece_model_with_sentinels_of_its_own(tmp_path, documents):
    sentinels = ["▁<extra_id_1>", "▁<extra_id_0>"]  # As in mT5.
    path = sentencepiece_model(tmp_path / "spiece.model", documents, user_defined_symbols=sentinels)
    reference, tokenizer = sentencepiece.SentencePieceProcessor(str(path)), TextEncoder(tmp_path)
    assert tokenizer.sentinel_ids == (4, 3)
    assert tokenizer.encode(documents[0]) == reference.encode(documents[0])


def test_another_language_with_ids_past_16_bits(tmp_path):
    filler = ("".join(letters) for letters in itertools.product("αβγδεζηθικλμνξοπρ", repeat=4))
    words = ["Маша", "видит", "кошку", "видеть", "кошка", "nsubj", "obj:x", "(", ")", ",", "by"]
    pieces = [*SPECIAL, "▁", *filler, *(f"▁{word}" for word in words)]
    backend = tokenizers.Tokenizer(tokenizers.models.Unigram([(p, -1.0) for p in pieces], 2))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.enable_truncation(2)
    backend.save(str(tmp_path / "tokenizer.json"))
    tree = Tree(words[:3], [2, 0, 2], ["nsubj", "root", "obj:x"], ["Маша", "видеть", "кошка"])
    settings = GenerateSettings(tokenizer=str(tmp_path), per_sentence=40)
    instances = generate(write_trees(tmp_path / "ru.conllu", [tree]), tmp_path / "out", settings)
    assert instances.relations == ("nsubj", "obj:x", "root")
    for instance in instances:
        expected = oracle.transform(for_oracle(tree), instance.rules)
        assert instance.target_ids == [*(pieces.index(f"▁{word}") for word in expected), 1]
        assert instance.target == " ".join(expected)
        assert min(instance.target_ids[:-1]) > 65535
    verify(tmp_path / "out")


def test_a_tokenizer_that_cannot_spell_a_text_is_refused(tmp_path, documents):
    def trained(name, splitter, special):
        backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
        backend.pre_tokenizer = splitter
        trainer = tokenizers.trainers.BpeTrainer(special_tokens=special, show_progress=False)
        backend.train_from_iterator(documents, trainer)
        backend.save(str(tmp_path / name))
        return tmp_path / name

    splitters = tokenizers.pre_tokenizers
    for path, message in {
        trained("bert", splitters.Whitespace(), SPECIAL): "do not spell a text",
        trained("endless", splitters.Metaspace(), ["<unk>"]): "no end-of-sequence",
        tmp_path: "holds no tokenizer",
        tmp_path / "nowhere": "it is no folder",
    }.items():
        with pytest.raises(StepError, match=message):
            TextEncoder(path)


def test_the_word_cache_is_bounded_and_stays_exact(t5, monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 5)
    cache = word_cache.WordCache(t5)
    for start in range(0, 40, 4):
        words = ["{", "</s>", *(f"word{n}" for n in range(start, start + 4))]
        table = cache.table(words)
        assert table.ids.tolist() == list(itertools.chain(*t5.encode_words(words)))
        assert table.control.tolist() == [False, True] + [False] * 4
        assert len(cache._ids) == 6
