import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit

from mpi_ps import kernels
from mpi_ps.base import rng

GROUP = 16


@pytest.fixture(params=kernels.SUPPORTED)
def native(request):
    return kernels.build_for(request.param)


def reference_batch(source, target, samples, negatives, rate, limit=np.inf):
    """One batch from the values before it, in float64."""
    before = {"source": source.copy(), "target": target.copy()}
    changes, touches, loss = [], {}, 0.0
    for i, sample in enumerate(samples):
        bag = [row for row in sample[:-1] if row >= 0]
        mean = before["source"][bag].mean(axis=0)
        total = 0
        for j, row in enumerate([sample[-1], *negatives[i // GROUP]]):
            table, row = ("target", row) if row >= 0 else ("source", ~row)
            x = mean @ before[table][row]
            loss += np.logaddexp(0, -x if j == 0 else x)
            coefficient = rate * ((j == 0) - expit(x))
            total = total + coefficient * before[table][row]
            changes.append((table, row, coefficient * mean))
        changes += [("source", row, total) for row in bag]
    for table, row, _ in changes:
        touches[table, row] = touches.get((table, row), 0) + 1
    for table, row, change in changes:
        (source if table == "source" else target)[row] += change * min(1, limit / touches[table, row])
    return loss


def problem(k, bag, count=41, rows=23, scale=0.4):
    random = np.random.default_rng(k)
    tables = random.normal(0, scale, (2, rows, 48)).astype(np.float32)
    samples = random.integers(rows, size=(count, bag + 1), dtype=np.int32)
    samples[:, :bag][np.arange(bag) >= random.integers(1, bag + 1, (count, 1))] = -1
    return tables, samples, random.integers(rows, size=(-(-count // GROUP), k), dtype=np.int32)


@pytest.mark.parametrize("k", [1, 5, 12])
@pytest.mark.parametrize("bag", [1, 4])
@pytest.mark.parametrize("one_table", [False, True])
def test_training_matches_numpy_group_by_group(native, k, bag, one_table):
    tables, samples, negatives = problem(k, bag)
    negatives[0, 0] = ~negatives[0, 0]
    expected, other = tables.astype(np.float64), 0 if one_table else 1
    expected_loss = sum(
        reference_batch(expected[0], expected[other], samples[i * GROUP :][:GROUP], negatives[i:], 0.01)
        for i in range(3)
    )
    loss = native.Batch(48, k, GROUP, 32).train(tables[0], tables[other], samples, negatives.ravel(), 0.01, False)
    np.testing.assert_allclose(tables, expected, atol=3e-6)
    assert loss == pytest.approx(expected_loss, rel=1e-5)


@pytest.mark.parametrize("k", [1, 7])
@pytest.mark.parametrize("bag", [1, 4])
def test_damped_training_gives_a_hub_the_limits_worth_in_each_group(native, k, bag):
    tables, samples, negatives = problem(k, bag, rows=6)
    expected, undamped = tables.astype(np.float64), tables.astype(np.float64)
    for i in range(3):
        reference_batch(*expected, samples[i * GROUP :][:GROUP], negatives[i:], 0.01, limit=4)
        reference_batch(*undamped, samples[i * GROUP :][:GROUP], negatives[i:], 0.01)
    native.Batch(48, k, GROUP, 4).train(*tables, samples, negatives.ravel(), 0.01, True)
    np.testing.assert_allclose(tables, expected, atol=3e-6)
    assert np.abs(expected - undamped).max() > 0.01


@pytest.mark.parametrize("bag", [1, 4])
def test_column_shards_match_numpy_and_damp_hubs(native, bag):
    tables, samples, negatives = problem(7, bag)
    expected = tables.astype(np.float64)
    expected_loss = reference_batch(*expected, samples, negatives, 0.05, limit=6)
    shards = [np.ascontiguousarray(part) for part in np.split(tables, [16], axis=2)]
    batches = [native.Batch(shard.shape[2], 7, len(samples), 6) for shard in shards]
    partial = np.empty((2, 3, 8, GROUP), np.float32)
    for batch, shard, out in zip(batches, shards, partial, strict=True):
        batch.score(*shard, samples, negatives.ravel(), out)
    total = partial.sum(axis=0)
    assert native.to_coefficients(total, len(samples), 0.05) == pytest.approx(expected_loss, rel=1e-5)
    for batch in batches:
        batch.apply(total)
    np.testing.assert_allclose(np.concatenate(shards, axis=2), expected, atol=3e-6)


def test_large_scores_are_not_skipped(native):
    scores = np.tile(np.linspace(-200, 200, GROUP, dtype=np.float32), (1, 2, 1))
    x = scores[0, 0].astype(np.float64) - 14
    loss = native.to_coefficients(scores, GROUP, 1.0, -14)
    np.testing.assert_allclose(scores[0], [1 - expit(x), -expit(x)], atol=1e-6)
    assert loss == pytest.approx((np.logaddexp(0, x) + np.logaddexp(0, -x)).sum(), rel=1e-6)


def test_a_nan_reaches_the_loss(native):
    assert np.isnan(native.to_coefficients(np.full((1, 2, GROUP), np.nan, np.float32), GROUP, 1.0))


def test_draws_follow_the_weights_and_never_a_zero(native):
    weights = np.array([0, 1, 2, 0, 5, 0.01, 30, 0])
    alias, drawn = np.empty((8, 2), np.uint32), np.empty(400_000, np.int32)
    native.build_alias(weights, alias)
    native.draw_indices(alias, 7, drawn)
    expected = weights / weights.sum() * len(drawn)
    assert (np.abs(np.bincount(drawn, minlength=8) - expected) <= 4 * np.sqrt(expected)).all()


def test_offsets_past_two_to_the_31_reach_their_edges_and_rows(native, tmp_path):
    edges = np.memmap(tmp_path / "edges", np.int32, "w+", shape=(2**31 + 10, 2))  # Sparse: only a page is touched.
    edges[2**31 + 5] = 3, 4
    out = np.empty((2, 2), np.int32)
    native.draw_edges(edges, None, np.array([2**31 + 5]), np.array([2**31 + 6]), np.array([2]), 1, out)
    assert out.tolist() == [[3, 4], [3, 4]]
    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(2**27 + 2, 16))
    last = len(table) - 1
    table[last] = 1
    native.Batch(16, 1, GROUP, 32).train(
        table, table, np.array([[last, last - 1]], np.int32), np.zeros(1, np.int32), 1, False
    )
    assert table[last - 1].tolist() == [0.5] * 16


@pytest.mark.skipif(not os.environ.get("MPI_PS_BOUNDS_CHECK"), reason="needs the build with bounds checks")
def test_the_checked_build_refuses_an_index_out_of_bounds(native):
    with pytest.raises(IndexError):
        native.hash_names(np.zeros(4, np.uint8), np.array([[9, 10]]), 1)


def test_distinct_rows_of_a_huge_batch_get_their_whole_update(native):
    count, k = 65536, 20
    source, target = np.ones((count, 16), np.float32), np.zeros((count + count // GROUP * k, 16), np.float32)
    samples = np.arange(count, dtype=np.int32).repeat(2).reshape(-1, 2)
    negatives = np.arange(count, len(target), dtype=np.int32)
    batch, scores = native.Batch(16, k, count, 32), np.empty((count // GROUP, k + 1, GROUP), np.float32)
    batch.score(source, target, samples, negatives, scores)
    native.to_coefficients(scores, count, 1.0)
    batch.apply(scores)
    np.testing.assert_allclose(target[:, 0], [0.5] * count + [-0.5 * GROUP] * len(negatives), rtol=1e-6)


@pytest.mark.parametrize("members", [1, 3])
@pytest.mark.parametrize("rows", [9, 2000], ids=["all rows contested", "few"])
def test_a_round_of_bags_of_any_length_adds_up_every_members_changes(native, members, rows):
    random, room = np.random.default_rng(rows), 40 * (members > 1)
    tables = random.normal(0, 0.4, (2, rows + members * room, 48)).astype(np.float32)
    words = random.integers(rows, size=(members, 40), dtype=np.int32)
    bags = np.sort(random.integers(40, size=(members, GROUP, 5), dtype=np.int32)) + np.int32([0, 1, 1, 1, 0])
    bags[..., 4] = random.integers(rows, size=(members, GROUP))
    before = tables[:, :rows].astype(np.float64)
    expected, expected_losses = before.copy(), []
    for own_words, own_bags in zip(words, bags, strict=True):
        samples, after = [[*own_words[a:b], *own_words[c:d], centre] for a, b, c, d, centre in own_bags], before.copy()
        expected_losses.append(reference_batch(*after, samples, [[5, 5]], 0.01))
        expected += after - before
    counters, copied = np.zeros((members, 16), np.int64), np.zeros((members, 2, room + 1, 2), np.int32)
    marks, only_row_5 = (
        np.zeros((2, members, 2, native.BAG_MARK_WORDS), np.uint64),
        rng.alias_table(np.eye(1, rows, 5)[0]),
    )
    batches = [native.Batch(48, 2, GROUP, 10**6) for _ in words]
    team = [
        native.BagRounds(native.Gate(counters, i, 0, 1), batches[i], tables, rows, marks, copied)
        for i in range(members)
    ]
    with ThreadPoolExecutor(members) as pool:
        losses = list(
            pool.map(lambda i: team[i].run(words[i], bags[i], only_row_5, 0, np.array([0.01]), False), range(members))
        )
    np.testing.assert_allclose(tables[:, :rows], expected, atol=3e-6)
    assert losses == pytest.approx(expected_losses, rel=1e-5)
