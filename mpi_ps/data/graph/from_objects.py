"""A NetworkX graph, a SciPy matrix, a pandas or Arrow table, or rows of edges as a prepared graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.parquet import is_frame, saved_frame
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.graph.adjacency import TEMPORARY, preparer
from mpi_ps.data.graph.build import Edges, build_graph, prepare_graph
from mpi_ps.data.graph.edge_parts import MAX_WEIGHT, EdgePart
from mpi_ps.data.graph.settings import SIDES, GraphSettings, LinkSettings
from mpi_ps.data.prepared import join_names, write_prepared
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError


def _whole(node: Any) -> Any:
    return int(node) if isinstance(node, float) and node.is_integer() else node


def _edges_of(data: Any, bipartite: bool | None) -> tuple[list[Any], Array, Array, bool]:
    """The nodes, the pairs of their numbers, the weights, and whether the object itself says that it is directed."""
    from scipy import sparse  # Slow to import, which training from files should not pay.

    if sparse.issparse(data):
        if bipartite or (data.shape[0] != data.shape[1] and bipartite is None):
            entries, nodes = (
                sparse.coo_array(data),
                [f"{side}{i}" for side, size in zip(SIDES, data.shape, strict=True) for i in range(size)],
            )
            return nodes, np.column_stack([entries.row, entries.col + data.shape[0]]), entries.data, False
        if data.shape[0] != data.shape[1]:
            raise DataError(f"a matrix of shape {data.shape} has two sides; unset data.bipartite")
        directed = (data != data.T).nnz > 0
        entries = sparse.coo_array(data if directed else sparse.triu(data))
        return list(range(data.shape[0])), np.column_stack([entries.row, entries.col]), entries.data, directed
    graph = hasattr(data, "is_directed")
    rows = list(data.edges(data="weight", default=1) if graph else np.asarray(data, object).tolist())
    if not rows or not all(isinstance(row, tuple | list) and len(row) in (2, 3) for row in rows):
        raise DataError(
            "give a NetworkX graph with edges, a SciPy sparse matrix, or rows of (source, target[, weight])"
        )
    if bipartite and not graph and not {row[0] for row in rows}.isdisjoint(row[1] for row in rows):
        rows = [(*(f"{side}{_whole(node)}" for side, node in zip(SIDES, row, strict=False)), *row[2:]) for row in rows]
    number = {
        node: i for i, node in enumerate(data.nodes if graph else dict.fromkeys(n for row in rows for n in row[:2]))
    }
    pairs = np.array([(number[row[0]], number[row[1]]) for row in rows])
    nodes = list(number) if graph else list(map(_whole, number))
    return nodes, pairs, np.array([(*row, 1)[2] for row in rows]), graph and data.is_directed()


def _write_graph(data: Any, settings: GraphSettings, staging: Staging) -> dict[str, Any]:
    if is_frame(data):
        with saved_frame(data, staging.spill) as path:
            return prepare_graph([path], settings, staging)
    nodes, pairs, weights, directed = _edges_of(data, settings.bipartite)
    spans = name_spans(names := join_names(map(str, nodes)))
    if not len(spans) == len(set(map(str, nodes))) == len(nodes):
        raise DataError("two nodes read the same as text, or one has a line break; rename them")
    if weights.dtype.kind not in "biuf" or not ((weights >= 0) & (weights <= MAX_WEIGHT)).all():
        raise DataError("a weight is negative or not a finite number; correct or remove that edge")
    part = EdgePart(names, spans, pairs, None if settings.weighted is False else weights.astype(np.float32))
    one_way = directed or (settings.directed and isinstance(data, list | tuple | np.ndarray))
    facts = build_graph(staging, Edges(lambda: [part], "the graph", not one_way), settings)
    tagged = str(nodes[0]).startswith(SIDES[0]) and not hasattr(data, "is_directed")
    return facts | ({"bipartite": True, "tagged": tagged} if tagged or settings.bipartite else {})


def as_frame(data: Any, names: Sequence[str]) -> Any:
    """Rows or a sparse matrix as a table with these columns of ids, and any weights after them."""
    import pyarrow as pa
    from scipy import sparse

    if is_frame(data):
        return data
    if sparse.issparse(data) and len(names) == 2:
        entries = sparse.coo_array(data)
        return pa.table({names[0]: entries.row, names[1]: entries.col, "weight": entries.data.astype(float)})
    rows = list(data.edges(data="weight", default=1) if hasattr(data, "is_directed") else data)
    if not rows or not all(
        hasattr(row, "__len__") and not isinstance(row, str) and len(row) in (len(names), 3) for row in rows
    ):
        raise DataError(f"give a table, or rows of ({', '.join(names)}{'[, weight]' * (len(names) == 2)})")
    columns: dict[str, Any] = {name: [str(_whole(row[i])) for row in rows] for i, name in enumerate(names)}
    if any(len(row) > len(names) for row in rows):
        columns["weight"] = [str((*row, 1)[2]) for row in rows]
    return pa.table(columns)


def store_rows(data: Any, names: Sequence[str], settings: LinkSettings, folder: Path) -> None:
    """Pairs or triples."""
    kind, prepare = preparer(settings)

    def build(staging: Staging) -> dict[str, Any]:
        with saved_frame(as_frame(data, names), staging.spill) as path:
            return prepare([path], settings, staging) | {TEMPORARY: True}

    write_prepared(folder, kind, build, memory=settings.memory)


def store_graph(data: Any, settings: GraphSettings, folder: Path) -> None:
    def build(staging: Staging) -> dict[str, Any]:
        return _write_graph(data, settings, staging) | {TEMPORARY: True}

    write_prepared(folder, "graph", build, memory=settings.memory)
