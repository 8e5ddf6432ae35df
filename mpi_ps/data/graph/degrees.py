"""Adds up each node's degree from arcs that are already numbered and spread over the ranks."""

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.spill.runs import KEYS, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging

RECORD_BYTES = 64  # At the worst moment.


def _sums(nodes: Array, amounts: Array) -> tuple[Array, Array]:
    """The distinct nodes, and the sum of each one's amounts."""
    distinct, places = np.unique(nodes, return_inverse=True)
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, places, amounts)
    return distinct.astype(np.int64), sums


class DegreeSums:
    """The amounts are whole numbers, so the result does not depend on how the arcs were divided."""

    def __init__(self, staging: Staging) -> None:
        self.staging = staging
        self.runs: list[SortedRun] = []

    def add(self, nodes: Array, amounts: Array | None = None) -> None:
        """Without amounts, each node counts once."""
        distinct, sums = np.unique(nodes, return_counts=True) if amounts is None else _sums(nodes, amounts)
        self.runs.append(store_run(self.staging, "degrees", distinct.astype(np.int64), amounts=sums))

    def write(self, node_count: int) -> None:
        """Collective. Contributes `degree`."""
        staging = self.staging
        share = sort_together(staging, "degrees", lambda: self.runs)

        def merge() -> None:
            out = staging.writer("degree", float)
            for low, high in share.ranges(RECORD_BYTES):
                records = share.read((low, high))
                nodes, sums = _sums(records[KEYS], records["amounts"])
                first = 0 if low is None else int(low)
                last = node_count if high is None else int(high)
                for part in chunks(last - first, 8):
                    start, stop = np.searchsorted(nodes, [first + part.start, first + part.stop])
                    degrees = np.zeros(part.stop - part.start)
                    degrees[nodes[start:stop] - first - part.start] = sums[start:stop]
                    out.append(degrees)
            share.drop()
            staging.contribute("degree", out.stored)

        staging.ranks.on_all(merge)
