import random
from itertools import count, pairwise

import pytest

from step_trainer.data.cutting import split_to_fit


@pytest.mark.parametrize("most", [0, 9, 30, 200, 10_000])
def test_each_run_is_the_longest_that_fits(most):
    sizes = random.Random(most).choices(range(1, 20), k=300)
    cut = split_to_fit(sizes, lambda size: (size, 1), lambda shape: shape.source_tokens <= most)
    runs = [run for run, _ in cut]
    assert [size for run in runs for size in run] == sizes
    assert all(sum(run) <= most or len(run) == 1 for run in runs)
    assert all(sum(run) + after[0] > most for run, after in pairwise(runs))


def test_a_stream_is_read_only_a_little_ahead():
    stream = count()
    run, shape = next(split_to_fit(stream, lambda _: (2, 3), lambda shape: shape.examples <= 10))
    assert run == list(range(10)) and shape.target_tokens == 30 and next(stream) < 60
