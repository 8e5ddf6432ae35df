"""The samples of word2vec and of walks: windows over a stream of tokens, made as they are needed."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, even_part, starts_of
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import shuffled
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.rounds import Layout
from mpi_ps.engines.embedding.samples.edges import CELL_SAMPLES, MIN_PASSES, pace
from mpi_ps.engines.embedding.samples.routing import route, sort_into_bins
from mpi_ps.engines.embedding.task import SampleCost, groups_of
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native

LONE_PASS_PAIRS = 1 << 18  # They stay in the cache.
PASS_PAIRS = (1 << 20, 1 << 22)  # The least and the most that one of several ranks holds for a pass.
MOST_SCANNING = 4  # So few ranks each scan all tokens for their own pairs, which costs less than sending pairs.
MAX_MARGIN = 1 << 20


class TokenStream(Protocol):
    length: int

    def tokens(self, start: int, stop: int) -> Array:
        """Rows, with a negative number at each end of a line."""

    def share_on(self, team: Team) -> None: ...


class Epochs:
    """A corpus, again and again."""

    def __init__(self, corpus: Prepared, epochs: int) -> None:
        self.corpus, self.size = corpus, corpus.facts["tokens"]
        self.length = epochs * self.size

    def share_on(self, team: Team) -> None:
        """The ranks map one file."""

    def tokens(self, start: int, stop: int) -> Array:
        tokens = self.corpus["tokens"]
        return np.concatenate(
            [tokens[max(0, start - at) : stop - at] for at in range(start - start % self.size, stop, self.size)]
        )


class Walks:
    """Rounds of one walk from each node, in a random order. Walk n is a function of n alone, so none is stored."""

    def __init__(self, graph: Prepared, walks: int, length: int, p: float, q: float, seed: int) -> None:
        self.graph, self.nodes, self.width = graph, graph.facts["nodes"], length + 1
        self.length, self.bias, self.seed = walks * self.nodes * self.width, (p, q), seed
        self.offsets, self.targets = graph["offsets"], graph["targets"]
        self.alias: Array | None = None  # Until it is built, walks take no notice of weights.

    def share_on(self, team: Team) -> None:
        if "weights" in self.graph:
            arcs = self.graph.facts["arcs"]
            self.alias, own = team.zeros((arcs, 2), np.uint32), even_part(arcs, team.index, team.size)
            first, last = np.searchsorted(self.offsets, [own.start, own.stop])
            if last > first:
                native.build_row_aliases(self.offsets[first : last + 1], self.graph["weights"], self.alias)
            team.barrier()

    def tokens(self, start: int, stop: int) -> Array:
        first = start // self.width
        rounds, places = np.divmod(np.arange(first, -(-stop // self.width)), self.nodes)
        starts = np.concatenate(
            [shuffled(self.nodes, places[rounds == r], self.seed, "starts", r) for r in np.unique(rounds).tolist()]
        )
        walks = np.empty((len(starts), self.width), np.int32)
        native.walk(
            self.offsets, self.targets, self.alias, starts, first, *self.bias, rng.key(self.seed, "walks"), walks
        )
        return walks.ravel()[start - first * self.width : stop - first * self.width]


def keep_chances(counts: Array, threshold: float) -> Array:
    share = np.maximum(counts / counts.sum(), 1e-300)
    return np.minimum(1, (np.sqrt(share / threshold) + 1) * threshold / share) if threshold else np.ones(len(counts))


class WindowSamples:
    pass_a_step = False  # Then `length` must be whole steps.

    def __init__(
        self, stream: TokenStream, counts: Array, threshold: float, window: int, bags: bool, batch: int, seed: int
    ) -> None:
        """`counts` are those of the vocabulary; later rows in the stream are dropped."""
        self.stream, self.window, self.bags, self.seed = stream, window, bags, seed
        self.length, self.batch, self.rows = stream.length, batch, len(counts)
        chances = keep_chances(counts, threshold)
        thinned = np.flatnonzero(chances < 1).max(initial=-1) + 1  # All later rows share one entry.
        self.keep = (np.append(chances[:thinned], 1) * (2**32 - 1)).astype(np.uint32)
        kept = float(chances @ counts / counts.sum())
        self.per_token = kept * (1 if bags else window + 1)
        # Tokens that all but surely hold a window's worth that are kept.
        self.margin = min(math.ceil(8 * window / kept), MAX_MARGIN)

    def share_on(self, team: Team) -> None:
        self.stream.share_on(team)

    def _kept(self, start: int, stop: int) -> tuple[Array, Array, int, int, int]:
        """The tokens kept in and around a stretch, their places, the stretch's bounds among them, and the window."""
        first = max(0, start - self.margin)
        tokens = self.stream.tokens(first, min(self.length, stop + self.margin))
        tokens, places = native.subsample(tokens, self.rows, self.keep, rng.key(self.seed, "subsample"), first)
        low, high = np.searchsorted(places, [start, stop]).tolist()
        return tokens, places, low, high, self.window

    def words_between(self, start: int, stop: int) -> Array:
        """The rows that the samples of a stretch can have."""
        tokens = self._kept(start, stop)[0]
        return np.flatnonzero(np.bincount(tokens[tokens >= 0]))

    def bags_between(self, start: int, stop: int) -> tuple[Array, Array]:
        return native.window_bags(*self._kept(start, stop), rng.key(self.seed, "width"))

    def pairs_between(self, start: int, stop: int, block: int = 0, blocks: tuple[int, int] = (1, 1)) -> list[Array]:
        """By target block, the pairs with a source in this block. `blocks` counts those of sources and of targets."""
        return native.window_pairs(*self._kept(start, stop), rng.key(self.seed, "width"), block, *blocks)

    def between(self, start: int, stop: int) -> Array:
        """The samples whose centres are these tokens."""
        if not self.bags:
            return self.pairs_between(start, stop)[0]
        samples = native.pad_bags(*self.bags_between(start, stop), 2 * self.window)
        # A group shares its negatives, so it takes one window from each of several far-apart stretches.
        order = np.arange(groups_of(len(samples)) * native.GROUP_SIZE).reshape(native.GROUP_SIZE, -1).T.ravel()
        return samples.take(order[order < len(samples)], axis=0)

    def require_some(self) -> None:
        start = 0
        while start < self.length:
            stop = min(self.length, start + min(start + 1024, MAX_MARGIN))
            if len(self.between(start, stop)):
                return
            start = stop
        raise ConfigError(
            "the run would train nothing, as no line keeps two tokens; raise model.sample or set it to 0, "
            "which keeps every token, or give longer lines"
        )

    def for_worker(self, workers: World) -> Callable[[int, int], Array]:
        def draw(start: int, stop: int) -> Array:
            part = even_part(stop - start, workers.rank, workers.size)
            return self.between(start + part.start, start + part.stop)

        return draw

    def most_cells(self) -> int:
        fewest_passes = self.length // self.batch if self.pass_a_step else MIN_PASSES
        return int(self.length * self.per_token) // (fewest_passes * CELL_SAMPLES)

    def passes(self, layout: Layout) -> int:
        if self.pass_a_step:
            return self.length // self.batch
        fewest, per_row = pace(layout, self.rows)
        pairs = min(PASS_PAIRS[1], max(PASS_PAIRS[0], per_row * self.rows)) if layout.ranks > 1 else LONE_PASS_PAIRS
        pairs = max(pairs, CELL_SAMPLES * layout.cells_per_rank)
        return max(fewest, math.ceil(self.length * max(1, self.per_token) / (pairs * layout.ranks)))

    def cost(self, layout: Layout) -> SampleCost:
        size, passes, ranks = 4 * (2 * self.window + 1 if self.bags else 2), self.passes(layout), layout.ranks
        routed, tokens, per_step = ranks > MOST_SCANNING, self.length / passes, self.batch * self.per_token
        held = tokens * self.per_token / ranks * size * (4 if routed else 1) + tokens * 24 / (ranks if routed else 1)
        return SampleCost(per_step, size, passes, int(held), int(per_step * size / ranks), routed * (1 - 1 / ranks))

    def for_blocks(self, layout: Layout, world: World) -> "PairFeed":
        return RoutedFeed(self, layout, world) if layout.ranks > MOST_SCANNING else PairFeed(self, layout, world.rank)

    def for_trial(self, layout: Layout) -> "PairFeed":
        return PairFeed(self, layout, 0)


