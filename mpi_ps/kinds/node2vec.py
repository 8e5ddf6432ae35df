"""DeepWalk and node2vec: skip-gram on random walks."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.samples.streams import Walks
from mpi_ps.engines.embedding.strategy import Workload
from mpi_ps.engines.embedding.task import Task
from mpi_ps.kinds.families.graph import GraphTraining, LinkConfig, LinkJob, LinkKind
from mpi_ps.kinds.families.updates import update_rounds
from mpi_ps.kinds.families.windows import WindowConfig, WindowSettings, window_task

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


class WalkTraining(GraphTraining):
    walks: Count = 10
    """Walks from each node."""


class WalkConfig(WindowConfig, LinkConfig):
    data: GraphSettings
    model: WalkSettings
    train: WalkTraining


def _walk_task(config: WalkConfig, graph: Prepared, rounds: int) -> Task:
    model = config.model
    walks = Walks(graph, rounds, model.length, model.p, model.q, config.run.seed)
    return window_task(config, "vertex", walks, graph.facts["nodes"], graph, "degree", bags=False)


class WalkJob(LinkJob):
    config: WalkConfig
    unit = "nodes"

    def __init__(self, config: WalkConfig, inputs: Inputs) -> None:
        graph = load_graph(config.data, inputs)
        task = _walk_task(config, graph, config.train.walks)
        fixed = {"model.kind": config.model.kind, "model.length": config.model.length}
        super().__init__(config, inputs, graph, [task], fixed)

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
