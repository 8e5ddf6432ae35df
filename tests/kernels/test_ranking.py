"""The softmax step against finite differences of its loss, which is written out in float64."""

import numpy as np
import pytest
from support import finite_differences

from mpi_ps.engines.embedding.copies import TableRows
from mpi_ps.kernels import SUPPORTED, build_for

DIM = 6
COLUMNS = 16
ROWS = 9
FROZEN_ROW = 4
HUBS = 2
PENALTY = 0.03
SCALE = 4.0
RATE = 0.1
FIRST_SQUARES = 0.5
SAMPLES = np.array([[0, 1, 0], [0, 2, 1], [3, 3, 0], [4, 1, 1], [5, 6, 0]], np.int32)
NEGATIVES = np.array([[7, 1, 7, 4, 8]], np.int32)
WEIGHTS = np.array([[1, 2, 3, 0.5, 4]], np.float32)


def as_numbers(score, row):
    return row.view(complex) if score in ("complex", "rotate") else row


def score_of(score, h, r, t):
    if score == "cosine":
        return SCALE * h @ t / np.linalg.norm(h) / np.linalg.norm(t)
    h = as_numbers(score, h)
    r = as_numbers(score, r)
    t = as_numbers(score, t)
    if score == "transe":
        return -np.linalg.norm(h + r - t)
    if score == "rotate":
        return -np.linalg.norm(h * r / abs(r) - t)
    return np.real(h * r * t.conj()).sum()


def softmax_loss(score, sources, targets, relations):
    loss = 0.0
    for head, tail, relation in SAMPLES:
        weights = np.bincount(NEGATIVES[0], WEIGHTS[0], ROWS)
        weights[tail] = 1
        if score != "cosine":
            weights[head] = 1
        scores = np.array([score_of(score, sources[head], relations[relation], t) for t in targets])
        loss += np.log(weights @ np.exp(scores)) - scores[tail]
    return loss


def penalty(score, sources, targets, relations):
    if score == "cosine":
        return 0.0
    heads, tails, kinds = SAMPLES.T
    rows = [sources[heads], targets[tails]]
    if score != "rotate":
        rows.append(relations[kinds])
    return PENALTY * (abs(as_numbers(score, np.vstack(rows))) ** 3).sum()


def relation_loss(score, sources, targets, relations):
    loss = 0.0
    for head, tail, relation in SAMPLES:
        scores = np.array([score_of(score, sources[head], r, targets[tail]) for r in relations])
        loss += np.log(np.exp(scores).sum()) - scores[relation]
    return loss


@pytest.mark.parametrize("isa", SUPPORTED)
@pytest.mark.parametrize(
    ("score", "relation_weight"),
    [("cosine", 0), ("distmult", 0), ("complex", 0), ("transe", 0), ("rotate", 0), ("distmult", 0.3), ("complex", 0.3)],
)
def test_a_step_is_adagrad_on_the_gradient_of_the_loss(isa, score, relation_weight):
    values = np.random.default_rng(0).normal(0, 0.7, (2, ROWS, DIM))
    values = values.astype(np.float32).astype(float)
    tables = np.zeros((2, 2, ROWS, COLUMNS), np.float32)
    tables[:, 0, :, :DIM] = values
    tables[:, 1, :, :DIM] = FIRST_SQUARES
    frozen = (np.arange(ROWS) == FROZEN_ROW).view(np.uint8)
    parts = [TableRows(range(ROWS), tables[0], frozen), TableRows(range(ROWS), tables[1], None)]

    # `roles` says which of the two tables has the sources, the targets and the relations.
    if score == "cosine":
        roles = [0, 1, 1]
        samples = SAMPLES[:, :2].copy()
        penalty_factor = 0
    else:
        roles = [0, 0, 1]
        samples = SAMPLES
        penalty_factor = PENALTY
    source, target, relations = (parts[i] for i in roles)
    hubs = TableRows(range(HUBS), target.layers[:, :HUBS].copy(), None)
    negatives = np.where(NEGATIVES < HUBS, ~NEGATIVES, NEGATIVES)
    kernel = build_for(isa).SoftmaxKernel(score, COLUMNS, 8, 5, SCALE, penalty_factor, 0, relation_weight, ROWS)
    loss = kernel.train(source, target, hubs, relations, samples, negatives, WEIGHTS, RATE)
    target.layers[:, :HUBS] = hubs.layers

    def objective(moved):
        second_softmax = relation_weight * relation_loss(score, *moved[roles])
        return softmax_loss(score, *moved[roles]) + penalty(score, *moved[roles]) + second_softmax

    gradient = finite_differences(objective, values)
    gradient[0, FROZEN_ROW] = 0
    squares = FIRST_SQUARES + gradient**2
    stepped = values - RATE * gradient / np.sqrt(squares)
    assert loss == pytest.approx(softmax_loss(score, *values[roles]), rel=1e-4)
    np.testing.assert_allclose(tables[:, 1, :, :DIM], squares, rtol=1e-3)
    np.testing.assert_allclose(tables[:, 0, :, :DIM], stepped, atol=1e-4)
    assert not tables[..., DIM:].any()


def test_a_row_of_fixed_length_takes_the_step_that_it_would_at_that_length():
    length = 1.5
    values = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS)).astype(np.float32)
    scaled = length * values / np.linalg.norm(values, axis=2, keepdims=True)
    results = []
    for first_values, fixed_length in [(values, length), (scaled, 0)]:
        tables = np.stack([first_values, np.full_like(values, FIRST_SQUARES)], axis=1)
        users, items = (TableRows(range(ROWS), layers, None) for layers in tables)
        none = TableRows(range(0), tables[0, :, :0].copy(), None)
        kernel = build_for(SUPPORTED[0]).SoftmaxKernel("cosine", COLUMNS, 8, 5, SCALE, 0, fixed_length)
        kernel.train(users, items, none, none, SAMPLES[:, :2].copy(), NEGATIVES, WEIGHTS, RATE)
        results.append(np.hstack([tables[0][:, SAMPLES[:, 0]], tables[1][:, SAMPLES[:, 1]]]))
    np.testing.assert_allclose(*results, atol=1e-5)
