import numpy as np
import pytest

from mpi_ps.kernels import native

WORDS, COMMON = np.arange(40), 40  # Each word has a row of its own, and all share one more.


def spread(changes, paces=1, along=1e9, across=1e9):
    table, members = np.zeros((41, 16), np.float32), np.stack([WORDS, np.full(40, COMMON)], 1).astype(np.int32)
    paces = np.broadcast_to(paces, 41).astype(np.float32)
    native.Members(table, np.arange(0, 81, 2), members.ravel()).spread(WORDS, changes, paces, along, across)
    return table


@pytest.fixture
def changes():
    return (np.random.default_rng(0).normal(0, 0.1, (40, 16)) + np.eye(16)[3] * 2).astype(np.float32)


def test_within_the_limits_a_row_gets_its_words_changes_at_its_pace(changes):
    paces = np.linspace(0.2, 1, 41)
    np.testing.assert_allclose(spread(changes, paces), np.vstack([changes, changes.sum(0)]) * paces[:, None], atol=1e-4)


def test_the_main_direction_and_the_rest_are_each_scaled_to_their_own_limit(changes):
    main = np.linalg.svd(changes)[2][0]
    along = np.outer(changes @ main, main)
    parts = [(along, 5), (changes - along, 8)]
    expected = sum(part.sum(0) * limit / np.linalg.norm(part, axis=1).sum() for part, limit in parts)
    np.testing.assert_allclose(spread(changes, along=5, across=8), np.vstack([changes, expected]), atol=1e-3)
