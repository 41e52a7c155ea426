import random

import pytest
from msgspec.structs import replace

from step_datagen import GenerateSettings, Sentences, StepError, TextEncoder, generate, parse
from step_trainer import PretrainSettings, pretrain
from step_trainer.data.decontamination import SentenceFinder, denoising_source
from step_trainer.data.pretraining_data import HeldOut
from step_trainer.data.sources import StoredSource, shard_source

ANIMALS = "cat", "dog", "horse", "bird", "fish", "mouse", "sheep", "bear"
ONE_STEP = PretrainSettings(max_steps=1, batch_size=2, denoise_batch_size=1000, eval_instances=0)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Documents of several pieces. Each sentence starts and ends with a number of its own."""
    folder, choose = tmp_path_factory.mktemp("corpus"), random.Random(0).choice
    sentences = [
        f"In {n} the {choose(ANIMALS)} didn't see my {choose(ANIMALS)} in room {n}."
        for n in range(1000, 1240)
    ]
    lines = [" ".join(sentences[start : start + 12]) for start in range(0, 240, 12)]
    (folder / "text.txt").write_text("\n".join(lines))
    parse(folder / "text.txt", folder / "trees", workers=1)
    return folder


def whole_text(example, tokenizer):
    """The source with the target's spans in the places of their sentinels."""
    source, spans = tokenizer.decode(example.source_ids), tokenizer.decode(example.target_ids)
    for span in spans.split("<extra_id_")[1:]:
        number, _, text = span.partition(">")
        source = source.replace(f" <extra_id_{number}>", text)
    return source


@pytest.mark.parametrize("on_the_fly", [False, True])
@pytest.mark.parametrize("made_of", ["text.txt", "trees"])
def test_denoising_trains_on_no_held_out_sentence(
    plain_model, tiny_t5, corpus, tmp_path, monkeypatch, on_the_fly, made_of
):
    asked = GenerateSettings(tokenizer=str(tiny_t5), held_out=0.05)
    noised = replace(asked, objective="denoise", held_out=0.005)
    stored = generate(corpus / made_of, tmp_path / "denoise", noised, workers=1)
    sentences = Sentences(corpus / "trees", asked, tmp_path)
    held_out = [*sentences.read("dev"), *sentences.read("test")]
    numbers = {form for tree in held_out for form in tree.forms if form.isdecimal()}

    def numbers_in(examples):
        text = " ".join(whole_text(example, plain_model.tokenizer) for example in examples)
        return set(text.replace(".", " ").split()) & {str(n) for n in range(1000, 1240)}

    trained, batch = [], StoredSource.batch

    def watched(source, step):
        examples = batch(source, step)
        trained.extend(example for example in examples if not example.rule_ids)
        return examples

    monkeypatch.setattr(StoredSource, "batch", watched)
    data = corpus / "trees"
    if not on_the_fly:
        generate(data, data := tmp_path / "step", asked, workers=1)
    options = {"denoise": tmp_path / "denoise", "from_trees": asked if on_the_fly else None}
    pretrain(plain_model, data, tmp_path / "run", ONE_STEP, **options)
    assert len(numbers_in(stored.read("train")) & numbers) > 10
    assert not numbers_in(trained) & numbers
    assert len(numbers_in(trained)) > 100


@pytest.mark.parametrize("name", ["google-t5/t5-small", "openai-community/gpt2"])
def test_only_the_instances_with_held_out_text_give_way(corpus, tmp_path, name):
    tokenizer = TextEncoder(name)
    settings = GenerateSettings(tokenizer=name, objective="denoise", held_out=0)
    data = generate(corpus / "trees", tmp_path, settings, workers=1)

    def batch_without(*texts):
        held_out = HeldOut(lambda: map(tokenizer.encode, texts), repr(texts))
        return denoising_source(data, held_out, tokenizer, 1000, [0]).batch(1)

    usual = shard_source(data, 1000, [0]).batch(1)
    assert batch_without("Nothing like it is there.") == usual
    changed = batch_without("in room 1007 .")
    assert sum(a != b for a, b in zip(usual, changed, strict=True)) == 1
    with pytest.raises(StepError, match="Generate it from other text"):
        batch_without("did n't see my", "in room 1", "In 1")


@pytest.mark.parametrize(
    ("sentence", "pieces", "found"),
    [
        ("Itrained.", ["Sowhat?", "Itra", "in", "ed.Yes.", "No."], [1, 2, 3]),
        ("Itrained.", ["Sowhat?", "Itrained.", "No."], [1]),
        ("Yes.", ["Ohno.Yes.Good.", "ShesaidYes.", "Yes."], [0, 2]),
        ("I", ["Iran.", "I"], [1]),
        (
            "Nousparlonstoutelasoiréeavecluideletemps.",
            ["Nousparlonstoutelasoiréeavecluidutemps."],
            [0],
        ),
        ("Itrained.", [], []),
    ],
)
def test_where_a_sentence_is_found(sentence, pieces, found):
    finder = SentenceFinder([sentence.encode()])
    assert finder.pieces_with_any([piece.encode() for piece in pieces]) == found
