from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import kernels
from mpi_ps.base.arrays import starts_of

FIRST = 1 << 31
FEATURES = 2**31 - 2**20


def bags_in(words, stride):
    """A list of (row, value) for each bag."""
    values = words[1::2].view(np.float32) if stride == 2 else np.ones(len(words))
    bags = []
    for word, value in zip(words[::stride].tolist(), values.tolist(), strict=True):
        if word >= FIRST:
            bags.append([])
        bags[-1].append((word % FIRST, value))
    return bags


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@given(
    seed=st.integers(0, 1000),
    destinations=st.sampled_from([1, 2, 3, 8, 9, 40]),
    stripes=st.sampled_from([1, 2, 31, 257]),
    stride=st.sampled_from([1, 2]),
)
def test_each_entry_reaches_its_destination_in_a_part_of_its_bag(isa, seed, destinations, stripes, stride):
    native = kernels.build_for(isa)
    random = np.random.default_rng(seed)
    destination_of = random.integers(destinations, size=stripes)
    splitter = native.Splitter(destination_of, np.arange(stripes), destinations, 1, stripes)
    for examples in (3, 0, 200):  # The piles have to grow.
        offsets = starts_of(random.choice([0, 1, 5, 40], size=examples))
        columns = random.choice([0, 7, FEATURES - 1, FEATURES + 5, *random.integers(FEATURES, size=30)], offsets[-1])
        values = random.random(len(columns), np.float32) if stride == 2 else None
        words = native.gather_bags(columns.astype(np.int32), values, offsets[:-1], offsets[1:], FEATURES, None)

        entries = list(zip(columns.clip(max=FEATURES), [1] * len(columns) if values is None else values, strict=True))
        bags = [entries[start:stop] or [(FEATURES, 2 - stride)] for start, stop in pairwise(offsets)]
        bags.insert(0, [(FEATURES + 1, 1)])
        assert bags_in(words, stride) == bags

        split, lengths, parts, bag_of = splitter.split(words, stride)
        expected = [
            (destination, bag, part)
            for destination in range(destinations)
            for bag, entries in enumerate(bags)
            if (part := [(row, value) for row, value in entries if destination_of[row % stripes] == destination])
        ]
        found = zip(np.repeat(range(destinations), parts), bag_of, bags_in(split, stride), strict=True)
        assert list(found) == expected
        assert native.count_bags(split, stride, lengths).tolist() == parts.tolist()


@given(rows=st.lists(st.integers(0, 2**33 - 1) | st.integers(0, 9), max_size=60), destinations=st.integers(1, 5))
def test_a_route_has_each_row_once_at_the_destination_of_its_slice(rows, destinations):
    destination_of = np.arange(16) * 7 % destinations
    distinct, counts, places = kernels.native.route_rows(np.array(rows, np.int64), 2**29, destination_of, destinations)
    assert sorted(distinct) == sorted(set(rows)) and distinct[places].tolist() == rows
    assert destination_of[distinct // 2**29].tolist() == np.repeat(range(destinations), counts).tolist()
