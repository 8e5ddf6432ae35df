"""Reads a table of attributes. Its columns get their types as those of any table do."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.files.head import Head, plain, summary
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import first_true, is_number, shown
from mpi_ps.data.files.tabular import AnyRows, Tabular
from mpi_ps.data.schema import names
from mpi_ps.data.schema.types import CATEGORY_TYPES
from mpi_ps.data.table.columns import ColumnReader
from mpi_ps.data.table.encoding import ROW_END, Encoding
from mpi_ps.data.table.roles import Roles, TrainingSchema, picked
from mpi_ps.data.table.schema import TYPE_KEYS
from mpi_ps.data.table.settings import COLUMN_KEYS, Column, TableSettings
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MAX_CELLS = 1 << 29  # One rank holds a table while it reads it.
ID_PATTERNS = {"item": names.ITEM, "user": names.USER, "node": names.NODE}
_RECBOLE_KEYS = {"token": "categorical", "token_seq": "text"}  # By the type that ends a column's name.


@dataclass
class AttributeTable:
    """Row i is about the i-th id. It has the categories `entries[offsets[i] : offsets[i + 1]]`."""

    encoding: Encoding  # The columns' names and types.
    ids: Array
    numbers: Array  # [row, column of numbers or dates]. NaN is missing.
    offsets: Array
    entries: Array  # Places among `names`.
    names: Array  # Each starts with the mark of its column.

    ARRAYS = ("ids", "numbers", "offsets", "entries", "names")

    def __len__(self) -> int:
        return len(self.numbers)

    def rows_of_entries(self) -> Array:
        return np.arange(len(self)).repeat(np.diff(self.offsets))


def column_name(name: str) -> str:
    """In lower case, and without the type that RecBole's files add."""
    return re.sub(r":(token|float)(_seq)?$", "", name.lower())


def _names_an_id(row: Row) -> bool:
    patterns = ID_PATTERNS.values()
    return not any(map(is_number, row)) and any(pattern.fullmatch(plain(name)) for name in row for pattern in patterns)


ATTRIBUTES = Form(0, _names_an_id, may_have_units=False)


def id_column(head: Head, side: str) -> int:
    """`side` is a key of ID_PATTERNS. So item_id comes before id, and that before item_name."""
    of_side = head.columns_named(ID_PATTERNS[side], head.columns)
    ending_in_id = [column for column in of_side if plain(head.name(column)).endswith("id")]
    return [*ending_in_id, *head.columns_named(names.ROW_ID, head.columns), *of_side, *head.columns, 0][0]


