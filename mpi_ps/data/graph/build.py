"""From edges to a prepared graph, on all ranks: the nodes are ordered by degree, and then the arcs are sorted."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import name_spans, shown
from mpi_ps.data.graph.arcs import WrittenArcs, scramble, write_arcs, write_typed_arcs, write_unweighted_pairs
from mpi_ps.data.graph.edge_parts import EdgePart
from mpi_ps.data.graph.feedback import Dislikes, Feedback
from mpi_ps.data.graph.holdout import Holdout
from mpi_ps.data.graph.readers import edge_reader
from mpi_ps.data.graph.sequences import write_sequences
from mpi_ps.data.graph.settings import SIDES, GraphSettings, LinkSettings
from mpi_ps.data.graph.sides import users_first, write_sides
from mpi_ps.data.prepared import split_names
from mpi_ps.data.spill.names import Measure, Ordering, Places, Segment, Segments, fold_names, order_names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

DIGIT_BITS = 30
_ON_BOTH_SIDES = "on both sides"


class _SidesOverlap(Exception):
    """Raised on all ranks."""


@dataclass
class Edges:
    parts: Callable[[], Iterable[EdgePart]]  # This rank's.
    place: str  # For messages.
    both_ways: bool
    apart: bool = False  # Whether no id may be both a source and a target.
    check_count: Callable[[int], None] = lambda edges: None
    # For triples, whose "weights" are this rank's numbers for their relations, from 1. Collective, once all are read:
    # the final number for each of those.
    relations: Callable[[], Array] | None = None
    two_tables: bool = False  # Whether users and items are numbered apart. Their ids are tagged, and users are sources.
    # For pairs. Collective, once all are read: what their values mean. Without it, they are plain weights.
    feedback: Callable[[], Feedback] | None = None
    left_out: int | None = None  # For pairs that keep their order: how many of a user's last are not trained on.


@dataclass
class _Degrees:
    """Weights are added up as digits of a fixed point, which is exact, and so the same in any order."""

    top: int  # Every weight is below 2 to this power.
    digits: int
    apart: bool
    weighted: bool  # Otherwise every edge with a weight above zero counts as 1.

    @classmethod
    def of(cls, lightest: float, heaviest: float, edges: Edges) -> "_Degrees":
        weighted = not edges.relations and not edges.feedback
        top = math.frexp(heaviest if weighted else 1)[1]
        bottom = math.frexp(lightest if weighted else 1)[1] - 24
        return cls(top, -(-(top - bottom) // DIGIT_BITS), edges.apart, weighted)

    def _amounts(self, edge_count: int, weights: Array | None) -> Array:
        if weights is None:
            return np.ones(edge_count)
        return (weights if self.weighted else weights > 0).astype(float)

    def sums(self, segment: Segment) -> Array:
        sums = np.zeros((self.digits + 2 * self.apart, segment.count), np.int64)
        for pairs, weights in segment.read():
            loops = np.flatnonzero(pairs[:, 0] == pairs[:, 1])
            rest = np.ldexp(self._amounts(len(pairs), weights), -self.top)
            for total in sums[: self.digits]:
                rest, digits = np.modf(rest * 2.0**DIGIT_BITS)
                np.add.at(total, pairs.ravel(), np.repeat(digits := digits.astype(np.int64), 2))
                np.subtract.at(total, pairs[loops, 0], digits[loops])  # A loop counts once.
            for total, end in zip(sums[self.digits :], pairs.T, strict=False):
                total[end] = 1
        return sums.T

    def value(self, sums: Array) -> Array:
        return sum(
            np.ldexp(sums[:, i].astype(float), self.top - DIGIT_BITS * (i + 1)) for i in reversed(range(self.digits))
        )  # type: ignore[return-value]

    def check(self, names: Array, sums: Array) -> str | list[str] | None:
        """Finds an id on both sides, or else two that differ only in case or Unicode form."""
        if self.apart and sums[:, -2:].all(axis=1).any():
            return _ON_BOTH_SIDES
        if np.array_equal(alike := fold_names(names), names):
            return None
        numbers = native.NameTable().number(alike, name_spans(alike), True)
        if numbers[-1] == len(numbers) - 1:
            return None
        twins = np.flatnonzero(numbers == np.bincount(numbers).argmax())[:2]
        return sorted(split_names(native.join_spans(names, name_spans(names)[twins])[0]))


def _number_edges(staging: Staging, edges: Edges) -> tuple[Places, _Degrees]:
    segments = Segments(staging)

    def read() -> tuple[list[int], int, float, float]:
        count, lightest, heaviest = 0, math.inf, 0.0
        for part in edges.parts():
            segments.add(pairs := part.edges(segments.number(part.text, part.spans)), part.weights, part.times)
            weights = np.ones(min(1, len(pairs))) if part.weights is None else part.weights
            lightest, heaviest = (
                min(lightest, weights[weights > 0].min(initial=np.inf)),
                max(heaviest, weights.max(initial=0)),
            )
            count += len(pairs)
        return segments.finish(), count, lightest, heaviest

    sizes, counts, lightest, heaviest = zip(*staging.ranks.on_all(read), strict=True)
    edges.check_count(sum(counts))
    if not max(heaviest):
        raise _nothing_to_train(edges)
    return segments.line_up(list(sizes)), _Degrees.of(min(lightest), max(heaviest), edges)


def _nothing_to_train(edges: Edges) -> DataError:
    return DataError(
        f"{edges.place}: no edge with a weight above zero to train on; add edges, and check any data.split_at"
    )


def _order_nodes(staging: Staging, places: Places, edges: Edges, degrees: _Degrees) -> Ordering:
    # Blocks take every n-th row. Ties are scrambled so that a pattern in the file cannot line up with that.
    measure = Measure(degrees.sums, degrees.value, scramble, degrees.check)
    nodes = order_names(staging, places, users_first(measure) if edges.two_tables else measure)
    if _ON_BOTH_SIDES in nodes.findings:
        raise _SidesOverlap
    if not nodes.highest:
        raise _nothing_to_train(edges)
    if nodes.findings:
        first, second = map(shown, min(nodes.findings))
        log.info(f"{edges.place}: ids are text, so {first} and {second} are two nodes")
    return nodes


def _write_nodes(staging: Staging, nodes: Ordering) -> None:
    staging.contribute("ids", nodes.names)
    staging.contribute_rows("degree", float, (degree / nodes.highest for degree in nodes.values.parts()))


def _split_off_dislikes(staging: Staging, places: Places, edges: Edges, liked_above: float) -> Dislikes:
    dislikes = Dislikes(staging, places)
    if not dislikes.split_off(liked_above):
        raise DataError(
            f"{edges.place}: no pair is rated above {liked_above:g}, so none is liked; "
            'lower data.liked_above, or set data.values = "counts"'
        )
    return dislikes


def _sizes(edges: Edges, facts: dict[str, Any], arcs: WrittenArcs) -> str:
    weighted = "weighted" if arcs.weighted else "unweighted"
    if edges.relations:
        return f"{facts['nodes']:,} entities and {arcs.count // 2:,} triples"
    if edges.two_tables:
        return f"{facts['users']:,} users, {facts['items']:,} items and {arcs.count:,} pairs ({weighted})"
    directed = "undirected" if edges.both_ways else "directed"
    return f"{facts['nodes']:,} nodes and {arcs.count:,} arcs ({directed}, {weighted})"


def build_graph(staging: Staging, edges: Edges, settings: LinkSettings) -> dict[str, Any]:
    """Collective. Contributes the arrays, and returns the facts."""
    places, degrees = _number_edges(staging, edges)
    relations = edges.relations() if edges.relations else None
    feedback = edges.feedback() if edges.feedback else None

    untrained: list[Dislikes | Holdout] = []
    if feedback and feedback.liked_above is not None:
        untrained.append(_split_off_dislikes(staging, places, edges, feedback.liked_above))
    if settings.holdout:
        holdout = Holdout(staging, places, settings.holdout, relations)
        holdout.split_off(settings.holdout_keeps_ids)
        untrained.append(holdout)

    nodes = _order_nodes(staging, places, edges, degrees)
    facts: dict[str, Any] = {"nodes": nodes.count, "directed": not edges.both_ways}
    if edges.two_tables:
        nodes = write_sides(staging, nodes)
        facts |= {"users": nodes.count, "items": facts["nodes"] - nodes.count}
    else:
        staging.ranks.on_all(partial(_write_nodes, staging, nodes))
    for rows in untrained:
        rows.write(nodes)

    if feedback:
        facts |= feedback.facts
    if edges.left_out is not None:
        facts |= write_sequences(staging, places, nodes, facts["items"], edges.left_out)
        log.info(f"{edges.place}: {facts['users']:,} users, {facts['items']:,} items and {facts['arcs']:,} events")
        return facts
    if relations is not None:
        arcs = write_typed_arcs(staging, places, nodes, relations)
    elif feedback:
        arcs = write_unweighted_pairs(staging, places, nodes, facts["items"])
    else:
        arcs = write_arcs(staging, places, nodes, edges.both_ways)
    log.info(f"{edges.place}: {_sizes(edges, facts, arcs)}")
    return facts | {"arcs": arcs.count}


def prepare_graph(paths: list[Path], settings: GraphSettings, staging: Staging) -> dict[str, Any]:
    reader = staging.ranks.on_root(lambda: edge_reader(paths, settings))
    log.info(summary(paths, reader.notes()))
    staging.fit_to(paths)

    def parts() -> Iterator[EdgePart]:
        for file_range in reader.head.file_ranges(staging.ranks.rank, staging.ranks.size):
            yield from (
                part if edges.apart or reader.users is None else part.tagged(reader.users)
                for part in reader.parts(file_range)
            )

    # Ids stay as they are written unless that would make one node of two.
    apart = reader.users is not None and not reader.overlap
    edges = Edges(parts, named(paths), reader.symmetric or not settings.directed, apart, reader.check_count)
    try:
        facts = build_graph(staging, edges, settings)
    except _SidesOverlap:
        edges.apart = False
        facts = build_graph(staging, edges, settings)
    if reader.users is None:
        return facts
    if not edges.apart:
        log.info(f"{edges.place}: the two sides share ids, so those start with {SIDES[0]} and {SIDES[1]}")
    return facts | {"bipartite": True, "tagged": not edges.apart}
