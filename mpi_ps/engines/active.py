"""Runs an engine on some of a job's ranks, exactly as if the others had not been started."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import Pause, World
from mpi_ps.engines.contract import Engine, Rate, Stats

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py import MPI


class Subworld(World):
    """Some ranks of a world. Their waits count in the whole world, because that is the one that the job watches."""

    def __init__(self, comm: MPI.Intracomm, whole: World) -> None:
        super().__init__(comm)
        self.whole = whole
        self.crowded = whole.crowded
        self.gates = whole.gates

    def until(self, done: Callable[[], object], pause: Pause | None = None) -> None:
        self.whole.communicated += self.communicated
        self.communicated = 0.0
        self.whole.until(done, pause)


def split_off(world: World, members: Sequence[int]) -> World | None:
    """Collective. The world of these ranks, or None on any other rank. `release` frees it.

    Ranks may name different members, as long as those of one world name the same.
    """
    if len(members) == world.size:
        return world
    from mpi4py import MPI

    if world.rank not in members:
        world.comm.Split(MPI.UNDEFINED)
        return None
    comm = cast("MPI.Intracomm", world.comm.Split(members[0], world.rank))
    return Subworld(comm, world)


def renumbered(teams: list[list[int]]) -> list[list[int]]:
    """The teams' ranks as they are numbered in a world of these teams alone."""
    members = sorted(rank for team in teams for rank in team)
    number_of = {rank: number for number, rank in enumerate(members)}
    return [[number_of[rank] for rank in team] for team in teams]


def release(part: World, whole: World) -> None:
    if part is not whole:
        part.comm.Free()


class OnSomeRanks(Engine):
    """An engine that only its members run. Any other rank does nothing, so no member ever waits for it."""

    def __init__(
        self, world: World, members: Sequence[int], total_steps: int, build: Callable[[World], Engine]
    ) -> None:
        """Collective. The members call `build` with a world of the members alone."""
        self.world = world
        self.total_steps = total_steps
        self.active = split_off(world, members)
        self.engine = build(self.active) if self.active else None
        self.stride = world.largest(self.engine.stride if self.engine else 1)

    def run(self, steps: range, rate: Rate) -> Stats:
        return self.engine.run(steps, rate) if self.engine else Stats()

    def pieces(self) -> list[Piece]:
        return self.engine.pieces() if self.engine else []

    def drain(self) -> None:
        if self.engine:
            self.engine.drain()

    def restored(self, step: int) -> None:
        if self.engine:
            self.engine.restored(step)

    def close(self) -> None:
        if self.engine and self.active:
            self.engine.close()
            release(self.active, self.world)
