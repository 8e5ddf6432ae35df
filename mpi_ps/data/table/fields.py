"""A batch of a table with its columns kept apart, for models that give each its own treatment."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.field_layout import Entries, FieldLayout


class Fields:
    """Nothing is computed until it is asked for."""

    def __init__(self, encoding: Encoding, find_entries: Callable[[], Entries]) -> None:
        self._encoding = encoding
        self._find_entries = find_entries

    @cached_property
    def _entries(self) -> Entries:
        return self._find_entries()

    @cached_property
    def _examples(self) -> Array:
        """That of each entry."""
        offsets = self._entries.offsets
        return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))

    @cached_property
    def _fields(self) -> Array:
        """That of each entry; negative for a number."""
        fields = FieldLayout.of_encoding(self._encoding).fields_of(self._entries)
        return fields.astype(np.int64) - len(self._encoding.shift)

    @property
    def names(self) -> list[str]:
        """Of the fields that have categories."""
        return self._encoding.level_names + self._encoding.category_columns

    @cached_property
    def numbers(self) -> Array:
        """By example: the scaled numbers, 0 where one is missing, and then the flags for those."""
        offsets, features, values, _ = self._entries
        dense = np.zeros((len(offsets) - 1, self._encoding.level_starts[0]), np.float32)
        chosen = features < dense.shape[1]
        dense[self._examples[chosen], features[chosen]] = values[chosen]
        return dense

    def rows(self, name: str) -> tuple[Array, Array]:
        """One field as (offsets, features): example i has features[offsets[i] : offsets[i + 1]]."""
        offsets, features, _, _ = self._entries
        chosen = self._fields == self.names.index(name)
        return starts_of(np.bincount(self._examples[chosen], minlength=len(offsets) - 1)), features[chosen]
