import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.special import expit

from mpi_ps import kernels
from mpi_ps.base import rng

GROUP = 16
COLUMNS = 48
SAMPLES = 41
GROUPS = 3  # The last one is not full.
TOUCH_LIMIT = 32


@pytest.fixture(params=kernels.SUPPORTED)
def native(request):
    return kernels.build_for(request.param)


def reference_batch(source, target, samples, negatives, rate, limit=np.inf):
    """Trains one batch from the values before it, in float64. Returns the loss."""
    tables = {"source": source, "target": target}
    changes = []
    loss = 0.0
    for i, sample in enumerate(samples):
        bag = [row for row in sample[:-1] if row >= 0]
        mean = source[bag].mean(axis=0)
        bag_change = 0
        for j, candidate in enumerate([sample[-1], *negatives[i // GROUP]]):
            table = "target" if candidate >= 0 else "source"
            row = candidate if candidate >= 0 else ~candidate
            label = 1 if j == 0 else 0
            score = mean @ tables[table][row]
            loss += np.logaddexp(0, -score if label else score)
            coefficient = rate * (label - expit(score))
            bag_change = bag_change + coefficient * tables[table][row]
            changes.append((table, row, coefficient * mean))
        changes += [("source", row, bag_change) for row in bag]

    touches = Counter((table, row) for table, row, _ in changes)
    for table, row, change in changes:
        tables[table][row] += change * min(1, limit / touches[table, row])
    return loss


def reference_groups(source, target, samples, negatives, rate, limit=np.inf):
    """Trains each group as one batch. Returns the loss."""
    loss = 0.0
    for i in range(GROUPS):
        group = samples[i * GROUP : (i + 1) * GROUP]
        loss += reference_batch(source, target, group, negatives[i:], rate, limit)
    return loss


def problem(k, bag, rows=23):
    """Two tables, samples with up to `bag` sources, and k negatives for each group."""
    random = np.random.default_rng(k)
    tables = random.normal(0, 0.4, (2, rows, COLUMNS)).astype(np.float32)
    samples = random.integers(rows, size=(SAMPLES, bag + 1), dtype=np.int32)
    sizes = random.integers(1, bag + 1, (SAMPLES, 1))
    samples[:, :bag][np.arange(bag) >= sizes] = -1
    negatives = random.integers(rows, size=(GROUPS, k), dtype=np.int32)
    return tables, samples, negatives


@pytest.mark.parametrize("k", [1, 5, 12])
@pytest.mark.parametrize("bag", [1, 4])
@pytest.mark.parametrize("one_table", [False, True])
def test_training_matches_numpy_group_by_group(native, k, bag, one_table):
    tables, samples, negatives = problem(k, bag)
    negatives[0, 0] = ~negatives[0, 0]
    target = 0 if one_table else 1
    expected = tables.astype(np.float64)
    expected_loss = reference_groups(expected[0], expected[target], samples, negatives, 0.01)
    kernel = native.SampleKernel(COLUMNS, k, GROUP, TOUCH_LIMIT)
    loss = kernel.train(tables[0], tables[target], samples, negatives.ravel(), 0.01, False)
    np.testing.assert_allclose(tables, expected, atol=3e-6)
    assert loss == pytest.approx(expected_loss, rel=1e-5)


@pytest.mark.parametrize("k", [1, 7])
@pytest.mark.parametrize("bag", [1, 4])
def test_damped_training_gives_a_hub_the_limits_worth_in_each_group(native, k, bag):
    tables, samples, negatives = problem(k, bag, rows=6)
    expected = tables.astype(np.float64)
    undamped = tables.astype(np.float64)
    reference_groups(*expected, samples, negatives, 0.01, limit=4)
    reference_groups(*undamped, samples, negatives, 0.01)
    kernel = native.SampleKernel(COLUMNS, k, GROUP, 4)
    kernel.train(*tables, samples, negatives.ravel(), 0.01, True)
    np.testing.assert_allclose(tables, expected, atol=3e-6)
    assert np.abs(expected - undamped).max() > 0.01


@pytest.mark.parametrize("bag", [1, 4])
def test_column_shards_match_numpy_and_damp_hubs(native, bag):
    k = 7
    limit = 6
    tables, samples, negatives = problem(k, bag)
    expected = tables.astype(np.float64)
    expected_loss = reference_batch(*expected, samples, negatives, 0.05, limit)

    shards = [np.ascontiguousarray(part) for part in np.split(tables, [16], axis=2)]
    shard_kernels = [native.SampleKernel(shard.shape[2], k, SAMPLES, limit) for shard in shards]
    partials = np.empty((len(shards), GROUPS, k + 1, GROUP), np.float32)
    for kernel, shard, out in zip(shard_kernels, shards, partials, strict=True):
        kernel.score(*shard, samples, negatives.ravel(), out)
    scores = partials.sum(axis=0)
    loss = native.to_coefficients(scores, SAMPLES, 0.05)
    for kernel in shard_kernels:
        kernel.apply(scores)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    np.testing.assert_allclose(np.concatenate(shards, axis=2), expected, atol=3e-6)


def test_large_scores_are_not_skipped(native):
    offset = -14
    scores = np.tile(np.linspace(-200, 200, GROUP, dtype=np.float32), (1, 2, 1))
    x = scores[0, 0].astype(np.float64) + offset
    loss = native.to_coefficients(scores, GROUP, 1.0, offset)
    np.testing.assert_allclose(scores[0], [1 - expit(x), -expit(x)], atol=1e-6)
    assert loss == pytest.approx((np.logaddexp(0, x) + np.logaddexp(0, -x)).sum(), rel=1e-6)


def test_a_nan_reaches_the_loss(native):
    scores = np.full((1, 2, GROUP), np.nan, np.float32)
    assert np.isnan(native.to_coefficients(scores, GROUP, 1.0))


def test_draws_follow_the_weights_and_never_a_zero(native):
    weights = np.array([0, 1, 2, 0, 5, 0.01, 30, 0])
    alias = np.empty((len(weights), 2), np.uint32)
    drawn = np.empty(400_000, np.int32)
    native.build_alias(weights, alias)
    native.draw_indices(alias, 7, drawn)
    counts = np.bincount(drawn, minlength=len(weights))
    expected = weights / weights.sum() * len(drawn)
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()


def test_offsets_past_two_to_the_31_reach_their_edges_and_rows(native, tmp_path):
    # The files are sparse: only a page or two of each is touched.
    edges = np.memmap(tmp_path / "edges", np.int32, "w+", shape=(2**31 + 10, 2))
    starts = np.array([2**31 + 5])
    edges[starts] = [3, 4]
    out = np.empty((2, 2), np.int32)
    native.draw_edges(edges, None, starts, starts + 1, np.array([2]), 1, out)
    assert out.tolist() == [[3, 4], [3, 4]]

    table = np.memmap(tmp_path / "table", np.float32, "w+", shape=(2**27 + 2, 16))
    last = len(table) - 1
    table[last] = 1
    samples = np.array([[last, last - 1]], np.int32)
    kernel = native.SampleKernel(16, 1, GROUP, TOUCH_LIMIT)
    kernel.train(table, table, samples, np.zeros(1, np.int32), 1, False)
    assert table[last - 1].tolist() == [0.5] * 16


@pytest.mark.skipif(not os.environ.get("MPI_PS_BOUNDS_CHECK"), reason="needs the build with bounds checks")
def test_the_checked_build_refuses_an_index_out_of_bounds(native):
    with pytest.raises(IndexError):
        native.hash_names(np.zeros(4, np.uint8), np.array([[9, 10]]), 1)


def test_distinct_rows_of_a_huge_batch_get_their_whole_update(native):
    count = 65536
    k = 20
    groups = count // GROUP
    source = np.ones((count, 16), np.float32)
    target = np.zeros((count + groups * k, 16), np.float32)
    samples = np.arange(count, dtype=np.int32).repeat(2).reshape(-1, 2)
    negatives = np.arange(count, len(target), dtype=np.int32)
    scores = np.empty((groups, k + 1, GROUP), np.float32)
    kernel = native.SampleKernel(16, k, count, TOUCH_LIMIT)
    kernel.score(source, target, samples, negatives, scores)
    native.to_coefficients(scores, count, 1.0)
    kernel.apply(scores)
    np.testing.assert_allclose(target[:count, 0], 0.5, rtol=1e-6)
    np.testing.assert_allclose(target[count:, 0], -0.5 * GROUP, rtol=1e-6)


def bags_as_samples(words, bags):
    return [
        [*words[start:hole_start], *words[hole_stop:stop], target]
        for start, hole_start, hole_stop, stop, target in bags
    ]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("rows", [9, 2000], ids=["all rows contested", "few"])
def test_a_round_of_bags_of_any_length_adds_up_every_members_changes(native, ranks, rows):
    length = 40
    negative = 5  # The only row that is drawn.
    capacity = length if ranks > 1 else 0
    random = np.random.default_rng(rows)
    tables = random.normal(0, 0.4, (2, rows + ranks * capacity, COLUMNS)).astype(np.float32)
    words = random.integers(rows, size=(ranks, length), dtype=np.int32)
    bags = np.sort(random.integers(length, size=(ranks, GROUP, 5), dtype=np.int32))
    bags[..., 1:4] += 1  # No bag is empty.
    bags[..., -1] = random.integers(rows, size=(ranks, GROUP))

    before = tables[:, :rows].astype(np.float64)
    expected = before.copy()
    expected_losses = []
    for rank in range(ranks):
        after = before.copy()
        samples = bags_as_samples(words[rank], bags[rank])
        expected_losses.append(reference_batch(*after, samples, [[negative, negative]], 0.01))
        expected += after - before

    counters = np.zeros((ranks, 16), np.int64)
    copied = np.zeros((ranks, 2, capacity + 1, 2), np.int32)
    marks = np.zeros((2, ranks, 2, native.BAG_MARK_WORDS), np.uint64)
    alias = rng.alias_table(np.eye(1, rows, negative)[0])
    team = []
    for rank in range(ranks):
        gate = native.Gate(counters, rank, 0, 1)
        kernel = native.SampleKernel(COLUMNS, 2, GROUP, 10**6)
        team.append(native.BagRounds(gate, kernel, tables, rows, marks, copied))

    def run(rank):
        return team[rank].run(words[rank], bags[rank], alias, 0, np.array([0.01]), False)

    with ThreadPoolExecutor(ranks) as pool:
        losses = list(pool.map(run, range(ranks)))
    np.testing.assert_allclose(tables[:, :rows], expected, atol=3e-6)
    assert losses == pytest.approx(expected_losses, rel=1e-5)
