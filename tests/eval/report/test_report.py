import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace
from scipy import stats

from step_datagen import StepError
from step_datagen.storage.stored_json import write_json
from step_eval import export_results
from step_eval.held_out.result import read_held_out
from step_eval.metrics import Scores, score
from step_eval.metrics.bootstrap import RunScores, bootstrap
from step_eval.metrics.slog import CASES, GROUPS
from step_eval.report.breakdowns import accuracy_at_length, length_bins
from step_eval.report.costs import SHIPPED_COSTS
from step_eval.report.page import differences
from step_eval.report.paper import MODEL_OF_KIND, published
from step_eval.reporting import write_report
from step_eval.runs.model_identity import identify
from step_eval.runs.records import Epoch, StoredMark, find_runs, read_record
from step_eval.runs.rescoring import epoch_of
from step_eval.runs.search import SEARCH, best_trial, steadiest_epoch, trial_protocol
from step_trainer import load

STORED = Path(__file__).parent / "fixtures/run-v1"
RECORD = read_record(STORED)


def record(model, draw, right, kind="plain", **fields):
    """A run with two epochs, in which the first `right` and `right + 1` answers are right."""
    epochs = []
    for number, count in enumerate((right, right + 1), start=79):
        predictions = [gold if n < count else f"so {gold}" for n, gold in enumerate(RECORD.golds)]
        scores = score("text", RECORD.golds, predictions, by_example=True)
        epochs.append(epoch_of(number, scores, (), predictions))
    identity = replace(RECORD.model, name=model, kind=kind)
    given = {"model": identity, "draw": draw, "seed": draw, "epochs": epochs, **fields}
    return replace(RECORD, task="passivization", title="Passivization", **given)


@pytest.fixture
def report(tmp_path):
    def report(records, **options):
        for number, one in enumerate(records):
            write_json(tmp_path / f"grid{number}/task/model/draw/record.json", one)
        paths = write_report([tmp_path], tmp_path / "report.html", **options)
        texts = {path.suffix: path.read_text(encoding="utf-8") for path in paths}
        return texts | {"tables": json.loads(texts[".json"])["tables"]}

    return report


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_record_of_format_1_opens_and_scores_again():
    assert (RECORD.version, len(RECORD.golds)) == (1, 8)
    for epoch in RECORD.epochs:
        again = score(RECORD.metric, RECORD.golds, epoch.predictions).values
        assert epoch.scores == pytest.approx(again)


def test_means_intervals_and_the_paired_test_stand_beside_the_papers_figures(report):
    rights = {"step": [5, 7, 6], "plain": [1, 4, 4]}
    written = report([record(k, n, r, k) for k, rs in rights.items() for n, r in enumerate(rs)])
    examples = np.arange(8)
    ours, baseline = (
        np.array([50.0 * (examples < r) + 50 * (examples <= r) for r in rs])
        for rs in rights.values()
    )
    low, high, _ = bootstrap([RunScores(examples, own) for own in ours], (0, 100))
    paired = bootstrap([RunScores(examples, own) for own in ours - baseline], (-100, 100))
    overview, detail, _ = written["tables"]
    assert [row[0] for row in overview["rows"]][:3] == ["plain †", "step †", "T5 (paper)"]
    row = dict(zip(detail["columns"], detail["rows"][1], strict=True))
    assert row["Strict"]["mean"] == row["Lenient"]["mean"] == ours.mean() == 81.25
    assert row["Paper's"]["mean"] == 57.9
    assert row["Minus plain"]["mean"] == 37.5
    assert row["Minus plain"]["interval"] == pytest.approx([paired.low, paired.high])
    assert row["p"]["p"] == paired.p
    ends = f"{low:.1f}, {min(high, 100):.1f}]"
    assert f"81.2 ± 12.5 [{ends}" in written[".md"] and "runs alone" not in written[".md"]
    assert r"81.2 $\pm$ 12.5 {[}" + ends in written[".tex"]
    assert f"81.2 ± 12.5 [{ends}" in Page(written[".html"]).text
    for suffix in (".html", ".md", ".tex", ".json"):
        assert "draws 3 (protocol: 10)" in written[suffix]
        assert "8 training and 8 test examples" in written[suffix]


