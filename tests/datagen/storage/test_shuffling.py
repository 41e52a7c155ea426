import weakref

from step_datagen.storage.shuffling import WINDOW_SHARDS, ShuffledShards
from step_trainer.data.examples import EncodedExample

COUNTS = [50, 0, 7, 61] * 12


class Shard(list):
    """A list that a weak reference can watch."""


def read(shard):
    return Shard(EncodedExample((), [shard], [index]) for index in range(COUNTS[shard]))


def shuffled(read_shard, seed):
    return ShuffledShards(COUNTS, read_shard, 80, [seed])


def places(examples):
    return [(example.source_ids[0], example.target_ids[0]) for example in examples]


def epoch(order, number):
    steps = range(number * order.steps_per_epoch + 1, (number + 1) * order.steps_per_epoch + 1)
    return [place for step in steps for place in places(order.batch(step))]


def test_each_epoch_has_each_example_once_in_an_order_of_its_own():
    order = shuffled(read, 0)
    everything = [(shard, index) for shard, count in enumerate(COUNTS) for index in range(count)]
    orders = epoch(order, 0), epoch(order, 1), epoch(shuffled(read, 1), 0)
    assert all(sorted(seen) == everything for seen in orders)
    assert len(set(map(tuple, orders))) == 3


def test_a_batch_needs_none_of_the_batches_before_it():
    order = shuffled(read, 0)
    for step in range(1, 40):
        assert order.batch(step) == shuffled(read, 0).batch(step)


def test_a_batch_mixes_shards():
    assert len({shard for shard, _ in places(shuffled(read, 0).batch(1))}) >= 8


def test_one_window_is_in_memory_and_each_shard_is_read_once():
    opened, most = [], 0

    def watched(shard):
        nonlocal most
        opened.append(weakref.ref(examples := read(shard)))
        most = max(most, sum(reference() is not None for reference in opened))
        return examples

    epoch(shuffled(watched, 0), 0)
    assert most <= WINDOW_SHARDS < len(opened) == 36
