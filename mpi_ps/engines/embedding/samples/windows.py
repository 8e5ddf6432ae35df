"""The samples of word2vec and of walks: windows over a stream of tokens, made as they are needed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, even_part, starts_of
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.embedding.rounds import Cell, Layout
from mpi_ps.engines.embedding.samples.contract import SampleCost
from mpi_ps.engines.embedding.samples.passes import CELL_SAMPLES, MIN_PASSES, fewest_passes, samples_per_row
from mpi_ps.engines.embedding.samples.routing import WHOLE_TABLES, route, sort_into_bins
from mpi_ps.engines.embedding.samples.streams import TokenStream
from mpi_ps.engines.embedding.sizes import PAIR_BYTES, ROW_NUMBER_BYTES, groups_of
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native

# The pairs that a rank holds for a pass.
LONE_PASS_PAIRS = 1 << 18  # If it is the only rank. So few stay in the cache.
LEAST_PASS_PAIRS = 1 << 20
MOST_PASS_PAIRS = 1 << 22

MOST_SCANNING = 4  # So few ranks each scan all tokens for their pairs, which costs less than sending pairs.
ROUTING_COPIES = 4  # A routed pair is made, sorted by rank, received, and sorted by cell.
BYTES_PER_SCANNED_TOKEN = 24

# Subsampling drops tokens, so a window reaches further into the stream than its width. The margin that is read around
# a stretch is expected to hold so many windows of kept tokens, and so all but surely holds one.
MARGIN_WINDOWS = 8
MAX_MARGIN = 1 << 20

ALWAYS_KEPT = 2**32 - 1  # The kernel takes a chance as a share of this.
LEAST_SHARE = 1e-300  # Of the tokens, for a row that has none.
FIRST_SEARCH_TOKENS = 1024  # The search for any sample starts with so many, and then doubles them.


def keep_chances(counts: Array, threshold: float) -> Array:
    """For each row, the chance that word2vec's subsampling keeps a token of it."""
    if not threshold:
        return np.ones(len(counts))
    share = np.maximum(counts / counts.sum(), LEAST_SHARE)
    return np.minimum(1, (np.sqrt(share / threshold) + 1) * threshold / share)


@dataclass
class _KeptTokens:
    """What subsampling keeps of a stretch of the stream, and of the margins around it."""

    tokens: Array
    places: Array  # In the stream.
    start: int  # The stretch itself is tokens[start:stop].
    stop: int


