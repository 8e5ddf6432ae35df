"""Which ids a list may hold."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.attributes.conditions import Condition
from mpi_ps.data.attributes.id_lists import read_ids
from mpi_ps.data.attributes.reader import AttributeTable
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.files.rows import shown
from mpi_ps.data.graph.examples import rows_among
from mpi_ps.data.prepared import join_names, split_names
from mpi_ps.errors import DataError, suggestion
from mpi_ps.results.embeddings.vectors import NamedVectors

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ListRules:
    """What `Embeddings.filtered` was given."""

    allowed: Array | None = None  # Marks the ids that pass the lists and the conditions. None for all.
    seen: bool = False
    typed: bool = False

    @property
    def are_set(self) -> bool:
        return self.allowed is not None or self.seen or self.typed

    def narrowed(self, allowed: Array) -> "ListRules":
        return replace(self, allowed=allowed if self.allowed is None else allowed & self.allowed)


def listed_ids(given: Any, vectors: NamedVectors, side: str, reading: DelimitedSettings, purpose: str) -> Array:
    """Marks the ids that a file or a collection has."""
    if isinstance(given, str | os.PathLike):
        place = os.fspath(given)
        names = read_ids(files_of(place), reading, side, vectors.index)
    else:
        place = f"the {purpose} list"
        names = join_names(vectors.id_for(name).replace("\n", " ") for name in given)
    rows = rows_among(vectors.joined_ids, names)
    unknown = np.flatnonzero(rows < 0)
    if len(unknown):
        example = shown(split_names(names)[unknown[-1]])
        if len(unknown) == len(rows) and purpose == "allow":
            raise DataError(f"{place}: none of its ids, such as {example}, is in this run; check the file")
        log.warning(f"{place}: {len(unknown):,} of {len(rows):,} ids are not in this run, such as {example}")
    is_listed = np.zeros(len(vectors), bool)
    is_listed[rows[rows >= 0]] = True
    return is_listed


def ids_that_meet(condition: Condition, tables: Sequence[AttributeTable], vectors: NamedVectors) -> Array:
    """Marks them. Of the tables that have an id and the column, the last decides. An id in none meets nothing."""
    with_column = [table for table in tables if condition.column in table.encoding.names]
    if not tables:
        raise condition.error("the run has no table of attributes; give one as --attributes")
    if not with_column:
        columns = [name for table in tables for name in table.encoding.names]
        raise condition.error(f"there is no column {shown(condition.column)}; {suggestion(condition.column, columns)}")
    meets = np.zeros(len(vectors), bool)
    for table in with_column:
        rows = rows_among(vectors.joined_ids, table.ids)
        meets[rows[rows >= 0]] = condition.holds_in(table)[rows >= 0]
    if not meets.any():
        raise condition.error(f"no id of this run meets it; {condition.advice(with_column[-1])}")
    return meets
