"""Byte-level BPE and SentencePiece without sentinels, with and without the word cache."""

import json
import pickle

import datasets
import pytest
import tokenizers
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import decoders, normalizers, pre_tokenizers

import treeops
from step_datagen import GenerateSettings, TextEncoder, TreeTransformer, generate, verify
from step_datagen.cli import main
from tests.datagen.folders import write_trees
from tests.datagen.tokens.gemma_tokenizer import save_gemma_tokenizer

REAL = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M", "facebook/bart-base"]
# Each name with whether the word cache is exact for it.
KINDS = dict.fromkeys(REAL, True) | {"like llama": True, "across words": False, "own regex": False}
ODD = ["<|endoftext|>", "naïve", "</s>", "12½", "<mask>", "猫", "a b"]


@pytest.fixture(scope="module")
def trees(treebank):
    odd = treeops.Tree(ODD, [0, *[1] * 6], ["root", *["obj"] * 6])
    return [*treeops.read_conllu(treebank), odd]


@pytest.fixture(params=KINDS)
def tokenizer(request, trees, tmp_path):
    """Its file, and whether the word cache is exact."""
    if request.param in REAL:
        return hf_hub_download(request.param, "tokenizer.json"), True
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    alphabet = [*map(chr, range(33, 127)), *"ï½猫"]
    backend.pre_tokenizer = pre_tokenizers.Metaspace(split=request.param == "like llama")
    backend.decoder = decoders.Replace("▁", " ")
    if request.param == "own regex":
        splitter = pre_tokenizers.Split(tokenizers.Regex(r"\s?\w+(?: \.)?|\s?\S"), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([splitter, as_bytes])
        backend.decoder, alphabet = decoders.ByteLevel(), as_bytes.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(
        special_tokens=["<unk>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([" " + " ".join(tree.forms) for tree in trees[:-1]], trainer)
    if request.param == "like llama":
        backend.pre_tokenizer = None
        steps = normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")
        backend.normalizer = normalizers.Sequence(list(steps))
    backend.save(str(tmp_path / "tokenizer.json"))
    return str(tmp_path / "tokenizer.json"), KINDS[request.param]


def test_ids_are_those_of_the_whole_text_and_decode_to_it(tokenizer, trees, tmp_path):
    path, by_word = tokenizer
    encoder, stock = (
        pickle.loads(pickle.dumps(TextEncoder(path))),
        tokenizers.Tokenizer.from_file(path),
    )
    assert encoder.by_word == by_word
    stock.encode_special_tokens = True
    special = {n for n, token in stock.get_added_tokens_decoder().items() if token.special}
    corpus = write_trees(tmp_path / "in.conllu", trees)
    for objective in "step", "simple-step", "dep-parse":
        settings = GenerateSettings(objective=objective, tokenizer=path)
        instances = generate(corpus, tmp_path / objective, settings, workers=1)
        verify(tmp_path / objective)
        assert instances.counts.sentences == len(trees)
        assert all(
            len(i.rule_ids) + len(i.source_ids) <= instances.longest_source for i in instances
        )
        for instance in instances:
            for text, ids in (
                (instance.source, instance.source_ids),
                (instance.target, instance.target_ids),
            ):
                assert stock.decode(ids[:-1]).strip() == text == encoder.decode(ids)
                assert special.isdisjoint(ids[:-1]) and ids[-1] == encoder.eos_id
            whole = stock.encode(encoder.leading_space + instance.target, add_special_tokens=False)
            assert instance.target_ids[:-1] == whole.ids
    assert instance.source.startswith("dependencies : ")

    source, target = TreeTransformer(encoder, (), linearize=True).transform(trees[-1:], [{}])
    assert source.ids.tolist() == instance.source_ids[instance.task_length : -1]
    assert target.ids.tolist() == instance.target_ids[:-1]


@pytest.mark.parametrize(
    "name",
    [*REAL, "HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small", "google/flan-t5-small"],
)
def test_the_special_ids_are_those_of_transformers(name):
    encoder, stock = TextEncoder(name), transformers.AutoTokenizer.from_pretrained(name)
    assert encoder.eos_id == stock.eos_token_id
    assert encoder.eos_id == transformers.AutoConfig.from_pretrained(name).eos_token_id
    assert encoder.mask_id == stock.mask_token_id
    assert encoder.unknown_id == (stock.unk_token_id if "t5" in name else None)
    sentinels = [f"<extra_id_{number}>" for number in range(100 * ("t5" in name))]
    assert list(encoder.sentinel_ids) == stock.convert_tokens_to_ids(sentinels)
    assert encoder.vocabulary.newline_id == (None if "t5" in name else stock.vocab["Ċ"])
    assert encoder.decode(encoder.encode("f(x=None) is None")) == "f(x=None) is None"


def test_an_end_that_only_the_older_file_of_settings_names(tmp_path):
    save_gemma_tokenizer(tmp_path).joinpath("tokenizer_config.json").rename(
        tmp_path / "special_tokens_map.json"
    )
    encoder = TextEncoder(tmp_path)
    assert encoder.vocabulary.pieces[encoder.eos_id] == "<eos>"


@pytest.mark.parametrize(
    ("config", "fills_in"),
    [({"model_type": "gemma2"}, False), (None, False), ({"is_encoder_decoder": True}, True)],
)
def test_a_mask_token_is_filled_in_only_by_an_encoder_decoder(treebank, tmp_path, config, fills_in):
    model = save_gemma_tokenizer(tmp_path / "model")
    if config:
        (model / "config.json").write_text(json.dumps(config))
    settings = GenerateSettings(objective="denoise", tokenizer=str(model))
    instances = generate(treebank, tmp_path / "data", settings, workers=1)
    assert {"<mask>" in instance.source for instance in instances} == {fills_in}


def test_the_second_objective_is_the_models_own(treebank, trees, tmp_path):
    texts = {" ".join(tree.forms) for tree in trees[:-1]}
    for name in REAL:
        settings = GenerateSettings(objective="denoise", tokenizer=name)
        instances = list(generate(treebank, tmp_path / name, settings, workers=1))
        assert {instance.target for instance in instances} == texts
        assert all("<mask>" in i.source if "bart" in name else not i.source for i in instances)


@pytest.mark.parametrize("objective", ["step", "simple-step", "dep-parse"])
@pytest.mark.parametrize("name", ["google-t5/t5-small", REAL[0]])
def test_prompts_spell_out_the_rules(treebank, tmp_path, objective, name):
    chosen = () if objective == "dep-parse" else ("bracket-5",)
    settings = GenerateSettings(objective=objective, tokenizer=name, operation=chosen, held_out=0.2)
    instances = generate(treebank, tmp_path / "data", settings, workers=1)
    flags = f"export {tmp_path}/data --format prompts --by-split --out {tmp_path}/out"
    assert main(flags.split()) == 0
    # `load_dataset` would tell the library's makers about it.
    table = datasets.Dataset.from_json(str(tmp_path / "out/train.jsonl"), cache_dir=tmp_path)
    assert table.column_names == ["prompt", "completion", "split"]
    for row, instance in zip(table, instances.read("train"), strict=True):
        words = instance.source.split()[bool(instance.task_length) * (1 + ("gpt" in name)) :]
        assert row["prompt"].endswith(f"\nSentence: {' '.join(words)}\nOutput:\n"), json.dumps(row)
        assert row["completion"] == instance.target
        assert all(
            f"For {relation}, write the head, then" in row["prompt"] for relation in instance.rules
        )
        assert ('"(" if the dependent is the first' in row["prompt"]) == bool(chosen)
