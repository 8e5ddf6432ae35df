import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps.kernels import SUPPORTED, build_for


@pytest.mark.parametrize("isa", SUPPORTED)
@given(
    queries=st.integers(1, 260),
    rows=st.integers(1, 700),
    dim=st.integers(1, 140),
    count=st.integers(1, 30),
    step=st.integers(1, 3),
)
def test_a_search_finds_what_sorting_all_scores_does_however_the_rows_are_dealt(isa, queries, rows, dim, count, step):
    random = np.random.default_rng(rows)
    # Small integers give many ties.
    vectors = random.integers(-2, 3, (queries, dim)).astype(np.float32)
    targets = random.integers(-2, 3, (rows, dim)).astype(np.float32)
    left_out = random.random((queries, rows)) < 0.2
    answers = random.integers(rows, size=queries)
    sizes = left_out.sum(axis=1)
    stops = sizes.cumsum()
    bounds = np.column_stack([stops - sizes, stops])
    _, known = np.nonzero(left_out)

    search = build_for(isa).Search(vectors, bounds, known.astype(np.int32))
    scores = np.full((queries, count), -np.inf, np.float32)
    found = np.full((queries, count), -1)
    counts = np.zeros((queries, 2), np.int64)
    answer_scores = search.answer_scores(targets[answers])
    for first in reversed(range(step)):
        part = range(first, rows, step)
        candidates = targets[first::step].copy()
        search.keep_best(candidates, part, scores, found)
        search.count(candidates, part, answer_scores, counts)

    expected = np.where(left_out, -np.inf, vectors @ targets.T)
    for i, best in enumerate(np.argsort(-expected, kind="stable")[:, :count]):
        assert set(found[i]) - {-1} == {row for row in best if not left_out[i, row]}
    np.testing.assert_array_equal(answer_scores[:, 0], (vectors * targets[answers]).sum(axis=1))
    above, tied = counts.T
    np.testing.assert_array_equal(above, (expected > answer_scores).sum(axis=1))
    np.testing.assert_array_equal(tied, (expected == answer_scores).sum(axis=1))
