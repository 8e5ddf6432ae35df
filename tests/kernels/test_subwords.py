import numpy as np
import pytest

from mpi_ps.kernels import native

# Each word has one row to itself, and all share one more.
WORDS = 40
SHARED_ROW = WORDS
ROWS = WORDS + 1
COLUMNS = 16


def spread(changes, paces=1, along=1e9, across=1e9):
    """A table of zeros after it got these changes."""
    table = np.zeros((ROWS, COLUMNS), np.float32)
    words = np.arange(WORDS)
    members = np.column_stack([words, np.full(WORDS, SHARED_ROW)]).astype(np.int32)
    starts = 2 * np.arange(WORDS + 1)
    paces = np.broadcast_to(paces, ROWS).astype(np.float32)
    native.Members(table, starts, members.ravel()).spread(words, changes, paces, along, across)
    return table


@pytest.fixture
def changes():
    noise = np.random.default_rng(0).normal(0, 0.1, (WORDS, COLUMNS))
    common = 2 * np.eye(COLUMNS)[3]
    return (noise + common).astype(np.float32)


def limited_sum(parts, limit):
    return parts.sum(axis=0) * limit / np.linalg.norm(parts, axis=1).sum()


def test_within_the_limits_a_row_gets_its_words_changes_at_its_pace(changes):
    paces = np.linspace(0.2, 1, ROWS)
    expected = np.vstack([changes, changes.sum(axis=0)]) * paces[:, None]
    np.testing.assert_allclose(spread(changes, paces), expected, atol=1e-4)


def test_the_main_direction_and_the_rest_are_each_scaled_to_their_own_limit(changes):
    _, _, directions = np.linalg.svd(changes)
    main = directions[0]
    along = np.outer(changes @ main, main)
    shared_row = limited_sum(along, 5) + limited_sum(changes - along, 8)
    expected = np.vstack([changes, shared_row])
    np.testing.assert_allclose(spread(changes, along=5, across=8), expected, atol=1e-3)
