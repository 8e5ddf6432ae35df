"""Conditions on attributes, such as `genre=Comedy|Drama` or `price<20`."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.attributes.reader import AttributeTable, column_name
from mpi_ps.data.files.cells import Notation, read_cell
from mpi_ps.data.files.rows import folded, name_spans, shown
from mpi_ps.data.prepared import split_names
from mpi_ps.data.schema.types import DATE, VALUE_TYPES, WORDS
from mpi_ps.data.table.encoding import columns_of_names
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.kernels import native

_ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_FORM = re.compile(r"([^<>=!]+)(<=|>=|!=|==?|<|>)(.*)", re.DOTALL)
_WORD = re.compile(r"(?:[a-z0-9]|[^\x00-\x7f])+")  # As the kernel cuts free text.


@dataclass(frozen=True)
class Condition:
    text: str
    column: str
    sign: str
    values: list[str]  # Any of them may match.

    @classmethod
    def of(cls, text: str) -> "Condition":
        parts = _FORM.fullmatch(text)
        if not parts:
            raise ConfigError(f"{shown(text)} is no condition; write it like genre=Comedy or 'price<20'")
        column, sign, values = parts.groups()
        return cls(text, column_name(column.strip()), sign, [value.strip() for value in values.split("|")])

    def error(self, problem: str) -> ConfigError:
        return ConfigError(f"the condition {shown(self.text)}: {problem}")

    def holds_in(self, table: AttributeTable) -> Array:
        """For each row. A missing number meets no condition."""
        encoding = table.encoding
        column_type = encoding.roles[encoding.names.index(self.column)]
        if column_type in VALUE_TYPES:
            numbers = table.numbers[:, encoding.number_names.index(self.column)]
            return self._of_numbers(numbers, Notation.DATES if column_type == DATE else Notation.PLAIN)
        values = self._values_in(table)
        if self.sign in _ORDERINGS:  # Such as years that were read as categories.
            numbers = np.array([read_cell(value)[1] for value in values.values()])
            return self._having(table, np.array(list(values), int)[self._of_numbers(numbers, Notation.PLAIN)])
        found = np.zeros(len(table), bool)
        for value in self.values:
            found |= self._having_value(table, values, value, column_type == WORDS)
        return ~found if self.sign == "!=" else found

    def advice(self, table: AttributeTable) -> str:
        """For a condition that no row meets."""
        if self.column in table.encoding.number_names or self.sign in (*_ORDERINGS, "!="):
            return "change it"
        return suggestion(folded(self.values[0]), list(self._values_in(table).values())[:10_000])

    def _of_numbers(self, numbers: Array, notation: Notation) -> Array:
        wanted = [read_cell(value, notation)[1] for value in self.values]
        if not np.isfinite(wanted).all() or (self.sign in _ORDERINGS and len(wanted) > 1):
            kind = "a date such as 2024-03-01" if notation & Notation.DATES else "a number"
            raise self.error(f"{shown(self.column)} should be compared with {kind}")
        if self.sign in _ORDERINGS:
            return np.isfinite(numbers) & _ORDERINGS[self.sign](numbers, wanted[0])
        return np.isfinite(numbers) & np.isin(numbers, wanted, invert=self.sign == "!=")

    def _values_in(self, table: AttributeTable) -> dict[int, str]:
        """By their place among the table's names, the values of this column, without letter case."""
        spans = name_spans(table.names)
        column = table.encoding.category_columns.index(self.column)
        places = np.flatnonzero(columns_of_names(table.names, spans) == column)
        marked = split_names(native.join_spans(table.names, spans[places])[0])
        return {place: folded(name[1:]) for place, name in zip(places.tolist(), marked, strict=True)}

    def _having_value(self, table: AttributeTable, values: dict[int, str], value: str, is_text: bool) -> Array:
        """A free text has a value if it has all its words."""
        parts = (_WORD.findall(folded(value)) if is_text else []) or [folded(value)]
        found = np.ones(len(table), bool)
        for part in parts:
            found &= self._having(table, [place for place, own in values.items() if own == part])
        return found

    @staticmethod
    def _having(table: AttributeTable, places: Any) -> Array:
        found = np.zeros(len(table), bool)
        found[table.rows_of_entries()[np.isin(table.entries, places)]] = True
        return found
