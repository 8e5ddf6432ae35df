"""Triples of head, relation and tail: a graph whose arcs have a relation, and each a twin for the way back."""

import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import Head, find, plain, summary
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.paths import FileRange, named
from mpi_ps.data.files.rows import Rows, first_true, folded, name_spans, shown
from mpi_ps.data.files.tabular import AnyRows, Tabular
from mpi_ps.data.graph.build import Edges, build_graph
from mpi_ps.data.graph.columns import is_binary
from mpi_ps.data.graph.edge_parts import EdgePart, checked_ids
from mpi_ps.data.graph.lookalikes import are_triples
from mpi_ps.data.graph.settings import TripleSettings
from mpi_ps.data.prepared import join_names, split_names
from mpi_ps.data.questions import Reading
from mpi_ps.data.schema.names import TRUTH
from mpi_ps.data.schema.time_role import find_time, time_column
from mpi_ps.data.schema.types import is_time
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MAX_RELATIONS = 100_000  # Every rank has them all.
_TAIL = "(entity|node)?(id|name|label)?"
_ROLES = {
    "head": re.compile(rf"(head|subject|subj|source|src|from|start|lhs){_TAIL}|(entity|node|e)1|[hs]"),
    "relation": re.compile(r"(relation(ship)?|rel|predicate|pred|property|(meta)?edge)(type)?(id|name)?|[rp]"),
    "tail": re.compile(rf"(tail|object|obj|target|dst|to|end|rhs){_TAIL}|(entity|node|e)2|[to]"),
}
_LIKE_A_RELATION = re.compile(r"type|label")  # Where no column has a relation's name.
_SET_COLUMNS = "set data.columns to the columns of the head, the relation and the tail"


def _named_roles(names: Row) -> list[int | None]:
    head, relation, tail = (find(pattern, names) for pattern in _ROLES.values())
    return [head, find(_LIKE_A_RELATION, names) if relation is None else relation, tail]


def _is_known(row: Row) -> bool:
    return _named_roles(row).count(None) < 2


TRIPLES = Form(3, _is_known)


def look_like_triples(head: Head) -> bool:
    """Of a file that was opened as an edge list."""
    return are_triples(head) or (head.width == 3 and _named_roles(head.names or head.sample.rows[0]) == [0, 1, 2])


def _ask_about_order(head: Head, columns: list[int]) -> None:
    """Relations are few."""
    first, middle, last = (set(head.values(column)) for column in columns)
    for few, order in [(last, [0, 2, 1]), (first, [1, 0, 2])]:
        if len(middle) > max(3 * len(few), len(head.body) / 8):
            readings = [
                Reading(f"The relation is {head.label(chosen[1])}", {"columns": list(map(head.reference, chosen))})
                for chosen in ([columns[i] for i in order], columns)
            ]
            doubt = f"{head.label(columns[order[1]])} looks more like the relation than {head.label(columns[1])} does"
            raise head.ask(doubt, readings)


def _is_openke(head: Head) -> bool:
    """A count, and then rows of the numbers of a head, a tail and a relation."""
    first = head.sample.rows[0]
    return len(first) == 1 and first[0].isdecimal() and head.width == 3 and all(map(head.is_numeric, range(3)))


def _truth_column(head: Head, columns: list[int]) -> int | None:
    """One that says which triples are true. Without a header, it is a fourth of 1 and 0, or of 1 and -1."""
    for index in set(head.columns) - set(columns):
        column = head.profile[index]
        is_signs = column.is_whole and (column.low, column.high, column.distinct) == (-1, 1, 2)
        is_named = TRUTH.fullmatch(plain(head.name(index))) if head.names else len(head.columns) == 4
        if is_named and (is_signs or is_binary(head, index)):
            return index
    return None


def _default_columns(head: Head) -> list[int]:
    head.refuse_partitions(_ROLES["relation"])
    found, columns = _named_roles(head.names), head.columns
    if _is_known(head.names):
        others = [column for column in columns if column not in found]
        if None in found and len(others) != 1:
            raise head.error(f"the header does not name the {list(_ROLES)[found.index(None)]}; {_SET_COLUMNS}")
        return [others[0] if column is None else column for column in found]
    if len(columns) == 4 and set(head.values(columns[3])) == {"."}:  # Like N-Triples.
        return columns[:3]
    if _is_openke(head):
        return [0, 2, 1]
    if len(columns) == 4 and (_truth_column(head, columns[:3]) or is_time(head.profile[columns[3]])):
        columns = columns[:3]
    if len(columns) != 3:
        raise head.error(f"{len(columns)} fields where a triple has 3; set data.separator, or {_SET_COLUMNS}")
    _ask_about_order(head, columns)
    return columns