class WindowSamples:
    one_pass_per_step = False  # Whether each step is one pass. Then `length` must be whole steps.

    def __init__(
        self, stream: TokenStream, counts: Array, threshold: float, window: int, bags: bool, batch: int, seed: int
    ) -> None:
        """`counts` are those of the vocabulary. Tokens of later rows are dropped."""
        self.stream = stream
        self.window = window
        self.bags = bags
        self.seed = seed
        self.length = stream.length
        self.batch = batch
        self.rows = len(counts)

        chances = keep_chances(counts, threshold)
        thinned_rows = np.flatnonzero(chances < 1).max(initial=-1) + 1
        listed_chances = np.append(chances[:thinned_rows], 1)  # All later rows share the last entry.
        self.keep_limits = (listed_chances * ALWAYS_KEPT).astype(np.uint32)

        kept_share = float(chances @ counts / counts.sum())
        samples_per_kept_token = 1 if bags else window + 1  # A window reaches (window + 1) / 2 each way on average.
        self.samples_per_token = kept_share * samples_per_kept_token
        self.margin = min(math.ceil(MARGIN_WINDOWS * window / kept_share), MAX_MARGIN)

    def share_on(self, team: Team) -> None:
        self.stream.share_on(team)

    def _subsample(self, start: int, stop: int) -> _KeptTokens:
        first = max(0, start - self.margin)
        last = min(self.length, stop + self.margin)
        key = rng.key(self.seed, "subsample")
        tokens, places = native.subsample(self.stream.tokens(first, last), self.rows, self.keep_limits, key, first)
        kept_start, kept_stop = np.searchsorted(places, [start, stop]).tolist()
        return _KeptTokens(tokens, places, kept_start, kept_stop)

    def words_between(self, start: int, stop: int) -> Array:
        """The rows that the samples of a stretch can have."""
        tokens = self._subsample(start, stop).tokens
        words = tokens[tokens >= 0]
        return np.flatnonzero(np.bincount(words))

    def bags_between(self, start: int, stop: int) -> tuple[Array, Array]:
        """The source rows, and for each bag the two ranges of them that it has, and its target."""
        kept = self._subsample(start, stop)
        key = rng.key(self.seed, "width")
        return native.window_bags(kept.tokens, kept.places, kept.start, kept.stop, self.window, key)

    def pairs_between(
        self, start: int, stop: int, source_block: int = 0, block_counts: tuple[int, int] = WHOLE_TABLES
    ) -> list[Array]:
        """By target block, the pairs whose source is in this block. They are places in their blocks."""
        kept = self._subsample(start, stop)
        key = rng.key(self.seed, "width")
        return native.window_pairs(
            kept.tokens, kept.places, kept.start, kept.stop, self.window, key, source_block, *block_counts
        )

    def between(self, start: int, stop: int) -> Array:
        """The samples whose centres are these tokens."""
        if not self.bags:
            return self.pairs_between(start, stop)[0]
        sources, bags = self.bags_between(start, stop)
        samples = native.pad_bags(sources, bags, 2 * self.window)
        # A group shares its negatives, so it takes one bag from each of several far-apart stretches.
        places = np.arange(groups_of(len(samples)) * native.GROUP_SIZE)
        stretches = places.reshape(native.GROUP_SIZE, -1)
        order = stretches.T.ravel()
        return samples.take(order[order < len(samples)], axis=0)

    def require_some(self) -> None:
        start = 0
        while start < self.length:
            size = min(start + FIRST_SEARCH_TOKENS, MAX_MARGIN)
            stop = min(self.length, start + size)
            if len(self.between(start, stop)):
                return
            start = stop
        raise ConfigError(
            "the run would train nothing, as no line keeps two tokens; raise model.sample or set it to 0, "
            "which keeps every token, or give longer lines"
        )

    def most_cells(self) -> int:
        passes = self.length // self.batch if self.one_pass_per_step else MIN_PASSES
        return int(self.length * self.samples_per_token) // (passes * CELL_SAMPLES)

    def passes(self, layout: Layout) -> int:
        """A rank holds all its pairs of a pass, so there must be enough passes to keep those few."""
        if self.one_pass_per_step:
            return self.length // self.batch
        if layout.ranks == 1:
            rank_pairs = LONE_PASS_PAIRS
        else:
            wanted = samples_per_row(layout, self.rows) * self.rows
            rank_pairs = min(MOST_PASS_PAIRS, max(LEAST_PASS_PAIRS, wanted))
        rank_pairs = max(rank_pairs, CELL_SAMPLES * layout.cells_per_rank)
        run_pairs = self.length * max(1, self.samples_per_token)  # Where tokens outnumber pairs, they take the memory.
        passes = math.ceil(run_pairs / (rank_pairs * layout.ranks))
        return max(fewest_passes(layout, self.rows), passes)

    def cost(self, layout: Layout) -> SampleCost:
        ranks = layout.ranks
        passes = self.passes(layout)
        sources = 2 * self.window if self.bags else 1
        sample_bytes = ROW_NUMBER_BYTES * (sources + 1)
        per_step = self.batch * self.samples_per_token

        pass_tokens = self.length / passes
        held_bytes = pass_tokens * self.samples_per_token / ranks * sample_bytes
        scanning_bytes = pass_tokens * BYTES_PER_SCANNED_TOKEN
        routed_share = 0.0
        if ranks > MOST_SCANNING:
            held_bytes *= ROUTING_COPIES
            scanning_bytes /= ranks
            routed_share = 1 - 1 / ranks
        return SampleCost(
            per_step=per_step,
            sample_bytes=sample_bytes,
            passes=passes,
            block_memory=int(held_bytes + scanning_bytes),
            worker_memory=int(per_step * sample_bytes / ranks),
            routed_share=routed_share,
        )

    def for_blocks(self, layout: Layout, world: World) -> "PairFeed":
        if layout.ranks > MOST_SCANNING:
            return RoutedFeed(self, layout, world)
        return PairFeed(self, layout, world.rank)

    def for_trial(self, layout: Layout) -> "PairFeed":
        return PairFeed(self, layout, rank=0)

    def for_worker(self, workers: World) -> Callable[[int, int], Array]:
        def draw(start: int, stop: int) -> Array:
            part = even_part(stop - start, workers.rank, workers.size)
            return self.between(start + part.start, start + part.stop)

        return draw


class PairFeed:
    """Holds a rank's pairs of one pass, which it picks from all of the pass's tokens."""

    def __init__(self, samples: WindowSamples, layout: Layout, rank: int) -> None:
        self.samples = samples
        self.layout = layout
        self.rank = rank
        self.passes = samples.passes(layout)
        self.pairs_by_target: list[Array] = []  # For each target block.

    def _collect(self, tokens: range) -> tuple[list[Array], int]:
        """This rank's pairs by target block, and the bytes that it sent."""
        pairs = self.samples.pairs_between(tokens.start, tokens.stop, self.rank, self.layout.block_counts)
        return pairs, 0

    def open(self, pass_: int) -> int:
        self.pairs_by_target.clear()  # First, so that two passes never take memory at once.
        tokens = even_part(self.samples.length, pass_, self.passes)
        self.pairs_by_target, bytes_sent = self._collect(tokens)
        for target_block, pairs in enumerate(self.pairs_by_target):
            # Neighbouring pairs have the same words, and would share their negatives too.
            key = rng.key(self.samples.seed, "order", pass_, self.rank, target_block)
            native.shuffle_pairs(pairs, key)
        return bytes_sent

    def draw(self, pass_: int, cell: Cell, start: float, stop: float) -> Array:
        _, target_block = cell
        pairs = self.pairs_by_target[target_block]
        return pairs[int(start * len(pairs)) : int(stop * len(pairs))]


class RoutedFeed(PairFeed):
    """Each rank makes the pairs of its stretch of a pass, and sends each to the rank that holds its source."""

    def __init__(self, samples: WindowSamples, layout: Layout, world: World) -> None:
        super().__init__(samples, layout, world.rank)
        self.world = world
        self.make_pairs = samples.for_worker(world)

    def _collect(self, tokens: range) -> tuple[list[Array], int]:
        layout = self.layout
        pairs = self.make_pairs(tokens.start, tokens.stop)
        pairs, _, pairs_sent = route(self.world, pairs, None, layout.rank_keys(pairs))
        keys = layout.cell_keys(pairs)
        pairs, _, sizes = sort_into_bins(pairs, None, keys, layout.cells_per_rank, layout.block_counts)
        by_target = [pairs[start:stop] for start, stop in pairwise(starts_of(sizes).tolist())]
        return by_target, PAIR_BYTES * pairs_sent
