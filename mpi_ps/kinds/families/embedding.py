"""What embeddings share once they are trained: loading, scores and export."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Kind, Request
from mpi_ps.kinds.families.embedding_config import EmbeddingConfig
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.picture import draw_vectors
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.tables import SavedTables

C = TypeVar("C", bound=EmbeddingConfig)


class EmbeddingKind(Kind[C]):
    description = "embeddings"
    result: type[Embeddings] = NodeEmbeddings

    def other_paths(self) -> list[Path]:
        start = self.config.model.init_from
        return [Path(start)] if start else []

    def origin(self, checkpoint: Checkpoint, ranks: Ranks) -> ModelSource:
        config = self.config.model_dump(mode="json")
        return ModelSource(SavedTables(checkpoint), checkpoint.facts, config, checkpoint.step, ranks=ranks)

    def open(self, checkpoint: Checkpoint, ranks: Ranks | None = None) -> Embeddings:
        """The model, which reads from the checkpoint what it needs, when it needs it."""
        return self.result(self.origin(checkpoint, ranks or Ranks()))

    def load(self, checkpoint: Checkpoint) -> Embeddings:
        model = self.open(checkpoint)
        _ = model.ids, model.vectors
        return model

    def load_whole(self, checkpoint: Checkpoint) -> Embeddings:
        model = self.open(checkpoint)
        model.origin.tables.hold()
        _ = model.origin.graph, model.origin.attributes
        return model

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        return self.open(checkpoint).table(table).export(path, form)

    def pictures(self, checkpoint: Checkpoint) -> dict[str, Callable[[Any], None]]:
        return {"The commonest ids, by their first two principal components": partial(draw_vectors, checkpoint)}

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        return score_vectors(self.open(checkpoint, request.ranks), request)


def score_vectors(model: Embeddings, request: Request) -> dict[str, float]:
    if request.data and request.edges:
        raise ConfigError("--data and --edges both name the rows to score; give one")
    return request.view.of(model).evaluate(
        request.data or request.edges,
        k=request.count,
        overrides=request.set,
        labels=request.labels,
        train_share=request.train_share,
        similarity=request.similarity,
        analogies=request.analogies,
        restrict=request.restrict,
    )
