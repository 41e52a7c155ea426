"""Compress a pre-trained model for the package, by its loss on instances like those that it saw.

python packages/trainer/compress.py MODEL TREES OUT --max-mb 47.9
"""

import argparse
from tempfile import TemporaryDirectory

from step_datagen import GenerateSettings, Sentences
from step_trainer import compress, read_card
from step_trainer.data.tree_source import TreeSource

INSTANCES = 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", help="a STEP model whose token embeddings were frozen")
    parser.add_argument("trees", help="a parsed sample of its corpus")
    parser.add_argument("out")
    parser.add_argument("--max-mb", type=float, required=True)
    parser.add_argument("--min-words", type=int, default=3)
    parser.add_argument("--max-words", type=int, default=45)
    flags = parser.parse_args()

    card = read_card(flags.model)
    if card.origin is None or card.held_out is None:
        parser.error(f"{flags.model} is not a pre-trained model")
    settings = GenerateSettings(
        tokenizer=card.origin.name, min_words=flags.min_words, max_words=flags.max_words
    )
    edit_share = card.stages[-1].settings.get("edit_share", 0.0)
    with TemporaryDirectory() as parsed:
        sentences = Sentences(flags.trees, settings, parsed)
        # The rules must have the model's ids, though a sample may lack a rare relation.
        sentences.relations = card.relations
        source = TreeSource(sentences, batch_size=1, seed=0, edit_share=edit_share)
        examples = source.sample("train", INSTANCES, card.held_out)
    compress(flags.model, card.origin.name, examples, flags.out, flags.max_mb)


if __name__ == "__main__":
    main()
