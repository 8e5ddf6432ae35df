"""Pairs of a user and an item: a graph whose two sides are numbered apart."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import named
from mpi_ps.data.graph.build import Edges, build_graph
from mpi_ps.data.graph.readers import EdgePart, edge_reader
from mpi_ps.data.graph.settings import PairSettings
from mpi_ps.data.spill.workshop import Workshop

log = logging.getLogger(__name__)


def user_first(part: EdgePart, users: int | None) -> EdgePart:
    """Only an edge list can have the item first."""
    return replace(part, spans=part.spans[np.arange(len(part.spans)) ^ 1]) if users else part


def prepare_pairs(paths: list[Path], settings: PairSettings, shop: Workshop) -> dict[str, Any]:
    reader = shop.on_root(lambda: edge_reader(paths, settings.as_graph()))
    log.info(summary(paths, [note for note in reader.notes() if note.what != "sides"]))
    shop.fit_to(paths)

    def parts() -> Iterator[EdgePart]:
        for piece in reader.head.pieces(shop.rank, shop.size):
            yield from (user_first(part, reader.users).tagged(0) for part in reader.parts(piece))

    edges = Edges(parts, named(paths), False, check_count=reader.check_count, two_tables=True)
    return build_graph(shop, edges, settings.holdout)
