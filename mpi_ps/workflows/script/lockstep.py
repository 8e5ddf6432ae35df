"""Makes sure that all workers are at the same call, and has the dedicated servers join it."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from mpi_ps.base import rng
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.ps.summing import GradientSums
from mpi_ps.errors import TrainingError

T = TypeVar("T")

SPARE_BITS = 24  # Of a place's code, so that the sum over the ranks fits in 64.


def require_same_place(team: Team, place: str, detail: object = "") -> None:
    """Ranks that are at different calls would wait for each other for ever."""
    if team.size == 1:
        return
    code = rng.key(place, str(detail)) >> SPARE_BITS
    total = np.array([code], np.int64)
    team.add_up(total)
    if total[0] != code * team.size:
        raise TrainingError(
            f"rank {team.world.rank} is at {place}, and another rank is elsewhere or has other values there; "
            "every rank must build the same objects, seed its samplers alike, and make the same calls"
        )


class Lockstep:
    def __init__(self, world: World, workers: Team, sums: GradientSums, actions: list[Callable[..., Any]]) -> None:
        """`actions` are those that need the servers."""
        self.world = world
        self.workers = workers
        self.sums = sums
        self.actions = actions

    def run(self, place: str, action: Callable[..., T], *arguments: Any) -> T:
        """For the workers."""
        require_same_place(self.workers, place)
        if self.sums.has_dedicated_servers:
            self.sums.serve()  # This ends the servers' wait.
            self.world.broadcast((self.actions.index(action), arguments))
        return action(*arguments)

    def follow(self, last_action: Callable[..., Any]) -> None:
        """For a dedicated server. Between two actions it answers requests for rows."""
        action = None
        count = 0
        while action != last_action:
            self.world.activity = f"serving, after {count} calls of the script"
            self.sums.serve()
            number, arguments = self.world.broadcast((0, ()))
            action = self.actions[number]
            action(*arguments)
            count += 1
