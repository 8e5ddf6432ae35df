from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support import prepared_corpus

from mpi_ps.base import rng
from mpi_ps.engines.embedding.samples.windows import Epochs, WindowSamples
from mpi_ps.kernels import native


def test_windows_have_uniform_widths_stop_at_line_ends_and_do_not_depend_on_the_split(tmp_path):
    (tmp_path / "t").write_text("a b c d\n" * 3000)
    corpus = prepared_corpus(tmp_path, "t")
    pairs, bags = (WindowSamples(Epochs(corpus, 2), corpus["counts"], 0, 3, bag, 100, 0) for bag in (False, True))
    whole = pairs.between(0, pairs.length)
    shares = [pairs.for_worker(SimpleNamespace(rank=rank, size=7))(0, pairs.length) for rank in range(7)]
    np.testing.assert_array_equal(np.concatenate(shares), whole)
    counts = Counter(map(tuple, whole.tolist()))
    assert counts == {
        (a, b): pytest.approx(2000 * (4 - abs(a - b)), rel=0.06) for a in range(4) for b in range(4) if a != b
    }
    assert Counter((a, row[-1]) for row in bags.between(0, bags.length).tolist() for a in row[:-1] if a >= 0) == counts
    stretches = [bags.bags_between(start, stop) for start, stop in [(0, 1002), (1002, bags.length)]]
    assert counts == Counter(
        (member, centre)
        for members, own in stretches
        for a, b, c, d, centre in own.tolist()
        for member in [*members[a:b], *members[c:d]]
    )


def test_subsampling_keeps_words_by_the_formula_and_drops_rare_ones(tmp_path):
    (tmp_path / "t").write_text("a a a a a a a a a b " * 5000 + "rare")
    corpus = prepared_corpus(tmp_path, "t")
    samples = WindowSamples(Epochs(corpus, 1), corpus["counts"][:2], 0.01, 1, True, 100, 0)
    expected = [count * (np.sqrt(share / 0.01) + 1) * 0.01 / share for count, share in [(45_000, 0.9), (5000, 0.1)]]
    assert np.bincount(samples.between(0, samples.length)[:, -1]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.1, 2), (4, 0.25)])
def test_walks_follow_node2vecs_weights_and_end_at_sinks(weighted, p, q):
    # From 0 the walk goes to 1 or 2. From 1 it can go back, to 2 (a neighbour of 0), or to the sink 3.
    offsets, targets = np.array([0, 2, 5, 6, 6]), np.array([1, 2, 0, 2, 3, 0], np.int32)
    weights, alias = np.array([1, 1, 1, 2, 3, 1] if weighted else [1] * 6, np.float32), np.empty((6, 2), np.uint32)
    native.build_row_aliases(offsets, weights, alias)
    walks = np.empty((100_000, 5), np.int32)
    native.walk(
        offsets, targets, alias if weighted else None, np.zeros(len(walks), np.int64), 0, p, q, rng.key(1), walks
    )
    expected, third = weights[2:5] / [p, 1, q], walks[walks[:, 1] == 1, 2]
    assert np.bincount(third)[[0, 2, 3]] / len(third) == pytest.approx(expected / expected.sum(), abs=0.01)
    assert (walks[walks[:, 2] == 3, 3] == -1).all() and (walks[:, 4] == -1).all()


@pytest.mark.parametrize(("ranks", "window"), [(2, 2), (3, 30)])
def test_each_rank_finds_its_own_pairs_and_together_they_find_all(topics, tmp_path, ranks, window):
    (tmp_path / "t").write_text(topics.read_text()[:9000].replace("\na", " a") + "\nalone\n\n")
    corpus = prepared_corpus(tmp_path, "t")
    samples = WindowSamples(Epochs(corpus, 2), corpus["counts"][:300], 0.001, window, False, 100, 0)
    found = Counter(
        (source * ranks + rank, target * 2 * ranks + block)
        for rank in range(ranks)
        for block, pairs in enumerate(samples.pairs_between(77, samples.length, rank, (ranks, 2 * ranks)))
        for source, target in pairs.tolist()
    )
    assert found == Counter(map(tuple, samples.between(77, samples.length).tolist()))
