"""Reads edge lists, adjacency lists and Matrix Market files into numbered edges."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.settings import Count, Share
from mpi_ps.data.graph.header import EdgeColumns, find_columns
from mpi_ps.data.text import (
    DelimitedSettings,
    Rows,
    first_true,
    plain_suffix,
    read_chunks,
    read_rows,
    shown,
    split_rows,
)
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MAX_NODES = 2**31 - 2**27
MAX_WEIGHT = 1e30
_NO_WEIGHTS = "set data.weighted = false"


class GraphSettings(DelimitedSettings):
    path: str
    """An edge list, adjacency list or Matrix Market file, plain or `.gz`; or a folder from `mpi-ps prepare`."""
    format: Literal["auto", "edges", "adjacency", "matrix-market"] = "auto"
    """`auto` takes `.adjlist` and `.adj` as adjacency lists, and knows Matrix Market by its first line."""
    directed: bool = False
    """Whether an edge runs from source to target only."""
    weighted: bool | None = None
    """Unset, weights are used where the file has them."""
    columns: Annotated[list[Count | str], Field(max_length=3)] = []
    """The source, target and (optionally) weight columns, by name or counted from 1."""
    holdout: Share = 0.0
    """The share of edges kept out of training, for `mpi-ps eval` to score link prediction on."""


@dataclass
class Edges:
    """Edges as read, in parts. A part's weights are None where all are 1."""

    names: "native.NameTable" = field(default_factory=native.NameTable)
    parts: list[tuple[Array, Array, Array | None]] = field(default_factory=list)
    symmetric: bool = False

    def number(self, rows: Rows, spans: Array, owner: Array | None = None) -> Array:
        if (bad := first_true(spans[:, 0] == spans[:, 1])) is not None:
            raise rows.error(bad if owner is None else owner[bad], "an id is empty; fill it in or remove the row")
        if len(self.names) > MAX_NODES:
            raise rows.error(0, f"more than {MAX_NODES:,} nodes, which is the limit")
        return self.names.number(rows.text, spans, True)


def _weights(rows: Rows, column: int, decimal: str, optional: bool) -> Array | None:
    present = rows.counts > column
    if not optional and (bad := first_true(~present)) is not None:
        raise rows.error(bad, f"the weight is missing; fill it in or {_NO_WEIGHTS}")
    if not present.any():
        return None
    rows = rows[present]
    spans = rows.column(column)
    values = rows.numbers(spans, decimal)
    if (bad := first_true(~((values >= 0) & (values <= MAX_WEIGHT)))) is not None:
        text, value = rows.string(spans[bad]), values[bad]
        cause = "is negative" if value < 0 else f"is above {MAX_WEIGHT:g}" if value > 0 else "is not a finite number"
        fix = (
            'set data.decimal = "," if that is a decimal comma' if "," in text and decimal == "." else "remove the row"
        )
        raise rows.error(bad, f"weight {shown(text)} {cause}; {fix} or {_NO_WEIGHTS}")
    weights = np.ones(len(present), np.float32)
    weights[present] = values
    return weights


def _check_widths(rows: Rows, columns: EdgeColumns) -> None:
    if (bad := first_true(rows.counts <= max(columns.source, columns.target))) is not None:
        raise rows.error(
            bad,
            f"{shown(' '.join(rows.strings(bad)))} has too few fields for an edge; "
            "complete or remove the row, or set data.separator or data.format",
        )
    if (bad := first_true(rows.counts > (columns.width if columns.named else max(columns.width, 3)))) is not None:
        raise rows.error(
            bad,
            f"{rows.counts[bad]} fields where the first row has {columns.width}; quote ids that hold the separator, "
            'or set data.format = "adjacency" if each row lists neighbours',
        )


def _read_edge_list(head: Rows, rest: Iterator[Rows], settings: GraphSettings, edges: Edges) -> None:
    if len(settings.columns) == 1:
        raise head.error(0, "data.columns names one column; give the source and the target")
    columns = find_columns(head, settings.header, settings.weighted, settings.columns)
    for rows in chain([head[columns.skipped_rows :]], rest):
        _check_widths(rows, columns)
        optional = not columns.named and not settings.weighted
        weights = None if columns.weight is None else _weights(rows, columns.weight, settings.decimal, optional)
        # Numbered row by row, so that the result does not depend on where chunks end.
        spans = rows.columns([columns.source, columns.target])
        ids = edges.number(rows, spans, np.arange(len(spans)) >> 1)
        edges.parts.append((ids[0::2], ids[1::2], weights))


