"""English forms of the lemmas that are whole words of T5's vocabulary, beside lemminflect's."""

import lemminflect
import pytest
from transformers import AutoTokenizer

from treeops import inflect

CELLS = {
    "VBD": ("VERB", "Tense=Past|VerbForm=Fin"),
    "VBN": ("VERB", "Tense=Past|VerbForm=Part"),
    "VBG": ("VERB", "VerbForm=Ger"),
    "VBZ": ("VERB", "Number=Sing|Person=3|Tense=Pres"),
    "NNS": ("NOUN", "Number=Plur"),
    "JJR": ("ADJ", "Degree=Cmp"),
    "JJS": ("ADJ", "Degree=Sup"),
}
# Model-labelled: forms of ours that are standard English, though lemminflect has others.
RIGHT_TOO = """
    biased blended broadcast bused canned channeled dialed equaled fitted forecast got gowned
    initialed knitted lain leaped lit marathoned mimicked okayed palled paneled programmed proven
    rabbited relayed sawed skied smelled spelled spoiled spotlit willed zinced
    marathoning mimicking palling paneling programming rabbiting
    bacteria people spokespeople vias
    bluer bluest civilest dinner freer freest least less loyaler loyalest truer vaguer vaguest
    wronger wrongest civiler
""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def words():
    pieces = AutoTokenizer.from_pretrained("google-t5/t5-small").get_vocab()
    whole = (piece[1:] for piece in pieces if piece.startswith("▁"))
    return sorted(word for word in whole if word.isalpha() and word.islower())


def their_forms(lemma, upos, tag):
    forms = lemminflect.getAllInflections(lemma, upos)
    # It lists a participle only where that is not the past.
    return forms.get(tag) or (forms.get("VBD") if tag == "VBN" else None)


@pytest.mark.parametrize("tag", CELLS)
def test_real_errors_are_under_three_in_a_thousand(words, tag):
    upos, features = CELLS[tag]
    theirs = {word: forms for word in words if (forms := their_forms(word, upos, tag))}
    ours = {word: inflect(word, upos, features) for word in theirs}
    differing = [word for word in theirs if ours[word] not in theirs[word]]
    # For `casino`, `fill` and `harm` it has no plural at all, so there is nothing to compare.
    unjudged = [w for w in differing if tag == "NNS" and theirs[w] == (w,)]
    errors = [ours[w] for w in differing if w not in unjudged and ours[w] not in RIGHT_TOO]
    print(
        f"\n{tag}: {len(theirs)} lemmas, {len(differing)} differ, {len(unjudged)} without a form "
        f"of lemminflect's, {len(errors)} errors: {errors}"
    )
    assert len(errors) < 0.003 * (len(theirs) - len(unjudged))
