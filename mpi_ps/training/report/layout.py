"""Tells the user, soon after the start, if a job would be quicker on one node. It runs on rank 0."""

import logging

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.training.report.meter import Meter

log = logging.getLogger(__name__)

# Of training. The first steps touch new memory and open connections, so they do not count.
WARM_UP_SECONDS = 0.5
WATCHED_SECONDS = 1.5
MARGIN = 1.1  # So that no job is told off for noise.


class LayoutWatch:
    """One node would need no longer than all the nodes together spend on anything but messages."""

    def __init__(self, meter: Meter, nodes: list[int]) -> None:
        self.meter = meter
        self.nodes = np.array(nodes)
        self.is_done = len(set(nodes)) == 1
        self.start: tuple[float, Array] | None = None  # The meter's clocks after the warm-up.

    def look(self) -> None:
        if self.is_done:
            return
        seconds, communicating = self.meter.clocks()
        if not self.start:
            if seconds >= WARM_UP_SECONDS:
                self.start = (seconds, communicating)
            return
        first_seconds, first_communicating = self.start
        if seconds - first_seconds >= WATCHED_SECONDS:
            self.is_done = True
            self._judge((communicating - first_communicating) / (seconds - first_seconds))

    def _judge(self, communicating: Array) -> None:
        """Takes each rank's share of the time. A node's other ranks wait for the one that communicates most."""
        by_node = np.zeros(len(self.nodes))
        np.maximum.at(by_node, self.nodes, communicating)
        busy_nodes = np.unique(self.nodes[self.meter.takes_part()])
        on_one_node = np.sum(1 - by_node[busy_nodes])
        if len(busy_nodes) > 1 and 0 < MARGIN * on_one_node < 1:
            log.warning(
                f"these {len(busy_nodes)} nodes take at least {1 / on_one_node:.1f} times as long as one would, "
                "because they mostly wait for messages; use one node if the model fits, or raise train.batch"
            )
