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
    Sorted,
    SortedRun,
    joined,
    quantiles,
    records_between,
    sampling_offsets,
    store_records,
)
from mpi_ps.data.spill.staging import Staging

COPIES_IN_MEMORY = 8  # Of the records that arrive in one exchange, while they are unpacked and sorted.


def sort_together(
    staging: Staging, pile: str, make_runs: Callable[[], Iterable[SortedRun]], cuts: Array | None = None
) -> Sorted:
    """Collective. Each rank makes runs in `pile`, and gets the records in its range of keys.

    `cuts` has the first key of each rank after rank 0. Without it, the ranks get about equally many records.
    """
    runs: list[SortedRun] = []

    def make() -> int:
        runs.extend(run for run in make_runs() if len(run))
        return len(runs)

    run_counts = staging.ranks.on_all(make)
    if staging.ranks.size == 1 or not any(run_counts):
        return Sorted(staging, pile, runs)
    if cuts is None:
        cuts = _even_cuts(staging, runs)
    example = _example(staging, runs, run_counts)
    shuffle = _Shuffle(staging, f"{pile}-arrived", cuts)
    for turn in range(max(run_counts)):
        shuffle.send(runs[turn] if turn < len(runs) else None)

    def finish() -> int:
        staging.drop(pile)
        if not shuffle.arrived:
            shuffle.arrived.append(store_records(staging, shuffle.pile, example, in_order=True))
        return sum(map(len, shuffle.arrived))

    counts = staging.ranks.on_all(finish)
    if staging.ranks.rank >= staging.ranks.size:
        return Sorted(staging, pile, [])
    limits = [None, *cuts, None]
    bounds = (limits[staging.ranks.rank], limits[staging.ranks.rank + 1])
    return Sorted(staging, shuffle.pile, shuffle.arrived, bounds, sum(counts[: staging.ranks.rank]))


def _example(staging: Staging, runs: list[SortedRun], run_counts: list[int]) -> Records:
    """Columns without a record, for a rank that gets none."""
    holder = next(rank for rank, count in enumerate(run_counts) if count)
    return staging.ranks.on_all(
        lambda: records_between(runs[0].mapped(), 0, 0) if staging.ranks.rank == holder else {}
    )[holder]


def _even_cuts(staging: Staging, runs: list[SortedRun]) -> Array:
    def summarise() -> tuple[Array, int] | None:
        if not runs:
            return None
        sizes = [len(run) for run in runs]
        shares = sampling_offsets(staging, sum(sizes)) / SAMPLES
        return quantiles([run.samples for run in runs], sizes, shares), sum(sizes)

    samples, sizes = zip(*filter(None, staging.ranks.on_all(summarise)), strict=True)
    return quantiles(samples, sizes, np.arange(1, staging.ranks.size) / staging.ranks.size)


class _Shuffle:
    """Every rank sends one run at a time."""

    def __init__(self, staging: Staging, pile: str, cuts: Array) -> None:
        self.staging = staging
        self.pile = pile
        self.cuts = cuts
        self.arrived: list[SortedRun] = []
        self.stretches: dict[int, range] = {}  # Of the run in hand, by the rank that gets them.
        self.outgoing: dict[int, Records] = {}

    def send(self, run: SortedRun | None) -> None:
        staging = self.staging
        staging.ranks.on_all(partial(self._divide, run))
        sizes = {rank: len(stretch) * run.record_bytes for rank, stretch in self.stretches.items() if run}
        incoming_bytes = sum(staging.ranks.deliver(sizes).values())
        # Where many ranks send their runs to one, it takes them in several slices.
        slices = max(staging.ranks.on_all(lambda: math.ceil(incoming_bytes * COPIES_IN_MEMORY / staging.memory)))
        for index in range(slices):
            staging.ranks.on_all(partial(self._read, run, index, slices))
            incoming = staging.ranks.deliver(self.outgoing)
            self.outgoing = {}
            staging.ranks.on_all(partial(self._store, list(incoming.values())))

    def _divide(self, run: SortedRun | None) -> None:
        self.stretches = {}
        if run:
            ends = [0, *run.places_of(self.cuts), len(run)]
            stretches = map(range, ends, ends[1:])
            self.stretches = {rank: stretch for rank, stretch in enumerate(stretches) if stretch}

    def _read(self, run: SortedRun | None, index: int, slices: int) -> None:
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
                self.arrived.append(store_records(self.staging, self.pile, records, in_order=True))
            else:
                short.append(records)
        if short:
            self.arrived.append(store_records(self.staging, self.pile, joined(short), in_order=len(short) == 1))
