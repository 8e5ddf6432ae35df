"""Local steps for a model on the parameter server: how many nodes take them, and what they cost."""

from collections.abc import Callable
from functools import cache

from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Allocation, Engine, Forecast, Strategy
from mpi_ps.engines.ps.local_steps import LocalStepsEngine
from mpi_ps.engines.ps.served_strategy import ServedStrategy
from mpi_ps.engines.replicated import Cycle, add_merges

ROUNDS_IN_CYCLE = 4
UNBOUNDED = {"sgd", "momentum", "nesterov"}  # Their steps grow with the gradient, so a higher rate may diverge.
LEAST_ROUNDS = 32  # In a run. With fewer, each node has too few steps to reach one node's quality.


def nodes_that_pay(total_steps: int, local_steps: int) -> int:
    return max(1, total_steps // (LEAST_ROUNDS * local_steps))


class LocalStrategy(Strategy):
    def __init__(
        self, allocation: Allocation, nodes: int, local_steps: int, on_one_node: Callable[[int], ServedStrategy]
    ) -> None:
        """It trains on so many of the nodes. `on_one_node` gives the strategy of one with so many ranks."""
        self.allocation = allocation
        self.teams = allocation.teams[:nodes]
        self.on_one_node = cache(on_one_node)
        self.first = self.on_one_node(len(self.teams[0]))
        setup = self.first.setup
        kinds = {setup.optimizer.for_param(param).kind for param in setup.slices.params.values()}
        self.cycle = Cycle(len(self.teams), local_steps, ROUNDS_IN_CYCLE, raises_rate=kinds.isdisjoint(UNBOUNDED))
        self.why_slower = self.first.why_slower
        self.path = self.first.path
        if len(self.teams) > 1:
            self.path += f", on a replica in each node; their changes are merged every {local_steps} steps"
        if len(self.teams) < len(allocation.teams):
            self.why_idle = (
                f"training on {len(self.teams):,} of the {len(allocation.teams):,} nodes, as the run has too few "
                f'steps for more without a loss of quality; cluster.consistency = "local" or "sync" would use all'
            )

    def start(self, world: World) -> Engine:
        steps = self.first.batches.total_steps
        return LocalStepsEngine(
            world, self.teams, self.cycle, steps, lambda team: self.on_one_node(team.size).start(team)
        )

    def work_seconds(self) -> float | None:
        return self.first.work_seconds()

    def forecast(self, measure: bool = False) -> Forecast:
        of_node = cache(lambda ranks: self.on_one_node(ranks).forecast(measure))
        slices = self.first.setup.slices
        weight_bytes = 4 * int(slices.sizes.sum())
        state_bytes = of_node(len(self.teams[0])).checkpoint_bytes - weight_bytes
        forecast = Forecast.empty(self.allocation.size, weight_bytes + len(self.teams) * state_bytes)
        for team in self.teams:
            forecast.take_ranks(team, of_node(len(team)))
        forecast.busiest_share = of_node(min(map(len, self.teams))).busiest_share / len(self.teams)
        if len(self.teams) > 1:
            add_merges(forecast, self.cycle, self.teams, self.allocation.nodes, int(slices.sizes.sum()))
        return forecast
