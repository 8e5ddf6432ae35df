"""Chooses the scores that suit a run and the files given for it."""

from dataclasses import dataclass
from pathlib import Path

from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.config import Draft
from mpi_ps.data.edge_readers import GraphSettings
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.results.embeddings import Embeddings
from mpi_ps.settings import Settings


@dataclass
class Request:
    run: Path
    set: list[str]
    labels: Path | None
    train_share: float
    edges: Path | None


class _Reading(Settings):
    data: GraphSettings


def evaluate(request: Request) -> dict[str, float]:
    return _score_vectors(open_run(request.run), request)


def _score_vectors(checkpoint: Checkpoint, request: Request) -> dict[str, float]:
    from mpi_ps.results import node_scores

    model, scores = Embeddings(checkpoint), {}
    reading = Draft({"data": {"path": str(request.edges)}}, request.set).check(_Reading).data
    if request.labels:
        if not 0 < request.train_share < 1:
            raise ConfigError("--train-share should be between 0 and 1")
        labels = node_scores.read_labels(request.labels, model, reading)
        vectors = model.vectors[[model.index[name] for name in labels]]
        scores |= node_scores.classify_nodes(vectors, list(labels.values()), request.train_share)
    if request.edges or "graph" in checkpoint.facts:
        graph = node_scores.training_graph(checkpoint)
        if request.edges:
            scores |= node_scores.predict_links(checkpoint, model, node_scores.read_links(reading, model), graph)
        elif graph:
            scores |= node_scores.predict_links(checkpoint, model, graph["heldout"], graph)
        elif not scores:
            raise DataError(
                f"{request.run}: the prepared graph with the held-out edges is gone; run mpi-ps prepare again"
            )
    if not scores:
        raise ConfigError("nothing to score; give --labels or --edges, or train with data.holdout")
    return scores
