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
from mpi_ps.data.graph.edge_parts import EdgePart
from mpi_ps.data.graph.feedback import Feedback, Tally
from mpi_ps.data.graph.readers import edge_reader
from mpi_ps.data.graph.sequences import LEFT_OUT
from mpi_ps.data.graph.settings import PairSettings, SequenceSettings
from mpi_ps.data.spill.staging import Staging

log = logging.getLogger(__name__)


def user_first(part: EdgePart, users: int | None) -> EdgePart:
    """Only an edge list can have the item first."""
    return replace(part, spans=part.spans[np.arange(len(part.spans)) ^ 1]) if users else part


def prepare_pairs(paths: list[Path], settings: PairSettings, staging: Staging) -> dict[str, Any]:
    reader = staging.ranks.on_root(lambda: edge_reader(paths, settings.as_graph()))
    log.info(summary(paths, reader.pair_notes()))
    staging.fit_to(paths)
    tally = Tally()

    def parts() -> Iterator[EdgePart]:
        for file_range in reader.head.file_ranges(staging.ranks.rank, staging.ranks.size):
            for part in reader.parts(file_range):
                tally.add(part)
                yield user_first(part, reader.users).tagged(0)

    def feedback() -> Feedback:
        found = Feedback.of(Tally.of_all(staging.ranks.on_all(lambda: tally)), reader, settings)
        if found.reason:
            log.info(f"{named(paths)}: {found}")
        return found

    edges = Edges(parts, named(paths), False, check_count=reader.check_count, two_tables=True)
    if settings.values != "weights":
        edges.feedback = feedback
    if isinstance(settings, SequenceSettings):
        edges.left_out = LEFT_OUT if settings.leave_one_out else 0
        if not reader.head.time:
            log.info(f"{named(paths)}: no times are read, so a user's items keep the order of the file (data.time)")
    return build_graph(staging, edges, settings)
