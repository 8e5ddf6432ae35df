"""Engines whose model is scored on the ranks that train it."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Dataset
from mpi_ps.engines.contract import Engine
from mpi_ps.models.scores import Sums, means


def shares_to_score(data: Dataset, worker: int, workers: int) -> Iterator[Array]:
    """One worker's examples in each round. All workers have equally many rounds, so a share may be empty."""
    round_size = data.evaluation_batch * workers
    for start in range(0, len(data), round_size):
        share = even_part(min(round_size, len(data) - start), worker, workers)
        yield np.arange(start + share.start, start + share.stop)


class ScoringEngine(Engine):
    world: World

    def score(self, data: Dataset) -> Sums:
        """This rank's sums over its share of the examples."""
        raise NotImplementedError

    def evaluate(self, data: Dataset, undefined_too: bool = False) -> dict[str, float]:
        """Every example counts once, however the workers divide them."""
        everyones = self.world.gather(self.score(data))
        return self.world.broadcast(means(everyones, undefined_too) if everyones else {})
