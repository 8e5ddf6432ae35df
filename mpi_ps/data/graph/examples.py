"""Edges, pairs and triples to score a model on. They stay text until a model's ids give them numbers."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import Patterns, files_of, named
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.graph.edge_list import EdgeList
from mpi_ps.data.graph.edge_parts import EdgePart
from mpi_ps.data.graph.feedback import Feedback, Tally
from mpi_ps.data.graph.pairs import user_first
from mpi_ps.data.graph.readers import edge_reader
from mpi_ps.data.graph.settings import (
    SIDES,
    GraphSettings,
    LinkSettings,
    PairSettings,
    SequenceSettings,
    TripleSettings,
)
from mpi_ps.data.graph.triples import TripleList
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.schema.spellings import Spellings
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)


def _triples(paths: list[Path], settings: TripleSettings) -> Iterator[Array]:
    reader = TripleList(paths, settings)
    log.info(summary(paths, reader.head.notes()))
    for file_range in reader.head.file_ranges():
        for text, spans, _ in reader.parts(file_range):
            yield native.join_spans(text, spans.reshape(-1, 2))[0]


def _all_parts(reader: EdgeList) -> Iterator[EdgePart]:
    for file_range in reader.head.file_ranges():
        yield from reader.parts(file_range)


def _names(part: EdgePart, chosen: Array | None) -> Array:
    """Of the chosen edges, or of all."""
    ends = part.edges(np.arange(len(part.spans)))
    if chosen is not None:
        ends = ends[chosen]
    return native.join_spans(part.text, part.spans[ends.ravel()])[0]


def _edges(paths: list[Path], settings: GraphSettings, tagged: bool) -> Iterator[Array]:
    reader = edge_reader(paths, settings)
    log.info(summary(paths, reader.notes()))
    for part in _all_parts(reader):
        if tagged and not any(field.startswith(SIDES) for field in reader.head.body[0]):
            part = part.tagged(reader.users or 0)
        yield _names(part, None if part.weights is None else part.weights > 0)


def _by_time(parts: list[EdgePart]) -> Iterator[EdgePart]:
    """All the edges as one part, the earliest first."""
    if not parts:
        return
    names = np.concatenate([_names(part, None) for part in parts])
    weights = [np.ones(part.edge_count) if part.weights is None else part.weights for part in parts]
    times = np.concatenate([part.times for part in parts if part.times is not None])
    order = np.argsort(times, kind="stable")
    spans = name_spans(names).reshape(-1, 2, 2)[order].reshape(-1, 2)
    yield EdgePart(names, spans, weights=np.concatenate(weights)[order])


def _pairs(paths: list[Path], settings: PairSettings) -> Iterator[tuple[Array, Array]]:
    """The names of the liked pairs, and of those with a low rating."""
    reader = edge_reader(paths, settings.as_graph())
    log.info(summary(paths, reader.pair_notes()))
    tally = Tally()
    if settings.weighted is not False:
        for part in _all_parts(reader):
            tally.add(part)
    feedback = Feedback.of(tally, reader, settings)
    if feedback.liked_above is not None:
        log.info(f"{named(paths)}: {feedback}")
    parts: Iterator[EdgePart] = (user_first(part, reader.users) for part in _all_parts(reader))
    if isinstance(settings, SequenceSettings) and reader.head.time:
        parts = _by_time(list(parts))
    for part in parts:
        values = np.ones(part.edge_count) if part.weights is None else part.weights
        if feedback.liked_above is None:
            yield _names(part, values > 0), np.empty(0, np.uint8)
        else:
            liked = values > feedback.liked_above
            yield _names(part, liked), _names(part, ~liked)


def named_rows(paths: list[Path], settings: LinkSettings, tagged: bool = False) -> Iterator[Array]:
    """The ids of some rows at a time, each followed by a newline. A weight of zero or a low rating leaves a row out.

    `tagged` says that the model's ids start with the name of their side.
    """
    if isinstance(settings, TripleSettings):
        return _triples(paths, settings)
    if isinstance(settings, PairSettings):
        return (liked for liked, _ in _pairs(paths, settings))
    assert isinstance(settings, GraphSettings)
    return _edges(paths, settings, tagged)


def _match_spellings(numbers: Array, names: Array, spans: Array, ids: Array) -> None:
    """Ids are text. But a column that is mostly unknown, and known once 7.0 is 7 and Ann is ann, is read so."""
    unknown = np.flatnonzero(numbers >= np.count_nonzero(ids == ord("\n")))
    if 2 * len(unknown) > len(numbers):
        rows = Spellings(ids, most=None).rows_of(names, spans[unknown])
        if 2 * np.count_nonzero(rows >= 0) > len(rows):
            numbers[unknown[rows >= 0]] = rows[rows >= 0]


def numbered(names: Array, ids: Sequence[Array]) -> Array:
    """Rows of names as numbers, given each column's ids. Unknown names get numbers after the last id's."""
    spans, tables = name_spans(names).reshape(-1, len(ids), 2), dict[int, native.NameTable]()
    numbers = np.empty(spans.shape[:2], np.int32)
    for column, own in enumerate(ids):
        if id(own) not in tables:
            tables[id(own)] = native.NameTable()
            tables[id(own)].number(own, name_spans(own), True)
        numbers[:, column] = tables[id(own)].number(names, spans[:, column].copy(), True)
        _match_spellings(numbers[:, column], names, spans[:, column], own)
    return numbers


def rows_among(ids: Array, names: Array) -> Array:
    """Both are joined. The row of each name among the ids, or -1."""
    rows = numbered(names, [ids])[:, 0]
    return np.where(rows < np.count_nonzero(ids == ord("\n")), rows, -1)


def numbered_with_new(names: Array, ids: Array, new_ids: Array) -> tuple[Array, Array]:
    """The names of some edges as numbers. `new_ids` follow `ids`, and are returned with any others at their end."""
    known = np.concatenate([ids, new_ids])
    numbers = rows_among(known, names)
    unknown = np.flatnonzero(numbers < 0)
    others = native.NameTable()
    numbers[unknown] = len(name_spans(known)) + others.number(names, name_spans(names)[unknown], True)
    return numbers.reshape(-1, 2), np.concatenate([new_ids, others.joined(np.arange(len(others)))])


def _prepare(paths: list[Path], settings: LinkSettings, tagged: bool, staging: Staging) -> dict[str, Any]:
    def write() -> None:
        out = staging.writer("names", np.uint8)
        if isinstance(settings, PairSettings):
            disliked = staging.writer("disliked_names", np.uint8)
            for liked_names, disliked_names in _pairs(paths, settings):
                out.append(liked_names)
                disliked.append(disliked_names)
            if disliked.rows:
                staging.contribute("disliked_names", disliked.stored)
        else:
            for names in named_rows(paths, settings, tagged):
                out.append(names)
        if not out.rows:
            raise DataError(f"{named(paths)}: no row has a weight above zero, or a rating that is liked; add some")
        staging.contribute("names", out.stored)

    staging.ranks.on_root(write)
    return {}


def load_examples(patterns: Patterns, settings: LinkSettings, tagged: bool, inputs: Inputs) -> Prepared:
    options = settings.deciding("holdout") | {"path": patterns, "tagged": tagged}

    def locate() -> Recipe:
        return Recipe(paths := files_of(patterns), options, partial(_prepare, paths, settings, tagged))

    return inputs.prepared("examples", options, locate)