class PairFeed:
    """Holds a rank's pairs of one pass, which it picks from all of the pass's tokens."""

    def __init__(self, samples: WindowSamples, layout: Layout, rank: int) -> None:
        self.samples, self.layout, self.rank = samples, layout, rank
        self.passes = samples.passes(layout)
        self.cells: list[Array] = []

    def collect(self, tokens: range) -> tuple[list[Array], int]:
        """This rank's pairs by target block, and the bytes that it sent."""
        return self.samples.pairs_between(tokens.start, tokens.stop, self.rank, self.layout.blocks), 0

    def open(self, pass_: int) -> int:
        self.cells.clear()
        self.cells, sent = self.collect(even_part(self.samples.length, pass_, self.passes))
        for i, cell in enumerate(self.cells):
            # Neighbouring pairs have the same words, and would share their negatives too.
            native.shuffle_pairs(cell, rng.key(self.samples.seed, "order", pass_, self.rank, i))
        return sent

    def draw(self, pass_: int, cell: tuple[int, int], start: float, stop: float) -> Array:
        samples = self.cells[cell[1]]
        return samples[int(start * len(samples)) : int(stop * len(samples))]


class RoutedFeed(PairFeed):
    """Each rank makes the pairs of its stretch of a pass, and sends each to the rank that holds its source."""

    def __init__(self, samples: WindowSamples, layout: Layout, world: World) -> None:
        super().__init__(samples, layout, world.rank)
        self.world = world

    def collect(self, tokens: range) -> tuple[list[Array], int]:
        layout = self.layout
        pairs = self.samples.for_worker(self.world)(tokens.start, tokens.stop)
        pairs, _, sent = route(self.world, pairs, None, layout.rank_keys(pairs))
        pairs, _, sizes = sort_into_bins(pairs, None, layout.cell_keys(pairs), layout.cells_per_rank, layout.blocks)
        cells = [pairs[start:stop] for start, stop in pairwise(starts_of(sizes).tolist())]
        return cells, 8 * sent
