"""From edges to a prepared graph, on all ranks: the nodes are ordered by degree, and then the arcs are sorted."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import name_spans, shown
from mpi_ps.data.graph.arcs import pack, write_arcs
from mpi_ps.data.graph.readers import EdgePart, edge_reader
from mpi_ps.data.graph.settings import SIDES, GraphSettings
from mpi_ps.data.graph.sides import users_first, write_sides
from mpi_ps.data.prepared import split_names
from mpi_ps.data.spill.names import Measure, Ordering, Places, Segment, Segments, fold_names, order_names
from mpi_ps.data.spill.runs import KEYS, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.stored import Stored
from mpi_ps.data.spill.workshop import Workshop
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


def _scramble(values: Array) -> Array:
    """A fixed hash to U[0, 1), so that prepared data depends on nothing but its input."""
    mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2.0**53


@dataclass
class _Degrees:
    """Weights are added up as digits of a fixed point, which is exact, and so the same in any order."""

    top: int  # Every weight is below 2 to this power.
    digits: int
    apart: bool
    weighted: bool

    @classmethod
    def of(cls, lightest: float, heaviest: float, edges: Edges) -> "_Degrees":
        lightest, heaviest = (1, 1) if edges.relations else (lightest, heaviest)
        top, bottom = math.frexp(heaviest)[1], math.frexp(lightest)[1] - 24
        return cls(top, -(-(top - bottom) // DIGIT_BITS), edges.apart, not edges.relations)

    def sums(self, segment: Segment) -> Array:
        sums = np.zeros((self.digits + 2 * self.apart, segment.count), np.int64)
        for pairs, weights in segment.read():
            loops = np.flatnonzero(pairs[:, 0] == pairs[:, 1])
            rest = np.ldexp(
                weights.astype(float) if self.weighted and weights is not None else np.ones(len(pairs)), -self.top
            )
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


def _number_edges(shop: Workshop, edges: Edges) -> tuple[Places, _Degrees]:
    segments = Segments(shop)

    def read() -> tuple[list[int], int, float, float]:
        count, lightest, heaviest = 0, math.inf, 0.0
        for part in edges.parts():
            segments.add(pairs := part.edges(segments.number(part.text, part.spans)), part.weights)
            weights = np.ones(min(1, len(pairs))) if part.weights is None else part.weights
            lightest, heaviest = (
                min(lightest, weights[weights > 0].min(initial=np.inf)),
                max(heaviest, weights.max(initial=0)),
            )
            count += len(pairs)
        return segments.finish(), count, lightest, heaviest

    sizes, counts, lightest, heaviest = zip(*shop.each(read), strict=True)
    edges.check_count(sum(counts))
    if not max(heaviest):
        raise _nothing_to_train(edges)
    return segments.line_up(list(sizes)), _Degrees.of(min(lightest), max(heaviest), edges)


def _nothing_to_train(edges: Edges) -> DataError:
    return DataError(f"{edges.place}: no edge with a weight above zero to train on; add edges")


def _split_off(
    shop: Workshop, places: Places, share: float, relations: Array | None
) -> dict[int, list[tuple[Stored, Stored]]]:
    """Takes a share of the node pairs out of the segments; both directions and all repeats of a pair go together.

    Returns, by segment, the keys that order them and the pairs, with any relation in a third column.
    """
    appearance, held = order_names(shop, places, Measure(), "appearance"), dict[int, list[tuple[Stored, Stored]]]()

    def split() -> None:
        for segment in places.own:
            numbers, kept, held[segment.index] = appearance.rows_of(segment), [], []
            for pairs, weights in segment.read():
                source, target = numbers[pairs].T
                out = (_scramble(pack(np.minimum(source, target), np.maximum(source, target))) < share) & (
                    source != target
                )
                out &= True if weights is None else weights > 0
                kinds = [] if relations is None or weights is None else [relations[weights[out].astype(int)]]
                arrays = pack(source[out], target[out]), np.column_stack([pairs[out], *kinds])
                held[segment.index].append((shop.put(arrays[0], "held"), shop.put(arrays[1], "held")))
                kept.append(
                    (shop.put(pairs[~out], "blocks"), None if weights is None else shop.put(weights[~out], "blocks"))
                )
            segment.blocks = kept

    shop.each(split)
    return held


def _write_held(
    shop: Workshop, places: Places, nodes: Ordering, held: dict[int, list[tuple[Stored, Stored]]], width: int
) -> None:
    def store() -> Iterator[Any]:
        for segment in places.own:
            rows = nodes.rows_of(segment)
            for keys, stored in held[segment.index]:
                pairs = stored.read()
                pairs[:, :2] = rows[pairs[:, :2]]
                yield store_run(shop, "held", keys.read(), pairs=pairs)

    def merge() -> None:
        out = shop.writer("heldout", np.int32, (width,))
        for records in map(runs.read, runs.ranges(100)):
            keys = np.column_stack([records[KEYS], records["pairs"][:, 2:]]) if width > 2 else records[KEYS]
            out.append(records["pairs"][np.unique(keys, return_index=True, axis=0)[1]])
        shop.contribute("heldout", out.stored)

    runs = sort_together(shop, "held", store)
    shop.each(merge)


def build_graph(shop: Workshop, edges: Edges, holdout: float) -> dict[str, Any]:
    places, degrees = _number_edges(shop, edges)
    relations = edges.relations() if edges.relations else None
    held = _split_off(shop, places, holdout, relations) if holdout else None
    # Blocks take every n-th row. Ties are scrambled so that a pattern in the file cannot line up with that.
    measure = Measure(degrees.sums, degrees.value, _scramble, degrees.check)
    nodes = order_names(shop, places, users_first(measure) if edges.two_tables else measure)
    if _ON_BOTH_SIDES in nodes.findings:
        raise _SidesOverlap
    if not nodes.highest:
        raise _nothing_to_train(edges)
    if nodes.findings:
        first, second = map(shown, min(nodes.findings))
        log.warning(f"{edges.place}: the ids {first} and {second} are two nodes; spell them alike if they are one")

    def write_nodes() -> None:
        shop.contribute("ids", nodes.names)
        shop.contribute_rows("degree", float, (degree / nodes.highest for degree in nodes.values.parts()))

    facts = {"nodes": nodes.count, "directed": not edges.both_ways}
    sizes = f"{nodes.count:,} {'entities' if edges.relations else 'nodes'}"
    if edges.two_tables:
        nodes = write_sides(shop, nodes)
        facts |= {"users": nodes.count, "items": facts["nodes"] - nodes.count}
        sizes = f"{facts['users']:,} users, {facts['items']:,} items"
    else:
        shop.each(write_nodes)
    if held is not None:
        _write_held(shop, places, nodes, held, 2 + bool(edges.relations))
    arcs, weighted = write_arcs(shop, places, nodes, edges.both_ways, relations)
    kind = f"{'un' * edges.both_ways}directed, " * (not edges.two_tables) + f"{'un' * (not weighted)}weighted"
    count = (
        f"{arcs // 2:,} triples" if edges.relations else f"{arcs:,} {'pairs' if edges.two_tables else 'arcs'} ({kind})"
    )
    log.info(f"{edges.place}: {sizes} and {count}")
    return facts | {"arcs": arcs}


def prepare_graph(paths: list[Path], settings: GraphSettings, shop: Workshop) -> dict[str, Any]:
    reader = shop.on_root(lambda: edge_reader(paths, settings))
    log.info(summary(paths, reader.notes()))
    shop.fit_to(paths)

    def parts() -> Iterator[EdgePart]:
        for piece in reader.head.pieces(shop.rank, shop.size):
            yield from (
                part if edges.apart or reader.users is None else part.tagged(reader.users)
                for part in reader.parts(piece)
            )

    # Ids stay as they are written unless that would make one node of two.
    apart = reader.users is not None and not reader.overlap
    edges = Edges(parts, named(paths), reader.symmetric or not settings.directed, apart, reader.check_count)
    try:
        facts = build_graph(shop, edges, settings.holdout)
    except _SidesOverlap:
        edges.apart = False
        facts = build_graph(shop, edges, settings.holdout)
    if reader.users is None:
        return facts
    if not edges.apart:
        log.info(f"{edges.place}: the two sides share ids, so those start with {SIDES[0]} and {SIDES[1]}")
    return facts | {"bipartite": True, "tagged": not edges.apart}
