"""How many lines of C4 their trees spell as they were written."""

import json
import unicodedata
from collections import Counter, defaultdict

from step_datagen import parse
from step_datagen.parsers.characters import without_invisible
from step_datagen.storage.text_files import read_lines


def from_words(trees):
    """From forms and MISC alone: the stored text would prove nothing about them."""
    return "".join(
        form + " " * (misc == "_")
        for tree in trees
        for form, misc in zip(tree.forms, tree.misc or "_" * len(tree), strict=True)
    ).rstrip()


def cause(line, spelt):
    if spelt == line:
        return "as written"
    if spelt == unicodedata.normalize("NFC", line):
        return "composed (NFC)"
    if spelt == " ".join(without_invisible(line)[0].split()):
        return "invisible characters removed"
    if any(unicodedata.category(character) == "Cc" for character in line):
        return "control characters replaced"
    return "other"


def test_c4_is_spelt_back(shared, tmp_path):
    records = (line for path in sorted((shared / "data/c4").iterdir()) for line in read_lines(path))
    texts = (json.loads(record)["text"] for record in records if record)
    lines = [" ".join(words) for t in texts for line in t.splitlines() if (words := line.split())]
    trees = defaultdict(list)
    for tree in parse(({"text": line} for line in lines), tmp_path / "trees", workers=1):
        trees[int(tree.document)].append(tree)
        assert tree.text == from_words([tree])
    causes = Counter(cause(line, from_words(trees[n])) for n, line in enumerate(lines, 1))
    print(f"\n{len(lines):,} lines: {dict(causes)}")
    assert causes["as written"] >= 0.995 * len(lines) and not causes["other"]
