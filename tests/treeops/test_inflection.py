from pathlib import Path

import pytest

from treeops import Inflector, Tree, TreeopsError, inflect, read_conllu, reinflect

ENGLISH = {
    "VERB Tense=Past": "go:went swim:swam snow:snowed nod:nodded fry:fried retake:retook",
    "VERB Tense=Past|Person=2|Number=Plur": "be:were swim:swam ski:skied",
    "VERB Tense=Past|VerbForm=Part|Voice=Pass": "swim:swum steal:stolen blog:blogged",
    "VERB Tense=Pres|Person=3|Number=Sing": "be:is have:has kiss:kisses Fly:Flies",
    "VERB VerbForm=Ger": "be:being swim:swimming bake:baking",
    "AUX Tense=Pres|Person=1|Number=Sing": "be:am do:do can:can will:will",
    "NOUN Number=Plur": "goose:geese church:churches toy:toys pony:ponies iPad:iPads",
    "ADJ Degree=Cmp": "good:better tall:taller happy:happier",
    "PRON Case=Acc": "I:me she:her you:you",
}


def word(form, lemma, features):
    return Tree([form], [0], ["root"], [lemma], upos=["VERB"], features=[features])


@pytest.mark.parametrize("cell", ENGLISH)
def test_english(cell):
    expected = dict(pair.split(":") for pair in ENGLISH[cell].split())
    assert {lemma: inflect(lemma, *cell.split()) for lemma in expected} == expected


def test_a_table_is_learnt_saved_and_loaded(tmp_path):
    pairs = {"parler": "parlons", "aimer": "aimons", "finir": "finissons", "être": "Sommes"}
    trees = [word(form, lemma, "Number=Plur|Person=1") for lemma, form in pairs.items()]
    trees += [word("parlon", "parler", "Number=Plur|Person=1|Typo=Yes")] * 2
    Inflector.learn(trees).save(tmp_path / "fr.json")
    french = Inflector.load(tmp_path / "fr.json")
    forms = [french.inflect(v, "VERB", {"Person": 1}) for v in ("parler", "être", "voler", "punir")]
    assert forms == ["parlons", "sommes", "volons", "punissons"]
    assert (
        reinflect(word("Vole", "voler", "Number=Sing"), 0, "Number=Plur", french).text == "Volons"
    )


def test_version_1_opens_and_another_file_does_not(tmp_path):
    fixture = Path(__file__).with_name("inflections-1.json")
    assert Inflector.load(fixture).inflect("hat", "NOUN", "Number=Plur") == "hats"
    for text in "[]", "{", fixture.read_text().replace('"version": 1', '"version": 2'):
        (tmp_path / "other").write_text(text)
        with pytest.raises(TreeopsError, match="other: not a table of inflections"):
            Inflector.load(tmp_path / "other")


def test_what_cannot_be_inflected_is_refused(treebank):
    with pytest.raises(TreeopsError, match="needs trees with lemmas, UPOS and features"):
        Inflector.learn(read_conllu(treebank))
    with pytest.raises(TreeopsError, match="Did you mean 'VERB'"):
        inflect("go", "verb", "Tense=Past")
    for features in "Tense=Fut", "Tens=Past", "VBD":
        with pytest.raises(TreeopsError, match="the table has no feature"):
            inflect("go", "VERB", features)
