from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import DataError, Shards
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batches
from mpi_ps.data.items.loading import item_set


def taken(items, examples=(0, 1), **options):
    return item_set(items, "data", Ranks(), **options).take(np.array(examples))


def test_ragged_inputs_are_padded_with_zeros_and_ragged_classes_with_the_ignored_one():
    batch = taken([{"ids": [5, 6, 7], "labels": [1, 2, 3]}, {"ids": [8], "labels": [4]}])
    assert batch.x["ids"].tolist() == [[5, 6, 7], [8, 0, 0]]
    assert batch.y.tolist() == [[1, 2, 3], [4, -100, -100]]


def test_ragged_values_as_targets_are_refused_since_padding_would_count():
    with pytest.raises(DataError, match="give a collate_fn"):
        taken([([1], [0.5, 1.5]), ([2], [0.5])])


def sharded(lengths, lanes, opened):
    def read(shard):
        opened[shard] += 1
        return [(shard, place) for place in range(lengths[shard])]

    return item_set(Shards(range(len(lengths)), read, lengths, lanes), "data", Ranks())


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9).filter(sum), *[st.integers(1, 5)] * 3)
def test_an_epoch_of_shards_has_each_item_once_in_batches_that_no_number_of_workers_changes(
    lengths, lanes, size, workers
):
    opened = Counter()
    readers = [Batches(sharded(lengths, lanes, opened), size, 1, seed=3) for _ in range(workers)]
    alone = Batches(sharded(lengths, lanes, Counter()), size, 1, seed=3)
    seen = []
    for step in range(alone.total_steps):
        shares = [reader.data.fetch(reader.share(step, i, workers)[0]) for i, reader in enumerate(readers)]
        batch = sorted(item for share in shares for item in share)
        assert batch == sorted(alone.data.fetch(alone.examples(step)))
        seen += batch
    assert sorted(seen) == [(shard, place) for shard, length in enumerate(lengths) for place in range(length)]
    assert set(opened.values()) == {1}


def test_each_epoch_shuffles_the_shards_and_their_items():
    data = sharded([20] * 8, 1, Counter())
    first, second = (data.fetch(data.in_epoch(np.arange(160), 0, epoch)) for epoch in range(2))
    assert [shard for shard, _ in first] != [shard for shard, _ in second]
    assert [place for _, place in first[:20]] != list(range(20))


def test_a_shard_of_another_length_is_named():
    with pytest.raises(DataError, match="b has 1 items, and not 2"):
        taken(Shards(["b"], lambda shard: [(1, 1)], lengths=[2]))


class Noisy:
    def __iter__(self):
        return ((place, np.random.random()) for place in range(100))


def test_a_stream_gives_the_same_items_from_any_place_and_may_start_again():
    whole = taken(Noisy(), range(250), repeats=True)
    assert whole.x.tolist() == [place % 100 for place in range(250)]
    assert taken(Noisy(), [170, 249], repeats=True).y.tolist() == whole.y[[170, 249]].tolist()


def test_a_generator_that_runs_only_once_is_explained():
    with pytest.raises(DataError, match="each time that it is iterated"):
        taken((place, place) for place in range(5))
