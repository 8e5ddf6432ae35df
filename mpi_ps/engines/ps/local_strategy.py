"""Local steps for a model on the parameter server: how many nodes take them, and what they cost."""

from collections.abc import Callable
from functools import cache

from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Allocation, Engine, Forecast, Strategy
from mpi_ps.engines.ps.local_steps import LocalStepsEngine
from mpi_ps.engines.ps.served_strategy import ServedStrategy
from mpi_ps.engines.replicated import Cycle, add_merges

ROUNDS_IN_CYCLE = 4
MOST_GAIN = 1.5  # From 2 on, a merge that comes a round late makes the weights swing.
MOST_RATE_FACTOR = 2.0
UNBOUNDED = {"sgd", "momentum", "nesterov"}  # Their steps grow with the gradient, so a higher rate may diverge.
WANTED_ROUNDS = 128  # In a run.
LOCAL_STEPS = (8, 32)  # The least and the most of a round, where the config does not say.
# In a run. With fewer, the nodes do not reach the quality of one. Two nodes need half as many.
LEAST_NODE_STEPS = 2048


def nodes_that_pay(total_steps: int) -> int:
    if total_steps < LEAST_NODE_STEPS:
        return 1
    return max(2, total_steps // LEAST_NODE_STEPS)


def _default_local_steps(total_steps: int, nodes: int) -> int:
    least, most = LOCAL_STEPS
    return min(most, max(least, total_steps // (nodes * WANTED_ROUNDS)))


class LocalStrategy(Strategy):
    def __init__(
        self, allocation: Allocation, nodes: int, local_steps: int | None, on_one_node: Callable[[int], ServedStrategy]
    ) -> None:
        """It trains on so many of the nodes. `on_one_node` gives the strategy of one with so many ranks."""
        self.allocation = allocation
        self.teams = allocation.teams[:nodes]
        self.on_one_node = cache(on_one_node)
        self.first = self.on_one_node(len(self.teams[0]))
        setup = self.first.setup
        local_steps = local_steps or _default_local_steps(self.first.batches.total_steps, len(self.teams))
        kinds = {setup.optimizer.for_param(param).kind for param in setup.slices.params.values()}
        most_rate_factor = MOST_RATE_FACTOR if kinds.isdisjoint(UNBOUNDED) else 1.0
        self.cycle = Cycle(
            len(self.teams), local_steps, ROUNDS_IN_CYCLE, most_gain=MOST_GAIN, most_rate_factor=most_rate_factor
        )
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
