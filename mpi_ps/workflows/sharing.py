"""Under a launcher, the ranks share the work on a trained model."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from threadpoolctl import threadpool_limits

from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi import launcher
from mpi_ps.cluster.mpi.session import abort, abort_unless_agreed, session
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision.watch import watching
from mpi_ps.errors import Error
from mpi_ps.results.workers import R, T, Workers


class Ranks(Workers):
    """Every rank goes through all the parts, and works on every n-th."""

    def __init__(self, world: World) -> None:
        places = world.allgather((world.host, nodes.usable_cores()))
        super().__init__(nodes.own_cores(world.rank, places))
        self.world, self.is_root, self.size = world, world.is_root, world.size
        world.crowded = nodes.is_crowded(world.rank, places)

    def _results(self, work: Callable[[T], R], parts: Iterable[T], what: str) -> Iterator[R]:
        world, waiting, done, count = self.world, iter(parts), 0, self.size
        while count == self.size:
            world.activity, own, count = f"{what}, from part {done + 1}", [], 0
            with world.together():
                for count, part in enumerate(islice(waiting, self.size), 1):
                    own += [part] * (count - 1 == world.rank)
                results = list(map(work, own))
            done += count
            yield from (result for theirs in world.gather(results) for result in theirs)

    def collect(self, work: Callable[[T], R], parts: Iterable[T], what: str) -> list[R]:
        return self.world.broadcast(super().collect(work, parts, what))

    def on_root(self, work: Callable[[], R]) -> R:
        return self.world.on_root(work)

    def write(self, output: Callable[[Iterator[R]], object], results: Iterator[R]) -> None:
        """Rank 0 may fail to write while the others go on, so then it ends the job."""
        if not self.is_root:
            list(results)
            return
        try:
            output(results)
        except BrokenPipeError:
            abort(self.world, "the output was closed", 0)
        except (Error, OSError) as error:
            abort_unless_agreed(error, self.world)
            raise


def is_launched() -> bool:
    """False where one rank of a running job calls a command for itself."""
    return launcher.announced()[1] > 1 and "mpi4py.MPI" not in sys.modules


@contextmanager
def shared_work() -> Iterator[Workers]:
    if not is_launched():
        yield Workers()
        return
    with session() as world, watching(ClusterSettings(), world), world.alike():
        ranks = Ranks(world)
        with threadpool_limits(ranks.threads):
            yield ranks
