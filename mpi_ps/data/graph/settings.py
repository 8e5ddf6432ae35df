"""How a graph is read."""

from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.files.dialect import DelimitedSettings

SIDES = "user:", "item:"  # Put before the ids of a graph whose two sides have some in common.


class GraphSettings(DelimitedSettings):
    path: str | list[str]
    """An edge list, adjacency list or Matrix Market file: files, globs or folders of parts; or a folder from
    `mpi-ps prepare`."""
    format: Literal["auto", "edges", "adjacency", "matrix-market"] = "auto"
    """`auto` takes `.adjlist` and `.adj` as adjacency lists, and knows Matrix Market by its first line."""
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
    """The share of edges kept out of training, for `mpi-ps eval` to score link prediction on."""


class ScoringSettings(GraphSettings):
    """For the files that embeddings are scored on."""

    label: Count | str | None = None
