import pytest

from tests.treeops.english import english
from tests.treeops.sentences import sentence
from treeops import Inflector, Tree, TreeopsError, apply_edits, inflect, reinflect

FORMS = {
    "VERB Tense=Past": """
        audit:audited vomit:vomited gallop:galloped offer:offered debit:debited travel:traveled
        unplug:unplugged prefer:preferred omit:omitted equip:equipped kidnap:kidnapped fix:fixed
        outwit:outwitted traffic:trafficked sauté:sautéed obey:obeyed squat:squatted
        sneeze:sneezed opine:opined welcome:welcomed behave:behaved relay:relayed delay:delayed
        highlight:highlighted snow:snowed heat:heated
        prepay:prepaid outrun:outran undersell:undersold rewind:rewound misunderstand:misunderstood
        babysit:babysat co-write:co-wrote spoon-feed:spoon-fed must:must
    """,
    "VERB Tense=Past|VerbForm=Part": "overwrite:overwritten undo:undone reshow:reshown come:come",
    "VERB VerbForm=Ger": """
        credit:crediting upset:upsetting outbid:outbidding untie:untying singe:singeing
        canoe:canoeing argue:arguing begin:beginning open:opening
    """,
    "VERB Tense=Pres|Person=3|Number=Sing": """
        outdo:outdoes undergo:undergoes waltz:waltzes cough:coughs quiz:quizzes radio:radios
    """,
    "NOUN Number=Plur": """
        sandbox:sandboxes bakery:bakeries trough:troughs waltz:waltzes monarch:monarchs
        soliloquy:soliloquies piano:pianos torpedo:torpedoes lens:lenses
        spouse:spouses Roman:Romans shaman:shamans human:humans booth:booths chief:chiefs
        grandchild:grandchildren bookshelf:bookshelves saleswoman:saleswomen prognosis:prognoses
        sister-in-law:sisters-in-law passer-by:passers-by editor-in-chief:editors-in-chief
        attorney-general:attorneys-general cover-up:cover-ups check-in:check-ins ex-wife:ex-wives
        trousers:trousers 1880s:1880s 1880:1880s cattle:cattle luggage:luggage sheep:sheep
        GPU:GPUs PhD:PhDs OS:OSes PTY:PTYs MOUSE:MICE PROBLEM:PROBLEMS Dr.:Drs.
    """,
    "PROPN Number=Plur": "Kelly:Kellys Jones:Joneses Newman:Newmans University:Universities",
    "ADJ Degree=Cmp": "grim:grimmer pricey:pricier true:truer wicked:wickeder shy:shyer bad:worse",
    "ADV Degree=Sup": "soon:soonest early:earliest well:best",
    "NOUN Number=Ptan": "pliers:pliers",
    "PRON PronType=Int,Rel": "who:who which:which",
    "VERB Aspect=Perf|Tense=Past|VerbForm=Part": "eat:eaten",
}


@pytest.mark.parametrize("cell", FORMS)
def test_forms(cell):
    expected = dict(pair.split(":") for pair in FORMS[cell].split())
    assert {lemma: inflect(lemma, *cell.split()) for lemma in expected} == expected


def test_a_compound_may_have_spaces():
    assert inflect("point of view", "NOUN", "Number=Plur") == "points of view"
    assert inflect("give up", "VERB", "Tense=Past") == "gave up"


def test_the_english_inflector_keeps_its_rules_when_it_is_saved(tmp_path):
    Inflector.english().save(tmp_path / "english.json")
    assert (
        Inflector.load(tmp_path / "english.json").inflect("redo", "VERB", "Tense=Past") == "redid"
    )


def test_a_learnt_table_takes_several_values_and_nouns_without_a_singular():
    tree = sentence(
        "qui chats", "qui/2/det/PRON/qui/PronType=Int,Rel chats/0/root/NOUN/chat/Number=Plur"
    )
    french = Inflector.learn([tree])
    assert french.inflect("qui", "PRON", "PronType=Rel") == "qui"
    assert french.inflect("fiançailles", "NOUN", "Number=Ptan") == "fiançailles"


