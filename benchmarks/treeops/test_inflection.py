"""The accuracy of inflection on dev sets, from gold lemmas and features, beside lemminflect."""

import runpy
from collections import Counter

import lemminflect

from tests.conftest import ROOT
from treeops import Inflector, find_all, read_conllu

CLASSES = {"NOUN", "VERB", "AUX", "ADJ", "ADV"}
INFLECTED_TAGS = {"NNS", "VBD", "VBG", "VBN", "VBP", "VBZ", "JJR", "JJS", "RBR", "RBS"}
ODD_SPELLING = {"Typo", "Abbr", "Style", "Foreign"}


def treebank(shared, name, part):
    return list(read_conllu(shared / f"data/{name}-ud-{part}.conllu.gz"))


def accuracies(systems, train, dev):
    """On the words that can inflect, other than misspelt and contracted ones. Case aside."""
    seen = {pair for tree in train for pair in zip(tree.lemmas, tree.upos, strict=True)}
    totals, right = Counter(), {name: Counter() for name in systems}
    for word in (word for tree in dev for word in find_all(tree)):
        form, is_odd = word.form.lower(), not ODD_SPELLING.isdisjoint(word.features)
        is_contracted = form[0] in "'’" or form[-1] in "'’" or form in ("ca", "wo")
        if word.upos in CLASSES and word.features and not (is_odd or is_contracted):
            group = "seen" if (word.lemma, word.upos) in seen else "unseen"
            groups = [group] + [f"{group}, not the lemma"] * (form != word.lemma.lower())
            totals.update(groups)
            for name, system in systems.items():
                right[name].update(groups * (system(word).lower() == form))
    print(f"\nwords: {dict(sorted(totals.items()))}")
    shares = {n: {g: 100 * right[n][g] / totals[g] for g in sorted(totals)} for n in systems}
    for name, own in shares.items():
        print(f"{name:>12}: " + "; ".join(f"{group} {share:.1f}" for group, share in own.items()))
    return shares


def ours(inflector):
    return lambda word: inflector.inflect(word.lemma, word.upos, word.features)


def by_lemminflect(word):
    """It takes a Penn tag. We help it with `be`, and where EWT's lemma is already the form."""
    is_own_lemma = (
        word.lemma in ("more", "most", "less", "least") or "Ptan" in word.features.values()
    )
    if is_own_lemma or word.xpos not in INFLECTED_TAGS:
        return word.lemma
    forms = lemminflect.getInflection(word.lemma, word.xpos) or [word.lemma]
    if word.lemma == "be" and word.xpos in ("VBD", "VBP"):
        is_singular, person = word.features.get("Number") == "Sing", word.features.get("Person")
        return forms[0 if is_singular and person != "2" else 1]
    return forms[0]


def test_english_beside_lemminflect(shared):
    train, dev = (treebank(shared, "ud-ewt/en_ewt", part) for part in ("train", "dev"))
    systems = {
        "the package": ours(Inflector.english()),
        "EWT alone": ours(Inflector.learn(train)),
        "lemminflect": by_lemminflect,
        "the lemma": lambda word: word.lemma,
    }
    shares = accuracies(systems, train, dev)
    assert shares["the package"]["seen"] >= shares["lemminflect"]["seen"] - 0.5
    assert shares["the package"]["unseen"] >= shares["lemminflect"]["unseen"] - 2


def test_french(shared):
    train, dev = (treebank(shared, "ud-sequoia/fr_sequoia", part) for part in ("train", "dev"))
    systems = {"Sequoia": ours(Inflector.learn(train)), "the lemma": lambda word: word.lemma}
    shares = accuracies(systems, train, dev)
    assert shares["Sequoia"]["seen"] >= 95 and shares["Sequoia"]["unseen"] >= 90


def test_the_english_table_is_what_its_script_makes(shared, tmp_path):
    script = runpy.run_path(str(ROOT / "packages/treeops/english/make_table.py"))
    script["make_table"](shared / "data/ud-ewt/en_ewt-ud-train.conllu.gz", tmp_path / "table.json")
    assert (tmp_path / "table.json").read_bytes() == script["TABLE"].read_bytes()
