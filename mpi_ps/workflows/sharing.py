"""Under a launcher, the ranks share the work on a trained model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mpi_ps.base.threads import computing_threads
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision.watch import watching


def is_launched() -> bool:
    """False where one rank of a running job calls a command for itself."""
    return launcher.announced().size > 1 and "mpi4py.MPI" not in sys.modules


@contextmanager
def shared_work() -> Iterator[Ranks]:
    """The launcher's ranks, or this process alone."""
    if not is_launched():
        yield Ranks()
        return
    with session() as world, watching(ClusterSettings(), world), world.alike():
        world.share_cores()
        with computing_threads(world.threads):
            yield world