def _read_adjacency(head: Rows, rest: Iterator[Rows], settings: GraphSettings, edges: Edges) -> None:
    header = settings.header
    if header is None:
        skipped = find_columns(head[head.counts > 0], None, False, []).skipped_rows if _all_numbers(head[5:]) else 0
    else:
        skipped = int(header)
    for rows in chain([head[skipped:]], rest):
        ends = rows.spans[rows.first, 1]
        rows.spans[rows.first, 1] -= rows.text[ends - 1] == ord(":")  # "node: neighbour neighbour"
        spans, owner = rows.fields_from(0)
        ids = edges.number(rows, spans, owner)
        leading = np.diff(owner, prepend=-1) > 0
        edges.parts.append((ids[leading][owner[~leading]], ids[~leading], None))


def _all_numbers(rows: Rows) -> bool:
    return len(rows) > 0 and not np.isnan(rows.numbers(rows.fields_from(0)[0])).any()


def _read_matrix_market(
    banner: list[str], head: Rows, rest: Iterator[Rows], settings: GraphSettings, edges: Edges
) -> None:
    if (
        banner[:3] != ["%%matrixmarket", "matrix", "coordinate"]
        or banner[3:4] not in (["real"], ["double"], ["integer"], ["pattern"])
        or banner[4:5] not in (["general"], ["symmetric"])
    ):
        raise DataError(
            f"{head.path}:1: the first line should be %%MatrixMarket matrix coordinate, then real, integer or pattern, "
            "then general or symmetric; save the matrix in that sparse form"
        )
    sizes = head.strings(0)
    if len(sizes) != 3 or not all(size.isascii() and size.isdigit() and len(size) < 20 for size in sizes):
        raise head.error(0, "this line should give the numbers of rows, columns and entries; add it")
    nodes, width, entries = map(int, sizes)
    if nodes != width:
        raise head.error(
            0, f"a graph's matrix is square, not {nodes} by {width}; write a bipartite one as an edge list"
        )
    edges.symmetric = banner[4] == "symmetric"
    for rows in chain([head[1:]], rest):
        _check_widths(rows, EdgeColumns(0, 0, 1, 2, False, 3))
        ends = np.stack([rows.numbers(rows.column(i)) for i in (0, 1)])
        if (bad := first_true(~((ends >= 1) & (ends <= nodes) & (ends == np.floor(ends))).all(axis=0))) is not None:
            raise rows.error(bad, f"an index is not a whole number from 1 to {nodes}; correct it or the size line")
        plain = banner[3] == "pattern" or settings.weighted is False
        source, target = (ends - 1).astype(np.int32)
        edges.parts.append((source, target, None if plain else _weights(rows, 2, settings.decimal, False)))
    if (found := sum(len(part[0]) for part in edges.parts)) != entries:
        raise head.error(
            0, f"{entries} entries are declared and {found} found; copy the file again, or correct this line"
        )
    if nodes > (limit := min(MAX_NODES, 10**7 + 100 * entries)):
        raise head.error(0, f"{nodes:,} nodes is over the limit of {limit:,} for so few entries; use an edge list")
    for part in chunks(nodes, 64):
        labels = split_rows(head.path, 1, " ".join(map(str, range(part.start + 1, part.stop + 1))).encode())
        edges.number(labels, labels.spans)


def _noting_comments(parts: Iterator[Rows], path: Path) -> Iterator[Rows]:
    skipped = 0
    for rows in parts:
        skipped += rows.comment_lines
        yield rows
    if skipped:
        log.info(f"{path}: skipped {skipped:,} comment lines (data.comments sets their first characters)")


def read_edges(settings: GraphSettings) -> Edges:
    path, edges = Path(settings.path), Edges()
    banner = next(read_chunks(path, settings.encoding), (1, b""))[1][:200].decode(errors="ignore").lower().split()
    parts = _noting_comments(read_rows(path, settings), path)
    head = next(parts, None)
    if head is None:
        raise DataError(f"{path}: no edges found; each line should hold two ids and, optionally, a weight")
    form = settings.format
    if form == "matrix-market" or (
        form == "auto" and (banner[:1] == ["%%matrixmarket"] or plain_suffix(path) == ".mtx")
    ):
        _read_matrix_market(banner, head, parts, settings, edges)
    elif form == "adjacency" or (form == "auto" and plain_suffix(path) in (".adjlist", ".adj")):
        _read_adjacency(head, parts, settings, edges)
    else:
        _read_edge_list(head, parts, settings, edges)
    return edges
