"""How graphs, pairs and triples are read."""

from typing import Annotated, Any, Literal

from pydantic import Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.files.dialect import DelimitedSettings

SIDES = "user:", "item:"  # Put before the ids of a graph whose two sides have some in common.


class LinkSettings(DelimitedSettings):
    """What graphs, pairs and triples share."""

    path: str | list[str]
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    holdout: Share = 0.0
    """The share of the data that is kept out of training, to validate on where `data.valid` is unset."""
    valid: str | list[str] | None = None
    """Files like those of `data.path`, to validate on. The best model by validation is kept."""
    test: str | list[str] | None = None
    """Such files to score at the end, and for `mpi-ps eval`."""

    def deciding(self, *others: str) -> dict[str, Any]:
        """In the order of the first release, by which its runs find their data."""
        values = super().deciding("valid", "test", *others)
        last = {key: values.pop(key) for key in ("columns", "holdout") if key in values}
        return values | last


class TripleSettings(LinkSettings):
    path: str | list[str]
    """Rows of a head, a relation and a tail: files, globs or folders of parts; or a folder from `mpi-ps prepare`."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The head, relation and tail columns, by name or counted from 1."""


class EdgeSettings(LinkSettings):
    format: Literal["auto", "edges", "adjacency", "matrix-market"] = "auto"
    """`auto` takes `.adjlist` and `.adj` as adjacency lists, and knows Matrix Market by its first line."""


class PairSettings(EdgeSettings):
    path: str | list[str]
    """Rows of a user, an item and an optional weight, in any form that a graph may have; or a folder from
    `mpi-ps prepare`."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The user, item and (optionally) weight columns, by name or counted from 1."""
    weighted: bool | None = None
    """Unset, weights are used where the file has them."""

    def as_graph(self) -> "GraphSettings":
        return GraphSettings(**self.model_dump(), bipartite=True, directed=True)


class GraphSettings(EdgeSettings):
    path: str | list[str]
    """An edge list, adjacency list or Matrix Market file: files, globs or folders of parts; or a folder from
    `mpi-ps prepare`."""
    directed: bool = False
    """Whether an edge runs from source to target only."""
    bipartite: bool | None = None
    """Whether sources and targets are two sets of nodes, so that user 1 is not item 1. Unset, the header or a
    KONECT comment decides."""
    weighted: bool | None = None
    """Unset, weights are used where the file has them."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The source, target and (optionally) weight columns, by name or counted from 1."""
    holdout: Share = 0.0
    """The share of edges kept out of training, for `mpi-ps eval` to score link prediction on. With `train.patience`
    or `train.validate_every` and no `data.valid`, half of them are for validation."""


class ScoringSettings(GraphSettings):
    """For the files that embeddings are scored on."""

    label: Count | str | None = None
