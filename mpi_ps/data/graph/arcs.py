"""Sorts a graph's arcs into adjacency rows, and adds up the repeated ones."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.spill.names import Ordering, Places
from mpi_ps.data.spill.runs import KEYS, Run, Sorted, store_run
from mpi_ps.data.spill.workshop import ArrayWriter, Stored, Workshop

ARC_BYTES = 64  # At the worst moment.


def pack(source: Array, target: Array) -> Array:
    return source.astype(np.int64) << 32 | target


def _runs(shop: Workshop, places: Places, nodes: Ordering, both_ways: bool, weighted: bool) -> Iterator[Run]:
    for segment in places.own:
        rows = nodes.rows_of(segment)
        for pairs, weights in segment.read():
            weights = np.ones(len(pairs), np.float32) if weighted and weights is None else weights
            source, target = rows.take(pairs if weights is None else pairs[weights > 0]).T
            back = np.flatnonzero(source == target) if both_ways else slice(None)  # The arcs that have no way back.
            keys = np.concatenate([pack(source, target), np.delete(pack(target, source), back)])
            if weights is None:
                yield store_run(shop, "arcs", keys)
            else:
                yield store_run(
                    shop, "arcs", keys, weights=np.concatenate([live := weights[weights > 0], np.delete(live, back)])
                )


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


def write_arcs(shop: Workshop, places: Places, nodes: Ordering, both_ways: bool) -> tuple[int, bool]:
    """Collective. Returns their number, and whether they differ in weight."""
    given = any(shop.each(lambda: any(weights for segment in places.own for _, weights in segment.blocks)))
    runs, writers = Sorted(shop.each(lambda: list(_runs(shop, places, nodes, both_ways, given)))), list[ArrayWriter]()

    def merge() -> tuple[Stored, Stored, set[float]]:
        shop.drop("blocks")
        writers.extend(
            shop.writer(*pair) for pair in [("offsets", np.int64), ("targets", np.int32), ("weights", np.float32)]
        )
        (offsets, targets, all_weights), extremes = writers, set[float]()
        for low, high in runs.ranges(shop, ARC_BYTES):
            records = runs.read((low, high))
            keys, weights = _merged(records.pop(KEYS), records.pop("weights", None))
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
        return offsets.stored, targets.stored, extremes

    offsets, targets, extremes = zip(*shop.each(merge), strict=True)
    counts, weighted = [len(part) for part in targets], len(set().union(*extremes)) > 1

    def join() -> None:
        shop.drop("arcs")
        shop.join("offsets", offsets, lambda part: part + sum(counts[: shop.rank]))
        shop.join("targets", targets)
        if weighted:
            _pad(writers[2], counts[shop.rank])
            shop.place("weights", np.float32, counts, writers[2].stored.parts())

    shop.each(join)
    return sum(counts), weighted
