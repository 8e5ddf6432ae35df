"""Reads the sparse matrices of Matrix Market."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import first_true
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.graph.columns import EdgeColumns
from mpi_ps.data.graph.edge_list import EdgeList
from mpi_ps.data.graph.edge_parts import EdgePart, check_widths, checked_weights
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.spill.names import MAX_NAMES
from mpi_ps.errors import DataError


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
        for rows in self.head.text_rows(file_range):
            check_widths(rows, EdgeColumns(0, 1, 2, 3))
            ends = rows.numbers(rows.columns([0, 1])).reshape(-1, 2)
            valid = (ends >= 1) & (ends <= self.shape) & (ends == np.floor(ends))
            if (bad := first_true(~valid.all(axis=1))) is not None:
                problem = f"an index is not a whole number from 1 to {max(self.shape)}"
                raise rows.error(bad, f"{problem}; correct it or the size line")
            weights = checked_weights(rows, 2, self.head.notation, optional=False) if self.weighted else None
            yield EdgePart(*_as_ids(ends), None, weights)

    def check_count(self, edges: int) -> None:
        if edges != self.entries:
            raise DataError(
                f"{self.place}: {self.entries} entries are declared and {edges} found; "
                "copy the file again, or correct this line"
            )
