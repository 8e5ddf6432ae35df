"""LINE: node vectors from edges."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from mpi_ps.base.settings import Count, whole_number
from mpi_ps.data.files.paths import matches
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.embedding.samples.edges import EdgeSamples
from mpi_ps.kinds.families.embedding import (
    EmbeddingConfig,
    EmbeddingJob,
    EmbeddingKind,
    EngineSettings,
    VectorSettings,
    make_task,
)

SAMPLES_PER_ARC = 100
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


class LineTraining(EngineSettings):
    samples: Count | None = None
    """Edges to draw, as a plain count. Unset, 100 for each arc, and at least a million."""
    passes: Annotated[Count, Field(le=1 << 20)] | None = None
    """For `blocks`: how often the blocks go round. Fewer send less, more mix better. Unset, at least 10."""


class LineConfig(EmbeddingConfig):
    data: GraphSettings
    model: LineSettings
    train: LineTraining


class Line(EmbeddingKind[LineConfig]):
    schema = LineConfig

    def job(self, inputs: Inputs) -> EmbeddingJob:
        config, model, train = self.config, self.config.model, self.config.train
        graph = load_graph(config.data, inputs)
        length = train.samples or max(10**6, SAMPLES_PER_ARC * graph.facts["arcs"])
        batch = train.batch or min(10**6, 10 ** max(4, len(str(graph.facts["arcs"])) - 1))
        tasks = []
        for source, target in TABLES[model.order]:
            samples = EdgeSamples(graph, length, batch, model.dim, config.run.seed, source == target, train.passes)
            tasks.append(make_task(config, (source, target), graph.facts["nodes"], graph, "degree", samples))
            tasks[-1].offset = model.offset if samples.one_table else 0.0
        return EmbeddingJob(
            config, inputs, graph, tasks, "samples", {"model.kind": model.kind, "model.order": model.order}
        )

    def data_paths(self) -> list[Path]:
        return matches(self.config.data.path)

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.graph.from_objects import store_graph

        store_graph(data, self.config.data, folder)
