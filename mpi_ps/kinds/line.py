"""LINE: node vectors from edges."""

import math
from typing import Annotated, Literal, cast

from pydantic import BeforeValidator, Field

from mpi_ps.base.settings import Count, Formerly, whole_number
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.capacity import largest_default_step
from mpi_ps.engines.embedding.samples.edges import EdgeSamples
from mpi_ps.engines.embedding.task import Task
from mpi_ps.kinds.families.embedding_config import VectorSettings
from mpi_ps.kinds.families.embedding_job import make_task
from mpi_ps.kinds.families.graph import GraphTraining, LinkConfig, LinkJob, LinkKind
from mpi_ps.kinds.families.updates import update_length

SAMPLES_PER_ARC = 100
SAMPLES_PER_NODE = 1000
LEAST_STEP = 10**4
LARGE_STEP = 10**6
DECAY_AT_DEGREE_ONE = 0.4
LARGEST_DECAY = 0.2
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
    decay: Annotated[Annotated[float, Field(ge=0, le=1)] | None, Formerly(0.0)] = None
    """The weight of an L2 penalty on the two rows of each sample; without it, a long run overfits. Unset, 0.4 over
    the root of the mean degree, and at most 0.2."""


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


def _default_decay(graph: Prepared) -> float:
    """The penalty erases patterns weaker than itself, and those of chance weaken as the root of the degree."""
    mean_degree = graph.facts["arcs"] / graph.facts["nodes"]
    return round(min(LARGEST_DECAY, DECAY_AT_DEGREE_ONE / math.sqrt(mean_degree)), 4)


def _default_batch(task: Task, graph: Prepared) -> int:
    """The arcs, rounded down to a power of ten, up to a limit."""
    digits = len(str(graph.facts["arcs"]))
    wanted = max(LEAST_STEP, 10 ** (digits - 1))
    return min(wanted, largest_default_step(task, LARGE_STEP))


def _line_task(config: LineConfig, graph: Prepared, source: str, target: str) -> Task:
    model = config.model
    train = config.train
    assert train.samples is not None
    one_table = source == target
    offset = model.offset if one_table else 0.0
    samples = EdgeSamples(graph, train.samples, LEAST_STEP, model.dim, config.run.seed, one_table, train.passes)
    nodes = graph.facts["nodes"]
    task = make_task(config, (source, target), nodes, graph, "degree", samples, offset=offset, decay=model.decay)
    if train.batch is None:
        train.batch = _default_batch(task, graph)
    samples.batch = train.batch
    return task


class LineJob(LinkJob):
    config: LineConfig

    def __init__(self, config: LineConfig, inputs: Inputs) -> None:
        model = config.model
        train = config.train
        graph = load_graph(config.data, inputs)
        # Whether the user, or the checkpoint that the run goes on from, gave the key.
        self.samples_are_set = train.samples is not None
        self.decay_is_set = model.decay is not None

        # Defaults go into the config, so that checkpoints record them and a resumed run keeps them.
        if not self.samples_are_set:
            train.samples = _default_samples(graph)
        if not self.decay_is_set:
            model.decay = _default_decay(graph)

        tasks = [_line_task(config, graph, source, target) for source, target in TABLES[model.order]]
        super().__init__(config, inputs, graph, tasks, fixed={"model.kind": model.kind, "model.order": model.order})

    def _train_on(self, history: Prepared) -> str:
        model = self.config.model
        train = self.config.train
        if not self.samples_are_set:
            train.samples = update_length(_default_samples(self.data), _default_samples(history))
        if not self.decay_is_set:
            model.decay = _default_decay(history)
        for task in self.tasks:
            task.decay = cast(float, model.decay)
            samples = cast(EdgeSamples, task.samples)
            samples.graph = history
            samples.length = cast(int, train.samples)
        return f"samples: {train.samples:,}"


class Line(LinkKind[LineConfig]):
    schema = LineConfig

    def job(self, inputs: Inputs) -> LineJob:
        return LineJob(self.config, inputs)
