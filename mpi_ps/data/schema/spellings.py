"""Finds the names of a later file among those of training, where it spells them in another way."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.rows import name_spans
from mpi_ps.kernels import native

MOST_LOOSE = 1 << 20  # So many of the commonest names are matched loosely.


class Spellings:
    """True is true, and 7 is 7.0, 007 or "7.", unless training itself tells such names apart."""

    def __init__(
        self, known: Array, group_of: Callable[[Array, Array], Array] | None = None, most: int | None = MOST_LOOSE
    ) -> None:
        """Names may start with a mark, from which `group_of` finds their column."""
        self.known = known
        self.group_of = group_of
        self.most = most

    @cached_property
    def _loose(self) -> tuple[native.NameTable, Array]:
        spans = name_spans(self.known)[: self.most]
        table = native.NameTable()
        numbers = table.number(*native.loose_names(self.known, spans, bool(self.group_of)), True)
        groups = self.group_of(self.known, spans) if self.group_of else np.zeros(len(spans), int)
        told_apart = np.unique(groups[np.bincount(numbers)[numbers] > 1])
        rows = np.full(len(table) + 1, -1, np.int32)  # The last is for a name that is not found.
        rows[numbers] = np.where(np.isin(groups, told_apart), -1, np.arange(len(spans)))
        return table, rows

    def rows_of(self, text: Array, spans: Array) -> Array:
        """The place of each among the known names, or -1."""
        table, rows = self._loose
        return rows[table.number(*native.loose_names(text, spans, bool(self.group_of)), False)]
