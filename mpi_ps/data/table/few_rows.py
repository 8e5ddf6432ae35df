"""Reads a few rows that a program passes, without the files and stages that a table takes.

It takes only cells that have one plain reading. For any other it gives up, and the table's reader decides.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.cells import Cell, Notation, read_cell
from mpi_ps.data.files.rows import Rows, name_spans
from mpi_ps.data.schema.types import CATEGORIES, CATEGORY_TYPES, DATE, LIST, NUMBER, VALUE_TYPES
from mpi_ps.data.table.categories import KnownNames, hashed
from mpi_ps.data.table.examples import Preprocessing
from mpi_ps.data.table.field_layout import Entries
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import DataError

MOST_ROWS = 256
_PLAIN_CELLS = {
    NUMBER: (Cell.MISSING, Cell.WHOLE, Cell.DECIMAL, Cell.AMOUNT, Cell.TRUTH),
    DATE: (Cell.MISSING, Cell.DATE),
}
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)
_LISTS = (list, tuple, np.ndarray)
_LARGEST_WHOLE = 2**53


class _NotPlain(Exception):
    pass


def _is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def _as_name(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.replace("\n", "\r")
    if _is_missing(cell):
        return ""
    if not isinstance(cell, _NUMBERS) or not abs(float(cell)) < _LARGEST_WHOLE or cell != int(cell):
        raise _NotPlain
    return str(int(cell))


def _as_names(cell: Any, role: str) -> str:
    if isinstance(cell, _LISTS) and role in (CATEGORIES, LIST):
        return "[\x1f" + "\x1f".join(map(_as_name, cell)) + "]"
    return _as_name(cell)


def _as_value(cell: Any, role: str) -> float:
    if _is_missing(cell):
        return math.nan
    if isinstance(cell, str):
        found, value = read_cell(cell, Notation.DATES if role == DATE else Notation.PLAIN)
        if found in _PLAIN_CELLS[role] and not abs(value) > 3e38:
            return value
    elif role == DATE and isinstance(cell, date) and cell == cell:  # pandas' missing time differs from itself.
        moment = cell if isinstance(cell, datetime) else datetime(cell.year, cell.month, cell.day)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    elif role == NUMBER and isinstance(cell, _NUMBERS) and abs(float(cell)) < 3e38:
        return float(cell)
    raise _NotPlain


def as_columns(rows: Any, list_columns: Sequence[str]) -> dict[str, list[Any]]:
    """From one row as a dict, a list of those, or a dict of columns."""
    if not isinstance(rows, Mapping):
        return {name: [row.get(name) for row in rows] for name in dict.fromkeys(key for row in rows for key in row)}
    are_columns = [
        hasattr(cells, "__len__") and not isinstance(cells, str | Mapping)
        for name, cells in rows.items()
        if str(name).lower() not in list_columns
    ]
    if not are_columns or not all(are_columns):
        return {name: [cell] for name, cell in rows.items()}
    columns = {name: list(cells) for name, cells in rows.items()}
    if len({len(cells) for cells in columns.values()}) > 1:
        raise DataError("the columns differ in length; give each a value for every row")
    return columns


class FewRows:
    def __init__(self, preprocessing: Preprocessing, settings: TableSettings) -> None:
        encoding = preprocessing.encoding
        self.preprocessing = preprocessing
        self.names = preprocessing.columns or []
        self.roles = encoding.roles if encoding else [NUMBER] * len(self.names)
        self.list_columns = [
            name for name, role in zip(self.names, self.roles, strict=False) if role in (CATEGORIES, LIST)
        ]
        self.is_usable = 0 < len(self.names) == len(set(self.names)) and settings.decimal != ","
        self.special_cells = {cell.lower() for cell in settings.missing}
        self.known = KnownNames(encoding) if encoding and not encoding.buckets else None

    def _value(self, cell: Any, role: str) -> float:
        if self.special_cells and (isinstance(cell, str) or str(cell).removesuffix(".0") in self.special_cells):
            raise _NotPlain
        return _as_value(cell, role)

    def _names(self, columns: list[tuple[Sequence[Any], str]], count: int) -> tuple[Array, Array | None]:
        """The numbers of each row's categories, as `join_features` takes them; and the columns of hashed ones."""
        encoding = self.preprocessing.encoding
        assert encoding
        if not columns:
            return np.zeros(count, np.int32), None
        cells = "".join([_as_names(column[row], role) + "\n" for row in range(count) for column, role in columns])
        text = np.frombuffer(cells.encode(errors="surrogateescape"), np.uint8)
        rows = Rows.of(str, np.arange(count), text, name_spans(text).reshape(count, len(columns), 2))
        names, spans, places = encoding.category_names(rows)
        if self.known:
            return self.known.numbers(names, spans), None
        numbers = hashed(encoding, names, spans, places)
        return numbers, places[numbers != 0]

    def _inputs(self, columns: list[tuple[Sequence[Any], str]], count: int) -> Any:
        preprocessing = self.preprocessing
        encoding = preprocessing.encoding
        read = [[self._value(cell, role) for cell in cells] for cells, role in columns if role in VALUE_TYPES]
        numbers = np.array(read, np.float64 if encoding and encoding.precise else np.float32).reshape(-1, count).T
        if not encoding:
            return preprocessing.as_input(numbers)
        names, hashed_places = self._names([column for column in columns if column[1] in CATEGORY_TYPES], count)
        ends, features, values = encoding.sparse_rows(numbers, names, None)
        entry_columns = None if hashed_places is None else encoding.columns_of_entries(features, hashed_places)
        weights = np.ones(len(features), np.float32) if values is None else values
        return preprocessing.in_form(Entries(np.append(0, ends), features, weights, entry_columns))

    def inputs(self, columns: Mapping[Any, Sequence[Any]]) -> Any:
        """As the model had them in training. None if it gives up."""
        lowered = {str(name).lower(): cells for name, cells in columns.items()}
        if not self.is_usable or len(lowered) < len(columns) or not all(name in lowered for name in self.names):
            return None
        count = len(lowered[self.names[0]])
        if not 0 < count <= MOST_ROWS:
            return None
        try:
            return self._inputs(
                [(lowered[name], role) for name, role in zip(self.names, self.roles, strict=True)], count
            )
        except _NotPlain:
            return None
