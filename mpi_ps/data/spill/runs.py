"""A sort that is larger than memory. Each rank stores sorted runs of records; any rank then reads a range of keys."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.spill.workshop import Stored, Workshop
from mpi_ps.kernels import native

SAMPLES = 256  # Of a run's keys, by which ranges are made even.
CACHED_BYTES, READ_RECORDS = 1 << 25, 1 << 15
KEYS, NAMES, _NAME_STARTS = "keys", "names", "name starts"

Range = tuple[Any, Any]  # From a key up to another; None is no bound.


@dataclass
class Run:
    columns: dict[str, Stored]
    samples: Array


def order_of(keys: Array) -> Array:
    """NumPy sorts 16 bits by radix and 64 by vectors, but complex numbers slowly."""
    if keys.dtype.kind != "c":
        return np.argsort(keys, kind="stable" if keys.itemsize <= 2 else None)
    order, levels = np.argsort(keys.imag), np.sort(keys.real)
    levels = levels[np.diff(levels, prepend=-np.inf) > 0]
    major = np.searchsorted(levels, keys.real).astype(np.min_scalar_type(len(levels)))
    return order[np.argsort(major[order], kind="stable")]


def store_run(
    shop: Workshop, pile: str, keys: Array, names: tuple[Array, Array] | None = None, **columns: Array
) -> Run:
    """`names` is a text, and each record's span in it. It may sort `keys` in place."""
    if columns or names:
        order = order_of(keys)
        keys, columns = keys[order], {name: values.take(order, axis=0) for name, values in columns.items()}
        if names:
            columns[NAMES], columns[_NAME_STARTS] = native.join_spans(names[0], names[1].take(order, axis=0))
    else:
        keys.sort()
    # Runs are much alike, so each is sampled at other places.
    places = (np.arange(SAMPLES) + np.random.default_rng([len(keys), shop.rank]).random(SAMPLES)) * (
        len(keys) / SAMPLES
    )
    samples = keys.take(places.astype(np.int64), mode="clip") if len(keys) else keys
    return Run({name: shop.put(values, pile) for name, values in {KEYS: keys, **columns}.items()}, samples)


class Sorted:
    def __init__(self, by_rank: Iterable[Iterable[Run]]) -> None:
        self.runs = [run for run in chain.from_iterable(by_rank) if len(run.samples)]
        self.records = sum(len(run.columns[KEYS]) for run in self.runs)

    def ranges(self, shop: Workshop, record_bytes: int) -> list[Range]:
        """This rank's, given the memory that a record takes at the worst moment. Lower ranks have lower keys."""
        if not self.runs:
            return []
        # Small ranges stay in the cache, but each takes a read from every run.
        most = min(shop.memory // record_bytes, max(CACHED_BYTES // record_bytes, READ_RECORDS * len(self.runs)))
        count = -(-self.records // (max(1, most) * shop.size)) * shop.size
        samples = np.concatenate([run.samples for run in self.runs])
        order = np.argsort(samples, kind="stable")
        shares = (
            np.repeat([len(run.columns[KEYS]) / self.records for run in self.runs], SAMPLES)[order].cumsum() / SAMPLES
        )
        cuts = samples[order].take(np.searchsorted(shares, np.arange(1, count) / count), mode="clip")
        return list(pairwise([None, *cuts, None]))[as_slice(even_part(count, shop.rank, shop.size))]

    def _stretches(self, bounds: Range) -> Iterator[tuple[Run, int, int]]:
        for run in self.runs:
            keys = run.columns[KEYS].mapped()
            start, stop = (
                end if key is None else int(keys.searchsorted(keys.dtype.type(key)))
                for key, end in zip(bounds, (0, len(keys)), strict=True)
            )
            yield run, start, stop

    def before(self, bounds: Range) -> int:
        return sum(start for _, start, _ in self._stretches(bounds))

    def by_run(self, bounds: Range) -> Iterator[dict[str, Array]]:
        for run, start, stop in self._stretches(bounds):
            records = {
                name: column.read(start, stop)
                for name, column in run.columns.items()
                if name not in (NAMES, _NAME_STARTS)
            }
            if NAMES in run.columns:
                records[NAMES] = run.columns[NAMES].read(*run.columns[_NAME_STARTS].mapped()[[start, stop]].tolist())
            yield records

    def read(self, bounds: Range) -> dict[str, Array]:
        """The records in a range, run after run."""
        parts = list(self.by_run(bounds))
        return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def names_in(records: dict[str, Array]) -> tuple[Array, Array]:
    return records[NAMES], name_spans(records[NAMES])
