"""Knowledge-graph embeddings: vectors for entities and relations, from triples."""

from typing import Annotated, Literal, Self, cast

import numpy as np
from pydantic import Field, model_validator

from mpi_ps.base.settings import Count, NonNegative, Positive, Settings
from mpi_ps.data.graph.adjacency import load_graph
from mpi_ps.data.graph.settings import TripleSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.ranking import RELATIONS
from mpi_ps.kinds.families.ranking import (
    Negatives,
    RankingConfig,
    RankingJob,
    RankingKind,
    RankingSettings,
    RankingTraining,
    fill_unset,
    ranking_task,
)
from mpi_ps.results.embeddings.knowledge import KnowledgeGraph

DISTANCE_RATES = {"transe": 0.15, "rotate": 0.7}
DISTANCE_PENALTY = 0.0005  # A distance is large only between long vectors, so they must be free to grow.
# The next four are by the number of triples for each entity.
PRODUCT_PENALTIES = {2: 0.13, 11: 0.032, 16: 0.013}  # Few triples are easy to learn by heart.
PRODUCT_RATES = {2: 0.4, 10: 0.2}
NEGATIVES = {3: 1024, 8: 256}  # In a sparse graph, a sample of the entities seldom holds a near miss.
DIMENSIONS = {3: 512, 8: 1024}
# By the number of entities. Among many, more negatives gain more than longer vectors.
LEAST_NEGATIVES = {2_000: 256, 16_000: 1024}
MOST_DIMENSIONS = {2_000: 1024, 16_000: 512}


class TripleModel(RankingSettings):
    kind: Literal["triples"]
    """A softmax over the tails of each head and relation, and over the heads by the relation's reverse."""
    score: Literal["complex", "distmult", "transe", "rotate"] = "complex"
    """ComplEx (Trouillon et al. 2016), DistMult (Yang et al. 2015), TransE (Bordes et al. 2013) or RotatE (Sun et al.
    2019). The first and the last have `dim` / 2 complex numbers."""
    dim: Annotated[Count, Field(le=1 << 14)] | None = None  # type: ignore[assignment]
    """The length of a vector. Unset, 1,024 in a small dense graph, and else 512."""
    negatives: Negatives | None = None  # type: ignore[assignment]
    """Negatives for each sample. The samples of a group share theirs. Unset, from 256 in a small dense graph
    to 1,024."""
    ramp_epochs: Annotated[int, Field(ge=0)] = 24
    """The first half of these epochs has a quarter of the negatives, the second half. Early on, more do little good."""
    penalty: NonNegative | None = None
    """The weight of the N3 regulariser (Lacroix et al. 2018). Unset, it follows the score and the triples for each
    entity."""
    relation_weight: NonNegative = 0.0
    """The weight of a second softmax, which predicts the relation from the head and the tail (Chen et al. 2021). It is
    for `complex` and `distmult`."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 1.0
    """Negatives are drawn by degree to this power, and weighted to make up for it; 0 is uniform."""

    @model_validator(mode="after")
    def _require_pairs(self) -> Self:
        if self.dim and self.dim % 2 and self.score in ("complex", "rotate"):
            raise ValueError(f"{self.score} keeps complex numbers, so model.dim should be even")
        if self.relation_weight and self.score in DISTANCE_RATES:
            raise ValueError("model.relation_weight is for complex and distmult; unset it")
        return self


class TripleTraining(RankingTraining):
    monitor: str = "mrr"
    """The validation score that picks the best model: `mrr`, `hits_at_1`, `hits_at_3` or `hits_at_10`."""


class TripleRate(Settings):
    lr: Positive | None = None
    """The learning rate before the schedule. Unset, 0.15 for `transe`, 0.7 for `rotate`, and else from 0.2 in a
    dense graph to 0.4."""


class TripleConfig(RankingConfig):
    data: TripleSettings
    model: TripleModel
    train: TripleTraining
    optimizer: TripleRate = TripleRate()  # type: ignore[assignment]


def _between(points: dict[int, float] | dict[int, int], at: float) -> float:
    """On straight lines between the points in a log-log plot, and level beyond them."""
    return float(np.exp(np.interp(np.log(at), np.log(list(points)), np.log(list(points.values())))))


def _power_of_two(near: float) -> int:
    return 1 << round(np.log2(near))


def _suited_settings(score: str, graph: Prepared) -> dict[str, float]:
    triples = graph.facts["arcs"] / 2  # Each has an arc both ways.
    entities = graph.facts["nodes"]
    per_entity = triples / entities
    is_distance = score in DISTANCE_RATES
    dim = min(_between(DIMENSIONS, per_entity), _between(MOST_DIMENSIONS, entities))
    negatives = max(_between(NEGATIVES, per_entity), _between(LEAST_NEGATIVES, entities))
    return {
        "model.dim": _power_of_two(dim),
        "model.negatives": _power_of_two(negatives),
        "model.penalty": DISTANCE_PENALTY if is_distance else round(_between(PRODUCT_PENALTIES, per_entity), 3),
        "optimizer.lr": DISTANCE_RATES[score] if is_distance else round(_between(PRODUCT_RATES, per_entity), 2),
    }


class TripleJob(RankingJob):
    result = KnowledgeGraph

    def __init__(self, config: TripleConfig, inputs: Inputs) -> None:
        model = config.model
        graph = load_graph(config.data, inputs)
        fill_unset(config, inputs, _suited_settings(model.score, graph), alike_in=("score",))
        task = ranking_task(
            config,
            graph,
            tables=("entity", "entity"),
            rows=graph.facts["nodes"],
            sizes=dict.fromkeys(RELATIONS, graph.facts["relations"]),
            score=model.score,
            penalty=cast(float, model.penalty),
            relation_weight=model.relation_weight,
        )
        super().__init__(config, inputs, graph, [task], fixed={"model.kind": model.kind, "model.score": model.score})


class Triples(RankingKind[TripleConfig]):
    schema = TripleConfig
    result = KnowledgeGraph
    columns = ("head", "relation", "tail")

    def job(self, inputs: Inputs) -> TripleJob:
        return TripleJob(self.config, inputs)
