import json
import pickle
from pathlib import Path
from xml.etree import ElementTree

import pytest

from treeops import (
    Operation,
    Tree,
    TreeopsError,
    move_tags,
    parse_conllu,
    parse_rules,
    read_conllu,
    rewrite,
    to_conllu,
    to_svg,
    transform,
    unfold,
)
from treeops.cli import main

TAGGED = Path(__file__).parents[2] / "examples/tagged.conllu"
DOOR, MAPS, CHAT = read_conllu(TAGGED)
PLAIN = Tree(
    ["Mary", "saw", "Bo", "'s", "cat", "."],
    [2, 0, 5, 3, 2, 2],
    ["nsubj", "root", "nmod:poss", "case", "obj", "punct"],
)
MARK = {name: Operation(name, f"[left]{name} {{left}} [!left]{name} {{right}}") for name in "ABC"}


def marked(tree, rules):
    """Each word that a mark stands before."""
    words = transform(tree, {pattern: MARK[name] for pattern, name in rules.items()})
    return " ".join(f"{a}:{b}" for a, b in zip(words, words[1:]) if a in MARK and b not in MARK)  # noqa: B905, RUF007


@pytest.mark.parametrize(
    ("tree", "rules", "expected"),
    [
        (PLAIN, {"nmod:*": "A"}, "A:Bo"),
        (CHAT, {"nmod:*": "A"}, "A:de"),
        (PLAIN, {"nmod": "A", "nsubj:*": "B", "obl:*": "C"}, "B:Mary"),
        (PLAIN, {"*": "A", "nmod:*": "B", "nmod:poss": "C"}, "A:Mary C:Bo A:'s A:."),
        (MAPS, {'punct[form=","|x]': "A"}, "A:,"),
        (DOOR, {"*[upos=ADJ|PART]": "A"}, "A:n't A:old"),
        (DOOR, {"*[head.upos=NOUN, Definite!=Def]": "A"}, "A:old"),
        (
            DOOR,
            {"obj": "A", "obj[head.lemma=open]": "B", "*[dep.Number=Sing,lemma=door]": "C"},
            "B:the",
        ),
        (DOOR, {"obj[upos=NOUN]": "A", "obj[form=door]": "B"}, "A:the"),
    ],
)
def test_the_most_specific_pattern_wins(tree, rules, expected):
    assert marked(tree, rules) == expected


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ("obj[", "pos=NOUN]", "Did you mean"),
        ("obj[upos", "]", "expected = or !="),
        ("obj[upos=", "]", "expected a value"),
        ("obj[upos=NOUN", "", "expected a comma or ]"),
        ("obj[upos=NOUN]", "x", "expected the end"),
        ("nmod", "*", "stands alone"),
        ("", "[upos=NOUN]", "expected a relation"),
    ],
)
def test_an_error_points_at_the_mistake(before, after, message):
    with pytest.raises(TreeopsError, match=message) as error:
        parse_rules([f"{before}{after}=rev"])
    assert str(error.value).endswith(f"\n  {before}{after}\n  {' ' * len(before)}^")


def test_a_pattern_needs_its_column_and_its_operation():
    with pytest.raises(TreeopsError, match="has no such column"):
        transform(PLAIN, {"obj[upos=NOUN]": "rev"})
    with pytest.raises(TreeopsError, match="is no rule"):
        parse_rules(["obj[upos=NOUN]"])


def test_conllu_keeps_the_columns_and_they_do_not_count_in_a_comparison():
    assert (
        "".join(map(to_conllu, (DOOR, MAPS, CHAT))) == TAGGED.read_text("utf-8").split("\n\n", 1)[1]
    )
    bare = Tree(DOOR.forms, DOOR.heads, DOOR.relations, DOOR.lemmas)
    assert bare == DOOR and hash(bare) == hash(DOOR) and repr(bare) == repr(DOOR)
    assert (bare.upos, DOOR.xpos, pickle.loads(pickle.dumps(DOOR)).upos[0]) == (None, None, "PROPN")
    for columns in (
        {"upos": ["X"]},
        {"misc": ["a\tb"] * 6},
        {"multiwords": [(6, 7, "x")]},
        {"comments": ["a"]},
    ):
        with pytest.raises(TreeopsError):
            Tree(PLAIN.forms, PLAIN.heads, PLAIN.relations, **columns)


