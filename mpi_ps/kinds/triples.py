"""Knowledge-graph embeddings: vectors for entities and relations, from triples."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mpi_ps.base.settings import NonNegative
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import TripleSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import RateSettings
from mpi_ps.engines.embedding.ranking import RELATIONS
from mpi_ps.kinds.families.ranking import (
    RankingConfig,
    RankingJob,
    RankingKind,
    RankingSettings,
    RankingTraining,
    ranking_task,
)
from mpi_ps.results.embeddings.knowledge import KnowledgeGraph


class TripleModel(RankingSettings):
    kind: Literal["triples"]
    """A softmax over the tails of each head and relation, and over the heads by the relation's reverse."""
    score: Literal["complex", "distmult", "transe", "rotate"] = "complex"
    """ComplEx (Trouillon et al. 2016), DistMult (Yang et al. 2015), TransE (Bordes et al. 2013) or RotatE (Sun et al.
    2019). The first and the last have `dim` / 2 complex numbers."""
    penalty: NonNegative = 0.05
    """The weight of the N3 regulariser (Lacroix et al. 2018)."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.5
    """Negatives are drawn by degree to this power, and weighted to make up for it; 0 is uniform."""

    @model_validator(mode="after")
    def _require_pairs(self) -> Self:
        if self.dim % 2 and self.score in ("complex", "rotate"):
            raise ValueError(f"{self.score} keeps complex numbers, so model.dim should be even")
        return self


class TripleTraining(RankingTraining):
    monitor: str = "mrr"
    """The validation score that picks the best model: `mrr`, `hits_at_1`, `hits_at_3` or `hits_at_10`."""


class TripleConfig(RankingConfig):
    data: TripleSettings
    model: TripleModel
    train: TripleTraining
    optimizer: RateSettings = RateSettings(lr=0.4)


class TripleJob(RankingJob):
    result = KnowledgeGraph

    def __init__(self, config: TripleConfig, inputs: Inputs) -> None:
        model = config.model
        graph = load_graph(config.data, inputs)
        task = ranking_task(
            config,
            graph,
            tables=("entity", "entity"),
            rows=graph.facts["nodes"],
            sizes=dict.fromkeys(RELATIONS, graph.facts["relations"]),
            score=model.score,
            penalty=model.penalty,
        )
        super().__init__(config, inputs, graph, [task], fixed={"model.kind": model.kind, "model.score": model.score})


class Triples(RankingKind[TripleConfig]):
    schema = TripleConfig
    result = KnowledgeGraph
    columns = ("head", "relation", "tail")

    def job(self, inputs: Inputs) -> TripleJob:
        return TripleJob(self.config, inputs)
