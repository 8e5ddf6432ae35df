"""LINE: node vectors from edges."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from mpi_ps.base.settings import Count, whole_number
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.capacity import largest_default_step
from mpi_ps.engines.embedding.samples.edges import EdgeSamples
from mpi_ps.engines.embedding.task import Task
from mpi_ps.kinds.families.embedding import (
    VectorSettings,
    make_task,
)
from mpi_ps.kinds.families.graph import GraphTraining, LinkConfig, LinkJob, LinkKind

SAMPLES_PER_ARC = 100
SAMPLES_PER_NODE = 1000
LEAST_STEP = 10**4
LARGE_STEP = 10**6
TABLES = {  # For each order, the source and target table of each of its models.
    1: [("vertex", "vertex")],
    2: [("vertex", "context")],
    "both": [("first_order", "first_order"), ("vertex", "context")],
}


class LineSettings(VectorSettings):
    kind: Literal["line"] = "line"
    """LINE (Tang et al. 2015)."""
    order: Annotated[Literal[1, 2, "both"], BeforeValidator(whole_number)] = 2
    """1 draws neighbours together, 2 nodes with the same neighbours; `both` joins the two, in 2 x `dim` values."""
    offset: Annotated[float, Field(ge=-20, le=20)] = -0.5
    """Added to order 1's dot products, since one table cannot make most of them negative. The original tool rounds
    them down, to the same effect; 0 gives the paper's formula."""


class LineTraining(GraphTraining):
    samples: Count | None = None
    """Edges to draw, as a plain count. Unset, the most of: 100 for each arc, 1,000 for each node, a million,
    and 4,000 for each node up to ten million. A run keeps the default that it began with."""
    passes: Annotated[Count, Field(le=1 << 20)] | None = None
    """For `blocks`: how often the blocks go round. Fewer send less, more mix better. Unset, at least 10."""


class LineConfig(LinkConfig):
    data: GraphSettings
    model: LineSettings
    train: LineTraining


def _default_samples(graph: Prepared) -> int:
    """A sparse graph needs more for each arc, and a small one more still."""
    by_arcs = SAMPLES_PER_ARC * graph.facts["arcs"]
    by_nodes = SAMPLES_PER_NODE * graph.facts["nodes"]
    return max(10**6, by_arcs, by_nodes, min(10**7, 4 * by_nodes))


def _default_batch(task: Task, graph: Prepared) -> int:
    """The arcs, rounded down to a power of ten, up to a limit."""
    digits = len(str(graph.facts["arcs"]))
    wanted = max(LEAST_STEP, 10 ** (digits - 1))
    return min(wanted, largest_default_step(task, LARGE_STEP))


class Line(LinkKind[LineConfig]):
    schema = LineConfig

    def job(self, inputs: Inputs) -> LinkJob:
        config, model, train = self.config, self.config.model, self.config.train
        graph = load_graph(config.data, inputs)
        # Written into the config, so that checkpoints record them and a resumed run keeps them.
        length = train.samples = train.samples or _default_samples(graph)
        tasks = []
        for source, target in TABLES[model.order]:
            one_table = source == target
            samples = EdgeSamples(graph, length, LEAST_STEP, model.dim, config.run.seed, one_table, train.passes)
            task = make_task(config, (source, target), graph.facts["nodes"], graph, "degree", samples)
            task.offset = model.offset if one_table else 0.0
            samples.batch = train.batch = train.batch or _default_batch(task, graph)
            tasks.append(task)
        return LinkJob(config, inputs, graph, tasks, "samples", {"model.kind": model.kind, "model.order": model.order})
