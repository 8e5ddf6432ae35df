"""The softmax step against finite differences of its loss, written out in float64; and the search against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps.engines.embedding.copies import TableRows
from mpi_ps.kernels import SUPPORTED, build_for

DIM, ROWS, PENALTY, SCALE = 6, 9, 0.03, 4.0
SAMPLES = np.array([[0, 1, 0], [0, 2, 1], [3, 3, 0], [4, 1, 1], [5, 6, 0]], np.int32)
NEGATIVES, WEIGHTS = np.array([[7, 1, 7, 4, 8]], np.int32), np.array([[1, 2, 3, 0.5, 4]], np.float32)


def score_of(score, h, r, t):
    if score == "cosine":
        return SCALE * h @ t / np.linalg.norm(h) / np.linalg.norm(t)
    if score in ("complex", "rotate"):
        h, r, t = (row.view(complex) for row in (h, r, t))
    if score in ("complex", "distmult"):
        return np.real(h * r * t.conj()).sum()
    return -np.linalg.norm((h + r if score == "transe" else h * r / abs(r)) - t)


def losses(score, sources, targets, relations):
    """That of the softmax, and the penalty."""
    loss = penalty = 0.0
    for head, tail, relation in SAMPLES:
        h, r, weights = sources[head], relations[relation], np.bincount(NEGATIVES[0], WEIGHTS[0], ROWS)
        weights[[tail] if score == "cosine" else [head, tail]] = 1
        scores = np.array([score_of(score, h, r, t) for t in targets])
        loss += np.log(weights @ np.exp(scores)) - scores[tail]
        for row in [h, targets[tail], r][: {"cosine": 0, "rotate": 2}.get(score, 3)]:
            penalty += PENALTY * (abs(row.view(complex) if score in ("complex", "rotate") else row) ** 3).sum()
    return loss, penalty


@pytest.mark.parametrize("isa", SUPPORTED)
@pytest.mark.parametrize("score", ["cosine", "distmult", "complex", "transe", "rotate"])
def test_a_step_is_adagrad_on_the_gradient_of_the_loss(isa, score):
    values = np.random.default_rng(0).normal(0, 0.7, (2, ROWS, DIM)).astype(np.float32).astype(float)
    order = [0, 1, 1] if score == "cosine" else [0, 0, 1]
    gradient = np.zeros_like(values)
    for at in np.ndindex(values.shape):
        moved = [values.copy(), values.copy()]
        moved[0][at] += 1e-5
        moved[1][at] -= 1e-5
        gradient[at] = np.subtract(*(sum(losses(score, *own[order])) for own in moved)) / 2e-5
    tables = np.zeros((2, 2, ROWS, 16), np.float32)
    tables[:, 0, :, :DIM], tables[:, 1, :, :DIM] = values, 0.5
    width, frozen = 2 + (score != "cosine"), (np.arange(ROWS) == 4).view(np.uint8)
    kernel = build_for(isa).SoftmaxSteps(score, 16, 8, 5, SCALE, PENALTY * (score != "cosine"))
    source, target, relations = (TableRows(range(ROWS), tables[i], None if i else frozen) for i in order)
    hubs = TableRows(range(2), target.layers[:, :2].copy(), None)  # Row 1 is drawn from them.
    negatives = np.where(NEGATIVES == 1, ~NEGATIVES, NEGATIVES)
    loss = kernel.train(source, target, hubs, relations, SAMPLES[:, :width].copy(), negatives, WEIGHTS, 0.1)
    target.layers[:, :2] = hubs.layers
    gradient[0, 4] = 0
    assert loss == pytest.approx(losses(score, *values[order])[0], rel=1e-4)
    np.testing.assert_allclose(tables[:, 1, :, :DIM], 0.5 + gradient**2, rtol=1e-3)
    np.testing.assert_allclose(tables[:, 0, :, :DIM], values - 0.1 * gradient / np.sqrt(0.5 + gradient**2), atol=1e-4)
    assert not tables[..., DIM:].any()


@pytest.mark.parametrize("isa", SUPPORTED)
@given(st.integers(1, 260), st.integers(1, 700), st.integers(1, 140), st.integers(1, 30), st.integers(1, 3))
def test_a_search_finds_what_sorting_all_scores_does_however_the_rows_are_dealt(isa, queries, rows, dim, count, step):
    random = np.random.default_rng(rows)
    asked, targets = (random.integers(-2, 3, (size, dim)).astype(np.float32) for size in (queries, rows))  # Many ties.
    left_out = random.random((queries, rows)) < 0.2
    ends = left_out.sum(axis=1).cumsum()
    bounds = np.column_stack([ends - left_out.sum(axis=1), ends])
    search = build_for(isa).Search(asked, bounds, np.nonzero(left_out)[1].astype(np.int32))
    scores, found = np.full((queries, count), -np.inf, np.float32), np.full((queries, count), -1)
    answers, counts = random.integers(rows, size=queries), np.zeros((queries, 2), np.int64)
    own = search.own_scores(targets[answers])
    for part in (range(first, rows, step) for first in reversed(range(step))):
        search.keep_best(targets[part.start :: step].copy(), part, scores, found)
        search.count(targets[part.start :: step].copy(), part, own, counts)
    expected = np.where(left_out, -np.inf, asked @ targets.T)
    for i, best in enumerate(np.argsort(-expected, kind="stable")[:, :count]):
        assert set(found[i]) - {-1} == {row for row in best if not left_out[i, row]}
    np.testing.assert_array_equal(own[:, 0], (asked * targets[answers]).sum(axis=1))
    np.testing.assert_array_equal(counts.T, [(expected > own).sum(axis=1), (expected == own).sum(axis=1)])
