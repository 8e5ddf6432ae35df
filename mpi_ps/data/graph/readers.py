"""Reads edge lists, adjacency lists and Matrix Market files, a part at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.header import Form
from mpi_ps.data.files.parquet import is_parquet
from mpi_ps.data.files.paths import FileRange, named, plain_suffix
from mpi_ps.data.files.rows import Rows, comma_advice, first_true, is_number, name_spans, shown
from mpi_ps.data.files.sample import MAX_TITLE_ROWS
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.files.text import opening
from mpi_ps.data.graph.columns import EDGES, TRUTHS, EdgeColumns, edge_columns, has_truths
from mpi_ps.data.graph.lookalikes import refuse_foreign, refuse_lookalikes, warn_of_first_row
from mpi_ps.data.graph.settings import SIDES, GraphSettings, RatedSettings
from mpi_ps.data.spill.names import MAX_NAMES
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MAX_WEIGHT = 1e30
_NO_WEIGHTS = "set data.weighted = false"


@dataclass
class EdgePart:
    text: Array
    spans: Array  # Of ids, in the order in which they are numbered.
    pairs: Array | None = None  # Each edge's two places among them. None: every two are an edge.
    weights: Array | None = None  # None where all are 1.
    ends: Array | None = None  # For each id, whether it is a target. None: every second is.

    def tagged(self, users: int) -> "EdgePart":
        """With each id marked as a user's or an item's."""
        ends = np.arange(len(self.spans)) % 2 if self.ends is None else self.ends
        text, _ = native.join_spans(
            self.text, self.spans, [side.encode() for side in SIDES], (ends != users).view(np.uint8)
        )
        return replace(self, text=text, spans=name_spans(text))

    @property
    def edge_count(self) -> int:
        return len(self.spans) // 2 if self.pairs is None else len(self.pairs)

    def edges(self, numbers: Array) -> Array:
        return numbers.reshape(-1, 2) if self.pairs is None else numbers[self.pairs]


def checked_ids(rows: Rows, spans: Array, owner: Array | None = None) -> Array:
    if (bad := first_true(spans[:, 0] == spans[:, 1])) is not None:
        raise rows.error(
            bad * len(rows) // len(spans) if owner is None else owner[bad],
            "an id is empty; fill it in or remove the row",
        )
    return spans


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
        cause, fix = cause if text else "is missing", comma_advice(text, decimal) or "remove the row"
        raise rows.error(bad, f"weight {shown(text)} {cause}; {fix}, or {_NO_WEIGHTS}")
    weights = np.ones(len(present), np.float32)
    weights[present] = values
    return weights


def _truths(rows: Rows, column: int) -> Array:
    """1 for a word such as true, and 0 for one such as false."""
    if (bad := first_true(rows.counts <= column)) is not None:
        raise rows.error(bad, f"the label is missing; fill it in or {_NO_WEIGHTS}")
    spans = rows.column(column)
    words = native.join_spans(rows.text, spans)[0].tobytes().lower().decode("latin-1").split("\n")[:-1]
    labels = np.array([TRUTHS.get(word, np.nan) for word in words], np.float32)
    if (bad := first_true(np.isnan(labels))) is not None:
        raise rows.error(bad, f"label {shown(rows.string(spans[bad]))} is neither true nor false; correct the row")
    return labels


def _check_widths(rows: Rows, columns: EdgeColumns) -> None:
    if (bad := first_true(rows.counts <= max(columns.source, columns.target))) is not None:
        raise rows.error(
            bad,
            f"{shown(' '.join(rows.strings(bad)))} has too few fields for an edge; "
            "complete or remove the row, or set data.separator or data.format",
        )
    if (bad := first_true(rows.counts > columns.widest)) is not None:
        raise rows.error(
            bad,
            f"{rows.counts[bad]} fields where an edge has at most {columns.widest}; quote ids that hold the separator, "
            'or set data.format = "adjacency" if each row lists neighbours',
        )


class EdgeList:
    name, symmetric = "edge list", False
    weight_name = ""  # In the header.
    has_truths = False  # Whether the weights are words such as true and false.

    def __init__(self, head: Tabular, settings: GraphSettings) -> None:
        if not settings.columns:
            refuse_lookalikes(head)
        self.head, self.columns = head, edge_columns(head, settings)
        self.users = self.columns.users
        if self.columns.weight is not None and self.columns.weight < len(head.names):
            self.weight_name = head.names[self.columns.weight]
        if self.columns.weight is not None and isinstance(settings, RatedSettings):
            self.has_truths = has_truths(head, self.columns.weight)
        self.overlap = not set(head.values(self.columns.source)).isdisjoint(head.values(self.columns.target))
        warn_of_first_row(head)

    def notes(self) -> list[Note]:
        sides = Note("sides", "one" if self.users is None else "two", "data.bipartite")
        return [Note("read as", self.name, "data.format"), *self.head.notes(), sides]

    def parts(self, file_range: FileRange) -> Iterator[EdgePart]:
        columns, decimal, weights = self.columns, self.head.decimal, None
        for rows in self.head.rows(file_range):
            _check_widths(rows, columns)
            if columns.weight is not None and self.has_truths:
                weights = _truths(rows, columns.weight)
            elif columns.weight is not None:
                weights = _weights(rows, columns.weight, decimal, columns.optional_weight)
            yield EdgePart(rows.text, checked_ids(rows, rows.columns([columns.source, columns.target])), None, weights)

    def check_count(self, edges: int) -> None:
        """Given those of all pieces."""


class AdjacencyList(EdgeList):
    name = "adjacency list"

    def __init__(self, head: Tabular, settings: GraphSettings) -> None:
        self.head, self.users, self.overlap = head, 0 if settings.bipartite else None, False

    def parts(self, file_range: FileRange) -> Iterator[EdgePart]:
        for rows in self.head.rows(file_range):
            ends = rows.spans[rows.first, 1]
            rows.spans[rows.first, 1] -= rows.text[ends - 1] == ord(":")  # "node: neighbour neighbour"
            spans, owner = rows.fields_from(0)
            leading = np.diff(owner, prepend=-1) > 0
            pairs = np.column_stack([np.flatnonzero(leading)[owner[~leading]], np.flatnonzero(~leading)])
            yield EdgePart(rows.text, checked_ids(rows, spans, owner), pairs, None, ~leading)


def _as_ids(numbers: Array) -> tuple[Array, Array]:
    text = numbers.astype(np.int64).ravel().astype("S11")
    starts = np.arange(len(text)) * text.itemsize
    return text.view(np.uint8), np.column_stack([starts, starts + np.strings.str_len(text)])


class MatrixMarket(EdgeList):
    name = "Matrix Market"

    def __init__(self, head: Tabular, settings: GraphSettings) -> None:
        banner = "".join(head.sample.text[:1]).lower().lstrip("%").split()
        if (
            banner[:3] != ["matrixmarket", "matrix", "coordinate"]
            or banner[3:4] not in (["real"], ["double"], ["integer"], ["unsigned-integer"], ["pattern"])
            or banner[4:5] not in (["general"], ["symmetric"])
            or len(head.paths) > 1
        ):
            raise DataError(
                f"{head.sample.path}:1: the first line should be %%MatrixMarket matrix coordinate, then real, "
                "integer or pattern, then general or symmetric; save the matrix in that sparse form, as one file"
            )
        sizes, head.names = head.titles[0], []
        self.place = head.sample.place(0)
        if len(sizes) != 3 or not all(size.isascii() and size.isdigit() and len(size) < 20 for size in sizes):
            raise DataError(f"{self.place}: this line should give the numbers of rows, columns and entries; add it")
        *self.shape, self.entries = map(int, sizes)
        square, self.head, self.symmetric = self.shape[0] == self.shape[1], head, banner[4] == "symmetric"
        if not square and settings.bipartite is False:
            raise DataError(f"{self.place}: a matrix of {sizes[0]} by {sizes[1]} has two sides; unset data.bipartite")
        self.users, self.overlap = 0 if settings.bipartite or not square else None, True
        if self.symmetric and self.users is not None:
            raise DataError(
                f"{self.place}: a symmetric matrix has one side; unset data.bipartite, or save it as general"
            )
        limit = min(MAX_NAMES, 10**7 + 100 * min(self.entries, 10 * head.sample.path.stat().st_size))
        if max(self.shape) > limit:
            raise DataError(
                f"{self.place}: {max(self.shape):,} nodes is over the limit of {limit:,} for so few entries; "
                "use an edge list"
            )
        self.weighted = banner[3] != "pattern" and settings.weighted is not False

    def notes(self) -> list[Note]:
        return [note for note in super().notes() if note.what in ("read as", "sides")]

    def parts(self, file_range: FileRange) -> Iterator[EdgePart]:
        for end, nodes in enumerate(self.shape[: 1 + (self.users is not None)] if not file_range.start else ()):
            for part in chunks(nodes, 256):  # Every node is there, and in order, whatever the entries.
                numbers = np.arange(part.start, part.stop) + 1
                yield EdgePart(*_as_ids(numbers), np.empty((0, 2), np.int64), None, np.full(len(numbers), end))
        for rows in self.head.rows(file_range):
            _check_widths(rows, EdgeColumns(0, 1, 2, 3))
            ends = rows.numbers(rows.columns([0, 1])).reshape(-1, 2)
            valid = (ends >= 1) & (ends <= self.shape) & (ends == np.floor(ends))
            if (bad := first_true(~valid.all(axis=1))) is not None:
                problem = f"an index is not a whole number from 1 to {max(self.shape)}"
                raise rows.error(bad, f"{problem}; correct it or the size line")
            yield EdgePart(*_as_ids(ends), None, _weights(rows, 2, self.head.decimal, False) if self.weighted else None)

    def check_count(self, edges: int) -> None:
        if edges != self.entries:
            raise DataError(
                f"{self.place}: {self.entries} entries are declared and {edges} found; "
                "copy the file again, or correct this line"
            )


def _never(row: list[str]) -> bool:
    return False


def _format(path: Path, settings: GraphSettings) -> str:
    if settings.format != "auto" or is_parquet(path):
        return settings.format
    refuse_foreign(path, text := opening(path, settings.encoding))
    if text[:20].lower().lstrip("%").startswith("matrixmarket"):
        return "matrix-market"
    return {".mtx": "matrix-market", ".adjlist": "adjacency", ".adj": "adjacency"}.get(plain_suffix(path), "edges")


def edge_reader(paths: list[Path], settings: GraphSettings) -> EdgeList:
    """Decides, from the first rows, how all are read."""
    form = _format(paths[0], settings)
    if form == "matrix-market":
        head = Tabular(paths, settings.model_copy(update={"header": True, "comments": "%#"}), Form(2, _never))
    else:
        head = Tabular(paths, settings, EDGES, any(isinstance(choice, str) for choice in settings.columns))
    if form == "adjacency" and settings.header is None:
        later = [field for row in head.sample.rows[MAX_TITLE_ROWS:] for field in row]
        if not (later and all(map(is_number, later))):  # Its rows differ anyway, so only numbers can show up a header.
            head = Tabular(paths, settings.model_copy(update={"header": False}), EDGES)
    if not (head.titles if form == "matrix-market" else head.body):
        raise DataError(f"{named(paths)}: no edges found; each line should hold two ids and, optionally, a weight")
    return {"matrix-market": MatrixMarket, "adjacency": AdjacencyList}.get(form, EdgeList)(head, settings)
