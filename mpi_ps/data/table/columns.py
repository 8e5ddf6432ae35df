"""Reads a table of named or numbered columns: CSV and its kin, and Parquet."""

from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import FileRange, named
from mpi_ps.data.files.rows import MISSING, Rows, finite_numbers, first_true, number_error
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.prepared import split_names
from mpi_ps.data.table.categories import Categories
from mpi_ps.data.table.encoding import CATEGORIES, CATEGORY, NUMBER, Encoding
from mpi_ps.data.table.output import TableOutput
from mpi_ps.data.table.roles import TABLES, roles_of
from mpi_ps.data.table.sources import TableSettings, TrainingSchema
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

SHOWN_COLUMNS = 8


class ColumnReader:
    def __init__(self, paths: list[Path], settings: TableSettings, trained: TrainingSchema | None) -> None:
        self.head = head = Tabular(
            paths, settings, TABLES, (settings.names_a_column and not trained) or isinstance(settings.label, str)
        )
        if not head.body:
            raise DataError(f"{named(paths)}: no examples found; give a file with one on each row")
        self.file_ranges, self.width = head.file_ranges, len(head.names) or self._written_width()
        head.width = head.width if head.names else self.width
        self.roles = roles = roles_of(head, self.width, settings, trained)
        if not roles.inputs:
            raise head.error("no column of features; check data.separator")
        names = list(map(self._name, roles.inputs))
        encoding = (trained and trained.encoding) or Encoding(
            names, roles.kinds, settings.list_separator, settings.hash_features
        )
        self.numbers, self.cells = (
            [roles.inputs[i] for i in encoding.places(*own)] for own in ([NUMBER], [CATEGORY, CATEGORIES])
        )
        self.encoding, self.categories = encoding if self.cells else None, list[Categories]()
        self._note_roles(encoding)
        self.facts: dict[str, Any] = {"csv": True, "columns": [name.lower() for name in names] if head.names else None}
        if roles.id is not None:
            self.facts["id"] = self._name(roles.id) if head.names else "id"

    def _note_roles(self, encoding: Encoding) -> None:
        head, roles = self.head, self.roles
        head.use("label", "data.label", *[roles.label] if roles.label is not None else [])
        head.use("numbers" if self.cells else "features", "", *self.numbers)
        for role, key, columns in [
            ("categories", "data.categorical", [roles.inputs[i] for i in encoding.places(CATEGORY)]),
            ("several categories", "data.multi_categorical", [roles.inputs[i] for i in encoding.places(CATEGORIES)]),
            ("id", "data.id", [roles.id] if roles.id is not None else []),
            ("weight", "data.weight", [roles.weight] if roles.weight is not None else []),
        ]:
            if columns:
                head.use(role, key, *columns)

    def _written_width(self) -> int:
        """Empty cells at the end of a row count, if the longest rows show that there is a column."""
        head, dialect = self.head, self.head.sample.dialect
        longest, lines = max(map(len, head.body)), head.sample.lines[len(head.titles) :]
        written = (
            (head.sample.text[line - 1].count(dialect.separator) + 1 for line in lines)
            if dialect and dialect.separator
            else [0]
        )
        return longest if min(written, default=0) >= longest else head.width

    def notes(self) -> list[Note]:
        return [Note("read as", "table", "data.format"), *self.head.notes()]

    def _name(self, column: int) -> str:
        return self.head.names[column] if self.head.names else str(column + 1)

    def _whole(self, rows: Rows) -> Rows:
        """With the empty cells that end some rows. A row that just ends early is refused."""
        if (bad := first_true(rows.counts > self.width)) is not None:
            raise rows.error(bad, f"{rows.counts[bad]} fields, where other rows have {self.width}; correct the row")
        if not len(short := rows[rows.counts <= self.head.used[-1]]):
            return rows
        ends, breaks = short.spans[short.first + short.counts - 1, 1], np.flatnonzero(rows.text == 10)
        marks = np.flatnonzero(rows.text == self.head.sample.dialect.mark) if self.head.sample.dialect else breaks[:0]
        written = (
            short.counts + np.searchsorted(marks, breaks[np.searchsorted(breaks, ends)]) - np.searchsorted(marks, ends)
        )
        if (bad := first_true(written <= self.head.used[-1])) is not None:
            raise short.error(
                bad,
                f"column {self._name(written[bad])}: a value is missing, as the row ends early; complete or remove it",
            )
        return rows.reordered(list(range(self.width)))

    def _numbers(self, rows: Rows) -> Array:
        """NaN where one is missing."""
        spans, size = rows.columns(self.numbers), len(self.numbers)
        values = rows.numbers(spans, self.head.decimal)
        if len(odd := np.flatnonzero(~(np.abs(values) < 3e38))):
            texts = native.NameTable()
            which = texts.number(rows.text, spans[odd], True)
            missing = np.array([text.lower() in MISSING for text in split_names(texts.stored()[0])])
            if (bad := first_true(~missing[which])) is not None:
                row, column = divmod(int(odd[bad]), size)
                other = ", or name the column in data.categorical"
                raise number_error(
                    rows, spans[odd[bad]], row, self.head.decimal, self._name(self.numbers[column]), other
                )
        return values.reshape(len(rows), size)

    def _weights(self, rows: Rows, column: int) -> Array:
        weights = finite_numbers(
            rows, rows.column(column), np.arange(len(rows)), self.head.decimal, [self._name(column)]
        )
        if (bad := first_true(weights < 0)) is not None:
            raise rows.error(bad, f"column {self._name(column)}: the weight is negative; correct or remove the row")
        return weights

    def write(self, file_range: FileRange, out: TableOutput) -> None:
        roles = self.roles
        for rows in map(self._whole, filter(len, self.head.rows(file_range))):
            out.append("x", numbers := self._numbers(rows), np.float32)
            out.gaps += int(np.isnan(numbers).sum())
            for categories in self.categories:
                categories.add(rows.text, rows.columns(self.cells).reshape(len(rows), -1, 2))
            if roles.label is not None:
                out.add_label_fields(rows, rows.column(roles.label), self._name(roles.label), self.head.decimal)
            if roles.weight is not None:
                out.append("weights", self._weights(rows, roles.weight), np.float32)
            if roles.id is not None:
                out.append("ids", native.join_spans(rows.text, rows.column(roles.id))[0], np.uint8)

    def preview(self) -> list[list[str]]:
        rows, roles = self._whole(next(filter(len, self.head.all_rows()))[:5]), self.roles
        numbers, shown = dict(zip(self.numbers, self._numbers(rows).T, strict=True)), roles.inputs[:SHOWN_COLUMNS]
        cells = [[""] * len(rows) if roles.label is None else map(rows.string, rows.column(roles.label))]
        cells += [map("{:g}".format, numbers[i]) if i in numbers else map(rows.string, rows.column(i)) for i in shown]
        return [["label", *map(self._name, shown)], *map(list, zip(*cells, strict=True))]