@pytest.mark.parametrize(
    ("step", "plain", "verdict"),
    [
        ([5, 7, 6], [1, 4, 4], "Over 8 test examples and 3 draws the difference is 37.5, with a"),
        ([5, 2, 6], [1, 4, 4], "That could be chance"),
        ([5, 7], [1, 3], "and 2 draws the difference is 50.0"),
        ([7], [0], "That is unlikely to be chance"),
        ([2], [1], "That could be chance"),
    ],
)
def test_it_opens_with_who_is_best_and_how_surely(report, step, plain, verdict):
    rights = {"plain": plain, "step": step}
    runs = [record(k, n, r, k, seconds=61) for k, rs in rights.items() for n, r in enumerate(rs)]
    written = report(runs)
    opening = Page(written[".html"].split("</section>")[0]).text
    assert "Passivization, by exact match: step is best" in opening and verdict in opening
    assert "0:01:01" in opening and f"{RECORD.model.parameters:,}" in opening
    assert written[".md"].index("step is best") < written[".md"].index("###")
    assert written[".html"].count("<mark>so</mark>") == step[0] - plain[0]
    for suffix in ".html", ".md":
        assert written[suffix].count("Changed protocol") == 1


def test_records_without_values_for_examples_say_what_their_intervals_cover(report):
    def early(run):
        return replace(run, epochs=[replace(epoch, by_example=None) for epoch in run.epochs])

    rights = {"step": [5, 7, 6], "plain": [1, 4, 4]}
    runs = {k: [record(k, n, r, k) for n, r in enumerate(rs)] for k, rs in rights.items()}
    written = report([early(run) for own in runs.values() for run in own])
    _, exact, _, bleu, *_ = written["tables"][1]["rows"]
    scores = ([run.score("bleu") for run in own] for own in runs.values())
    assert bleu[-1]["p"] == pytest.approx(stats.ttest_rel(*scores).pvalue)
    assert exact[2]["interval"] and not bleu[2]["interval"]
    assert "For BLEU, TER, lenient scores, the records have no values" in written[".md"]


def test_a_case_of_slog_has_the_interval_of_its_own_examples(report):
    cases, correct = ["PP_3"] * 4 + ["CP_3"] * 4, [True] * 5 + [False] * 3
    epoch = epoch_of(1, Scores({}, correct, correct, {}), cases, None)
    run = replace(RECORD, task="slog", metric="slog", cases=cases, golds=None, epochs=[epoch])
    rows = {row[0]: row[2] for table in report([run])["tables"][2:4] for row in table["rows"]}
    for title, values in (
        (CASES["CP_3"], [100.0, 0, 0, 0]),
        ("Recursion", 100.0 * np.array(correct)),
    ):
        wanted = bootstrap([RunScores(np.arange(len(values)), np.array(values))], (0, 100))
        assert rows[title]["interval"] == pytest.approx(wanted[:2])


def test_folds_weigh_as_much_as_they_have_examples(report):
    protocol = replace(RECORD.protocol, folds=2)
    runs = []
    for fold, (test, flags) in enumerate([([0, 1, 2], "111"), ([3], "0")]):
        epochs = [Epoch(1, {"accuracy": 100.0 * (fold == 0)}, flags, None)]
        given = {"positions": replace(RECORD.positions, test=test), "lengths": [3] * len(test)}
        runs.append(replace(RECORD, protocol=protocol, fold=fold, epochs=epochs, **given))
    assert "t5-small scores 75.0" in report(runs)[".md"]


@pytest.mark.parametrize(
    ("gold", "output", "marked"),
    [
        ("a  red hat", "a blue hat", (["red"], ["blue"])),
        ("if a:\n  b\nc", "if a:\n  b\n  c", (["↵\n"], ["↵\n  "])),
        ("我们明天走", "我们今天走", (["明"], ["今"])),
    ],
)
def test_words_indentation_and_unspaced_characters_are_marked(gold, output, marked):
    both = differences(gold, output)
    assert tuple([text for text, differs in own if differs] for own in both) == marked
    assert ["".join(text for text, _ in own).replace("↵", "") for own in both] == [gold, output]


