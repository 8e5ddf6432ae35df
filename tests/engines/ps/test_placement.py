import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mpi_ps import Param
from mpi_ps.data.batches import shuffled
from mpi_ps.engines.ps.placement import Slices

SHAPES = st.lists(st.tuples(st.integers(1, 6000), st.integers(1, 2000)), min_size=1, max_size=12)


def slices_of(shapes):
    return Slices({f"p{i}": Param(shape) for i, shape in enumerate(shapes)})


@given(SHAPES, st.integers(2, 12))
def test_the_fullest_server_is_within_five_percent_of_the_mean(shapes, servers):
    slices = slices_of(shapes)
    assume(len(slices) >= 20 * servers)
    assert np.bincount(slices.place(servers), slices.sizes).max() <= 1.05 * slices.sizes.sum() / servers


@given(SHAPES)
def test_slices_cover_every_row_once_and_never_overlap(shapes):
    slices = slices_of(shapes)
    for name, param in slices.params.items():
        assert [row for i in slices.of[name] for row in slices.rows[i]] == list(range(param.shape[0]))
    offsets, size = slices.offsets(np.arange(len(slices)))
    assert (np.diff(offsets, append=size) >= slices.sizes).all()
    assert not (offsets[[numbers.start for numbers in slices.of.values()]] % 16).any()


def test_one_more_server_moves_few_slices():
    slices = slices_of([(2**16, 1000)])
    assert (slices.place(9) != slices.place(10)).mean() < 0.2


@given(st.integers(1, 3000), st.integers(0, 9))
def test_a_shuffle_is_a_permutation(count, epoch):
    assert sorted(shuffled(count, np.arange(count), epoch)) == list(range(count))


@pytest.mark.parametrize(
    ("init", "spread"),
    [
        ("gaussian", 1),
        ("uniform", 3**-0.5),
        ("gaussian-fan-in", 0.05),
        ("uniform-fan-in", 0.05),
        ("uniform-fan-in-out", 1500**-0.5),
        ("constant", 0),
    ],
)
def test_initialisers_have_their_spread_whoever_holds_the_rows(init, spread):
    param, whole, part = Param((400, 100), init, 2), np.empty((400, 100), np.float32), np.empty((7, 100), np.float32)
    param.first_values(whole, range(400), 5)
    param.first_values(part, range(90, 97), 5)
    assert (whole.std(), whole.mean()) == pytest.approx((2 * spread, 0 if spread else 2), abs=0.03 * spread)
    np.testing.assert_array_equal(part, whole[90:97])
