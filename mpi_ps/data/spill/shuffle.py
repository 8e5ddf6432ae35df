"""Brings every record of a sort to the rank that has its key, so that no rank reads another's files."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.data.spill.runs import (
    KEYS,
    READ_RECORDS,
    SAMPLES,
    Records,
    Run,
    Sorted,
    joined,
    quantiles,
    records_between,
    sampling_offsets,
    store_records,
)
from mpi_ps.data.spill.workshop import Workshop

COPIES_IN_MEMORY = 8  # Of the records that arrive in one exchange, while they are unpacked and sorted.


def sort_together(
    shop: Workshop, pile: str, make_runs: Callable[[], Iterable[Run]], cuts: Array | None = None
) -> Sorted:
    """Collective. Each rank makes runs in `pile`, and gets the records in its range of keys.

    `cuts` has the first key of each rank after rank 0. Without it, the ranks get about equally many records.
    """
    runs: list[Run] = []

    def make() -> int:
        runs.extend(run for run in make_runs() if len(run))
        return len(runs)

    run_counts = shop.each(make)
    if shop.size == 1 or not any(run_counts):
        return Sorted(shop, pile, runs)
    if cuts is None:
        cuts = _even_cuts(shop, runs)
    example = _example(shop, runs, run_counts)
    shuffle = _Shuffle(shop, f"{pile}-arrived", cuts)
    for turn in range(max(run_counts)):
        shuffle.send(runs[turn] if turn < len(runs) else None)

    def finish() -> int:
        shop.drop(pile)
        if not shuffle.arrived:
            shuffle.arrived.append(store_records(shop, shuffle.pile, example, in_order=True))
        return sum(map(len, shuffle.arrived))

    counts = shop.each(finish)
    if shop.rank >= shop.size:
        return Sorted(shop, pile, [])
    limits = [None, *cuts, None]
    bounds = (limits[shop.rank], limits[shop.rank + 1])
    return Sorted(shop, shuffle.pile, shuffle.arrived, bounds, sum(counts[: shop.rank]))


def _example(shop: Workshop, runs: list[Run], run_counts: list[int]) -> Records:
    """Columns without a record, for a rank that gets none."""
    holder = next(rank for rank, count in enumerate(run_counts) if count)
    return shop.each(lambda: records_between(runs[0].mapped(), 0, 0) if shop.rank == holder else {})[holder]


def _even_cuts(shop: Workshop, runs: list[Run]) -> Array:
    def summarise() -> tuple[Array, int] | None:
        if not runs:
            return None
        sizes = [len(run) for run in runs]
        shares = sampling_offsets(shop, sum(sizes)) / SAMPLES
        return quantiles([run.samples for run in runs], sizes, shares), sum(sizes)

    samples, sizes = zip(*filter(None, shop.each(summarise)), strict=True)
    return quantiles(samples, sizes, np.arange(1, shop.size) / shop.size)


class _Shuffle:
    """Every rank sends one run at a time."""

    def __init__(self, shop: Workshop, pile: str, cuts: Array) -> None:
        self.shop = shop
        self.pile = pile
        self.cuts = cuts
        self.arrived: list[Run] = []
        self.stretches: dict[int, range] = {}  # Of the run in hand, by the rank that gets them.
        self.outgoing: dict[int, Records] = {}

    def send(self, run: Run | None) -> None:
        shop = self.shop
        shop.each(partial(self._divide, run))
        sizes = {rank: len(stretch) * run.record_bytes for rank, stretch in self.stretches.items() if run}
        incoming_bytes = sum(shop.crew.deliver(sizes).values())
        # Where many ranks send their runs to one, it takes them in several slices.
        slices = max(shop.each(lambda: math.ceil(incoming_bytes * COPIES_IN_MEMORY / shop.memory)))
        for index in range(slices):
            shop.each(partial(self._read, run, index, slices))
            incoming = shop.crew.deliver(self.outgoing)
            self.outgoing = {}
            shop.each(partial(self._store, list(incoming.values())))

    def _divide(self, run: Run | None) -> None:
        self.stretches = {}
        if run:
            ends = [0, *run.places_of(self.cuts), len(run)]
            stretches = map(range, ends, ends[1:])
            self.stretches = {rank: stretch for rank, stretch in enumerate(stretches) if stretch}

    def _read(self, run: Run | None, index: int, slices: int) -> None:
        if not run:
            return
        mapped = run.mapped()
        for rank, stretch in self.stretches.items():
            if part := even_part(len(stretch), index, slices):
                self.outgoing[rank] = records_between(mapped, stretch.start + part.start, stretch.start + part.stop)

    def _store(self, incoming: list[Records]) -> None:
        """Short stretches are sorted into one run, as every run costs a read for each range of keys."""
        short = []
        for records in incoming:
            if len(records[KEYS]) >= READ_RECORDS:
                self.arrived.append(store_records(self.shop, self.pile, records, in_order=True))
            else:
                short.append(records)
        if short:
            self.arrived.append(store_records(self.shop, self.pile, joined(short), in_order=len(short) == 1))
