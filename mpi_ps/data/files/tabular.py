"""The rows of a table that lies in one or more files. A part may repeat the header or lack it, and have its columns in
another order."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from mpi_ps.data.files.dialect import Dialect
from mpi_ps.data.files.head import Head
from mpi_ps.data.files.header import Row
from mpi_ps.data.files.paths import FileRange, share_of_files
from mpi_ps.data.files.rows import Rows, is_number
from mpi_ps.data.files.sample import MAX_TITLE_ROWS
from mpi_ps.data.files.text import next_break
from mpi_ps.data.files.times import TimeColumn

if TYPE_CHECKING:
    from mpi_ps.data.files.typed_rows import TypedRows

LARGE_CHUNKS = 4  # Times the usual size, for a reader that has LARGE_MEMORY.
LARGE_MEMORY = 1 << 27

AnyRows: TypeAlias = "Rows | TypedRows"


def _lowered(row: Row) -> Row:
    return [name.lower() for name in row]


class Tabular(Head):
    time: TimeColumn | None = None

    def file_ranges(self, rank: int = 0, ranks: int = 1) -> list[FileRange]:
        sample = self.sample
        headings = sum(len(line) + 2 for line in sample.text[: max([0, *sample.lines[: len(self.titles)]])])

        def cut(path: Path, at: int) -> int:
            if sample.dialect:  # Never inside the headings, where a character may be 4 bytes.
                return sample.dialect.next_row(path, max(at, 4 * headings))
            assert sample.layout
            return at if sample.layout.format == "Parquet" else next_break(path, at, sample.layout.encoding)

        return share_of_files(self.paths, rank, ranks, cut)

    def all_rows(self) -> Iterator[Rows]:
        """As text."""
        for file_range in self.file_ranges():
            for rows in self.rows(file_range):
                yield rows if isinstance(rows, Rows) else rows.texts(range(len(self.names)))

    def rows(self, file_range: FileRange, memory: int | None = None) -> Iterator[AnyRows]:
        """Those of the period that is asked for. With `memory`, more come at a time, as far as that holds them."""
        parts: Iterator[AnyRows]
        if self.sample.layout:
            parts = self.sample.layout.rows(file_range, self.used or range(len(self.names)), memory)
        else:
            parts = self.text_rows(file_range, LARGE_CHUNKS if (memory or 0) > LARGE_MEMORY else 1)
        for rows in parts:
            yield rows[self.time.in_period(rows)] if self.time and self.time.split_at else rows

    def text_rows(self, file_range: FileRange, size_factor: int = 1) -> Iterator[Rows]:
        dialect = self.sample.dialect
        assert dialect
        order, skipped, starting = self._order_in(file_range.path, dialect), 0, not file_range.start
        for rows in dialect.rows(file_range, size_factor):
            while starting and len(rows) and (starting := self._is_heading(rows, skipped, file_range.path)):
                rows, skipped = rows[1:], skipped + 1
            rows = rows.reordered(order) if order and len(rows) else rows
            yield self._without_headers(rows) if self.recurs and len(rows) else rows

    def _order_in(self, path: Path, dialect: Dialect) -> list[int] | None:
        rows = (
            next(filter(len, dialect.rows(FileRange(path))), None) if self.names and path != self.sample.path else None
        )
        orders = (self._order_of(rows.strings(i)) for i in range(min(len(rows), MAX_TITLE_ROWS))) if rows else ()
        return next(filter(None, orders), None)

    def _order_of(self, row: Row) -> list[int] | None:
        """Where each column is, if this row has the header's names in another order."""
        own, wanted = _lowered(row), _lowered(self.names)
        if own == wanted or sorted(own) != sorted(wanted) or len(set(own)) < len(own) or any(map(is_number, own)):
            return None
        return [own.index(name) for name in wanted]

    def _is_heading(self, rows: Rows, skipped: int, path: Path) -> bool:
        """Of a file's next row, after so many that were."""
        if path == self.sample.path or skipped >= MAX_TITLE_ROWS:
            return skipped < len(self.titles)
        row = rows.strings(0)
        if _lowered(row) in map(_lowered, self.titles[skipped:]) or self._order_of(row):
            return True
        if self.header is False or not self.form.is_heading(row, self.body):
            return False
        if len(row) < self.width and not self.form.known(row):  # A title of its own, if the first part has one.
            return any(len(title) < self.width for title in self.titles[skipped:])
        if not any(map(is_number, row)):
            raise rows.error(0, f"this header is not that of {self.sample.path}; give every part the same columns")
        return False

    def _without_headers(self, rows: Rows) -> Rows:
        """Parts that were joined by `cat` have theirs in the middle."""
        alike = np.flatnonzero(rows.counts == len(self.names))
        for column, name in enumerate(self.names[:2]):
            wanted = name.encode(errors="surrogateescape")
            if wanted and len(alike):
                spans = rows.spans.take(rows.first[alike] + column, axis=0)
                alike = alike[(rows.text.take(spans[:, 0]) == wanted[0]) & (spans[:, 1] - spans[:, 0] == len(wanted))]
        headers = [row for row in alike.tolist() if rows.strings(row) == self.names]
        return rows[np.delete(np.arange(len(rows)), headers)] if headers else rows