class TripleList:
    def __init__(self, paths: list[Path], settings: TripleSettings) -> None:
        self.head = head = Tabular(paths, settings, TRIPLES, any(isinstance(own, str) for own in settings.columns))
        if head.body and not head.titles and _is_openke(head):
            self.head = head = Tabular(paths, settings, TRIPLES, by_name=True)
        if not head.body:
            raise DataError(f"{named(paths)}: no triples found; each line should hold a head, a relation and a tail")
        self.columns = [head.pick(choice, "data.columns") for choice in settings.columns] or _default_columns(head)
        if len(set(self.columns)) != 3:
            raise head.error(f"a triple needs three columns; {_SET_COLUMNS}")
        for role, column in zip(_ROLES, self.columns, strict=True):
            head.use(role, "data.columns", column)
        self.truth = _truth_column(head, self.columns)
        if self.truth is not None:
            head.use("truth", "", self.truth)
        free = [column for column in head.columns if column not in head.used]
        if settings.needs_times and (time := find_time(head, settings, free, unnamed=not head.names)) is not None:
            head.use("time", "data.time", time)
            head.time = time_column(head, time, settings)
        below = {field for row in head.body[1:] for field in row}
        if below and not head.titles and head.header is None and below.isdisjoint(head.body[0]):
            log.info(f"{head.sample.place(0)}: read as a triple, not as a header (data.header = true overrides)")

    def _true_rows(self, rows: AnyRows, column: int) -> AnyRows:
        truths = rows.values([column], [self.head.notation])[:, 0]
        if (bad := first_true(~np.isin(truths, [-1, 0, 1]))) is not None:
            raise rows.error(bad, f"label {shown(rows.cell(bad, column))} is neither true nor false; correct the row")
        return rows[truths > 0]

    def parts(self, file_range: FileRange) -> Iterator[tuple[Array, Array, Array | None]]:
        """A text, spans[triple, (head, relation, tail)] in it, and any times. False triples are left out."""
        width = max(self.head.width, len(self.head.names))
        for rows in self.head.rows(file_range):
            bad = first_true((rows.counts <= self.head.used[-1]) | (rows.counts > width))
            if bad is not None and isinstance(rows, Rows):
                raise rows.error(
                    bad,
                    f"{shown(' '.join(rows.strings(bad)))} has {rows.counts[bad]} fields, and the first rows {width}; "
                    "correct or remove the row, quote ids that hold the separator, or set data.separator",
                )
            true_rows = rows if self.truth is None else self._true_rows(rows, self.truth)
            ids = true_rows.texts(self.columns)
            times = self.head.time.seconds(true_rows) if self.head.time else None
            yield ids.text, checked_ids(ids, ids.columns(range(3))).reshape(-1, 3, 2), times


def _too_many(place: str) -> DataError:
    return DataError(f"{place}: over {MAX_RELATIONS:,} relations, which is the limit; check data.columns")


def _number_relations(staging: Staging, own: native.NameTable, place: str, facts: dict[str, Any]) -> Array:
    """Collective. Relations are in the order of their names."""
    names = sorted(set().union(*staging.ranks.on_all(lambda: split_names(own.stored()[0]))))
    if len(names) > MAX_RELATIONS:
        raise _too_many(place)
    spellings: dict[str, str] = {}
    if twin := next((name for name in names if spellings.setdefault(folded(name), name) != name), None):
        twins = f"{shown(spellings[folded(twin)])} and {shown(twin)}"
        log.info(f"{place}: ids are text, so {twins} are two relations")
    joined, everyones, facts["relations"] = join_names(names), native.NameTable(), len(names)
    staging.ranks.on_root(lambda: staging.save(relation_ids=joined))
    everyones.number(joined, name_spans(joined), True)
    return np.insert(everyones.number(own.stored()[0], name_spans(own.stored()[0]), False), 0, -1)


def prepare_triples(paths: list[Path], settings: TripleSettings, staging: Staging) -> dict[str, Any]:
    reader, relations, facts = (
        staging.ranks.on_root(lambda: TripleList(paths, settings)),
        native.NameTable(),
        dict[str, Any](),
    )
    log.info(summary(paths, reader.head.notes()))
    staging.fit_to(paths)

    def parts() -> Iterator[EdgePart]:
        for file_range in reader.head.file_ranges(staging.ranks.rank, staging.ranks.size):
            for text, spans, times in reader.parts(file_range):
                numbers = relations.number(text, spans[:, 1].copy(), True)
                if len(relations) > MAX_RELATIONS:
                    raise _too_many(named(paths))
                ends = spans[:, ::2].reshape(-1, 2).copy()
                yield EdgePart(text, ends, weights=(numbers + 1).astype(np.float32), times=times)

    edges = Edges(
        parts, named(paths), False, relations=partial(_number_relations, staging, relations, named(paths), facts)
    )
    return build_graph(staging, edges, settings) | facts
