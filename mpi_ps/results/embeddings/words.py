"""Word vectors."""

from mpi_ps.base.arrays import Array
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.model import Embeddings


class WordVectors(NodeEmbeddings):
    """A pair's score is its cosine. Edges between words can be scored too."""

    _columns = "first", "second"

    def _score_rows(self, rows: Array) -> Array:
        return Embeddings._score_rows(self, rows)  # noqa: SLF001
