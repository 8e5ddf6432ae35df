"""Numbers the ids or words of data that no rank sees whole, in a way that does not depend on how it was divided.

A rank numbers names by itself, in segments whose table fits its memory. Every (segment, number) is a place, and places
are in the order of the data. Equal names then meet by their hash, where the first place becomes the name's origin
and the counts are added up. Last, the origins are sorted by their value.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.files.rows import folded, name_spans
from mpi_ps.data.files.text import decoded
from mpi_ps.data.spill.runs import KEYS, NAMES, Range, Sorted, SortedRun, names_in, order_of, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import NOTHING, Stored
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MAX_NAMES = 2**31 - 2**27
SEGMENT_BYTES, RECORD_BYTES = 64, 400  # That a name takes at the worst moment in a segment, and as a record.
BLOCK_ROWS = 1 << 20


@dataclass
class Segment:
    names: Stored
    starts: Stored  # Of each in `names`.
    count: int
    blocks: list[tuple[Stored, Stored | None]]  # Numbers of names, and any weights.
    times: list[Stored]  # Of each block's rows, where they have any.
    index: int = 0
    start: int = 0  # The place of its first name.

    def read(self) -> Iterator[tuple[Array, Array | None]]:
        return ((numbers.read(), None if weights is None else weights.read()) for numbers, weights in self.blocks)

    def counts(self) -> Array:
        """How often each name occurs."""
        counts = np.zeros(self.count, np.int64)
        for numbers, _ in self.read():
            native.add_counts(counts, numbers.ravel())
        return counts


class Segments:
    """Takes a rank's data in order: first `number` for some names, then `add` for the rows that use them."""

    def __init__(self, staging: Staging, reserved: Array | None = None) -> None:
        """`reserved` names have the first numbers in every segment."""
        self.staging, self.reserved, self.block_rows = staging, reserved, min(BLOCK_ROWS, staging.memory // 256)
        self.done: list[Segment] = []
        self.waiting: list[tuple[Array, Array | None]] = []
        self.waiting_times: list[Array] = []
        self._begin()

    def _begin(self) -> None:
        self.times: list[Stored] = []
        self.table, self.blocks, self.rows = native.NameTable(), list[tuple[Stored, Stored | None]](), 0
        if self.reserved is not None:
            self.table.number(self.reserved, name_spans(self.reserved), True)

    def number(self, text: Array, spans: Array) -> Array:
        if max(self.table.peak_bytes(len(spans)), SEGMENT_BYTES * len(self.table)) > 0.8 * self.staging.memory:
            self._end()
            self._begin()
        return self.table.number(text, spans, True)

    def add(self, numbers: Array, weights: Array | None = None, times: Array | None = None) -> None:
        self.waiting.append((numbers, weights))
        if times is not None:
            self.waiting_times.append(times)
        self.rows += len(numbers)
        if self.rows >= self.block_rows:
            self._store()

    def _store(self) -> None:
        if self.rows:
            weighted = any(weights is not None for _, weights in self.waiting)
            ones = [
                np.ones(len(own), np.float32) if weights is None else weights
                for own, weights in self.waiting * weighted
            ]
            numbers = self.staging.put(np.concatenate([own for own, _ in self.waiting]), "blocks")
            self.blocks.append((numbers, self.staging.put(np.concatenate(ones), "blocks") if weighted else None))
            if self.waiting_times:
                self.times.append(self.staging.put(np.concatenate(self.waiting_times), "blocks"))
        self.waiting, self.waiting_times, self.rows = [], [], 0

    def _end(self) -> None:
        self._store()
        if count := len(self.table):
            names, starts = (self.staging.put(array, "names") for array in self.table.stored())
            self.done.append(Segment(names, starts, count, self.blocks, self.times))

    def finish(self) -> list[int]:
        """Returns the size of each segment."""
        self._end()
        del self.table
        return [segment.count for segment in self.done]

    def line_up(self, sizes: list[list[int]]) -> "Places":
        """Given what `finish` returned on every rank."""
        starts = starts_of(np.array([size for own in sizes for size in own], np.int64))
        places = Places(self.done, starts, starts_of(np.array([len(own) for own in sizes])))
        for index, segment in enumerate(self.done, sum(map(len, sizes[: self.staging.ranks.rank]))):
            segment.index, segment.start = index, int(places.starts[index])
        return places


@dataclass
class Places:
    own: list[Segment]
    starts: Array  # Of every rank's segments.
    first_segments: Array  # Of each rank, with the number of all at the end.

    def segments_of(self, places: Array) -> Array:
        return (np.searchsorted(self.starts, places, "right") - 1).astype(np.min_scalar_type(len(self.starts)))


@dataclass
class Measure:
    """What names are sorted by, highest first. Whole numbers are added up, so that no order of adding matters."""

    sums: Callable[[Segment], Array] = lambda segment: np.ones((segment.count, 1), np.int64)  # A row for each name.
    value: Callable[[Array], Array] = lambda sums: np.ones(len(sums))
    tie: Callable[[Array], Array] = lambda numbers: numbers  # Of the numbers by first appearance.
    # Sees some distinct names with their sums, and may report on them. Names that look alike come together.
    check: Callable[[Array, Array], Any] = lambda names, sums: None
    keep_zeros: bool = True  # Whether names without value are among the results.


@dataclass
class Ordering:
    count: int = 0
    highest: float = 0.0
    findings: list[Any] = field(default_factory=list)
    names: Stored = NOTHING  # This rank's part. It follows those of lower ranks.
    values: Stored = NOTHING
    origins: dict[int, Stored] = field(default_factory=dict)  # By segment.
    rows: Stored = NOTHING  # By origin.

    def rows_of(self, segment: Segment) -> Array:
        """The final number of each of a segment's names."""
        return self.rows.mapped().take(self.origins[segment.index].read())


def fold_names(names: Array) -> Array:
    text = names.tobytes()
    return np.frombuffer(
        text.lower() if text.isascii() else folded(decoded(text)).encode(errors="surrogateescape"), np.uint8
    )


class _Orderer:
    """Each public method is a stage, and they come in this order."""

    def __init__(self, staging: Staging, places: Places, measure: Measure, name: str) -> None:
        self.staging, self.places, self.measure, self.name, self.result = staging, places, measure, name, Ordering()
        self.merged: list[list[Stored]] = []  # Distinct names, their origins and their values.
        self.highest = 0.0
        self.findings: list[Any] = []

    def _ranges(self, runs: Sorted) -> list[Range]:
        text = sum(len(run.columns[NAMES]) for run in runs.runs) // max(1, runs.records)
        return runs.ranges(RECORD_BYTES + 5 * text)

    def _reply(self, pile: str, places: Array, answers: Array) -> SortedRun:
        return store_run(self.staging, pile, self.places.segments_of(places), places=places, answers=answers)

    def delivered(self, pile: str, replies: Callable[[], list[SortedRun]]) -> Sorted:
        """Collective. Brings each reply to the rank that has its place."""
        return sort_together(self.staging, pile, replies, self.places.first_segments[1:-1])

    def _answers(self, replies: Sorted, segment: Segment) -> Array:
        """By the segment's own numbers."""
        answers = np.zeros(segment.count, replies.runs[0].columns["answers"].dtype)
        for records in replies.by_run((segment.index, segment.index + 1)):
            answers[records["places"] - segment.start] = records["answers"]
        return answers

    def scatter(self) -> Iterator[SortedRun]:
        for segment in self.places.own:
            sums, size = (
                self.measure.sums(segment),
                self.staging.memory // (2 * RECORD_BYTES + 10 * len(segment.names) // segment.count),
            )
            for first in range(0, segment.count, size := max(1, min(size, BLOCK_ROWS // 2))):
                starts = segment.starts.read(first, min(segment.count, first + size) + 1)
                names, spans = (
                    segment.names.read(starts[0], starts[-1]),
                    np.column_stack([starts[:-1], starts[1:] - 1]) - starts[0],
                )
                alike, places = fold_names(names), segment.start + first + np.arange(len(spans))
                keys = native.hash_names(alike, spans if names.max() < 128 else name_spans(alike), 1 << 16).astype(
                    np.uint16
                )
                yield store_run(
                    self.staging, "by-hash", keys, (names, spans), places=places, sums=sums[first : first + size]
                )

    def merge(self, by_hash: Sorted) -> list[SortedRun]:
        replies = []
        for records in map(by_hash.read, self._ranges(by_hash)):
            numbers, places = (table := native.NameTable()).number(*names_in(records), True), records["places"]
            origins, sums = (
                np.full(len(table), self.places.starts[-1]),
                np.zeros((records["sums"].shape[1], len(table)), np.int64),
            )
            np.minimum.at(origins, numbers, places)
            for total, column in zip(sums, records["sums"].T, strict=True):
                np.add.at(total, numbers, column)
            names, values = table.stored()[0], self.measure.value(sums.T)
            self.merged.append([self.staging.put(array, "merged") for array in (names, origins, values)])
            self.findings += filter(None, [self.measure.check(names, sums.T)])
            self.highest = max(self.highest, values.max(initial=0))
            replies.append(self._reply("origins", places, origins[numbers]))
        by_hash.drop()
        return replies

    def count(self, replies: Sorted) -> tuple[int, float, list[Any]]:
        """Returns the origins in this rank's segments, and what `merge` saw."""
        count = 0
        for segment in self.places.own:
            self.result.origins[segment.index] = self.staging.put(self._answers(replies, segment), self.name)
            count += int(np.count_nonzero(self._is_origin(segment)))
        replies.drop()
        return count, self.highest, self.findings

    def _is_origin(self, segment: Segment) -> Array:
        return self.result.origins[segment.index].read() == segment.start + np.arange(segment.count)

    def number(self, first: int) -> Iterator[Array]:
        """Numbers the origins by first appearance."""
        for segment in self.places.own:
            numbers = first - 1 + np.cumsum(self._is_origin(segment))
            first = int(numbers[-1]) + 1
            yield numbers

    def offer(self, numbers: Stored) -> Iterator[SortedRun]:
        for names, origins, values in ([array.read() for array in stored] for stored in self.merged):
            # Complex numbers sort by their real part, and then by the other.
            keys = -values + 1j * self.measure.tie(numbers.mapped().take(origins))
            yield store_run(self.staging, "by-value", keys, (names, name_spans(names)), places=origins)

    def sort(self, by_value: Sorted) -> list[SortedRun]:
        self.staging.drop("merged")
        names, values = (
            self.staging.writer(f"{self.name}-names", np.uint8),
            self.staging.writer(f"{self.name}-values", float),
        )
        replies = []
        for bounds in self._ranges(by_value):
            records = by_value.read(bounds)
            order, (text, spans) = order_of(records[KEYS]), names_in(records)
            if not np.diff(records[KEYS][order]).all():
                order = np.lexsort([records["places"], records[KEYS]])
            rows = (by_value.before(bounds) + np.arange(len(order))).astype(np.int32)
            replies.append(self._reply("rows", records["places"][order], rows))
            own = -records[KEYS].real[order]
            kept = len(own) if self.measure.keep_zeros else np.count_nonzero(own)
            names.append(native.join_spans(text, spans.take(order[:kept], axis=0))[0])
            values.append(own[:kept] + 0.0)  # Not -0.
        self.result.names = names.stored
        self.result.values = values.stored
        by_value.drop()
        return replies

    def publish(self, replies: Sorted) -> Iterator[Array]:
        for segment in self.places.own:
            yield self._answers(replies, segment)
        replies.drop()


def order_names(staging: Staging, places: Places, measure: Measure, name: str = "order") -> Ordering:
    """Collective. There must be a name."""
    orderer = _Orderer(staging, places, measure, name)
    result = orderer.result
    by_hash = sort_together(staging, "by-hash", orderer.scatter)
    origins = orderer.delivered("origins", lambda: orderer.merge(by_hash))
    counts, highest, findings = zip(*staging.ranks.on_all(lambda: orderer.count(origins)), strict=True)
    result.count = sum(counts)
    result.highest = max(highest)
    result.findings = list(chain(*findings))
    if result.count > MAX_NAMES:
        raise DataError(f"the data has {result.count:,} distinct ids or words, over the limit of {MAX_NAMES:,}")
    numbers = staging.share(f"{name}-numbers", np.int32, orderer.number(sum(counts[: staging.ranks.rank])))
    by_value = sort_together(staging, "by-value", lambda: orderer.offer(numbers))
    rows = orderer.delivered("rows", lambda: orderer.sort(by_value))
    result.rows = staging.share(f"{name}-rows", np.int32, orderer.publish(rows))
    return result
