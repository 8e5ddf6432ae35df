from collections import Counter
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from support import prepared_corpus

from mpi_ps.base import rng
from mpi_ps.engines.embedding.samples.streams import Epochs
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.kernels import native


def samples_of(corpus, epochs, window, threshold=0, bags=False, vocabulary=None):
    counts = corpus["counts"][:vocabulary]
    return WindowSamples(Epochs(corpus, epochs), counts, threshold, window, bags, batch=100, seed=0)


def count_pairs(pairs):
    return Counter(map(tuple, pairs.tolist()))


def test_windows_have_uniform_widths_stop_at_line_ends_and_do_not_depend_on_the_split(tmp_path):
    (tmp_path / "t").write_text("a b c d\n" * 3000)
    corpus = prepared_corpus(tmp_path, "t")
    skipgram = samples_of(corpus, epochs=2, window=3)
    cbow = samples_of(corpus, epochs=2, window=3, bags=True)
    length = skipgram.length

    pairs = skipgram.between(0, length)
    counts = count_pairs(pairs)
    expected = {(a, b): 2000 * (4 - abs(a - b)) for a, b in permutations(range(4), 2)}
    assert counts == pytest.approx(expected, rel=0.06)

    shares = []
    for rank in range(7):
        draw = skipgram.for_worker(SimpleNamespace(rank=rank, size=7))
        shares.append(draw(0, length))
    np.testing.assert_array_equal(np.concatenate(shares), pairs)

    in_padded_bags = Counter()
    for *sources, centre in cbow.between(0, length).tolist():
        in_padded_bags.update((source, centre) for source in sources if source >= 0)
    assert in_padded_bags == counts

    in_bags = Counter()
    for start, stop in [(0, 1002), (1002, length)]:
        sources, bags = cbow.bags_between(start, stop)
        for left_start, left_stop, right_start, right_stop, centre in bags.tolist():
            in_bags.update((source, centre) for source in sources[left_start:left_stop])
            in_bags.update((source, centre) for source in sources[right_start:right_stop])
    assert in_bags == counts


def test_subsampling_keeps_words_by_the_formula_and_drops_rare_ones(tmp_path):
    (tmp_path / "t").write_text("a a a a a a a a a b " * 5000 + "rare")
    corpus = prepared_corpus(tmp_path, "t")
    threshold = 0.01
    samples = samples_of(corpus, epochs=1, window=1, threshold=threshold, bags=True, vocabulary=2)
    counts = np.array([45_000, 5000])
    shares = counts / counts.sum()
    chances = (np.sqrt(shares / threshold) + 1) * threshold / shares
    centres = samples.between(0, samples.length)[:, -1]
    assert np.bincount(centres) == pytest.approx(counts * chances, rel=0.05)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.1, 2), (4, 0.25)])
def test_walks_follow_node2vecs_weights_and_end_at_sinks(weighted, p, q):
    # From 0 the walk goes to 1 or 2. From 1 it can go back, to 2 (a neighbour of 0), or to the sink 3.
    offsets = np.array([0, 2, 5, 6, 6])
    targets = np.array([1, 2, 0, 2, 3, 0], np.int32)
    weights = np.ones(6, np.float32)
    alias = None
    if weighted:
        weights = np.array([1, 1, 1, 2, 3, 1], np.float32)
        alias = np.empty((6, 2), np.uint32)
        native.build_row_aliases(offsets, weights, alias)
    walks = np.empty((100_000, 5), np.int32)
    first_nodes = np.zeros(len(walks), np.int64)
    native.walk(offsets, targets, alias, first_nodes, 0, p, q, rng.key(1), walks)

    after_node_1 = walks[walks[:, 1] == 1, 2]
    shares = np.bincount(after_node_1)[[0, 2, 3]] / len(after_node_1)
    expected = weights[2:5] / [p, 1, q]
    assert shares == pytest.approx(expected / expected.sum(), abs=0.01)
    after_sink = walks[walks[:, 2] == 3, 3]
    assert (after_sink == -1).all()
    assert (walks[:, 4] == -1).all()


@pytest.mark.parametrize(("ranks", "window"), [(2, 2), (3, 30)])
def test_each_rank_finds_the_pairs_of_its_block_and_together_they_find_all(topics, tmp_path, ranks, window):
    text = topics.read_text()[:9000].replace("\na", " a")
    (tmp_path / "t").write_text(text + "\nalone\n\n")
    corpus = prepared_corpus(tmp_path, "t")
    samples = samples_of(corpus, epochs=2, window=window, threshold=0.001, vocabulary=300)
    block_counts = (ranks, 2 * ranks)
    found = Counter()
    for rank in range(ranks):
        by_target = samples.pairs_between(77, samples.length, rank, block_counts)
        for target_block, places in enumerate(by_target):
            found += count_pairs(places * block_counts + (rank, target_block))
    assert found == count_pairs(samples.between(77, samples.length))
