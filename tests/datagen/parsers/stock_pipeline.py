"""spaCy's stock `efficiency` pipeline, trained briefly on a treebank."""

import random

import spacy
from spacy.cli.init_config import init_config
from spacy.tokens import Doc
from spacy.training import Example


def train_stock_pipeline(sentences, folder, *, steps, rename=None):
    """The config is `spacy init config -p tagger,parser,trainable_lemmatizer -o efficiency`."""
    spacy.util.fix_random_seed(0)
    config = init_config(pipeline=["tagger", "parser", "trainable_lemmatizer"], silent=True)
    config["components"]["parser"]["min_action_freq"] = 3
    nlp = spacy.util.load_model_from_config(config, auto_fill=True)
    examples = [
        _example(nlp, sentences[first : first + 10], rename or {})
        for first in range(0, len(sentences), 10)
    ]
    optimizer = nlp.initialize(lambda: examples)
    for _ in range(steps):
        nlp.update(random.sample(examples, 2), sgd=optimizer)
    nlp.to_disk(folder)


def _example(nlp, sentences, rename):
    words, spaces, heads = [], [], []
    for sentence in sentences:
        first = len(words)
        heads += [first + (head or n) - 1 for n, head in enumerate(sentence.tree.heads, 1)]
        words += sentence.columns
        spaces += sentence.spaces
    names = {"root": "ROOT"} | rename
    gold = Doc(
        nlp.vocab,
        words=[columns[1] for columns in words],
        spaces=spaces,
        lemmas=[columns[2] for columns in words],
        tags=[columns[7] if columns[4] == "_" else columns[4] for columns in words],
        heads=heads,
        deps=[names.get(columns[7], columns[7]) for columns in words],
    )
    return Example(nlp.make_doc(gold.text), gold)
