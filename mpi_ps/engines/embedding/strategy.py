"""The one place that chooses how an embedding is trained: by which engine, and on which ranks."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from mpi_ps.cluster.mpi.team import Team, node_team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.active import OnSomeRanks, renumbered
from mpi_ps.engines.contract import Allocation, Engine, Forecast, Strategy, divided_share
from mpi_ps.engines.embedding.bags import BagEngine
from mpi_ps.engines.embedding.blocks import BlockEngine, choose_layout
from mpi_ps.engines.embedding.capacity import most_ranks
from mpi_ps.engines.embedding.columns import ColumnEngine
from mpi_ps.engines.embedding.forecast import add_bags, add_blocks, add_columns
from mpi_ps.engines.embedding.replicas import WordReplicas
from mpi_ps.engines.embedding.side_by_side import SideBySide
from mpi_ps.engines.embedding.sizes import ALIAS_BYTES, FLOAT_BYTES, padded
from mpi_ps.engines.embedding.subwords import Ngrams, SubwordEngine, SubwordReplica
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.embedding.timing import compute_seconds
from mpi_ps.engines.replicated import LocalModel, ReplicatedEngine, add_merges
from mpi_ps.engines.trial import lone_step_seconds
from mpi_ps.errors import ConfigError

LARGE_MODEL_BYTES = 2 << 30  # A larger CBOW model is divided by columns, so that no node has to hold all of it.
SHARED_MEMORY_MARGIN = 1.2
# Up to so many ranks each train a replica of a small CBOW model. That is quicker than sharing its rows.
MOST_LONE_REPLICAS = 2
SMALL_MODEL_BYTES = 128 << 20
# See `WordReplicas`. A token with n-grams takes longer, and so needs fewer.
BAG_TOKENS_PER_ROW = 16
SUBWORD_TOKENS_PER_ROW = 8
# Of a step, the share that each rank of a node repeats, or that each server of the column engine does.
REPEATED_IN_BAGS = 0.3
REPEATED_IN_SUBWORDS = 0.15
REPEATED_IN_COLUMNS = 0.5


@dataclass(frozen=True)
class Workload:
    """What an embedding job asks for, whatever ranks it gets."""

    tasks: list[Task]  # They advance side by side, and have the same rows and samples.
    engine: Literal["blocks", "columns"] | None  # None leaves the choice open.
    column_batch: int | None  # None for a model that the column engine cannot train.
    servers: int  # Ranks that only serve.
    sends_bfloat16: bool
    constant_bytes: int  # Saved in each checkpoint, besides the tables.
    mapped_bytes: int = 0  # Of the data that every rank maps.
    node_bytes: int = 0  # Of tables that are built once on each node.
    ngrams: Ngrams | None = None  # For a model whose words are made of them.


def choose_strategy(workload: Workload, allocation: Allocation) -> Strategy:
    ranks = allocation.size
    engine = workload.engine or _default_engine(workload, ranks)
    _require_roles(workload, engine, ranks)
    strategy_type: type[_EmbeddingStrategy]
    if engine == "columns":
        strategy_type = _ColumnStrategy
    elif workload.tasks[0].samples.bags:
        strategy_type = _BagStrategy
    else:
        strategy_type = _BlockStrategy

    why_slower = None
    needed = strategy_type(workload, allocation).shared_bytes()
    ranks_share_nodes = len(allocation.teams) < ranks
    if ranks_share_nodes and SHARED_MEMORY_MARGIN * needed > allocation.shared_memory:
        allocation = replace(allocation, nodes=list(range(ranks)))
        why_slower = f"/dev/shm has no room for {needed / 1e6:,.0f} MB, so ranks share no memory; enlarge it for speed"

    teams = _replica_teams(workload, allocation) if engine == "blocks" else []
    if len(teams) > 1:
        return _ReplicaStrategy(workload, allocation, teams, strategy_type, why_slower)
    return strategy_type(workload, allocation, why_slower)


def _model_bytes(task: Task) -> int:
    return 2 * task.rows * task.dim * FLOAT_BYTES


def _word_replicas(workload: Workload) -> WordReplicas:
    task = workload.tasks[0]
    if workload.ngrams:
        return WordReplicas(task, 2 * task.rows + len(workload.ngrams.buckets), SUBWORD_TOKENS_PER_ROW)
    return WordReplicas(task, 2 * task.rows, BAG_TOKENS_PER_ROW)


def _replica_teams(workload: Workload, allocation: Allocation) -> list[list[int]]:
    """The ranks of each replica, for a model that cannot be divided among nodes."""
    task = workload.tasks[0]
    if not (task.samples.bags or workload.ngrams):
        return []
    most = _word_replicas(workload).most()
    is_small = not workload.ngrams and _model_bytes(task) <= SMALL_MODEL_BYTES
    if is_small and allocation.size <= min(most, MOST_LONE_REPLICAS):
        return [[rank] for rank in range(allocation.size)]
    return [team[: most_ranks(task)] for team in allocation.teams[:most]]


def _default_engine(workload: Workload, ranks: int) -> Literal["blocks", "columns"]:
    task = workload.tasks[0]
    is_large_cbow = task.samples.bags and _model_bytes(task) > LARGE_MODEL_BYTES
    if workload.servers or (is_large_cbow and ranks > 1):
        return "columns"
    return "blocks"


def _require_roles(workload: Workload, engine: str, ranks: int) -> None:
    servers = workload.servers
    if servers and engine == "blocks":
        remedy = 'unset it or set train.engine = "columns"' if workload.column_batch else "unset it"
        raise ConfigError(f"cluster.servers is set, but the blocks engine has none; {remedy}")
    if servers >= ranks:
        raise ConfigError(
            f"cluster.servers = {servers} leaves no worker among {ranks} ranks; start more ranks or fewer servers"
        )


class _EmbeddingStrategy(Strategy):
    """A subclass for each engine says which ranks train, builds the engine, and adds it to a forecast."""

    repeated_share = 0.0

    def __init__(self, workload: Workload, allocation: Allocation, why_slower: str | None = None) -> None:
        self.workload = workload
        self.tasks = workload.tasks
        self.allocation = allocation
        self.why_slower = why_slower
        self.members, self.why_idle = self._choose_members()  # The ranks that train.
        self.nodes = [allocation.nodes[rank] for rank in self.members]
        self.ranks_per_node = len(allocation.first_node)

    def _choose_members(self) -> tuple[list[int], str | None]:
        raise NotImplementedError

    def _engine(self, task: Task, team: Team) -> Engine:
        raise NotImplementedError

    def _add_engine(self, forecast: Forecast, task: Task) -> None:
        raise NotImplementedError

    def _most_ranks(self) -> int:
        return min(most_ranks(task) for task in self.tasks)

    def _as_many_as_pay(self, candidates: list[int]) -> tuple[list[int], str | None]:
        ranks = self.allocation.size
        most = self._most_ranks()
        if ranks <= most:
            return candidates, None
        limit = "the vocabulary or a step (train.batch)" if self.workload.ngrams else "the data"
        reason = (
            f"training on {most:,} of the {ranks:,} ranks, as {limit} is too small for more without a loss "
            f"of quality or speed; a job of {most:,} would free the rest"
        )
        return candidates[:most], reason

    def _on_first_node(self) -> tuple[list[int], str | None]:
        """For a model that cannot be divided among nodes, and whose run is too short for replicas."""
        first_node = self.allocation.first_node
        if len(first_node) < self.allocation.size and len(first_node) <= self._most_ranks():
            return first_node, "training on the first node alone, as the run is too short for more to pay"
        return self._as_many_as_pay(first_node)

    def _tables_on_a_node(self) -> float:
        """How many whole tables the fullest node keeps in shared memory, for each task."""
        return max(Counter(self.nodes).values()) / len(self.members)

    def shared_bytes(self) -> float:
        """That the fullest node needs in /dev/shm."""
        table_bytes = sum(task.rows * (task.row_bytes + ALIAS_BYTES) for task in self.tasks)
        return self.workload.node_bytes + self._tables_on_a_node() * table_bytes

    def start(self, world: World) -> Engine:
        return OnSomeRanks(world, self.members, self.tasks[0].total_steps, self._start_members)

    def _start_members(self, members: World) -> SideBySide | SubwordEngine:
        team = node_team(members, self.nodes)
        engines = []
        for task in self.tasks:
            task.samples.share_on(team)
            engines.append(self._engine(task, team))
        engine = SideBySide(engines, team)
        if self.workload.ngrams:
            return SubwordEngine(engine, self.tasks[0], self.workload.ngrams)
        return engine

    def start_replica(self, members: World) -> tuple[Engine, LocalModel]:
        engine = self._start_members(members)
        if isinstance(engine, SubwordEngine):
            return engine, SubwordReplica(engine)
        [bags] = engine.engines
        assert isinstance(bags, BagEngine)
        return engine, bags

    def work_seconds(self) -> float | None:
        alone = type(self)(replace(self.workload, servers=0), Allocation([0]))
        return lone_step_seconds(alone.start, alone.forecast().memory[0])

    def forecast(self, measure: bool = False) -> Forecast:
        workload = self.workload
        forecast = Forecast.empty(self.allocation.size, workload.constant_bytes)
        for rank in range(len(self.members)):
            forecast.mapped[rank] = workload.mapped_bytes
            if rank % self.ranks_per_node == 0:
                forecast.memory[rank] += workload.node_bytes
            else:
                forecast.mapped[rank] += workload.node_bytes
        for task in self.tasks:
            rows = sum(task.rows_of(table) for table in task.tables)
            forecast.checkpoint_bytes += rows * task.dim * FLOAT_BYTES * task.layer_count
            self._add_engine(forecast, task)
        if workload.ngrams:
            self._add_ngrams(forecast, workload.ngrams)
        repeated = max(self.repeated_share, REPEATED_IN_SUBWORDS if workload.ngrams else 0)
        forecast.busiest_share = divided_share(len(self.members), repeated)
        return forecast

    def _add_ngrams(self, forecast: Forecast, ngrams: Ngrams) -> None:
        task = self.tasks[0]
        forecast.checkpoint_bytes += FLOAT_BYTES * task.dim * (task.rows + len(ngrams.buckets))
        first_ranks = range(0, len(self.members), self.ranks_per_node)
        words_per_step = min(task.rows, task.samples.batch)  # At most: as if no word came twice in a step.
        sent = 2 * FLOAT_BYTES * padded(task.dim) * words_per_step * (1 - 1 / len(first_ranks))
        for rank in first_ranks:
            forecast.send(rank, sent, share_off_node=1)


class _BlockStrategy(_EmbeddingStrategy):
    path = "the block engine: each rank trains some rows, and passes them on"

    @property
    def _spans_nodes(self) -> bool:
        return len(set(self.nodes)) > 1

    def _choose_members(self) -> tuple[list[int], str | None]:
        if self.workload.ngrams:
            return self._on_first_node()
        return self._as_many_as_pay(list(range(self.allocation.size)))

    def _engine(self, task: Task, team: Team) -> Engine:
        return BlockEngine(task, team, self.nodes, self.workload.sends_bfloat16)

    def _add_engine(self, forecast: Forecast, task: Task) -> None:
        layout = choose_layout(task, len(self.members), self._spans_nodes)
        add_blocks(forecast, task, layout, self.ranks_per_node, self.workload.sends_bfloat16)

    def work_seconds(self) -> float | None:
        if self.workload.ngrams:
            return super().work_seconds()
        ranks = len(self.members)
        return ranks * sum(compute_seconds(task, ranks, self._spans_nodes) for task in self.tasks)


class _BagStrategy(_EmbeddingStrategy):
    path = "the bag engine: the ranks of one node train whole tables in shared memory"
    repeated_share = REPEATED_IN_BAGS

    def _choose_members(self) -> tuple[list[int], str | None]:
        return self._on_first_node()

    def _tables_on_a_node(self) -> float:
        return 2

    def _engine(self, task: Task, team: Team) -> Engine:
        return BagEngine(task, team)

    def _add_engine(self, forecast: Forecast, task: Task) -> None:
        add_bags(forecast, task, len(self.members))


class _ColumnStrategy(_EmbeddingStrategy):
    path = "the column engine: each server holds some columns of every row"
    repeated_share = REPEATED_IN_COLUMNS

    def __init__(self, workload: Workload, allocation: Allocation, why_slower: str | None = None) -> None:
        assert workload.column_batch
        self.batch = workload.column_batch
        if workload.engine:
            cause = "train.engine asks for it"
        elif workload.servers:
            cause = "cluster.servers is set"
        else:
            cause = f"the model is larger than {LARGE_MODEL_BYTES >> 30} GiB"
        by_columns = f"the column engine exchanges every dot product, so it is slower; it runs because {cause}"
        super().__init__(workload, allocation, why_slower or by_columns)

    def _choose_members(self) -> tuple[list[int], str | None]:
        return list(range(self.allocation.size)), None

    def _engine(self, task: Task, team: Team) -> Engine:
        return ColumnEngine(task, team.world, self.workload.servers, self.batch)

    def _add_engine(self, forecast: Forecast, task: Task) -> None:
        add_columns(forecast, task, self.workload.servers, self.batch, self.ranks_per_node)


class _ReplicaStrategy(Strategy):
    def __init__(
        self,
        workload: Workload,
        allocation: Allocation,
        teams: list[list[int]],
        strategy_type: type[_EmbeddingStrategy],
        why_slower: str | None,
    ) -> None:
        """Each team runs a strategy of this type, as if it were a job on one node."""
        self.workload = workload
        self.allocation = allocation
        self.teams = teams
        self.replicas = _word_replicas(workload)
        self.cycle = self.replicas.cycle(teams)
        self.of_team = cache(lambda ranks: strategy_type(workload, Allocation([0] * ranks)))
        self.members = sorted(rank for team in teams for rank in team)
        self.path = f"{len(teams):,} replicas that merge their changes, each on {strategy_type.path}"
        self.why_slower = why_slower
        if len(self.members) < allocation.size:
            self.why_idle = (
                f"training on {len(self.members):,} of the {allocation.size:,} ranks, as the run, its vocabulary or "
                "a step (train.batch) is too small for more to pay"
            )

    def start(self, world: World) -> Engine:
        def start_replica(team: World) -> tuple[Engine, LocalModel]:
            return self.of_team(team.size).start_replica(team)

        def start_members(members: World) -> Engine:
            return ReplicatedEngine(members, renumbered(self.teams), self.cycle, start_replica)

        return OnSomeRanks(world, self.members, self.workload.tasks[0].total_steps, start_members)

    def work_seconds(self) -> float | None:
        return self.of_team(1).work_seconds()

    def forecast(self, measure: bool = False) -> Forecast:
        of_team = cache(lambda ranks: self.of_team(ranks).forecast())
        slowest = of_team(min(map(len, self.teams)))
        forecast = Forecast.empty(self.allocation.size, slowest.checkpoint_bytes)
        for team in self.teams:
            forecast.take_ranks(team, of_team(len(team)))
        forecast.busiest_share = slowest.busiest_share / len(self.teams)
        values = self.replicas.rows * self.workload.tasks[0].dim
        add_merges(forecast, self.cycle, self.teams, self.allocation.nodes, values)
        return forecast