def test_the_shipped_models_cost_is_that_of_its_two_stages_in_the_study(report):
    study = Path(__file__).parents[3] / "docs/results"
    models = {run.model.name: run.model for _, run in find_runs(study / "benchmarks/passivization")}
    long = read_held_out(study / "held-out/long/held-out.json")
    assert long.pretraining["model"] == models["short"].fingerprint
    instances, seconds = models["short"].pretraining
    instances += long.curve[-1].trained_instances
    instances += long.curve[-1].step * long.pretraining["denoise_batch_size"]
    cost = instances, round(seconds + long.curve[-1].seconds)
    assert SHIPPED_COSTS[models["step-small"].fingerprint] == cost
    assert "70,200 | 1:57:22" in report([replace(RECORD, model=models["step-small"])])[".md"]


def test_a_model_of_several_stages_lists_them_by_name(report):
    model = identify("ours", "step-small-2", load("step-small-2"))
    assert model.pretraining == pytest.approx(SHIPPED_COSTS[model.fingerprint], abs=1)
    totals, stages = json.loads(report([replace(RECORD, model=model)])[".json"])["costs"]
    assert totals["rows"][0][3] == sum(row[3] for row in stages["rows"]) == 108_600
    assert [row[1] for row in stages["rows"]][-2:] == ["step-small", "step-small-2"]


def folds_of(label, rights):
    """The first of three folds, with so many right answers of 8 in each."""
    protocol, runs = replace(RECORD.protocol, folds=3, draws=1), []
    for fold, right in enumerate(rights):
        positions = replace(RECORD.positions, test=list(range(8 * fold, 8 * fold + 8)))
        run = record(label, 0, right - 1, protocol=protocol, fold=fold, positions=positions)
        runs.append(replace(run, epochs=run.epochs[1:], own=True))
    return runs


def test_unfinished_folds_are_ranked_on_those_that_both_have(report):
    # The second fold is easy, and only `a` has finished it.
    written = report(folds_of("a", [2, 8]) + folds_of("b", [4]))
    [verdict] = json.loads(written[".json"])["summary"]
    assert "b is best with 50.0" in verdict and "against 25.0 for a" in verdict
    assert "compared on the 1 of 3 folds that both have finished" in verdict
    assert "§ Unfinished. Passivization with a: 2 of 3 folds." in written[".md"]
    assert "with a, draw 0, 2 of 3 folds: 6 errors" in written[".html"]
    assert "b and a differ on 2 of 8" in written[".html"]


def test_twins_tie_on_unfinished_draws_and_finished_ones_have_no_mark(report):
    three = replace(RECORD.protocol, draws=3)
    runs = [record(m, n, r, protocol=three) for m in "ab" for n, r in enumerate([1, 7, 4])]
    unfinished, finished = report(runs[:4])[".md"], report(runs)[".md"]
    assert "tie at 18.8" in unfinished and "1 of 3 draws" in unfinished
    assert "§" not in finished and "of 3 draws" not in finished


def test_a_lone_model_says_how_many_folds_it_has(report):
    assert "That is over 2 of 3 folds." in report(folds_of("a", [2, 8]))[".md"]


def test_the_full_protocol_is_not_marked_as_shrunk(report):
    written = report([record("m", n, 3, protocol=RECORD.full_protocol) for n in range(10)])
    assert "†" not in written[".md"]


def test_only_the_same_draws_are_paired_with_the_chosen_baseline(report):
    other = replace(RECORD.positions, train=[99])
    records = [record("a", n, n) for n in range(3)] + [record("b", 1, 5), record("b", 2, 7)]
    detail = report([*records, record("c", 1, 1, positions=other)], baseline="b")["tables"][1]
    assert detail["columns"][-2] == "Minus b"
    a, _, c = (row[-2] for row in detail["rows"][:3])
    assert (a["count"], a["mean"], c) == (2, -56.25, None)
    with pytest.raises(StepError, match="none of the models: a, b, c"):
        report([], baseline="d")


