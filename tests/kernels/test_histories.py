"""The gradient of the next-item model against finite differences of its loss, which is written out in float64."""

import numpy as np
import pytest
from support import finite_differences

from mpi_ps.kernels import SUPPORTED, build_for

DIM = 19
SCALE = 5.0
HISTORIES = np.array([[0, 1, 2], [3, -1, -1], [4, 4, -1], [2, 5, 0]], np.int32)
TARGETS = np.array([3, 6, 1, 6], np.int32)
NEGATIVES = np.array([7, 1, 4, 8], np.int32)
LOG_WEIGHTS = np.log([1, 2, 0.5, 3]).astype(np.float32)


def softmax_loss(table, weights, has_repeats):
    units = table / np.linalg.norm(table, axis=1, keepdims=True)
    loss = 0.0
    for history, target in zip(HISTORIES, TARGETS, strict=True):
        history = history[history >= 0]
        query = (table[history] * weights[: len(history)]).sum(axis=0)
        scores = SCALE * units @ query / np.linalg.norm(query)
        counts = np.bincount(NEGATIVES, np.exp(LOG_WEIGHTS), len(table))
        if not has_repeats:
            counts[history] = 0
        counts[target] = 1
        loss += np.log(counts @ np.exp(scores)) - scores[target]
    return loss


def gradient_of(isa, table, weights, has_repeats=True, dropout=0.0, cut=1):
    gradients = np.ones_like(table), np.ones_like(weights)
    kernel = build_for(isa).HistoryPass(table, weights, *gradients, SCALE, dropout, has_repeats, 7)
    loss = 0.0
    for part in (slice(0, cut), slice(cut, None)):
        loss += kernel.add_group(HISTORIES[part], TARGETS[part], NEGATIVES, LOG_WEIGHTS, part.start)
    return loss, *gradients


@pytest.fixture
def values():
    random = np.random.default_rng(0)
    return random.normal(size=(9, DIM)).astype(np.float32), random.normal(size=(3, DIM)).astype(np.float32)


@pytest.mark.parametrize("isa", SUPPORTED)
@pytest.mark.parametrize("has_repeats", [False, True])
def test_the_gradient_is_that_of_the_loss(isa, has_repeats, values):
    loss, table_gradient, weight_gradient = gradient_of(isa, *values, has_repeats)
    table, weights = (array.astype(float) for array in values)
    assert loss == pytest.approx(softmax_loss(table, weights, has_repeats), rel=1e-5)
    by_table = finite_differences(lambda moved: softmax_loss(moved, weights, has_repeats), table)
    by_weights = finite_differences(lambda moved: softmax_loss(table, moved, has_repeats), weights)
    np.testing.assert_allclose(table_gradient, by_table, atol=1e-4)
    np.testing.assert_allclose(weight_gradient, by_weights, atol=1e-4)


def test_dropout_follows_the_example_and_has_its_own_gradient(values):
    table, weights = values
    isa = SUPPORTED[0]
    loss, _, weight_gradient = gradient_of(isa, table, weights, dropout=0.4)
    assert loss == pytest.approx(gradient_of(isa, table, weights, dropout=0.4, cut=3)[0])
    assert loss != pytest.approx(gradient_of(isa, table, weights)[0])

    def dropped_loss(moved):
        return gradient_of(isa, table, moved.astype(np.float32), dropout=0.4)[0]

    np.testing.assert_allclose(
        weight_gradient, finite_differences(dropped_loss, weights.astype(float), 1e-2), atol=2e-3
    )
