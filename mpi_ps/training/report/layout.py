"""Tells the user, soon after the start, if a job would be quicker on one node. It runs on rank 0."""

import logging

from mpi_ps.training.report.meter import Meter

log = logging.getLogger(__name__)

# Of training. The first steps touch new memory and open connections, so they do not count.
WARM_UP_SECONDS = 0.5
WATCHED_SECONDS = 1.5
MARGIN = 1.1  # So that no job is told off for noise.


class LayoutWatch:
    """One node would need no longer than all the ranks' computing, shared among its ranks."""

    def __init__(self, meter: Meter, nodes: list[int]) -> None:
        self.meter = meter
        self.node_count = len(set(nodes))
        self.ranks_on_first = nodes.count(nodes[0])
        self.is_done = self.node_count == 1
        self.start: tuple[float, float] | None = None  # The meter's clocks after the warm-up.

    def look(self) -> None:
        if self.is_done:
            return
        seconds, computing = self.meter.training_seconds()
        if not self.start:
            if seconds >= WARM_UP_SECONDS:
                self.start = (seconds, computing)
            return
        seconds -= self.start[0]
        on_one_node = (computing - self.start[1]) / self.ranks_on_first
        self.is_done = seconds >= WATCHED_SECONDS
        if self.is_done and seconds > MARGIN * on_one_node > 0:
            log.warning(
                f"these {self.node_count} nodes take at least {seconds / on_one_node:.1f} times as long as one would, "
                "because their ranks mostly wait for each other; use one node if the model fits, or raise train.batch"
            )
