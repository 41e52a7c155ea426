"""The figures that Lindemann, Koller and Titov (2024) publish, for models built on T5-base."""

from step_eval.metrics.statistics import Summary

MODEL_OF_KIND = {
    "plain": "T5",
    "dep-parse": "T5+Dep Parse",
    "simple-step": "Simple STEP",
    "step": "STEP",
}

# Mean and deviation of the four models above, in that order.
_ROWS = {
    ("passivization", "accuracy"): "40.2±1.7 45.0±1.6 46.8±2.2 57.9±2.0",
    ("passivization", "bleu"): "73.7±0.8 76.8±0.5 78.4±0.8 84.8±0.7",
    ("passivization", "ter"): "18.3±0.7 15.5±0.4 13.6±0.6 8.4±0.5",
    ("adjective-emphasis", "accuracy"): "7.3±0.8 7.7±0.8 9.8±0.8 10.9±1.0",
    ("adjective-emphasis", "bleu"): "47.6±0.8 45.8±0.9 48.3±0.8 52.3±0.7",
    ("adjective-emphasis", "ter"): "38.3±0.8 40.4±1.1 37.5±0.9 33.5±0.6",
    ("verb-emphasis", "accuracy"): "3.5±0.4 3.3±0.7 3.6±0.7 3.4±0.4",
    ("verb-emphasis", "bleu"): "41.7±0.5 40.1±0.8 40.5±0.6 41.8±0.6",
    ("verb-emphasis", "ter"): "46.7±0.4 48.2±0.6 47.0±0.6 45.6±0.4",
    ("chunking", "accuracy"): "34.4±0.8 39.9±2.1 45.3±2.0 53.8±2.1",
    ("chunking", "f1"): "87.4±0.6 90.0±0.6 90.6±0.6 93.2±0.5",
    ("atis-iid", "accuracy"): "85.5±1.4 84.9±0.4 82.9±1.0 84.2±1.7",
    ("atis-length", "accuracy"): "32.0±4.4 27.5±2.0 30.4±1.5 38.4±2.7",
    ("slog", "accuracy/Modifiers"): "79.5±2.5 82.8±3.1 88.6±0.4 87.5±0.4",
    ("slog", "accuracy/Novel gaps"): "81.4±6.2 86.8±6.6 44.8±12.6 47.6±14.1",
    ("slog", "accuracy/Wh-questions"): "82.4±2.3 78.8±4.4 84.2±2.1 84.8±4.2",
    ("slog", "accuracy/Recursion"): "71.1±1.2 72.2±2.0 79.0±1.6 79.8±0.9",
    ("slog", "accuracy"): "77.6±1.4 78.3±2.1 78.8±1.9 79.3±2.3",
    ("slog", "accuracy/PP_modif_iobj"): "100.0±0.0 99.7±0.1 99.8±0.1 99.5±0.4",
    ("slog", "accuracy/PP_modif_subj"): "74.5±8.2 95.3±0.2 95.3±0.1 95.3±0.1",
    ("slog", "accuracy/RC_modif_iobj"): "73.0±0.8 67.1±1.2 70.7±0.8 65.7±0.8",
    ("slog", "accuracy/RC_modif_subj"): "70.4±2.6 69.1±12.3 88.4±1.4 89.4±0.9",
    ("slog", "accuracy/RC_iobj_extracted"): "62.9±12.3 73.8±13.2 11.7±13.9 16.5±13.0",
    ("slog", "accuracy/Q_iobj_ditransV"): "100.0±0.1 99.8±0.2 77.8±14.6 78.8±18.3",
    ("slog", "accuracy/Q_dobj_ditransV"): "99.2±0.6 83.8±18.0 91.0±4.5 83.4±14.5",
    ("slog", "accuracy/Q_long_mv"): "40.4±8.1 35.2±6.2 46.2±7.5 55.8±12.5",
    ("slog", "accuracy/Q_modified_NPs"): "72.9±4.8 77.7±2.8 85.2±1.9 85.9±2.7",
    ("slog", "accuracy/Q_subj_active"): "99.6±0.3 97.1±5.6 99.1±1.8 100.0±0.1",
    ("slog", "accuracy/Q_subj_passive"): "100.0±0.0 100.0±0.0 99.5±0.6 98.8±2.4",
    ("slog", "accuracy/CP_5-12"): "42.5±4.4 50.9±9.4 73.0±8.4 74.5±4.2",
    ("slog", "accuracy/PP_5-12"): "75.0±4.5 70.8±5.9 78.5±4.4 87.3±2.5",
    ("slog", "accuracy/center_embed_5-12"): "8.9±0.4 11.5±2.1 22.7±2.2 17.3±2.8",
    ("slog", "accuracy/CP_3"): "100.0±0.0 100.0±0.0 100.0±0.0 100.0±0.0",
    ("slog", "accuracy/PP_3"): "99.9±0.2 100.0±0.0 100.0±0.0 100.0±0.0",
    ("slog", "accuracy/center_embed_3"): "100.0±0.0 100.0±0.0 100.0±0.0 100.0±0.0",
}
_SPECIALISTS = {
    ("atis-iid", "accuracy"): {"Tag & Permute": Summary(76.6, 1.7)},
    ("atis-length", "accuracy"): {"Tag & Permute": Summary(41.4, 13.5)},
    ("slog", "accuracy/Modifiers"): {"AM-Parser": Summary(69.6)},
    ("slog", "accuracy/Novel gaps"): {"AM-Parser": Summary(20.7)},
    ("slog", "accuracy/Wh-questions"): {"AM-Parser": Summary(57.0)},
    ("slog", "accuracy/Recursion"): {"AM-Parser": Summary(99.9)},
    ("slog", "accuracy"): {"AM-Parser": Summary(70.8, 4.3)},
}


def published(task: str, score: str) -> dict[str, Summary]:
    """The paper's figures, by its name for each model; empty where it has none."""
    cells = [cell.split("±") for cell in _ROWS.get((task, score), "").split()]
    summaries = (Summary(float(mean), float(deviation)) for mean, deviation in cells)
    figures = dict(zip(MODEL_OF_KIND.values(), summaries, strict=False))
    return figures | _SPECIALISTS.get((task, score), {})