def test_a_pretrained_model_is_tested_against_the_plain_one_of_its_size(report):
    models = [("t5", "plain", 60), ("smol", "plain", 135), ("bart", "plain", 140)]
    models += [("t5-step", "step", 60), ("smol-step", "step", 135), ("big-step", "step", 220)]
    runs = [(record(name, 0, n, kind), size) for n, (name, kind, size) in enumerate(models)]
    runs = [replace(run, model=replace(run.model, parameters=size)) for run, size in runs]

    def leads(table):
        rows = [row for row in table["rows"] if row[0] == "Exact match ↑" and row[-2]]
        return table["columns"][-2], {row[1].split()[0]: row[-2]["mean"] for row in rows}

    assert list(map(leads, report(runs)["tables"][1:3])) == [
        ("Minus t5", {"bart": 25, "t5-step": 37.5, "big-step": 62.5}),
        ("Minus smol", {"smol-step": 37.5}),
    ]
    assert leads(report([], baseline="t5")["tables"][1])[1]["smol-step"] == 50


def test_unlike_runs_are_not_averaged_and_a_copy_counts_once(report):
    longer = replace(RECORD.protocol, epochs=7)
    rows = report([record("m", 0, 1), record("m", 0, 1), record("m", 1, 5, protocol=longer)])[
        "tables"
    ][0]["rows"]
    assert [(row[1]["mean"], row[1]["count"]) for row in rows[:2]] == [(18.75, 1), (68.75, 1)]
    assert "grid0" in rows[0][0]
    assert "grid2" in rows[1][0]


def test_the_page_is_self_contained_marks_errors_and_keeps_text_as_text(report):
    label = r"_<script>a|b</script> $\x$ 5% & [c](d)"
    written = report([record(label, 0, 1, sources=["<img src=x>"] * 8)])
    page = Page(written[".html"])
    assert "script" not in page.tags
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert label in page.text
    assert "<img src=x>" in page.text
    assert written[".html"].count("<del>so</del>") == 6
    [plot] = (address for address in page.addresses if address.startswith("data:image"))
    assert "a|b&lt;/script&gt;" in base64.b64decode(plot.partition(",")[2]).decode()
    assert r"\_\<script\>a\|b\</script\> \$\\x\$ 5% \& [c\](d)" in written[".md"]
    assert r"\$\textbackslash{}x\$ 5\% \& {[}c](d)" in written[".tex"]


def test_accuracy_by_length():
    assert length_bins([3, 3, 3, 4, 9, 9, 9, 9]) == [(3, 4), (9, 9)]
    assert [len(length_bins(range(count))) for count in (1, 60, 150, 5000)] == [1, 2, 3, 5]
    runs = [record("m", 0, 1, lengths=[3, 3, 3, 3, 9, 9, 9, 9])]
    assert accuracy_at_length(runs, 3, 3).mean == 37.5
    assert accuracy_at_length(runs, 4, 9).mean == 0
    assert accuracy_at_length(runs, 4, 8) is None


def test_exact_match_by_confidence_names_each_threshold(report):
    def confident(run, probabilities):
        last = replace(run.epochs[-1], probabilities=probabilities)
        return replace(run, epochs=[run.epochs[0], last])

    # In the last epoch, the first 3 and the first 5 answers are right.
    first = confident(record("new", 0, 2), [0.99999, 0.9, 0.2, 0.8, 0.5, 0.5, 0.1, 1e-9])
    second = confident(record("new", 1, 4), [0.95, 0.85, 0.7, 0.6, 0.5, 0.4, 0.3, 0.1])
    written = report([first, second, record("new", 2, 7), record("released", 0, 1)])
    (table,) = (table for table in written["tables"] if "most confident" in table["title"])
    assert [
        (m, t["probability"], share, score["mean"]) for m, t, share, score in table["rows"]
    ] == [
        ("new", 0.95, 12.5, 100),
        ("new", 0.85, 25, 100),
        ("new", 0.5, 62.5, 70),
        ("new", 0.3, 75, pytest.approx(100 * 7 / 12)),
        ("new", 0.1, 93.75, pytest.approx(100 * 8 / 15)),
        ("new", 1e-9, 100, 50),
    ]
    assert "1e-09" in written[".md"] and written[".html"].count("<img") == 2


