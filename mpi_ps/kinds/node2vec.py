"""DeepWalk and node2vec: skip-gram on random walks."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mpi_ps.base.settings import Count, NonNegative, Whole
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import DescribedGraph
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.contract import Strategy
from mpi_ps.engines.embedding.samples.streams import Walks
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES
from mpi_ps.engines.embedding.strategy import Workload
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.regression import DescribedTable
from mpi_ps.engines.smoothing import FETCHED_BYTES, SMOOTHED, SMOOTHED_COPIES, Smoothing, SmoothingEngine
from mpi_ps.engines.wrappers import WrappedStrategy
from mpi_ps.kinds.families.graph import GraphTraining, LinkConfig, LinkJob, LinkKind
from mpi_ps.kinds.families.updates import update_rounds
from mpi_ps.kinds.families.windows import WindowConfig, WindowSettings, window_task

SMOOTHED_NODES = 500  # About so many are within the default number of hops.
MOST_DEFAULT_HOPS = 4

Bias = Annotated[float, Field(ge=1e-3, le=1e3)]


class WalkSettings(WindowSettings):
    kind: Literal["node2vec"]
    """Skip-gram on random walks: DeepWalk (Perozzi et al. 2014), or node2vec (Grover and Leskovec 2016)."""
    length: Annotated[Count, Field(ge=2, le=100_000)] = 80
    """Nodes in a walk."""
    p: Bias = 1.0
    """A step back is weighted by 1/p."""
    q: Bias = 1.0
    """A step to a node that is no neighbour of the last one is weighted by 1/q. With p = q = 1 this is DeepWalk."""
    hops: Annotated[Whole, Field(le=100)] | Literal["auto"] = 0
    """Smooths the vectors over the nodes that are up to so many edges away. `auto` reaches a few hundred nodes."""
    attribute_worth: NonNegative = 5000.0
    """Features of `data.nodes` that explain half of what the walks find weigh as much as so many of a node's edges."""


class WalkTraining(GraphTraining):
    walks: Count = 10
    """Walks from each node."""


class WalkConfig(WindowConfig, LinkConfig):
    data: DescribedGraph
    model: WalkSettings
    train: WalkTraining

    @property
    def smooths(self) -> bool:
        return bool(self.data.nodes or self.model.hops)

    @model_validator(mode="after")
    def _require_whole_rows(self) -> Self:
        if self.smooths and self.train.engine == "columns":
            raise ValueError('data.nodes and model.hops need whole vectors on a rank; set train.engine = "blocks"')
        if self.smooths and self.model.freeze_old:
            raise ValueError("data.nodes and model.hops would move the vectors that model.freeze_old keeps")
        return self


def _walk_task(config: WalkConfig, graph: Prepared, rounds: int) -> Task:
    model = config.model
    walks = Walks(graph, rounds, model.length, model.p, model.q, config.run.seed)
    return window_task(config, "vertex", walks, graph.facts["nodes"], graph, "degree", bags=False)


def _default_hops(graph: Prepared) -> int:
    reached_in_one = 1 + graph.facts["arcs"] / graph.facts["nodes"]
    return min(MOST_DEFAULT_HOPS, max(1, round(math.log(SMOOTHED_NODES) / math.log(reached_in_one))))


class WalkJob(LinkJob):
    config: WalkConfig
    unit = "nodes"

    def __init__(self, config: WalkConfig, inputs: Inputs) -> None:
        graph = load_graph(config.data, inputs)
        task = _walk_task(config, graph, config.train.walks)
        fixed = {"model.kind": config.model.kind, "model.length": config.model.length}
        super().__init__(config, inputs, graph, [task], fixed)
        if config.model.hops == "auto":
            config.model.hops = _default_hops(graph)
        self.identity["smoothing (model.hops)"] = "on" if config.smooths else "off"
        if config.smooths:
            self.facts["unsmoothed"] = {key: self.facts[key] for key in ("vectors", "contexts")}
            self.facts |= {"vectors": [SMOOTHED], "contexts": [SMOOTHED]}

    def _wrapped(self, strategy: Strategy, tables: list[DescribedTable], ranks: int) -> Strategy:
        if not self.config.smooths:
            return strategy
        model = self.config.model
        task = self.tasks[0]
        described = tables[0] if tables else None
        smoothing = Smoothing(
            task.source, task.rows, task.dim, int(model.hops), self.graph, described, model.attribute_worth
        )
        table_bytes = FLOAT_BYTES * task.rows * task.dim
        rank_bytes = SMOOTHED_COPIES * table_bytes // ranks + 2 * min(FETCHED_BYTES, table_bytes)
        rank_bytes += sum(table.working_bytes(ranks) for table in tables)
        saved_bytes = table_bytes + sum(table.saved_bytes for table in tables)
        return WrappedStrategy(strategy, partial(SmoothingEngine, smoothing), rank_bytes, saved_bytes)

    def workload(self) -> Workload:
        """Every rank walks the whole graph. Weighted edges need an alias table on each node."""
        graph = self.graph
        graph_bytes = graph["offsets"].nbytes + graph["targets"].nbytes
        alias_bytes = 8 * graph.facts["arcs"] if "weights" in graph else 0
        return replace(super().workload(), mapped_bytes=graph_bytes, node_bytes=alias_bytes)

    def _train_on(self, history: Prepared) -> str:
        rounds = update_rounds(self.config.train.walks, self.data.facts["arcs"], history.facts["arcs"])
        self.tasks[0].samples = _walk_task(self.config, history, rounds).samples
        return f"walks from each node: {rounds}"


class Node2vec(LinkKind[WalkConfig]):
    schema = WalkConfig

    def job(self, inputs: Inputs) -> WalkJob:
        return WalkJob(self.config, inputs)
