"""A model on the parameter server as replicas that take local steps, one in the shared memory of each node."""

from collections.abc import Callable

from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Dataset
from mpi_ps.engines.active import OnSomeRanks, renumbered
from mpi_ps.engines.contract import Engine
from mpi_ps.engines.ps.engine import ServedEngine
from mpi_ps.engines.ps.scoring import ScoringEngine
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.engines.ps.update_log import drop_updates_after
from mpi_ps.engines.replicated import CopiedTable, Cycle, LocalModel, ReplicatedEngine
from mpi_ps.models.scores import Sums


class _LocalWeights:
    def __init__(self, engine: ServedEngine) -> None:
        assert isinstance(engine.exchange, SharedMemory)
        self.exchange = engine.exchange

    def copied_tables(self) -> list[CopiedTable]:
        """A vector, such as a bias, is one row."""
        tables = []
        for name, param in self.exchange.slices.params.items():
            if not param.frozen:
                values = self.exchange.table(name)
                is_vector = param.width == 1 and not param.sparse
                tables.append(CopiedTable(values.reshape(1 if is_vector else len(values), -1)))
        return tables

    def before_merge(self, share: float) -> None:
        self.exchange.team.barrier()

    def after_merge(self, share: float) -> None:
        self.exchange.team.barrier()


class LocalStepsEngine(OnSomeRanks, ScoringEngine):
    def __init__(
        self, world: World, teams: list[list[int]], cycle: Cycle, steps: int, build: Callable[[World], ServedEngine]
    ) -> None:
        """Collective. `teams` has the ranks of each replica, and any other rank is idle."""
        self.members = sorted(rank for team in teams for rank in team)
        self.served: ServedEngine | None = None

        def build_replica(team: World) -> tuple[Engine, LocalModel]:
            self.served = build(team)
            return self.served, _LocalWeights(self.served)

        def build_all(members: World) -> Engine:
            if len(teams) == 1:
                return build_replica(members)[0]
            return ReplicatedEngine(members, renumbered(teams), cycle, build_replica)

        super().__init__(world, self.members, steps, build_all)

    def restored(self, step: int) -> None:
        super().restored(step)
        drop_updates_after(step, self.world)

    def score(self, data: Dataset) -> Sums:
        if not self.served:
            return {}
        return self.served.score_as(data, self.members.index(self.world.rank), len(self.members))
