"""Sorts a graph's arcs into adjacency rows, and adds up the repeated ones."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.spill.names import Ordering, Places
from mpi_ps.data.spill.runs import KEYS, Run, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.stored import ArrayWriter
from mpi_ps.data.spill.workshop import Workshop

ARC_BYTES = 64  # At the worst moment.


def pack(source: Array, target: Array) -> Array:
    return source.astype(np.int64) << 32 | target


def _runs(shop: Workshop, places: Places, nodes: Ordering, both_ways: bool, weighted: bool) -> Iterator[Run]:
    for segment in places.own:
        rows = nodes.rows_of(segment)
        for pairs, weights in segment.read():
            weights = np.ones(len(pairs), np.float32) if weighted and weights is None else weights
            source, target = rows.take(pairs if weights is None else pairs[weights > 0]).T
            keys, columns = pack(source, target), {} if weights is None else {"weights": weights[weights > 0]}
            if both_ways:
                loops = np.flatnonzero(source == target)
                keys = np.concatenate([keys, np.delete(pack(target, source), loops)])
                columns = {name: np.concatenate([own, np.delete(own, loops)]) for name, own in columns.items()}
            yield store_run(shop, "arcs", keys, None, **columns)


def _typed_runs(shop: Workshop, places: Places, nodes: Ordering, relations: Array) -> Iterator[Run]:
    """Relation r is 2r on the way from head to tail, and 2r + 1 on the way back."""
    for segment in places.own:
        rows = nodes.rows_of(segment)
        for pairs, own in segment.read():
            assert own is not None
            (head, tail), forward = rows.take(pairs).T, 2 * relations[own.astype(int)]
            keys = np.concatenate([pack(head, tail), pack(tail, head)])
            yield store_run(shop, "arcs", keys, weights=np.concatenate([forward, forward + 1]))


def _distinct(keys: Array, weights: Array | None) -> tuple[Array, Array | None]:
    """For arcs that have a relation in place of a weight."""
    assert weights is not None
    order = np.lexsort([weights, keys])
    keys, relations = keys[order], weights[order]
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


def write_arcs(
    shop: Workshop, places: Places, nodes: Ordering, both_ways: bool, relations: Array | None = None
) -> tuple[int, bool]:
    """Collective. Returns their number, and whether they differ in weight.

    With `relations`, an edge's weight is an index into it, and arcs keep their relation in place of a weight.
    """
    if relations is None:
        given = any(shop.each(lambda: any(weights for segment in places.own for _, weights in segment.blocks)))
        own, combine, column = _runs(shop, places, nodes, both_ways, given), _merged, ("weights", "f4")
    else:
        own, combine, column = _typed_runs(shop, places, nodes, relations), _distinct, ("relations", "i4")
    runs = sort_together(shop, "arcs", lambda: own)
    writers: list[ArrayWriter] = []

    def merge() -> tuple[int, set[float]]:
        shop.drop("blocks")
        writers.extend([shop.writer("offsets", np.int64), shop.writer("targets", np.int32), shop.writer(*column)])
        (offsets, targets, all_weights), extremes = writers, set[float]()
        for low, high in runs.ranges(ARC_BYTES):
            records = runs.read((low, high))
            keys, weights = combine(records.pop(KEYS), records.pop("weights", None))
            first, last = (
                default if key is None else -(-int(key) >> 32) for key, default in [(low, 0), (high, nodes.count + 1)]
            )
            for part in chunks(last - first, 8):  # The rows that start in this range.
                offsets.append(
                    targets.rows + np.searchsorted(keys, np.arange(first + part.start, first + part.stop) << 32)
                )
            if len(keys) and weights is not None:
                _pad(all_weights, targets.rows)
                all_weights.append(weights)
            extremes |= (
                set() if not len(keys) else {1.0} if weights is None else {float(weights.min()), float(weights.max())}
            )
            targets.append(keys)
        runs.drop()
        return targets.rows, extremes

    counts, extremes = zip(*shop.each(merge), strict=True)
    weighted = len(set().union(*extremes)) > 1

    def contribute() -> None:
        offsets, targets, weights = writers
        first = sum(counts[: shop.rank])
        shop.contribute_rows("offsets", np.int64, (part + first for part in offsets.stored.parts()))
        shop.contribute("targets", targets.stored)
        if weighted or relations is not None:
            _pad(weights, targets.rows)
            shop.contribute(column[0], weights.stored)

    shop.each(contribute)
    return sum(counts), weighted and relations is None
