"""A world of one rank that never starts MPI, since a login node may not allow that. `plan` trains in it."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World

if TYPE_CHECKING:
    from mpi4py import MPI


class _LoneCommunicator:
    """The calls that a team of one makes, under MPI's names. It is also its own finished request."""

    rank = 0
    size = 1

    def Split(self, colour: int, key: int) -> _LoneCommunicator:
        return self

    def Ibarrier(self) -> _LoneCommunicator:
        return self

    def Iallgather(self, sent: Array, received: Array) -> _LoneCommunicator:
        received[0] = sent
        return self

    def Test(self) -> bool:
        return True

    def Testall(self, requests: object) -> bool:
        return True

    def Free(self) -> None:
        pass


def lone_world() -> World:
    return World(cast("MPI.Intracomm", _LoneCommunicator()))
