"""A table in one or more files: its columns' names, the roles that a reader gives them, and its rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mpi_ps.data.files.dialect import DelimitedSettings, find_decimal
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.parquet import is_parquet, parquet_rows
from mpi_ps.data.files.paths import Piece, named, share_of_files
from mpi_ps.data.files.rows import Rows, is_number, shown
from mpi_ps.data.files.sample import MAX_TITLE_ROWS, sample_parquet, sample_text
from mpi_ps.data.files.text import next_break
from mpi_ps.errors import DataError, suggestion

_INDEX = re.compile(r"unnamed\d*|rownames?|indexlevel\d+")


@dataclass(frozen=True)
class Note:
    """One thing that was decided about a file."""

    what: str
    value: str
    key: str = ""  # That changes it.


def summary(paths: list[Path], notes: list[Note]) -> str:
    return f"{named(paths)}: " + "; ".join(
        f"{note.what} {note.value}" + f" ({note.key})" * bool(note.key) for note in notes
    )


def plain(name: str) -> str:
    """A column's name without its case, its punctuation, and the type that Neo4j's files add."""
    return re.sub(r"(?<=\w):(double|float|int|long|string)$|(?<=_id)\(.*\)$|[\W_]", "", name.lower())


def find(pattern: re.Pattern[str], names: Row) -> int | None:
    return next((i for i, name in enumerate(names) if pattern.fullmatch(plain(name))), None)


class Head:
    def __init__(self, paths: list[Path], settings: DelimitedSettings, form: Form, by_name: bool = False) -> None:
        """`by_name` says that the user names a column, so there must be a header."""
        self.paths, self.form, self.roles = paths, form, dict[tuple[str, str], list[int]]()
        filled = [path for path in paths if not path.is_file() or path.stat().st_size]
        parquet = bool(filled) and is_parquet(filled[0])
        self.sample = sample = sample_parquet(filled) if parquet else sample_text(paths, settings)
        self.header = True if by_name else settings.header
        count, self.names_row = (1, 0) if parquet else form.split(sample, self.header) if sample.rows else (0, None)
        self.titles = sample.rows[:count]
        self.body = [
            row
            for row in sample.rows[count:]
            if not (row in self.titles and form.known(row) and not any(map(is_number, row)))
        ]
        widths = [len(row) for row in self.body[::-1]]
        self.width = max(widths, key=widths.count, default=0) if len(set(widths)) > 1 else max(widths, default=0)
        self.names = self._names()
        self.decimal, self.in_comment = ".", bool(self.names) and not self.titles
        if sample.dialect:
            fields = [field for row in self.body for field in row[form.ids :]]
            self.decimal = settings.decimal or find_decimal(fields, sample.dialect.separator)

    def _names(self) -> Row:
        sample = self.sample
        if self.names_row is None or not sample.rows:
            if self.titles or self.header is False or not (sample.dialect and sample.comments):
                return []
            rows = sample.dialect.split(
                Piece(sample.path),
                1,
                sample.comments[-1].lstrip(sample.dialect.comments).replace('"', "").encode(errors="surrogateescape"),
            )
            names = rows.strings(0) if len(rows) else []
            return names if len(names) == self.width and self.form.known(names) else []
        names, first = sample.rows[self.names_row], [row[0] for row in self.body]
        if len(names) == self.width - 1 and len(set(first)) == len(first):  # R names no column of row names.
            quoted = all(sample.text[line - 1].startswith('"') for line in sample.lines[self.names_row :])
            if quoted or (not self.form.ids and first == [str(i + 1) for i in range(len(first))]):
                return ["", *names]
        return names if len(names) >= self.width or self.form.known(names) else []

    @cached_property
    def columns(self) -> list[int]:
        """All but spacers and the row numbers that pandas and R add."""
        names = self.names
        return [
            i
            for i in range(max(self.width, len(names)))
            if i >= len(names) or (names[i] and not _INDEX.fullmatch(plain(names[i])))
        ]

    def values(self, column: int) -> list[str]:
        return [row[column] for row in self.body if len(row) > column]

    def is_numeric(self, column: int) -> bool:
        return 2 * sum(map(is_number, values := self.values(column))) > len(values)

    def label(self, column: int) -> str:
        return shown(self.names[column]) if self.names[column : column + 1] > [""] else f"column {column + 1}"

    def error(self, message: str) -> DataError:
        return DataError(
            f"{self.sample.place(len(self.titles) if self.names_row is None else self.names_row)}: {message}"
        )

    def pick(self, choice: str | int, key: str) -> int:
        """A column that the user gives by name, or counted from 1."""
        self.refuse_partitions(re.compile(re.escape(plain(str(choice)))))
        lowered = [name.lower() for name in self.names]
        options = lowered if isinstance(choice, str) else [str(i + 1) for i in range(max(self.width, len(lowered)))]
        if str(choice).lower() not in options:
            raise self.error(
                f"{key} names {shown(str(choice))}, which is no column; {suggestion(str(choice), options)}"
            )
        return options.index(str(choice).lower())

    def refuse_partitions(self, pattern: re.Pattern[str]) -> None:
        """Hive's layout takes a column out of the files, and puts it in the folders' names."""
        for folder in self.sample.path.parent.parts:
            key, equals, _ = folder.partition("=")
            if equals and pattern.fullmatch(plain(key)) and find(pattern, self.names) is None:
                raise self.error(
                    f"the column {shown(key)} is only in the folders' names; write the data without partitioning by it"
                )

    def use(self, role: str, key: str, *columns: int) -> None:
        self.roles[role, key] = list(columns)

    @property
    def used(self) -> list[int]:
        return sorted({column for columns in self.roles.values() for column in columns})

    def listed(self, columns: list[int]) -> str:
        return (
            ", ".join(map(self.label, columns[:6])) + f" and {len(columns) - 6:,} more" * (len(columns) > 6) or "none"
        )

    def notes(self) -> list[Note]:
        notes, lines = [Note("format", "Parquet")], self.sample.lines
        if dialect := self.sample.dialect:
            header = (
                "in the last comment"
                if self.in_comment
                else f"on line {lines[self.names_row or 0]}"
                if self.names
                else "none"
            )
            notes = [Note("separator", dialect.separator_name, "data.separator"), Note("header", header, "data.header")]
            if titles := [
                str(line)
                for row, line in enumerate(lines[: len(self.titles)])
                if row != self.names_row or not self.names
            ]:
                notes.append(Note("title", f"on line {', '.join(titles)}", "data.header"))
            notes += [Note("decimal mark", "comma", "data.decimal")] * (self.decimal == ",")
        notes += [Note(role, self.listed(columns), key) for (role, key), columns in self.roles.items()]
        unused = sorted(set(range(max(self.width, len(self.names)))) - set(self.used))
        return notes + [Note("unused", self.listed(unused))] * bool(unused and self.roles)

    def pieces(self, rank: int = 0, ranks: int = 1) -> list[Piece]:
        sample = self.sample
        headings = 2 * sum(len(line) + 1 for line in sample.text[: max([0, *sample.lines[: len(self.titles)]])])

        def cut(path: Path, at: int) -> int:
            return next_break(path, max(at, 2 * headings), sample.dialect.encoding) if sample.dialect else at

        return share_of_files(self.paths, rank, ranks, cut)

    def rows(self, piece: Piece) -> Iterator[Rows]:
        """The rows of data. A part may repeat the header or lack it, and have its columns in another order."""
        if not self.sample.dialect:
            yield from parquet_rows(piece, self.names, self.used or range(len(self.names)))
            return
        order, skipped, starting = self._order_in(piece.path) if piece.start else None, 0, not piece.start
        for rows in self.sample.dialect.rows(piece):
            while starting and len(rows):
                starting, own = self._skips(rows, skipped, piece.path)
                rows, skipped, order = rows[int(starting) :], skipped + 1, own or order
            yield self._without_headers(rows.reordered(order) if order and len(rows) else rows)

    def _order_in(self, path: Path) -> list[int] | None:
        assert self.sample.dialect
        rows, order = next(filter(len, self.sample.dialect.rows(Piece(path))), None), None
        for skipped in range(min(len(rows), MAX_TITLE_ROWS) if rows and self.names else 0):
            assert rows
            order = order or self._order_of(rows.strings(skipped))
        return order

    def _order_of(self, row: Row) -> list[int] | None:
        own, wanted = ([name.lower() for name in names] for names in (row, self.names))
        moved = (
            own != wanted
            and sorted(own) == sorted(wanted)
            and len(set(own)) == len(own)
            and not any(map(is_number, own))
        )
        return [own.index(name) for name in wanted] if moved else None

    def _skips(self, rows: Rows, skipped: int, path: Path) -> tuple[bool, list[int] | None]:
        """Whether a file's next row is no data, and the order of its columns if that row gives another."""
        if path == self.sample.path or skipped >= MAX_TITLE_ROWS:
            return skipped < len(self.titles), None
        row, titles = rows.strings(0), [[name.lower() for name in title] for title in self.titles[skipped:]]
        if [name.lower() for name in row] in titles or self._order_of(row):
            return True, self._order_of(row)
        if self.header is False or not self.form.is_heading(row, self.body):
            return False, None
        if self.form.known(row) or len(row) >= self.width:
            if any(map(is_number, row)):
                return False, None
            raise rows.error(0, f"this header is not that of {self.sample.path}; give every part the same columns")
        return True, None

    def _without_headers(self, rows: Rows) -> Rows:
        """Parts that were joined by `cat` have theirs in the middle."""
        if self.in_comment or not (len(rows) and self.names and self.form.known(self.names)):
            return rows
        name = max(self.names, key=len).encode(errors="surrogateescape")
        if any(map(is_number, self.names)) or name not in rows.text.tobytes():
            return rows
        spans = rows.column(0)
        alike = np.flatnonzero(
            (spans[:, 1] - spans[:, 0] == len(self.names[0].encode(errors="surrogateescape")))
            & (rows.counts == len(self.names))
        )
        return rows[np.delete(np.arange(len(rows)), [row for row in alike.tolist() if rows.strings(row) == self.names])]

    def all_rows(self) -> Iterator[Rows]:
        return (rows for piece in self.pieces() for rows in self.rows(piece))