@pytest.mark.parametrize(
    ("tree", "options", "text"),
    [
        (DOOR, {"order": "vso"}, "Didn't open Anna Berg the old door."),
        (DOOR, {"order": ["head", "amod"]}, "Anna Berg didn't open the door old."),
        (MAPS, {"order": "osv"}, '"Maps" she\'s read in the garden, too.'),
        (MAPS, {"order": "sov"}, 'She "Maps" has read in the garden, too.'),
        (
            MAPS,
            {"order": [("obl", "obj"), "head", "case"]},
            'She "Maps" the garden in has read, too.',
        ),
        (CHAT, {"order": "ovs"}, "Le chat du voisin aime l'enfant ?"),
        (CHAT, {"order": ["head", "case"]}, "L'enfant aime le chat le voisin de ?"),
        (CHAT, {"order": ["head", "det"]}, "Enfant l'aime chat de voisin le le ?"),
        (
            CHAT,
            {"order": ["head", "det", "punct"], "rules": {"nsubj": "rev"}},
            "Aime enfant le chat de voisin le le ?",
        ),
        (PLAIN, {}, "Mary saw Bo's cat."),
        (PLAIN, {"rules": {"obj": "bracket"}}, "Mary saw (obj Bo's cat)."),
    ],
)
def test_natural_text(tree, options, text):
    assert rewrite(tree, **options).text == text


def test_spacing_may_come_from_the_comment_alone_and_a_script_may_have_none():
    tree = Tree(
        ["我们", "看见", "猫", "。"],
        [2, 0, 2, 2],
        ["nsubj", "root", "obj", "punct"],
        comments=["# text = 我们看见猫。"],
    )
    assert rewrite(tree, order="sov").text == "我们猫看见。"


def test_new_neighbours_are_spaced_as_the_sentence_spaces_their_scripts():
    forms = ["老师", "用", "Open", "Office", "写", "信", "。"]
    heads, relations = (
        [5, 3, 5, 3, 0, 5, 5],
        ["nsubj", "case", "obl", "flat", "root", "obj", "punct"],
    )
    for text, moved in [
        ("老师用Open Office写信。", "老师用Open Office信写。"),
        ("老师用 Open Office 写信。", "老师用 Open Office 信写。"),
        ("老师 用 Open Office 写 信 。", "老师 用 Open Office 信 写 。"),
    ]:
        tree = Tree(forms, heads, relations, comments=[f"# text = {text}"])
        assert rewrite(tree, order="sov").text == moved
    english = Tree(["Bo", "wrote", "猫", "."], [2, 0, 2, 2], ["nsubj", "root", "obj", "punct"])
    assert rewrite(english, order="sov").text == "Bo 猫 wrote."


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"order": "sov"}, "וכלב לו"),
        ({"rules": {"cc": "ignore-dep"}}, "לו כלב"),
        ({"rules": {"case": "ignore-dep"}}, "והוא כלב"),
    ],
)
def test_a_torn_token_is_spelt_without_the_treebanks_marks(options, text):
    forms, relations = ["ו", "ל_", "_הוא", "כלב"], ["cc", "case", "root", "nsubj"]
    tree = Tree(forms, [3, 3, 0, 3], relations, multiwords=[(1, 3, "ולו")])
    assert rewrite(tree, **options).text == text
    if "order" in options:
        assert rewrite(tree, **options).to_tree().text == text


