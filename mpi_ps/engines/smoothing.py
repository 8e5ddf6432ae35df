"""Makes a graph's node vectors from those that an engine trains: with the nodes' features, and then smoothed.

The features' rows are regressed on the trained directions, and then made orthonormal. So the graph chooses which
mixtures of features count, and those keep the distances that they had. Each hop then multiplies by
D^-1/2 (A + I) D^-1/2, as in SGC (Wu et al. 2019). Rank r of n holds every n-th row of the result, from row r on.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, runs_from, starts_of, unit_length
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.bags import Bags, distinct_rows
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.regression import TINY, DescribedTable, Regression, feature_piece
from mpi_ps.engines.wrappers import Wrapper
from mpi_ps.kernels import native

SMOOTHED = "node"  # The name of the result's table.
RESTART = 0.05  # The share of a node's first vector in each hop, which keeps all nodes from becoming alike.
RIDGE = 10.0
ITERATIONS = 8
LEAST_EIGENVALUE = 1e-4  # As a share of the largest. Weaker mixtures of features are not raised to full size.
FETCHED_BYTES = 64 << 20  # Of neighbours' rows, that a rank asks for at a time.
SMOOTHED_COPIES = 4  # Of a rank's rows.


@dataclass
class Smoothing:
    table: str  # The one that is trained.
    rows: int
    dim: int
    hops: int
    graph: Prepared
    described: DescribedTable | None
    worth: float  # Features that explain half of the trained directions weigh as much as so many edges.


def _by_holder(rows: Array, ranks: int) -> dict[int, Array]:
    """For each rank that holds some of these rows, their places among them."""
    holders = rows % ranks
    order = np.argsort(holders, kind="stable")
    distinct, starts = np.unique(holders[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts[1:]), strict=False))


def _orthonormal(weights: Array) -> Array:
    """The nearest matrix with orthonormal columns."""
    values, directions = np.linalg.eigh(weights.T.astype(float) @ weights)
    scales = (values.clip(0) + LEAST_EIGENVALUE * values.max() + TINY) ** -0.5
    return (weights @ (directions * scales @ directions.T)).astype(np.float32)


class SmoothingEngine(Wrapper):
    def __init__(self, smoothing: Smoothing, inner: Engine, world: World) -> None:
        super().__init__(inner)
        self.smoothing = smoothing
        self.world = world
        self.rows = range(world.rank, smoothing.rows, world.size)
        self.vectors = np.zeros((len(self.rows), smoothing.dim), np.float32)
        features = smoothing.described.features if smoothing.described else 0
        self.feature_rows = np.zeros((features, smoothing.dim), np.float32)
        self.is_current = False

        offsets = smoothing.graph["offsets"]
        rows = np.array(self.rows, np.int64)
        self.first_arcs = offsets.take(rows, mode="clip")  # A node that the graph lacks has no arcs.
        self.arc_counts = offsets.take(rows + 1, mode="clip") - self.first_arcs

    def pieces(self) -> list[Piece]:
        shape = (self.smoothing.rows, self.smoothing.dim)
        pieces = [*self.inner.pieces(), Piece(SMOOTHED, shape, self.rows, self.vectors)]
        if self.smoothing.described:
            pieces.append(feature_piece(self.smoothing.described, self.feature_rows, self.world))
        return pieces

    def run(self, steps: range, rate: Rate) -> Stats:
        self.is_current = False
        return self.inner.run(steps, rate)

    def restored(self, step: int) -> None:
        self.is_current = False
        self.inner.restored(step)

    def drain(self) -> None:
        self.inner.drain()
        if self.is_current:
            return
        first = self._centred(self._trained_directions())
        if self.smoothing.described:
            self._add_features(first, self.smoothing.described)
        # The hops are means over a node and its neighbours. Only the lengths differ from those of SGC.
        first /= np.sqrt(1 + self.arc_counts)[:, None]
        own_shares = (1 / (1 + self.arc_counts)).astype(np.float32)[:, None]
        self.vectors[:] = first
        for _ in range(self.smoothing.hops):
            means = own_shares * self.vectors + (1 - own_shares) * self._means_of_neighbours()
            self.vectors[:] = RESTART * first + (1 - RESTART) * means
        self.vectors[:] = unit_length(self.vectors)
        self.is_current = True

    def _centred(self, directions: Array) -> Array:
        """Collective. Smoothing would leave little but what all nodes share."""
        total = sum_pairwise(self.world, directions.sum(axis=0, dtype=float))
        return unit_length(directions - (total / self.smoothing.rows).astype(np.float32))

    def _add_features(self, directions: Array, table: DescribedTable) -> None:
        """Collective. They count by how well they foretell the directions, so useless ones do no harm."""
        places = np.flatnonzero(table.bag_of[as_slice(self.rows)] >= 0)
        regression = Regression(table, self.rows.start + places * self.rows.step, directions[places], self.world)
        weights = np.zeros_like(self.feature_rows)
        odds = regression.foretold_odds(weights, RIDGE, ITERATIONS)
        regression.improve(weights, RIDGE, ITERATIONS)
        weights[0] = 0  # Every node has that feature.
        self.feature_rows[:] = _orthonormal(weights)

        # A few features span only some of the directions, and a node keeps what it has in the others.
        trained = directions[places]
        spanned = trained @ (self.feature_rows.T @ self.feature_rows)
        is_untrained = regression.links == 0
        spanned = np.where(is_untrained, trained, spanned)
        described = unit_length(regression.predictions(self.feature_rows)) * np.linalg.norm(spanned, axis=1)[:, None]
        shares = regression.shares(self.smoothing.worth * odds**2) * described.any(axis=1, keepdims=True)
        directions[places] = unit_length(trained + shares * (described - spanned))

    def _trained_directions(self) -> Array:
        """Collective. Brings this rank's rows from the ranks that train them."""
        outgoing: dict[int, list[tuple[Array, Array]]] = {}
        for piece in self.inner.pieces():
            if piece.name == self.smoothing.table and not piece.copy:
                rows = np.array(piece.rows, np.int64)
                for holder, places in _by_holder(rows, self.world.size).items():
                    outgoing.setdefault(holder, []).append((rows[places], unit_length(piece.data[places])))
        directions = np.empty_like(self.vectors)
        for parts in self.world.deliver(outgoing).values():
            for rows, values in parts:
                directions[rows // self.world.size] = values
        return directions

    def _fetch(self, rows: Array) -> Array:
        """Collective. Any rows of the result so far."""
        world = self.world
        places = _by_holder(rows, world.size)
        requests = world.deliver({holder: rows[own] // world.size for holder, own in places.items()})
        replies = world.deliver({asker: self.vectors[wanted] for asker, wanted in requests.items()})
        values = np.empty((len(rows), self.smoothing.dim), np.float32)
        for holder, reply in replies.items():
            values[places[holder]] = reply
        return values

    def _parts(self) -> Iterator[slice]:
        """Collective. Cuts this rank's rows by their arcs, into as many parts as every other rank does."""
        ends = starts_of(self.arc_counts)
        row_bytes = self.vectors.itemsize * self.smoothing.dim
        count = max(self.world.allgather(1 + int(ends[-1]) * row_bytes // FETCHED_BYTES))
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)[:-1]).tolist()
        return map(slice, cuts, [*cuts[1:], len(self.rows)])

    def _means_of_neighbours(self) -> Array:
        """Collective. They are weighted as the arcs are."""
        graph = self.smoothing.graph
        means = np.empty_like(self.vectors)
        for part in self._parts():
            counts = self.arc_counts[part]
            arcs = runs_from(self.first_arcs[part], counts)
            weights = graph["weights"][arcs] if "weights" in graph else np.ones(len(arcs))
            sources = np.arange(len(counts)).repeat(counts)
            shares = weights / np.bincount(sources, weights)[sources]
            neighbours, places = distinct_rows(graph["targets"][arcs])
            bags = Bags.of_one_field(starts_of(counts), places, shares.astype(np.float32))
            means[part] = native.sum_bags(self._fetch(neighbours), bags)
        return means
