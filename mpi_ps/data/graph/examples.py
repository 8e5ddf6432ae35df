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
from mpi_ps.data.graph.pairs import user_first
from mpi_ps.data.graph.readers import edge_reader
from mpi_ps.data.graph.settings import SIDES, GraphSettings, LinkSettings, PairSettings, TripleSettings
from mpi_ps.data.graph.triples import TripleList
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.spill.workshop import Workshop
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)


def _triples(paths: list[Path], settings: TripleSettings) -> Iterator[Array]:
    reader = TripleList(paths, settings)
    log.info(summary(paths, reader.head.notes()))
    for piece in reader.head.pieces():
        yield from (native.join_spans(text, spans.reshape(-1, 2))[0] for text, spans in reader.parts(piece))


def _edges(paths: list[Path], settings: GraphSettings, tagged: bool, by_side: bool) -> Iterator[Array]:
    reader = edge_reader(paths, settings)
    log.info(summary(paths, reader.notes()))
    for part in (part for piece in reader.head.pieces() for part in reader.parts(piece)):
        if by_side:
            part = user_first(part, reader.users)
        elif tagged and not any(field.startswith(SIDES) for field in reader.head.body[0]):
            part = part.tagged(reader.users or 0)
        ends = part.edges(np.arange(len(part.spans)))
        ends = ends if part.weights is None else ends[part.weights > 0]
        yield native.join_spans(part.text, part.spans[ends.ravel()])[0]


def named_rows(paths: list[Path], settings: LinkSettings, tagged: bool = False) -> Iterator[Array]:
    """The ids of some rows at a time, each followed by a newline. A row whose weight is zero is left out.

    `tagged` says that the model's ids start with the name of their side.
    """
    if isinstance(settings, TripleSettings):
        return _triples(paths, settings)
    if isinstance(settings, PairSettings):
        return _edges(paths, settings.as_graph(), False, True)
    assert isinstance(settings, GraphSettings)
    return _edges(paths, settings, tagged, False)


def numbered(names: Array, ids: Sequence[Array]) -> Array:
    """Rows of names as numbers, given each column's ids. Unknown names get numbers after the last id's."""
    spans, tables = name_spans(names).reshape(-1, len(ids), 2), dict[int, native.NameTable]()
    numbers = np.empty(spans.shape[:2], np.int32)
    for column, own in enumerate(ids):
        if id(own) not in tables:
            tables[id(own)] = native.NameTable()
            tables[id(own)].number(own, name_spans(own), True)
        numbers[:, column] = tables[id(own)].number(names, spans[:, column].copy(), True)
    return numbers


def _prepare(paths: list[Path], settings: LinkSettings, tagged: bool, shop: Workshop) -> dict[str, Any]:
    def write() -> None:
        out = shop.writer("names", np.uint8)
        for names in named_rows(paths, settings, tagged):
            out.append(names)
        if not out.rows:
            raise DataError(f"{named(paths)}: no row has a weight above zero; add some")
        shop.contribute("names", out.stored)

    shop.on_root(write)
    return {}


def load_examples(patterns: Patterns, settings: LinkSettings, tagged: bool, inputs: Inputs) -> Prepared:
    options = settings.deciding("holdout") | {"path": patterns, "tagged": tagged}

    def locate() -> Recipe:
        return Recipe(paths := files_of(patterns), options, partial(_prepare, paths, settings, tagged))

    return inputs.prepared("examples", options, locate)