class AttributeReader(ColumnReader):
    """The columns that give features come first, so that a later file may lack the others."""

    def __init__(
        self,
        paths: list[Path],
        settings: TableSettings,
        side: str,
        earlier: Encoding | None = None,
        required: Collection[str] = (),
    ) -> None:
        """With `earlier`, it reads those columns alone, and with those types. The file must have the `required`."""
        self.side = side
        self.earlier = earlier
        self.required = required
        self.labels: list[int] = []  # The columns that would give labels away.
        self.used: list[str] = []  # The columns that give features.
        super().__init__(paths, settings, None, is_training=False)

    def _open(self, paths: list[Path]) -> Tabular:
        head = Tabular(paths, self.settings, ATTRIBUTES)
        self.settings = self.settings.model_copy(update=self._keys_for(head))
        return head

    def _keys_for(self, head: Head) -> dict[str, Any]:
        """The keys serve several tables, so a name that this one lacks is passed over."""
        by_name = {column_name(name): place + 1 for place, name in enumerate(head.names)}
        keys: dict[str, list[Column]] = {}
        for key in COLUMN_KEYS:
            listed = self.settings.listed(key)
            found = (column if isinstance(column, int) else by_name.get(column_name(column)) for column in listed)
            keys[key] = [column for column in found if column]
        self.id_column = head.pick(keys["id"][0], "data.id") if keys["id"] else id_column(head, self.side)

        told = {column for key, columns in keys.items() if key != "ignore" for column in columns}
        for place, name in enumerate(head.names):
            key = _RECBOLE_KEYS.get(name.rpartition(":")[2], "") if ":" in name else ""
            if key and place + 1 not in told and place != self.id_column:
                keys[key].append(place + 1)
        return keys | {"id": None, "weight": None}

    def name(self, column: int) -> str:
        return column_name(super().name(column))

    def _give_labels_away(self, columns: list[int]) -> list[int]:
        """A file of nodes often has their labels. A key that gives one a type makes it a feature all the same."""
        if self.side != "node":
            return []
        head = self.head
        told = {column for key in TYPE_KEYS for column in picked(head, self.settings, key)}
        patterns = (names.LABEL, names.NODE_LABEL, names.SPLIT)
        return sorted({column for pattern in patterns for column in head.columns_named(pattern, columns)} - told)

    def _like_earlier(self, columns: list[int], earlier: Encoding) -> list[int]:
        by_name = {self.name(column): column for column in columns}
        if missing := [name for name in self.required if name not in by_name]:
            raise self.head.error(f"no column {shown(missing[0])}, which the run's attributes have; add or rename it")
        types = {name: role for name, role in zip(earlier.names, earlier.roles, strict=True) if name in by_name}
        encoding = replace(earlier, names=list(types), roles=list(types.values()))
        self.trained = TrainingSchema(len(types), list(types), encoding)
        return [by_name[name] for name in types]

    def _find_roles(self) -> Roles:
        columns = [column for column in self.head.columns if column != self.id_column and column < self.width]
        if self.earlier:
            return Roles(self._like_earlier(columns, self.earlier), None, self.id_column, None)
        self.labels = self._give_labels_away(columns)
        ignored = {*self.labels, *picked(self.head, self.settings, "ignore")}
        self.used = [self.name(column) for column in columns if column not in ignored]
        return Roles(sorted(columns, key=ignored.__contains__), None, self.id_column, None)

    def _ids(self, rows: AnyRows) -> tuple[Array, Array]:
        ids = rows.texts([self.id_column])
        spans = ids.column(0)
        if (bad := first_true(spans[:, 0] == spans[:, 1])) is not None:
            raise rows.error(bad, "the id is empty; fill it in or remove the row")
        return ids.text, spans

    def read(self) -> AttributeTable:
        """An id may come again. It then has the categories of all its rows, and the last of their numbers."""
        place = named(self.head.paths)
        log.info(summary(self.head.paths, [note for note in self.head.notes() if note.what != "label"]))
        if not self.trained:
            self.maker.ask_about(self.schema, self.head.profile)
        encoding = self.schema.encoding(list(map(self.name, self.roles.inputs)), self.settings)
        if self.trained and self.trained.encoding:
            encoding = self.trained.encoding
        category_columns = [field.column for field in self.schema.of_types(*CATEGORY_TYPES)]

        ids = native.NameTable()
        categories = native.NameTable()
        categories.number(ROW_END, np.array([[0, len(ROW_END) - 1]]), True)
        all_rows = []
        all_numbers = []
        all_keys = [np.empty(0, np.int64)]  # An id's row in the high half, and a category in the low.
        cells = 0
        for file_range in self.file_ranges():
            for rows in self.rows(file_range):
                all_rows.append(ids.number(*self._ids(rows), True))
                all_numbers.append(self.values(rows))
                cells += all_numbers[-1].size
                if category_columns:
                    text, spans, _ = encoding.category_names(rows.texts(category_columns))
                    entries = categories.number(text, spans, True)
                    owners = all_rows[-1][np.cumsum(entries == 0)[entries > 0]]
                    all_keys.append(owners.astype(np.int64) << 32 | entries[entries > 0] - 1)
                    cells += len(owners)
                if cells > MAX_CELLS:
                    raise DataError(f"{place}: over {MAX_CELLS:,} values, which is the limit; leave some columns out")

        keys = np.unique(np.concatenate(all_keys))
        return AttributeTable(
            encoding,
            ids=ids.joined(np.arange(len(ids))),
            numbers=_last_numbers(np.concatenate(all_rows), np.concatenate(all_numbers), len(ids)),
            offsets=starts_of(np.bincount(keys >> 32, minlength=len(ids))),
            entries=keys.astype(np.int32),
            names=categories.joined(np.arange(1, len(categories))),
        )


def _last_numbers(rows: Array, numbers: Array, count: int) -> Array:
    if len(rows) == count:
        return numbers
    merged = np.full((count, numbers.shape[1]), np.nan)
    for out, values in zip(merged.T, numbers.T, strict=True):
        present = ~np.isnan(values)
        out[rows[present]] = values[present]
    return merged
