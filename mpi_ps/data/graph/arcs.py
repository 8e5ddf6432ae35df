"""Sorts a graph's arcs into adjacency rows, and adds up the repeated ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.graph.degrees import DegreeSums
from mpi_ps.data.spill.names import Ordering, Places
from mpi_ps.data.spill.runs import KEYS, Records, Sorted, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import NOTHING, ArrayWriter, Stored

ARC_BYTES = 64  # At the worst moment.

# Makes distinct, sorted arcs of some records: their keys, and their weights or relations. No weights means ones.
Combine = Callable[[Records], tuple[Array, Array | None]]


@dataclass
class WrittenArcs:
    count: int
    weighted: bool  # Whether they differ in weight.
    own_targets: Stored  # Of this rank's arcs.


def pack(source: Array, target: Array) -> Array:
    return source.astype(np.int64) << 32 | target


def unpack(keys: Array) -> Array:
    """Rows of (source, target)."""
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF]).astype(np.int32)


def scramble(values: Array) -> Array:
    """A fixed hash to U[0, 1), so that prepared data depends on nothing but its input."""
    mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2.0**53


def _runs(staging: Staging, places: Places, nodes: Ordering, both_ways: bool, weighted: bool) -> Iterator[SortedRun]:
    for segment in places.own:
        rows = nodes.rows_of(segment)
        for pairs, weights in segment.read():
            if weights is not None:
                pairs = pairs[weights > 0]
                weights = weights[weights > 0]
            source, target = rows.take(pairs).T
            keys = pack(source, target)
            columns = {}
            if weighted:
                columns["weights"] = np.ones(len(pairs), np.float32) if weights is None else weights
            if both_ways:
                loops = np.flatnonzero(source == target)
                keys = np.concatenate([keys, np.delete(pack(target, source), loops)])
                columns = {name: np.concatenate([own, np.delete(own, loops)]) for name, own in columns.items()}
            yield store_run(staging, "arcs", keys, None, **columns)


def _typed_runs(staging: Staging, places: Places, nodes: Ordering, relations: Array) -> Iterator[SortedRun]:
    """Relation r is 2r on the way from head to tail, and 2r + 1 on the way back."""
    for segment in places.own:
        rows = nodes.rows_of(segment)
        for pairs, own in segment.read():
            assert own is not None
            (head, tail), forward = rows.take(pairs).T, 2 * relations[own.astype(int)]
            keys = np.concatenate([pack(head, tail), pack(tail, head)])
            yield store_run(staging, "arcs", keys, relations=np.concatenate([forward, forward + 1]))


def distinct_triples(records: Records) -> tuple[Array, Array]:
    order = np.lexsort([records["relations"], records[KEYS]])
    keys = records.pop(KEYS)[order]
    relations = records.pop("relations")[order]
    fresh = (np.diff(keys, prepend=-1) != 0) | (np.diff(relations, prepend=-1) != 0)
    return keys[fresh], relations[fresh]


def _merged(keys: Array, weights: Array | None) -> tuple[Array, Array | None]:
    if weights is None:
        keys.sort()
    else:
        order = np.argsort(keys)
        keys, weights = keys[order], weights[order]
    fresh = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=fresh[1:-1])
    if fresh.all():
        return keys, weights
    members, weights = (
        np.flatnonzero(~(fresh[:-1] & fresh[1:])),
        np.ones(len(keys), np.float32) if weights is None else weights,
    )
    own, firsts = weights[members], np.flatnonzero(fresh[members])
    if own.min() < own.max():  # Lightest first, whatever order the runs gave them.
        own = own[np.lexsort([own, keys[members]])]
    weights[members[firsts]] = np.add.reduceat(own.astype(float), firsts)
    return keys[fresh[:-1]], weights[fresh[:-1]]


def _pad(weights: ArrayWriter, rows: int) -> None:
    for part in chunks(rows - weights.rows, 4):
        weights.append(np.ones(part.stop - part.start, np.float32))


def write_adjacency(staging: Staging, arcs: Sorted, source_count: int, combine: Combine, typed: bool) -> WrittenArcs:
    """Collective. Contributes `offsets` and `targets`, and `relations` if it is typed, or else any `weights`."""
    column, dtype = ("relations", np.int32) if typed else ("weights", np.float32)
    writers: dict[str, ArrayWriter] = {}

    def merge() -> tuple[int, set[float]]:
        offsets = writers["offsets"] = staging.writer("offsets", np.int64)
        targets = writers["targets"] = staging.writer("targets", np.int32)
        all_values = writers[column] = staging.writer(column, dtype)
        extremes: set[float] = set()
        for low, high in arcs.ranges(ARC_BYTES):
            keys, values = combine(arcs.read((low, high)))
            first = 0 if low is None else _first_source_from(low)
            last = source_count + 1 if high is None else _first_source_from(high)
            for part in chunks(last - first, 8):
                sources = np.arange(first + part.start, first + part.stop)
                offsets.append(targets.rows + np.searchsorted(keys, sources << 32))
            if not len(keys):
                continue
            if values is None:
                extremes.add(1.0)
            else:
                _pad(all_values, targets.rows)
                all_values.append(values)
                extremes |= {float(values.min()), float(values.max())}
            targets.append(keys)
        arcs.drop()
        return targets.rows, extremes

    counts, extremes = zip(*staging.ranks.on_all(merge), strict=True)
    weighted = not typed and len(set().union(*extremes)) > 1

    def contribute() -> None:
        first = sum(counts[: staging.ranks.rank])
        staging.contribute_rows("offsets", np.int64, (part + first for part in writers["offsets"].stored.parts()))
        staging.contribute("targets", writers["targets"].stored)
        if weighted or typed:
            _pad(writers[column], counts[staging.ranks.rank])
            staging.contribute(column, writers[column].stored)

    staging.ranks.on_all(contribute)
    return WrittenArcs(sum(counts), weighted, writers["targets"].stored if writers else NOTHING)


def _first_source_from(key: int) -> int:
    """The first whose adjacency row starts at or after this key."""
    return -(-int(key) >> 32)


def write_arcs(staging: Staging, places: Places, nodes: Ordering, both_ways: bool) -> WrittenArcs:
    """Collective. Repeated edges add their weights."""

    def combine(records: Records) -> tuple[Array, Array | None]:
        return _merged(records.pop(KEYS), records.pop("weights", None))

    given = any(staging.ranks.on_all(lambda: any(weights for segment in places.own for _, weights in segment.blocks)))
    arcs = sort_together(staging, "arcs", lambda: _runs(staging, places, nodes, both_ways, given))
    staging.ranks.on_all(lambda: staging.drop("blocks"))
    return write_adjacency(staging, arcs, nodes.count, combine, typed=False)


def write_unweighted_pairs(staging: Staging, places: Places, nodes: Ordering, item_count: int) -> WrittenArcs:
    """Collective. A pair with any weight above zero counts once, however often it is repeated."""

    def combine(records: Records) -> tuple[Array, None]:
        keys = records.pop(KEYS)
        keys.sort()
        return keys[np.diff(keys, prepend=-1) != 0], None

    arcs = sort_together(staging, "arcs", lambda: _runs(staging, places, nodes, both_ways=False, weighted=False))
    staging.ranks.on_all(lambda: staging.drop("blocks"))
    written = write_adjacency(staging, arcs, nodes.count, combine, typed=False)
    if written.count < sum(staging.ranks.on_all(lambda: arcs.records)):
        # The degrees so far count rows, but one user's many rows must not make an item popular.
        degrees = DegreeSums(staging)

        def count_users() -> None:
            for items in written.own_targets.parts():
                degrees.add(items)

        staging.ranks.on_all(count_users)
        degrees.write(item_count)
    return written


def write_typed_arcs(staging: Staging, places: Places, nodes: Ordering, relations: Array) -> WrittenArcs:
    """Collective. An edge's weight is an index into `relations`, and its arcs keep that relation."""
    arcs = sort_together(staging, "arcs", lambda: _typed_runs(staging, places, nodes, relations))
    staging.ranks.on_all(lambda: staging.drop("blocks"))
    return write_adjacency(staging, arcs, nodes.count, distinct_triples, typed=True)