@pytest.mark.parametrize(
    ("noun", "number", "expected"),
    [
        ("Council/NN/council", "Plur", "Councils"),
        ("GPU/NN/gpu", "Plur", "GPUs"),
        ("SMS/NN/sms", "Plur", "SMSes"),
        ("GPUs/NNS/gpu", "Sing", "GPU"),
        ("iPod/NN/ipod", "Plur", "iPods"),
        ("Norwegians/NNS/norwegian", "Sing", "Norwegian"),
        ("Women/NNS/woman", "Sing", "Woman"),
        ("DOG/NN/dog", "Plur", "DOGS"),
        ("people/NNS/people", "Sing", "person"),
        ("goggles/PTAN/goggles", "Plur", "goggles"),
        ("goggles/PTAN/goggles", "Sing", "goggles"),
        ("1970s/NNS/1970s", "Plur", "1970s"),
    ],
)
def test_a_noun_in_a_sentence_keeps_its_capitals(noun, number, expected):
    form, tags = noun.split("/", 1)
    tree = english(f"We/2/nsubj saw/0/root/VBD/see the/4/det {form}/2/obj/{tags}")
    edit = {"Plur": "plural", "Sing": "singular"}[number]
    assert reinflect(tree, 3, {"Number": number}).text == f"We saw the {expected}"
    assert apply_edits(tree, {"obj": edit}).text == f"We saw the {expected}"


def test_a_sentence_in_capitals_stays_so():
    tree = english("THE/2/det GPU/3/nsubj/NN HUMS/0/root/VBZ/hum")
    assert apply_edits(tree, {"nsubj": "plural"}).text == "THE GPUS HUM"
    assert reinflect(tree, 2, "Tense=Past").text == "THE GPU HUMMED"


def test_a_verb_keeps_its_own_past():
    tree = english("Bo/2/nsubj/NNP lied/0/root/VBD/lie")
    assert apply_edits(tree, {"root": "have"}).text == "Bo had lied"


@pytest.mark.parametrize(
    "words",
    [
        "Elle/2/nsubj/PRON/lui chantait/0/root/VERB/chanter/Tense=Imp",
        "Le/2/det/DET/le chien/3/nsubj/NOUN dort/0/root/VERB/dormir/Tense=Pres",
        "Der/2/det/DET/der Hund/3/nsubj/NOUN/Hund/Case=Nom bellt/0/root/VERB/bellen",
        "Собака/2/nsubj/NOUN лает/0/root/VERB",
    ],
)
def test_another_language_is_refused(words):
    tree = sentence("-", words)
    with pytest.raises(TreeopsError, match=r"is not English\. Pass an `inflector`"):
        reinflect(tree, -1, "Tense=Past")
    for edit in "past", "plural", "have":
        with pytest.raises(TreeopsError, match="the sentence is not English"):
            apply_edits(tree, {"*": edit})
    assert apply_edits(tree, {"nsubj": "drop"}).words == [tree.forms[-1]]


def test_english_with_foreign_names_is_english():
    tree = english("Anne/4/nsubj/NNP de/3/case/X Vries/1/flat/NNP sings/0/root/VBZ/sing")
    assert reinflect(tree, 3, "Tense=Past").text == "Anne de Vries sang"


def test_a_tree_without_lemmas_is_refused():
    tree = english("Bo/2/nsubj/NNP sang/0/root/VBD/sing")
    tree = Tree(tree.forms, tree.heads, tree.relations, upos=tree.upos, features=tree.features)
    with pytest.raises(TreeopsError, match="no lemmas"):
        reinflect(tree, 1, "Tense=Pres")
    with pytest.raises(TreeopsError, match="no lemmas"):
        apply_edits(tree, {"root": "present"})
