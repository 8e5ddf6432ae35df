"""A NetworkX graph, a SciPy matrix or rows of edges as a prepared graph."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mpi_ps.base.arrays import Array
from mpi_ps.data.graph.adjacency import build_graph
from mpi_ps.data.graph.readers import MAX_WEIGHT, Edges, GraphSettings
from mpi_ps.data.prepared import join_names, write_prepared
from mpi_ps.data.text import name_spans
from mpi_ps.errors import DataError


def _edges_of(data: Any) -> tuple[list[Any], Array, Array, bool]:
    """The nodes, the pairs of their numbers, the weights, and whether the object itself says that it is directed."""
    if sparse.issparse(data):
        if data.shape[0] != data.shape[1]:
            raise DataError(f"a graph's matrix is square, not {data.shape}; give an adjacency matrix")
        directed = (data != data.T).nnz > 0
        entries = sparse.coo_array(data if directed else sparse.triu(data))
        return list(range(data.shape[0])), np.column_stack([entries.row, entries.col]), entries.data, directed
    graph = hasattr(data, "is_directed")
    rows = list(data.edges(data="weight", default=1) if graph else np.asarray(data, object).tolist())
    if not rows or not all(isinstance(row, tuple | list) and len(row) in (2, 3) for row in rows):
        raise DataError(
            "give a NetworkX graph with edges, a SciPy sparse matrix, or rows of (source, target[, weight])"
        )
    number = {
        node: i for i, node in enumerate(data.nodes if graph else dict.fromkeys(n for row in rows for n in row[:2]))
    }
    pairs = np.array([(number[row[0]], number[row[1]]) for row in rows])
    nodes = list(number) if graph else [int(n) if isinstance(n, float) and n.is_integer() else n for n in number]
    return nodes, pairs, np.array([(*row, 1)[2] for row in rows]), graph and data.is_directed()


def _write_graph(data: Any, settings: GraphSettings, folder: Path) -> dict[str, Any]:
    nodes, pairs, weights, directed = _edges_of(data)
    edges, names = Edges(), join_names(map(str, nodes))
    if len(edges.names.number(names, name_spans(names), True)) != len(nodes) or len(edges.names) != len(nodes):
        raise DataError("two nodes read the same as text, or one has a line break; rename them")
    if weights.dtype.kind not in "biuf" or not ((weights >= 0) & (weights <= MAX_WEIGHT)).all():
        raise DataError("a weight is negative or not a finite number; correct or remove that edge")
    source, target = pairs.astype(np.int32).T
    edges.parts = [(source, target, None if settings.weighted is False else weights.astype(np.float32))]
    if settings.directed and not directed and not isinstance(data, list | tuple | np.ndarray):
        edges.symmetric = True
    return build_graph(edges, settings.model_copy(update={"directed": settings.directed or directed}), folder)


def store_graph(data: Any, settings: GraphSettings, folder: Path) -> None:
    write_prepared(folder, "graph", partial(_write_graph, data, settings))
