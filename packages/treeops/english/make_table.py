"""Make the package's English table of inflections, from UD English-EWT 2.16.

python packages/treeops/english/make_table.py en_ewt-ud-train.conllu

It has the features and the Penn tag of each cell, and the forms that no rule gives: those of
pronouns, determiners, modals and `be`.
"""

import argparse
import json
from pathlib import Path

from treeops import Inflector, read_conllu

TABLE = Path(__file__).parent.parent / "src/treeops/english/inflections.json"
WITH_LISTED_FORMS = {"AUX", "DET", "PRON"}


def make_table(treebank: Path, out: Path) -> None:
    Inflector.learn(read_conllu(treebank)).save(out)
    table = json.loads(out.read_text(encoding="utf-8"))
    for cell in table["cells"]:
        if cell["upos"] not in WITH_LISTED_FORMS:
            cell["forms"] = {lemma: form for lemma, form in cell["forms"].items() if lemma == "be"}
    out.write_text(json.dumps(table | {"rules": "english"}), encoding="utf-8")
    Inflector.load(out).save(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path)
    make_table(parser.parse_args().treebank, TABLE)
