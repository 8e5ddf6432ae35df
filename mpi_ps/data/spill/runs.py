"""A sort that is larger than memory: a rank stores sorted runs of records, and then reads them by ranges of keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, sorted_distinct
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import Stored
from mpi_ps.kernels import native

SAMPLES = 256  # Of a run's keys, by which ranges are made even.
CACHED_BYTES, READ_RECORDS = 1 << 25, 1 << 15
KEYS, NAMES, _NAME_STARTS = "keys", "names", "name starts"

Range = tuple[Any, Any]  # From a key up to another; None is no bound.
Records = dict[str, Array]  # By column. NAMES is one text, with a newline after each record's name.


@dataclass
class SortedRun:
    columns: dict[str, Stored]
    samples: Array

    def __len__(self) -> int:
        return len(self.columns[KEYS])

    @property
    def record_bytes(self) -> float:
        return sum(column.nbytes for column in self.columns.values()) / len(self)

    def places_of(self, keys: Sequence[Any] | Array) -> list[int]:
        """How many records are below each key."""
        own = self.columns[KEYS].mapped()
        return list(own.searchsorted(np.array(keys, own.dtype)).tolist())

    def mapped(self) -> dict[str, Array]:
        return {name: column.mapped() for name, column in self.columns.items()}


def records_between(columns: dict[str, Array], start: int, stop: int) -> Records:
    """Views of some records of a mapped run."""
    records = {name: values[start:stop] for name, values in columns.items() if name not in (NAMES, _NAME_STARTS)}
    if NAMES in columns:
        starts = columns[_NAME_STARTS]
        records[NAMES] = columns[NAMES][starts[start] : starts[stop]]
    return records


def joined(parts: list[Records]) -> Records:
    """It empties the parts as it goes."""
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def names_in(records: Records) -> tuple[Array, Array]:
    return records[NAMES], name_spans(records[NAMES])


def order_of(keys: Array) -> Array:
    """NumPy sorts 16 bits by radix and 64 by vectors, but complex numbers slowly."""
    if keys.dtype.kind != "c":
        return np.argsort(keys, kind="stable" if keys.itemsize <= 2 else None)
    order = np.argsort(keys.imag)
    levels = sorted_distinct(keys.real)
    major = np.searchsorted(levels, keys.real).astype(np.min_scalar_type(len(levels)))
    return order[np.argsort(major[order], kind="stable")]


def store_run(
    staging: Staging, pile: str, keys: Array, names: tuple[Array, Array] | None = None, **columns: Array
) -> SortedRun:
    """`names` is a text, and each record's span in it. It may sort `keys` in place."""
    if columns or names:
        order = order_of(keys)
        keys, columns = keys[order], {name: values.take(order, axis=0) for name, values in columns.items()}
        if names:
            columns[NAMES], columns[_NAME_STARTS] = native.join_spans(names[0], names[1].take(order, axis=0))
    else:
        keys.sort()
    return _put_run(staging, pile, {KEYS: keys, **columns})


def store_records(staging: Staging, pile: str, records: Records, in_order: bool) -> SortedRun:
    """Like `store_run`, for records that were read from runs."""
    if not in_order:
        names = names_in(records) if NAMES in records else None
        columns = {name: values for name, values in records.items() if name not in (KEYS, NAMES)}
        return store_run(staging, pile, records[KEYS], names, **columns)
    if NAMES in records:
        starts = np.concatenate([[0], np.flatnonzero(records[NAMES] == ord("\n")) + 1])
        records = {**records, _NAME_STARTS: starts}
    return _put_run(staging, pile, records)


def sampling_offsets(staging: Staging, records: int) -> Array:
    """A place in each interval from 0 to SAMPLES. Runs are much alike, so each is sampled at other places."""
    return np.arange(SAMPLES) + np.random.default_rng([records, staging.ranks.rank]).random(SAMPLES)


def _put_run(staging: Staging, pile: str, columns: dict[str, Array]) -> SortedRun:
    keys = columns[KEYS]
    places = sampling_offsets(staging, len(keys)) * (len(keys) / SAMPLES)
    samples = keys.take(places.astype(np.int64), mode="clip") if len(keys) else keys
    return SortedRun({name: staging.put(values, pile) for name, values in columns.items()}, samples)


def quantiles(samples: Sequence[Array], sizes: Sequence[int], shares: Array) -> Array:
    """The keys below which these shares of all records lie, by the samples of some sets of records of these sizes."""
    keys = np.concatenate(samples)
    order = np.argsort(keys, kind="stable")
    weights = np.repeat(np.array(sizes) / (sum(sizes) * SAMPLES), [len(own) for own in samples])
    return keys[order].take(np.searchsorted(weights[order].cumsum(), shares), mode="clip")


class Sorted:
    """One rank's share of a sort: the records within `bounds`. Lower ranks have `first` records, with lower keys."""

    def __init__(
        self, staging: Staging, pile: str, runs: list[SortedRun], bounds: Range = (None, None), first: int = 0
    ) -> None:
        self.staging = staging
        self.pile = pile
        self.runs = runs
        self.bounds = bounds
        self.first = first
        self.records = sum(map(len, runs))

    def ranges(self, record_bytes: int) -> list[Range]:
        """Cuts the share, given the memory that a record takes at the worst moment."""
        if not self.runs:
            return []
        # Small ranges stay in the cache, but each takes a read from every run.
        worthwhile = max(CACHED_BYTES // record_bytes, READ_RECORDS * len(self.runs))
        most = max(1, min(self.staging.memory // record_bytes, worthwhile))
        if self.records <= most:
            return [self.bounds]
        count = -(-self.records // most)
        sizes = [len(run) for run in self.runs]
        cuts = quantiles([run.samples for run in self.runs], sizes, np.arange(1, count) / count)
        return list(pairwise([self.bounds[0], *cuts, self.bounds[1]]))

    def _stretches(self, bounds: Range) -> Iterator[tuple[SortedRun, int, int]]:
        low, high = bounds
        for run in self.runs:
            places = run.places_of([key for key in bounds if key is not None]) if len(run) else [0]
            start = 0 if low is None else places[0]
            stop = len(run) if high is None else places[-1]
            yield run, start, stop

    def before(self, bounds: Range) -> int:
        """The records below a range, on all ranks."""
        return self.first + sum(start for _, start, _ in self._stretches(bounds))

    def by_run(self, bounds: Range) -> Iterator[Records]:
        for run, start, stop in self._stretches(bounds):
            columns = run.columns
            records = {name: columns[name].read(start, stop) for name in columns.keys() - {NAMES, _NAME_STARTS}}
            if NAMES in columns:
                records[NAMES] = columns[NAMES].read(*columns[_NAME_STARTS].mapped()[[start, stop]].tolist())
            yield records

    def read(self, bounds: Range) -> Records:
        """The records in a range, run after run."""
        return joined(list(self.by_run(bounds)))

    def drop(self) -> None:
        self.staging.drop(self.pile)
