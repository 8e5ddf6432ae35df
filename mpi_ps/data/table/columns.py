"""Reads a table of named or numbered columns: CSV and its kin, Parquet and JSON Lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.cells import Notation, read_cell
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import FileRange, named
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.rows import Rows, first_true
from mpi_ps.data.files.tabular import AnyRows, Tabular
from mpi_ps.data.files.times import as_seconds
from mpi_ps.data.prepared import split_names
from mpi_ps.data.schema.time_role import time_column
from mpi_ps.data.schema.types import DATE, VALUE_TYPES, notation_of
from mpi_ps.data.table.bad_cells import bad_cell
from mpi_ps.data.table.roles import TABLES, Roles, TrainingSchema, roles_of, time_role
from mpi_ps.data.table.schema import TYPE_KEYS, Field, Schema, SchemaMaker
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

SHOWN_COLUMNS = 8


class ColumnReader:
    """Its schema is that of the training data, or else of the first rows until the whole profile is known."""

    def __init__(
        self, paths: list[Path], settings: TableSettings, trained: TrainingSchema | None, is_training: bool
    ) -> None:
        self.settings = settings
        self.trained = trained
        self.is_training = is_training
        self.head = head = self._open(paths)
        if not head.body:
            raise DataError(f"{named(paths)}: no examples found; give a file with one on each row")
        self.file_ranges = head.file_ranges
        self.width = len(head.names) or self._written_width()
        head.width = head.width if head.names else self.width
        self.roles = roles = self._find_roles()
        if not roles.inputs:
            raise head.error("no column of features; check data.separator")
        if is_training or settings.split_at:
            roles.time = time_role(head, roles, settings)
        if roles.time is not None and (settings.split_at or roles.time not in roles.inputs):
            head.time = time_column(head, roles.time, settings)
        self.maker = SchemaMaker(head, roles.inputs, self.settings)
        self.adopt(self.maker.like(self.trained) if self.trained else self.maker.for_training(head.profile))

    def _open(self, paths: list[Path]) -> Tabular:
        settings = self.settings
        by_name = (settings.names_a_column and not self.trained) or isinstance(settings.label, str)
        return Tabular(paths, settings, TABLES, by_name)

    def _find_roles(self) -> Roles:
        return roles_of(self.head, self.width, self.settings, self.trained)

    def adopt(self, schema: Schema) -> None:
        self.schema = schema
        head, roles = self.head, self.roles
        head.roles.clear()
        head.use("label", "data.label", *[roles.label] if roles.label is not None else [])
        for key, (role, types) in TYPE_KEYS.items():
            if fields := schema.of_types(*types):
                head.use(role, f"data.{key}", *(field.column for field in fields))
        for role, column in [("id", roles.id), ("weight", roles.weight), ("time", roles.time)]:
            if column is not None:
                head.use(role, f"data.{role}", column)

    def name(self, column: int) -> str:
        return self.head.name(column) if self.head.names else str(column + 1)

    @property
    def facts(self) -> dict[str, Any]:
        head, roles = self.head, self.roles
        columns = [self.name(column).lower() for column in roles.inputs] if head.names else None
        facts: dict[str, Any] = {"csv": True, "columns": columns}
        if roles.label is not None:
            facts["label"] = head.reference(roles.label)
        if roles.id is not None:
            facts["id"] = self.name(roles.id) if head.names else "id"
        return facts

    def notes(self) -> list[Note]:
        return [Note("read as", "table", "data.format"), *self.head.notes()]

    def _written_width(self) -> int:
        """Empty cells at the end of a row count, if the longest rows show that there is a column."""
        head = self.head
        longest = max(map(len, head.body))
        first_rows = next(filter(len, head.text_rows(FileRange(head.sample.path))), None)
        written = first_rows.written if first_rows else None
        return longest if written is not None and written.min() >= longest else head.width

    def _whole(self, rows: AnyRows) -> AnyRows:
        """With the empty cells that end some rows. A row that just ends early is refused."""
        if not isinstance(rows, Rows):
            return rows
        if (bad := first_true(rows.counts > self.width)) is not None:
            raise rows.error(bad, f"{rows.counts[bad]} fields, where other rows have {self.width}; correct the row")
        last = self.head.used[-1]
        if (rows.counts > last).all():
            return rows
        if rows.written is not None and (bad := first_true(rows.written <= last)) is not None:
            cause = "a value is missing, as the row ends early"
            raise rows.error(bad, f"column {self.name(rows.written[bad])}: {cause}; complete or remove it")
        return rows.reordered(list(range(self.width)))

    def rows(self, file_range: FileRange, memory: int | None = None) -> Iterator[AnyRows]:
        return map(self._whole, filter(len, self.head.rows(file_range, memory)))

    def _clear_missing(self, rows: AnyRows, fields: Sequence[Field], values: Array) -> None:
        """Sets the cells that data.missing names to NaN."""
        markers = [read_cell(text, self.head.notation)[1] for text in self.settings.missing]
        values[np.isin(values, [marker for marker in markers if np.isfinite(marker)])] = np.nan
        words = {text.lower() for text in self.settings.missing}
        for place in np.flatnonzero(np.isinf(values).any(axis=0)).tolist():
            odd = np.isinf(values[:, place])
            cells = rows[odd].texts([fields[place].column])
            texts = split_names(native.join_spans(cells.text, cells.column(0))[0])
            values[odd, place] = [np.nan if text.lower() in words else np.inf for text in texts]

    def values(self, rows: AnyRows, profile: Profile | None = None) -> Array:
        """Of the numbers and dates. While a profile is made, a cell that has none is infinite and no error."""
        fields = self.schema.of_types(*VALUE_TYPES)
        values = rows.values([field.column for field in fields], [field.notation for field in fields], profile)
        if self.settings.missing:
            self._clear_missing(rows, fields, values)
        if not profile and (bad := first_true(np.isinf(values).ravel())) is not None:
            row, place = divmod(bad, len(fields))
            field = fields[place]
            raise bad_cell(self.head, rows, row, field.column, field.notation, self.settings, not self.trained)
        for place, field in enumerate(fields):
            if field.type == DATE:
                values[:, place] = as_seconds(values[:, place], field.notation)
        return values

    def finite_values(self, rows: AnyRows, column: int) -> Array:
        """Of a column in which none may be missing."""
        notation = notation_of(self.head, self.head.profile[column], self.settings, dates=False)
        values = rows.values([column], [notation])[:, 0]
        if (bad := first_true(~np.isfinite(values))) is not None:
            raise bad_cell(self.head, rows, bad, column, notation, self.settings, may_retype=False)
        return values

    def times(self, rows: AnyRows, values: Array) -> Array:
        """Given the rows' numbers and dates."""
        assert self.roles.time is not None
        places = [field.column for field in self.schema.of_types(*VALUE_TYPES)]
        if self.roles.time in places:
            return np.nan_to_num(values[:, places.index(self.roles.time)], nan=-np.inf)
        return (self.head.time or time_column(self.head, self.roles.time, self.settings)).seconds(rows)

    def keys(self) -> dict[str, Any]:
        """Those that spell this reading out."""
        head, roles = self.head, self.roles
        single = {"label": roles.label, "id": roles.id, "weight": roles.weight, "time": roles.time}
        keys: dict[str, Any] = {key: head.reference(column) for key, column in single.items() if column is not None}
        for key, (_, types) in TYPE_KEYS.items():
            if fields := self.schema.of_types(*types):
                keys[key] = [head.reference(field.column) for field in fields]
        return keys

    def preview(self) -> list[list[str]]:
        """It raises what the first rows show to be doubtful or wrong."""
        if not self.trained:
            self.maker.ask_about(self.schema, self.head.profile)
        parts = (rows for file_range in self.file_ranges() for rows in self.rows(file_range))
        rows = next(parts, None)
        if rows is None:
            raise DataError(f"{named(self.head.paths)}: no row is in the period that data.split_at gives; check it")
        rows = rows[: len(self.head.body)]
        values = dict(zip(self.schema.of_types(*VALUE_TYPES), self.values(rows).T, strict=True))
        fields = self.schema.fields[:SHOWN_COLUMNS]

        def shown(row: int, field: Field) -> str:
            if field not in values or np.isnan(values[field][row]):
                return rows.cell(row, field.column)
            value = values[field][row]
            return str(np.datetime64(int(value), "s")) if field.notation & Notation.DATES else f"{value:g}"

        label = self.roles.label
        lines = [
            ["" if label is None else rows.cell(row, label), *(shown(row, field) for field in fields)]
            for row in range(min(5, len(rows)))
        ]
        return [["label", *(self.name(field.column) for field in fields)], *lines]
