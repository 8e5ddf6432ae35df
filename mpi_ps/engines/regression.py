"""Fits rows for the features of some attributes, so that each id's bag of them comes near to its vector.

It is a ridge regression by conjugate gradients. Each rank has some of the ids, and all the features' rows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.attributes.features import FeatureBags
from mpi_ps.kernels import native

HALF_TRUST = 2  # A vector with so many links counts half.
HELD_OUT_EVERY = 7
TINY = 1e-30
# The copies that a fit makes, of the features' rows and of a rank's vectors.
FEATURE_COPIES = 8
VECTOR_COPIES = 5


def attribute_table(table: str) -> str:
    """The name of the features' rows in a checkpoint."""
    return f"{table}_attribute"


@dataclass
class DescribedTable:
    """A table of vectors whose ids have attributes."""

    name: str
    features: int
    dim: int
    bags: FeatureBags
    bag_of: Array  # For each row of the table, its row of `bags`, or -1.
    links: Callable[[Array], Array]  # How many pairs or edges some rows have.
    frozen: Array | None

    @property
    def saved_bytes(self) -> int:
        return 4 * self.dim * self.features

    def working_bytes(self, ranks: int) -> int:
        """Of a fit, on one rank."""
        return FEATURE_COPIES * self.saved_bytes + VECTOR_COPIES * 4 * self.dim * len(self.bag_of) // ranks


def feature_piece(table: DescribedTable, weights: Array, world: World) -> Piece:
    """Rank 0 saves the features' rows for all."""
    return Piece(attribute_table(table.name), weights.shape, range(len(weights)), weights, copy=world.rank > 0)


def _column_dots(first: Array, second: Array) -> Array:
    return np.einsum("ij,ij->j", first, second, dtype=np.float64)


class Regression:
    def __init__(self, table: DescribedTable, rows: Array, directions: Array, world: World) -> None:
        """`rows` are this rank's, and all have attributes."""
        self.table = table
        self.directions = directions
        self.world = world
        self.bags = table.bags.take(table.bag_of[rows])
        self.links = table.links(rows).astype(np.float32)[:, None]
        self.trust = self.links / (self.links + HALF_TRUST)
        self.is_held_out = rows[:, None] % HELD_OUT_EVERY == 0

    def predictions(self, weights: Array) -> Array:
        return native.sum_bags(weights, self.bags)

    def shares(self, worth: float) -> Array:
        """Of attributes that weigh as much as so many links, in each vector."""
        return np.where(self.links > 0, worth / (worth + self.links + TINY), 1)

    def _to_features(self, values: Array) -> Array:
        """Collective. For each feature, the trusted sum of the values of all the rows that have it."""
        sums = np.empty((self.table.features, self.table.dim), np.float32)
        native.spread_bags(sums, self.bags, self.trust * values)
        return sum_pairwise(self.world, sums)

    def _diagonal(self) -> Array:
        """Collective. Of the normal equations without their ridge."""
        bags = self.bags
        squares = self.trust[:, 0].repeat(np.diff(bags.offsets)) * bags.weights**2
        sums = np.bincount(bags.places, squares, self.table.features).astype(np.float32)
        return sum_pairwise(self.world, sums)[:, None]

    def improve(self, weights: Array, ridge: float, iterations: int) -> None:
        """Collective. Changes the features' rows in place, each coordinate for itself."""
        diagonal = ridge + self._diagonal()
        residual = self._to_features(self.directions - self.predictions(weights)) - ridge * weights
        heading = residual / diagonal
        size = _column_dots(residual, heading)
        for _ in range(iterations):
            effect = self._to_features(self.predictions(heading)) + ridge * heading
            stride = (size / (_column_dots(heading, effect) + TINY)).astype(np.float32)
            weights += stride * heading
            residual -= stride * effect
            scaled = residual / diagonal
            last_size = size
            size = _column_dots(residual, scaled)
            heading = scaled + (size / (last_size + TINY)).astype(np.float32) * heading

    def foretold_odds(self, weights: Array, ridge: float, iterations: int) -> float:
        """Collective. Fits without some rows. Returns their squares that the features explain, over the others."""
        all_trust = self.trust
        self.trust = all_trust * ~self.is_held_out
        self.improve(weights, ridge, iterations)
        self.trust = all_trust
        parts = [self.directions, self.directions - self.predictions(weights)]
        squares = np.array([_column_dots(all_trust * self.is_held_out * part, part).sum() for part in parts])
        total, unexplained = sum_pairwise(self.world, squares).tolist()
        return max(0.0, total / (unexplained + TINY) - 1)