def test_marked_and_unmarked_outputs_have_their_error_rates(report, tmp_path):
    lost, twice = StoredMark("lost_word", "it loses <1999>"), StoredMark("repeat", "it repeats")
    run = record("m", 0, 3)  # In its last epoch, the first 4 answers are right.
    last = replace(
        run.epochs[-1],
        probabilities=[0.9, 0.9, 0.9, 0.5, 0.9, 0.9, 0.5, 0.5],
        marks={3: [twice], 4: [lost], 6: [lost, twice]},
    )
    written = report([replace(run, epochs=[last]), record("never marks", 0, 3)])
    (table,) = (table for table in written["tables"] if "marked outputs" in table["title"])
    assert [(name, count, round(wrong["mean"])) for _, name, count, wrong in table["rows"]] == [
        ("Unmarked", 5, 40),
        ("Marked", 3, 67),
        ("Unmarked, with a probability above 0.8", 4, 25),
        ("Marked, with a probability above 0.8", 1, 100),
        ("Marked as lost word", 2, 100),
        ("Marked as repeat", 2, 50),
    ]
    assert written[".html"].count('class="doubt">it loses &lt;1999&gt;') == 2

    export_results(tmp_path / "grid0", tmp_path / "copy")
    assert "it loses" not in next(tmp_path.glob("copy/**/record.json")).read_text()
    copied = write_report(tmp_path / "copy", tmp_path / "copy.html")[3]
    assert table in json.loads(copied.read_text())["tables"]


def test_an_earlier_report_is_replaced_but_no_other_file(report, tmp_path):
    assert report([RECORD]) == report([])
    (tmp_path / "report.md").write_text("my notes")
    with pytest.raises(StepError, match=r"report\.md is not a report"):
        report([])
    with pytest.raises(StepError, match=r"report\.md is not a report"):
        report([], overwrite=True)
    assert (tmp_path / "report.md").read_text() == "my notes"
    (tmp_path / "report.md").rename(tmp_path / "report.html")
    assert "Exact match" in report([], overwrite=True)[".html"]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (None, "no finished results"),
        ('{"version": 2}', "has format version 2"),
        ('{"form', "is damaged"),
    ],
)
def test_a_folder_without_usable_records_gets_a_message(tmp_path, stored, message):
    if stored:
        (tmp_path / "record.json").write_text(stored)
    with pytest.raises(StepError, match=message):
        write_report([tmp_path], tmp_path / "report.html")


@pytest.mark.parametrize("model", MODEL_OF_KIND.values())
def test_the_papers_cases_average_to_its_groups(model):
    def figure(name):
        return published("slog", name)[model].mean

    for name, cases in {"": CASES, **{f"/{group}": c for group, c in GROUPS.items()}}.items():
        mean = fmean(figure(f"accuracy/{case}") for case in cases)
        assert mean == pytest.approx(figure(f"accuracy{name}"), abs=0.1)


def test_the_papers_table_2_is_copied_rightly(shared):
    paper = (shared / "paper.txt").read_text(encoding="utf-8")
    tasks = {"passivization": "Passivization", "adjective-emphasis": "Adj. emphasis"}
    for task, title in (tasks | {"verb-emphasis": "Verb emphasis"}).items():
        rows = [
            [model, *(published(task, name)[model].mean for name in ("accuracy", "bleu", "ter"))]
            for model in MODEL_OF_KIND.values()
        ]
        assert title + "\n".join("".join(f"\t{cell}" for cell in row) for row in rows) in paper


def test_the_search_prefers_steady_accuracy_to_a_spike():
    def trial(*accuracies):
        epochs = [Epoch(n, {"accuracy": a}, "", None) for n, a in enumerate(accuracies, start=1)]
        return replace(RECORD, epochs=epochs)

    spiky, steady = trial(60, 95, 60, 95, 60, 95, 60), trial(10, 70, 70, 70, 70, 70, 50)
    assert best_trial([spiky, steady]) is steady
    assert steadiest_epoch(steady) == (6, 70)


def test_the_search_samples_the_papers_ranges():
    trials = [trial_protocol(SEARCH.protocol, number) for number in range(400)]
    assert {trial.batch_size for trial in trials} == {24, 48, 72, 96, 120}
    for name, low, high in (("learning_rate", 2e-6, 1e-4), ("prefix_learning_rate", 0.1, 10)):
        rates = [getattr(trial, name) for trial in trials]
        assert stats.kstest(rates, stats.loguniform(low, high).cdf).pvalue > 0.01
