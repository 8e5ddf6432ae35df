import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import kernels

SIZES = st.sampled_from([1, 2, 5, 16, 17, 32, 47, 64, 65, 128, 256, 300])
UNTOUCHED = 7


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@given(SIZES, SIZES, SIZES)
def test_a_softmax_within_classes_matches_numpy_whatever_the_shapes(isa, examples, width, size):
    # Words 0 and 1 are another member's. No example is in the second class.
    start = 2
    stop = start + size
    vocabulary = stop + 3
    classes = np.array([[start, stop], [stop, vocabulary]])
    random = np.random.default_rng(0)
    states = random.normal(0, 0.3, (examples, width)).astype(np.float32)
    weights = random.normal(0, 0.3, (vocabulary, width)).astype(np.float32)
    biases = random.random(vocabulary, np.float32)
    words = random.integers(stop, size=examples)

    state_grads = states.copy()
    weight_grads = np.full_like(weights, UNTOUCHED)
    bias_grads = np.full_like(biases, UNTOUCHED)
    native = kernels.build_for(isa)
    parts = np.split(state_grads, [1])
    loss = native.train_classes(parts, words, classes, weights, biases, weight_grads, bias_grads)

    trained = words >= start
    odds = np.exp(states[trained].astype(float) @ weights[start:stop].T + biases[start:stop])
    chances = odds / odds.sum(axis=1, keepdims=True)
    one_hot = np.eye(size)[words[trained] - start]
    slopes = chances - one_hot
    assert loss == pytest.approx(-np.log(chances)[one_hot > 0].sum(), rel=1e-4, abs=1e-4)
    np.testing.assert_allclose(state_grads[trained], slopes @ weights[start:stop], atol=1e-4)
    np.testing.assert_array_equal(state_grads[~trained], states[~trained])
    np.testing.assert_allclose(weight_grads[start:stop], slopes.T @ states[trained], atol=1e-4)
    np.testing.assert_allclose(bias_grads[start:stop], slopes.sum(axis=0), atol=1e-4)
    for grad in (weight_grads, bias_grads):
        assert (grad[:start] == UNTOUCHED).all()
        assert not grad[stop:].any()
