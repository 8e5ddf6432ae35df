"""LINE: node vectors from edges."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from mpi_ps.data.edge_readers import GraphSettings
from mpi_ps.data.graph import prepare_graph
from mpi_ps.data.prepared import Prepared, is_prepared
from mpi_ps.embedding.edges import EdgeSamples
from mpi_ps.errors import ConfigError
from mpi_ps.jobs.base import Inputs
from mpi_ps.jobs.embedding import EmbeddingConfig, EmbeddingJob, EngineSettings, VectorSettings
from mpi_ps.settings import Count, whole_number

SAMPLES_PER_ARC = 100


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
    """For `blocks`: how often the blocks go round. Fewer send less, more mix better. Unset, 20 or more."""


class LineConfig(EmbeddingConfig):
    data: GraphSettings
    model: LineSettings
    train: LineTraining


def load_graph(settings: GraphSettings, inputs: Inputs) -> Prepared:
    path = Path(settings.path)
    graph = inputs.prepared("graph", [path], settings.model_dump(), partial(prepare_graph, settings))
    if is_prepared(path):
        for key, had in [("directed", graph.facts["directed"]), ("holdout", "heldout" in graph)]:
            if getattr(settings, key) and not had:
                raise ConfigError(f"{path} was prepared without data.{key}; prepare it again with that setting")
    return graph


class LineJob(EmbeddingJob):
    unit = "samples"

    def __init__(self, config: LineConfig, inputs: Inputs) -> None:
        super().__init__(config, inputs)
        self.data = load_graph(config.data, inputs)
        arcs, model = self.data.facts["arcs"], config.model
        length = config.train.samples or max(10**6, SAMPLES_PER_ARC * arcs)
        batch = config.train.batch or min(10**6, 10 ** max(4, len(str(arcs)) - 1))
        tables = {
            1: [("vertex",) * 2],
            2: [("vertex", "context")],
            "both": [("first_order",) * 2, ("vertex", "context")],
        }
        self.tasks = []
        for source, target in tables[model.order]:
            samples = EdgeSamples(
                self.data, length, batch, model.dim, config.run.seed, source == target, config.train.passes
            )
            self.tasks.append(self.task(source, target, "degree", samples, self.data.facts["nodes"]))
            self.tasks[-1].offset = model.offset if samples.one_table else 0.0
        self.settle("model.order")
