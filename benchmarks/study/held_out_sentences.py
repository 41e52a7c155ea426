"""The sentences of a parsed corpus that step-base's pre-training held out, as CoNLL-U.

python -m benchmarks.study.held_out_sentences TREES held-out.conllu
"""

import sys

from step_datagen import read_trees, split_of
from step_trainer import read_card
from treeops import to_conllu


def main(trees: str, out: str) -> None:
    share = read_card("step-base").held_out
    with open(out, "w", encoding="utf-8") as file:
        for tree in read_trees(trees):
            if split_of(tree.forms, share) != "train":
                file.write(to_conllu(tree))


if __name__ == "__main__":
    main(*sys.argv[1:])
