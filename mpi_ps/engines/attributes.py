"""Ties the vectors of a table to their ids' attributes, whichever engine trains the table.

A vector's direction is a bag of its attributes' rows, plus a part of its own. At fixed steps a ridge regression fits
the attributes' rows to the directions, and each own part then shrinks: a rare id's by much, and an untouched id's to
nothing. Between those steps the engine sees plain vectors, so attributes cost its steps no time and no traffic.
"""

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, unit_length
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.regression import TINY, DescribedTable, Regression, feature_piece
from mpi_ps.engines.wrappers import Wrapper

FITS = 24  # In a run.
ITERATIONS = 4  # In a fit, which starts from the one before it.
RIDGE = 3.0


def _fit_table(table: DescribedTable, weights: Array, pieces: list[Piece], worth: float, world: World) -> None:
    """Collective. Fits the features' rows, and turns each vector towards its bag. It keeps its length."""
    all_places = [np.flatnonzero(table.bag_of[as_slice(piece.rows)] >= 0) for piece in pieces]
    held = list(zip(pieces, all_places, strict=True))
    rows = np.concatenate([np.empty(0, int), *(piece.rows.start + places * piece.rows.step for piece, places in held)])
    vectors = np.concatenate([weights[:0], *(piece.data[places] for piece, places in held)])

    regression = Regression(table, rows, unit_length(vectors), world)
    regression.improve(weights, RIDGE, ITERATIONS)
    shares = regression.shares(worth)
    directions = unit_length((1 - shares) * regression.directions + shares * regression.predictions(weights))
    moves = directions.any(axis=1)
    if table.frozen is not None:
        moves &= table.frozen[rows] == 0
    vectors[moves] = (directions * np.linalg.norm(vectors, axis=1, keepdims=True))[moves]

    first = 0
    for piece, places in held:
        piece.data[places] = vectors[first : first + len(places)]
        first += len(places)


class AttributeEngine(Wrapper):
    def __init__(self, tables: list[DescribedTable], worth: float, inner: Engine, world: World) -> None:
        """An id's attributes weigh as much as `worth` links."""
        super().__init__(inner)
        self.tables = tables
        self.worth = worth
        self.world = world
        self.weights = [np.zeros((table.features, table.dim), np.float32) for table in tables]

    def pieces(self) -> list[Piece]:
        pieces = list(self.inner.pieces())
        for table, weights in zip(self.tables, self.weights, strict=True):
            pieces.append(feature_piece(table, weights, self.world))
        return pieces

    def _next_fit(self, step: int) -> int:
        """The first step after this one before which there is a fit. The last is the end of the run."""
        fits_done = step * FITS // self.total_steps
        return -(-(fits_done + 1) * self.total_steps // FITS)

    def run(self, steps: range, rate: Rate) -> Stats:
        stats = Stats()
        start = steps.start
        while start < steps.stop:
            fit_step = self._next_fit(start)
            stop = min(fit_step, steps.stop)
            stats += self.inner.run(range(start, stop), rate)
            if stop == fit_step:
                self._fit(stop, rate(stop - 1) / max(rate(0), rate(stop - 1), TINY))
            start = stop
        return stats

    def _fit(self, step: int, pace: float) -> None:
        """`pace` is the rate as a share of the first. Own parts shrink no faster than training can restore them."""
        self.inner.drain()
        pieces = self.inner.pieces()
        for table, weights in zip(self.tables, self.weights, strict=True):
            own_pieces = [piece for piece in pieces if piece.name == table.name]
            _fit_table(table, weights, own_pieces, pace * self.worth, self.world)
        self.world.barrier()  # Other ranks may read these rows in shared memory.
        self.inner.restored(step)