def test_a_permutation_is_a_tree_with_its_own_text():
    (tree,) = parse_conllu(to_conllu(rewrite(DOOR, order="ovs").to_tree()))
    assert tree.heads == (3, 3, 6, 6, 6, 0, 6, 7, 6) and tree.upos[0] == "DET"
    assert tree.multiwords == ((4, 5, "didn't", "_"),) and tree.misc[2::5] == ("_", "SpaceAfter=No")
    assert tree.text == "the old door didn't open Anna Berg."
    assert rewrite(DOOR, {"det": "ignore-dep"}).to_tree().heads == (5, 1, 5, 5, 0, 7, 5, 5)


def test_tags_move_with_their_words():
    tags = ["B-PER", "I-PER", "O", "O", "O", "B-OBJ", "I-OBJ", "I-OBJ", "O"]
    rewritten = rewrite(DOOR, {"flat": "rev", "amod": "concat-rel"}, order="osv")
    assert rewritten.alignment == [5, 6, None, 7, 1, 0, 2, 3, 4, 8]
    assert move_tags(tags, rewritten) == [
        "B-OBJ",
        "I-OBJ",
        "O",
        "B-OBJ",
        "B-PER",
        "I-PER",
        "O",
        "O",
        "O",
        "O",
    ]
    neighbours = ["I-X", "I-X", "O", "O", "O", "B-X", "I-X", "I-X", "O"]
    assert move_tags(neighbours, rewrite(DOOR, order="sov"))[:4] == ["B-X", "I-X", "B-X", "I-X"]
    for wrong in tags[1:], ["S-PER", *tags[1:]]:
        with pytest.raises(TreeopsError):
            move_tags(wrong, rewritten)


def test_a_deep_tree_is_reordered():
    count = 10_000
    chain = Tree(["w"] * count, range(count), ["root", *["obj"] * (count - 1)])
    assert rewrite(chain, order="sov").alignment == list(reversed(range(count)))
    with pytest.raises(TreeopsError, match="at most 256"):
        to_svg(chain)


def test_words_stay_text_in_pictures():
    tree = Tree(["<script>&", '"x"\x01'], [0, 1], ["root", "</text>"], upos=["A", "B"])
    for picture in tree, unfold(tree), rewrite(tree, {"*": "concat-rel"}):
        root = ElementTree.fromstring(picture._repr_svg_())
        assert {"<script>&", '"x"\ufffd', "</text>"} <= {element.text for element in root}
        assert {element.tag.rpartition("}")[2] for element in root} == {"rect", "text", "path"}


def test_the_commands(capsys):
    def output(*arguments):
        assert main([arguments[0], str(TAGGED), *arguments[1:]]) == 0
        return capsys.readouterr()

    assert output("apply", "--detokenize").out.splitlines() == [t.text for t in (DOOR, MAPS, CHAT)]
    printed = output("apply", "--json", "--rule", "obj[lemma=door]=bracket-3", "--rule", "x:*=rev")
    assert json.loads(printed.out.splitlines()[0])["alignment"] == [
        0,
        1,
        2,
        3,
        4,
        None,
        5,
        6,
        7,
        None,
        8,
    ]
    assert printed.err == "treeops: warning: the pattern 'x:*' never matches.\n"
    trees = parse_conllu(output("apply", "--order", "sov", "--conllu").out)
    assert list(trees) == [rewrite(tree, order="sov").to_tree() for tree in (DOOR, MAPS, CHAT)]
    trees = parse_conllu(output("apply", "--order", "ovs", "--conllu", "--detokenize").out)
    assert next(trees).forms[:2] == ("The", "old")
    assert output("draw", "--sentence", "2").out == to_svg(MAPS) + "\n"
    assert output("draw", "--order", "vso").out == to_svg(rewrite(DOOR, order="vso")) + "\n"
    assert "amod=rev" in output("explain", "--rule", "*[upos=ADJ]=rev").out
