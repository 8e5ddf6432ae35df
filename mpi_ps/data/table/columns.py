"""Reads a table of named or numbered columns: CSV and its kin, and Parquet."""

import logging
import re
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import Head, Note, find
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.paths import Piece, named
from mpi_ps.data.files.rows import Rows, finite_numbers, first_true, is_number
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.table.output import TableOutput
from mpi_ps.data.table.sources import TableSettings, Trained
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)

_LABEL = re.compile(r"label|class|target|y")
_ROW_NUMBER = re.compile(r"(row)?(id|index|number|no)|row")
MANY_CLASSES = 20


def _is_known(row: Row) -> bool:
    by_pandas = row == [*map(str, range(max(3, len(row))))]  # What it writes when it has no names.
    return by_pandas or (find(_LABEL, row) is not None and not any(map(is_number, row)))


TABLES = Form(0, _is_known)


def _counts_rows(head: Head, column: int) -> bool:
    values = head.values(column)
    start = int(values[0]) if len(values) > 3 and values[0] in ("0", "1") else None
    return start is not None and values == [str(start + i) for i in range(len(values))]


def _label(head: Head, columns: list[int], settings: TableSettings) -> int | None:
    if settings.label is not None:
        return head.pick(settings.label, "data.label")
    head.refuse_partitions(_LABEL)
    usual = [i for i in columns if head.names[i : i + 1] and _LABEL.fullmatch(head.names[i].lower())]
    textual = [i for i in columns if not head.is_numeric(i)]
    if usual or len(textual) == 1 or settings.task == "unlabelled":
        return max(usual or textual, default=None)
    values = set(head.values(columns[-1]))
    fractions = any(is_number(value) and float(value.replace(",", ".")) % 1 for value in values)
    if settings.task == "classification" and not textual and (fractions or len(values) > MANY_CLASSES):
        log.warning(
            f"{head.sample.path}: the last column is taken for the classes, but it looks like measurements; name the "
            'label in data.label, or set data.task = "regression"'
        )
    return columns[-1]


def _without_row_numbers(head: Head, width: int, label: object) -> list[int]:
    """Those that pandas and R add, and a first column that is named like one and counts the rows."""
    index = {name for name in head.sample.index if name != label}
    columns = [i for i in head.columns if i < width and not (head.names and head.names[i] in index)]
    if len(columns) > 2 and _counts_rows(head, columns[0]):
        if not head.names:
            log.warning(
                f"{head.sample.path}: the first column counts the rows, yet it is a feature; remove it if it is none"
            )
        elif find(_ROW_NUMBER, head.names) == columns[0]:
            return columns[1:]
    return columns


def _roles(head: Head, width: int, settings: TableSettings, trained: Trained | None) -> tuple[list[int], int | None]:
    """The columns of the features, and the label's."""
    columns, lowered = _without_row_numbers(head, width, settings.label), [name.lower() for name in head.names]
    if trained and (wanted := set(trained.columns or ())) and wanted <= set(lowered):
        others = [i for i in columns if lowered[i] not in wanted and not (i == 0 and _ROW_NUMBER.fullmatch(lowered[0]))]
        label = _label(head, others, settings) if others else None
        return [i for i, name in enumerate(lowered) if name in wanted and i != label], label
    label = None if not columns or (trained and len(columns) == trained.features) else _label(head, columns, settings)
    return [i for i in columns if i != label], label


class Columns:
    def __init__(self, paths: list[Path], settings: TableSettings, trained: Trained | None) -> None:
        self.head = head = Tabular(paths, settings, TABLES, isinstance(settings.label, str))
        if not head.body:
            raise DataError(f"{named(paths)}: no examples found; give a file with one on each row")
        self.pieces, self.width = head.pieces, len(head.names) or head.width
        self.inputs, self.label = _roles(head, self.width, settings, trained)
        if not self.inputs:
            raise head.error("no column of features; check data.separator")
        head.use("label", "data.label", *[self.label] if self.label is not None else [])
        head.use("features", "", *self.inputs)
        self.facts = {"csv": True, "columns": [head.names[i].lower() for i in self.inputs] if head.names else None}

    def notes(self) -> list[Note]:
        return [Note("read as", "table", "data.format"), *self.head.notes()]

    def _name(self, column: int) -> str:
        return self.head.names[column] if self.head.names else str(column + 1)

    def values(self, rows: Rows) -> Array:
        if (bad := first_true((rows.counts > self.width) | (rows.counts <= self.head.used[-1]))) is not None:
            if (count := rows.counts[bad]) < self.width:
                raise rows.error(bad, f"column {self._name(count)}: a value is missing; fill it in or remove the row")
            raise rows.error(bad, f"{count} fields, where other rows have {self.width}; correct the row")
        spans, size = rows.columns(self.inputs), len(self.inputs)
        owner, names = np.arange(len(spans)) // size, list(map(self._name, self.inputs))
        return finite_numbers(rows, spans, owner, self.head.decimal, names).reshape(-1, size)

    def write(self, piece: Piece, out: TableOutput) -> None:
        for rows in filter(len, self.head.rows(piece)):
            out.append("x", self.values(rows), np.float32)
            if self.label is not None:
                out.add_label_fields(rows, rows.column(self.label), self._name(self.label), self.head.decimal)

    def preview(self) -> list[list[str]]:
        rows = next(filter(len, self.head.all_rows()))[:5]
        labels = [""] * len(rows) if self.label is None else map(rows.string, rows.column(self.label))
        values = (
            [label, *(f"{value:g}" for value in own[:8])] for label, own in zip(labels, self.values(rows), strict=True)
        )
        return [["label", *map(self._name, self.inputs[:8])], *values]
