"""Reads rows that name edges: one on each row, a list of them, or a grid."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import Rows, first_true, name_spans, shown
from mpi_ps.data.files.tabular import AnyRows, Tabular
from mpi_ps.data.graph.columns import edge_columns
from mpi_ps.data.graph.edge_parts import MAX_WEIGHT, EdgePart, check_widths, checked_ids, checked_weights
from mpi_ps.data.graph.ends import share_ids
from mpi_ps.data.graph.lookalikes import ask_about_comments, ask_about_first_row, refuse_lookalikes
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.prepared import join_names
from mpi_ps.data.schema.time_role import time_column
from mpi_ps.data.schema.types import CATEGORY, CATEGORY_TYPES, CODE, LIST, is_lists, notation_of
from mpi_ps.kernels import native


def _end_types(head: Tabular, ends: list[int], one_side: bool) -> list[str]:
    """A cell may list several ids. And pandas writes 7.0 in a column that once had a gap, and 7 in the other."""
    cells = [head.values(end) for end in ends]
    types = [LIST if is_lists(values) else CATEGORY for values in cells]
    if LIST in types:
        return types if types[0] != types[1] else [CATEGORY, CATEGORY]
    pointed = [all(re.fullmatch(r"-?\d+\.0", value) for value in values) for values in cells]
    if one_side and sum(pointed) == 1 and all(head.profile[end].is_whole for end in ends):
        return [CODE, CODE]
    return types


class EdgeList:
    name = "edge list"
    symmetric = False
    weight_name = ""  # In the header.

    def __init__(self, head: Tabular, settings: GraphSettings) -> None:
        if not settings.columns:
            refuse_lookalikes(head)
        ask_about_comments(head, settings)
        self.head = head
        self.columns = columns = edge_columns(head, settings)
        self.users = columns.users
        self.overlap = share_ids(head, columns.source, columns.target)
        self.end_types = _end_types(head, [columns.source, columns.target], self.users is None)
        if columns.weight is not None:
            self.weight_name = head.name(columns.weight)
            self.notation = notation_of(head, head.profile[columns.weight], settings, dates=False)
        if columns.time is not None:
            head.time = time_column(head, columns.time, settings)
        self.keeps_times = bool(head.time and settings.keeps_times)
        ask_about_first_row(head)

    def notes(self) -> list[Note]:
        sides = Note("sides", "one" if self.users is None else "two", "data.bipartite")
        return [Note("read as", self.name, "data.format"), *self.head.notes(), sides]

    def pair_notes(self) -> list[Note]:
        sides = dict(zip(["source", "target"], ["item", "user"] if self.users else ["user", "item"], strict=True))
        return [replace(note, what=sides.get(note.what, note.what)) for note in self.notes() if note.what != "sides"]

    def keys(self) -> dict[str, Any]:
        """Those that spell this reading out."""
        head = self.head
        roles = {role: list(map(head.reference, columns)) for (role, _), columns in head.roles.items()}
        if "source" not in roles:
            return {}
        keys: dict[str, Any] = {"columns": roles["source"] + roles["target"] + roles["weight"]}
        return keys | {"time": roles["time"][0]} if "time" in roles else keys

    def _typed_ends(self, ends: Rows) -> tuple[Array, Array, Array]:
        """A text, the spans of each edge's two ids in it, and each edge's row."""
        modes = np.array([CATEGORY_TYPES.index(end_type) for end_type in self.end_types], np.uint8)
        no_marks = np.zeros((2, 4), np.uint8)
        first = np.ascontiguousarray(ends.first)
        text, spans, columns = native.name_categories(ends.text, ends.spans, first, no_marks, modes, 0)
        many = self.end_types.index(LIST) if LIST in self.end_types else 1
        rows = np.cumsum(columns == 2)[columns == many]
        pairs = [spans[columns == 1 - many][rows], spans[columns == many]]
        return text, np.stack(pairs if many else pairs[::-1], axis=1).reshape(-1, 2), rows

    def _part(self, rows: AnyRows) -> EdgePart:
        columns = self.columns
        check_widths(rows, columns)
        weights = None
        if columns.weight is not None:
            weights = checked_weights(rows, columns.weight, self.notation, columns.optional_weight)
        times = self.head.time.seconds(rows) if self.head.time and self.keeps_times else None
        ends = rows.texts([columns.source, columns.target])
        spans = checked_ids(ends, ends.columns([0, 1]))
        if self.end_types == [CATEGORY, CATEGORY]:
            return EdgePart(ends.text, spans, weights=weights, times=times)
        text, spans, chosen = self._typed_ends(ends)
        weights, times = (None if values is None else values[chosen] for values in (weights, times))
        return EdgePart(text, spans, weights=weights, times=times)

    def parts(self, file_range: FileRange) -> Iterator[EdgePart]:
        return map(self._part, self.head.rows(file_range))

    def check_count(self, edges: int) -> None:
        """Given those of all pieces."""


class AdjacencyList(EdgeList):
    name = "adjacency list"

    def __init__(self, head: Tabular, settings: GraphSettings) -> None:
        if not head.sample.dialect:
            raise head.error("an adjacency list is plain text; unset data.format, as a column of lists is read anyway")
        self.head = head
        self.users = 0 if settings.bipartite else None
        self.overlap = False

    def parts(self, file_range: FileRange) -> Iterator[EdgePart]:
        for rows in self.head.text_rows(file_range):
            ends = rows.spans[rows.first, 1]
            rows.spans[rows.first, 1] -= rows.text[ends - 1] == ord(":")  # "node: neighbour neighbour"
            spans, owner = rows.fields_from(0)
            leading = np.diff(owner, prepend=-1) > 0
            pairs = np.column_stack([np.flatnonzero(leading)[owner[~leading]], np.flatnonzero(~leading)])
            yield EdgePart(rows.text, checked_ids(rows, spans, owner), pairs, None, ~leading)


class Grid(EdgeList):
    """An empty cell, or a zero, is no edge."""

    name = "grid"

    def __init__(self, head: Tabular, settings: GraphSettings) -> None:
        self.head = head
        self.overlap = not set(head.values(0)).isdisjoint(head.names[1:])
        is_square = set(head.values(0)) <= set(head.names[1:])
        two_sides = not is_square if settings.bipartite is None else settings.bipartite
        self.users = 0 if two_sides else None
        self.is_weighted = settings.weighted is not False
        if len(head.names) < 2 or not all(head.names[1:]):
            raise head.error("a grid needs a header that names each column after the first; add the names")

    def parts(self, file_range: FileRange) -> Iterator[EdgePart]:
        head = self.head
        width = len(head.names)
        targets = join_names(head.names[1:])
        for rows in filter(len, head.rows(file_range)):
            if (bad := first_true(rows.counts > width)) is not None:
                raise rows.error(bad, f"{rows.counts[bad]} fields, where the header has {width}; correct the row")
            rows = rows.reordered(list(range(width))) if isinstance(rows, Rows) else rows
            values = rows.values(range(1, width), [head.notation] * (width - 1))
            if (bad := first_true(((values < 0) | (values > MAX_WEIGHT)).ravel())) is not None:
                row, column = divmod(bad, width - 1)
                raise rows.error(row, f"{shown(rows.cell(row, column + 1))} is no weight; correct or empty the cell")
            sources = rows.texts([0])
            filled = np.nonzero(values > 0)
            ends = [
                checked_ids(sources, sources.column(0))[filled[0]],
                name_spans(targets)[filled[1]] + len(sources.text),
            ]
            weights = values[filled].astype(np.float32) if self.is_weighted else None
            yield EdgePart(np.append(sources.text, targets), np.stack(ends, axis=1).reshape(-1, 2), weights=weights)
