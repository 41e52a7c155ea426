import pytest

from step_eval.metrics import gold_fault, score

SLOG = "offer ( theme = donut ( on = * table ) , recipient = * turtle , agent = ? )"
ATIS = "answer ( intersection _from_2 city_name boston ( or _nonstop all _oneway all ) )"
FUNCTIONAL = "answer(intersection(_from_2(city_name(boston)),or(_nonstop(all),_oneway(all))))"


def right(metric, gold, prediction):
    return score(metric, [gold], [prediction]).correct[0]


@pytest.mark.parametrize(
    "prediction",
    [
        "offer ( agent = ? , recipient = * turtle , theme = donut ( on = * table ) )",
        "offer(theme=donut(on=*table),recipient=*turtle,agent=?)",
        SLOG.replace("on =", "nmod . on ="),
        SLOG.replace("agent = ?", "agent = ? , agent = ?"),
    ],
)
def test_slog_children_are_a_set(prediction):
    assert right("slog", SLOG, prediction)
    assert right("slog", prediction, SLOG)


@pytest.mark.parametrize(
    "prediction",
    [
        "offer ( recipient = donut ( on = * table ) , theme = * turtle , agent = ? )",
        "offer ( theme = donut , on = * table , recipient = * turtle , agent = ? )",
        "offer ( theme = donut ( on = * table , recipient = * turtle ) , agent = ? )",
        SLOG.replace("* turtle", "turtle"),
        SLOG.replace("agent = ?", "agent = ? ,"),
        SLOG.replace("turtle", "turtle ( )"),
        SLOG + " , agent = ?",
        SLOG + " offer",
        "",
    ],
)
def test_slog_structure_matters(prediction):
    assert not right("slog", SLOG, prediction)


def test_only_the_lenient_score_closes_slog_brackets():
    scores = score("slog", [SLOG, SLOG], [SLOG.removesuffix(" )"), SLOG + " )"])
    assert (scores.correct, scores.lenient_correct) == ([False, False], [True, False])


def test_atis_conjuncts_and_disjuncts_stand_in_any_order():
    turned = "answer ( intersection ( or _oneway all _nonstop all ) _from_2 city_name boston )"
    assert right("atis", ATIS, turned)
    turned = "answer(intersection(or(_oneway(all), _nonstop(all)), _from_2(city_name(boston))))"
    assert right("atis", FUNCTIONAL, turned)
    assert not right("atis", ATIS, FUNCTIONAL)


@pytest.mark.parametrize(
    ("gold", "prediction"),
    [
        (
            "_services airline_code aa city_name boston",
            "_services city_name boston airline_code aa",
        ),
        ("_equals(a,b)", "_equals(b,a)"),
        ("( or _from_2 a _to_2 b )", "( or _from_2 b _to_2 a )"),
        ("( or a b )", "( or a b b )"),
        ("( or a b )", "( intersection a b )"),
        ("( or a b )", "( or a b _to_2 )"),
        ("( or a b )", "( or a b ) c"),
        ("( or a b )", "( or a , b )"),
        (FUNCTIONAL, FUNCTIONAL[:-1]),
        (FUNCTIONAL, FUNCTIONAL + ")"),
        (ATIS, ""),
    ],
)
def test_atis_structure_matters(gold, prediction):
    assert right("atis", gold, gold)
    assert not right("atis", gold, prediction)


def test_only_the_lenient_score_forgives_a_lost_less_than_sign():
    gold = "( intersection _<_fare_2 dollar 200 _oneway all )"
    scores = score("atis", [gold], ["( intersection _oneway all __fare_2 dollar 200 )"])
    assert (scores.correct, scores.lenient_correct) == ([False], [True])


@pytest.mark.parametrize(
    ("metric", "gold"),
    [("slog", SLOG), ("atis", ATIS), ("atis", FUNCTIONAL), ("chunking", "( NP a )"), ("text", "a")],
)
def test_thousands_of_brackets_are_wrong_and_no_crash(metric, gold):
    depth = 3000
    predictions = [
        "( " * depth,
        ") " * depth,
        "a ( b = " * depth + "c" + " )" * depth,
        "( or " * depth + "a" + " )" * depth,
        "not(" * depth + "a" + ")" * depth,
    ]
    assert gold_fault(metric, gold) is None
    assert score(metric, [gold] * 5, predictions).values["lenient_accuracy"] == 0
