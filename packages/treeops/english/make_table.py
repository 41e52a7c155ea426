"""Make the package's English table of inflections, from UD English-EWT 2.16 and `irregular.txt`.

python packages/treeops/english/make_table.py en_ewt-ud-train.conllu
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from treeops import Inflector, Tree, read_conllu

HERE = Path(__file__).parent
TABLE = HERE.parent / "src/treeops/english/inflections.json"
# By XPOS, the UPOS and features of a column of irregular.txt.
CELLS = {
    "VBD": ("VERB", "Mood=Ind|Number=Sing|Person=3|Tense=Past|VerbForm=Fin"),
    "VBN": ("VERB", "Tense=Past|VerbForm=Part"),
    "VBZ": ("VERB", "Mood=Ind|Number=Sing|Person=3|Tense=Pres|VerbForm=Fin"),
    "VBG": ("VERB", "Tense=Pres|VerbForm=Part"),
    "NNS": ("NOUN", "Number=Plur"),
    "JJR": ("ADJ", "Degree=Cmp"),
    "JJS": ("ADJ", "Degree=Sup"),
}


def irregular_words() -> Iterator[Tree]:
    """A tree of one word for each form in the list."""
    for line in (HERE / "irregular.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            tags, _, paradigms = line.partition(":")
            for lemma, *forms in map(str.split, paradigms.split(",")):
                for xpos, form in zip(tags.split(), forms, strict=True):
                    upos, cell = CELLS[xpos]
                    yield Tree(
                        [form], [0], ["root"], [lemma], upos=[upos], xpos=[xpos], features=[cell]
                    )


def english_inflector(treebank: Path) -> Inflector:
    return Inflector.learn([*read_conllu(treebank), *irregular_words()])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path)
    english_inflector(parser.parse_args().treebank).save(TABLE)
