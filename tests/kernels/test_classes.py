import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import kernels

SIZES = st.sampled_from([1, 2, 5, 16, 17, 32, 47, 64, 65, 128, 256, 300])


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@given(SIZES, SIZES, SIZES)
def test_a_softmax_within_classes_matches_numpy_whatever_the_shapes(isa, examples, width, size):
    random = np.random.default_rng(0)
    states, weights = (random.normal(0, 0.3, (rows, width)).astype(np.float32) for rows in (examples, size + 5))
    biases, words = random.random(size + 5, np.float32), random.integers(size + 2, size=examples)
    found, grads = states.copy(), (np.full_like(weights, 7), np.full_like(biases, 7))
    classes = np.array(
        [[2, size + 2], [size + 2, size + 5]]
    )  # Words 0 and 1 are another member's, and none is in the last.
    loss = kernels.build_for(isa).train_classes(np.split(found, [1]), words, classes, weights, biases, *grads)
    own, rows = words >= 2, slice(2, size + 2)
    odds = np.exp(states[own].astype(float) @ weights[rows].T + biases[rows])
    chances, hits = odds / odds.sum(axis=1, keepdims=True), np.eye(size)[words[own] - 2]
    assert loss == pytest.approx(-np.log(chances)[hits > 0].sum(), rel=1e-4, abs=1e-4)
    np.testing.assert_allclose(found[own], (chances - hits) @ weights[rows], atol=1e-4)
    np.testing.assert_array_equal(found[~own], states[~own])
    for grad, expected in zip(grads, [(chances - hits).T @ states[own], (chances - hits).sum(axis=0)], strict=True):
        np.testing.assert_allclose(grad[rows], expected, atol=1e-4)
        assert (grad[:2] == 7).all() and not grad[size + 2 :].any()
