"""Numbers a table's categories on all ranks, and joins them with its numbers into sparse rows."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.spill.names import Measure, Ordering, Places, Segment, Segments, order_names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.encoding import NUMBER, ROW_END, Encoding, column_statistics
from mpi_ps.data.table.output import RankOutput, TableOutput
from mpi_ps.data.table.sources import TableSettings
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MAX_BUCKETS = 2**31 - 2**20


def _counts(segment: Segment) -> Array:
    counts = np.zeros(segment.count, np.int64)
    for names, _ in segment.read():
        np.add.at(counts, names, 1)
    counts[0] = 0
    return counts[:, None]


class Categories:
    """One rank's. With `fixed_encoding`, the encoding is that of other data; else this data settles it."""

    def __init__(self, staging: Staging, encoding: Encoding, fixed_encoding: bool) -> None:
        if (encoding.buckets or 0) > MAX_BUCKETS:
            raise ConfigError(f"categories are hashed to at most {MAX_BUCKETS:,} features; lower data.hash_features")
        self.staging, self.encoding, self.fixed_encoding, self.segments = (
            staging,
            encoding,
            fixed_encoding,
            Segments(staging, ROW_END),
        )
        self.known = encoding.numbering() if fixed_encoding and not encoding.buckets else None

    def add(self, text: Array, cells: Array) -> None:
        names, spans = self.encoding.category_names(text, cells)
        if buckets := self.encoding.buckets:
            numbers = (1 + native.hash_names(names, spans, buckets)).astype(np.int32) * (
                names[spans[:, 0]] != ROW_END[0]
            )
        else:
            numbers = self.known.number(names, spans, False) if self.known else self.segments.number(names, spans)
        self.segments.add(numbers)

    def _vocabulary(self, places: Places, min_count: int) -> tuple[Ordering, int]:
        staging, measure = self.staging, Measure(_counts, lambda sums: sums[:, 0].astype(float), keep_zeros=False)
        order = order_names(staging, places, measure)

        def cut() -> int:
            count = sum(int((part >= min_count).sum()) for part in order.values.parts())
            size = int(name_spans(order.names.mapped())[count - 1, 1]) + 1 if count else 0
            staging.save(vocabulary=order.names.read(0, size))
            return count

        return order, sum(staging.ranks.on_all(cut))

    def _choose_encoding(self, settings: TableSettings) -> Encoding:
        if not self.encoding.places(NUMBER):
            return self.encoding
        shift, factor, gaps = column_statistics(np.load(self.staging.folder / "x.npy", mmap_mode="r"))
        shift, factor = (0 * shift, factor**0) if settings.scaling == "none" else (shift, factor)
        return replace(self.encoding, shift=shift.tolist(), factor=factor.tolist(), gaps=np.flatnonzero(gaps).tolist())

    def join(self, rows_by_rank: list[int], settings: TableSettings, place: str) -> dict[str, Any]:
        """Collective, once `x` holds all the numbers. Sparse rows take its place."""
        staging, order, encoding = self.staging, None, self.encoding
        places = self.segments.line_up(staging.ranks.on_all(self.segments.finish))
        if not self.fixed_encoding:
            encoding = staging.ranks.on_root(lambda: self._choose_encoding(settings))
            order, count = (
                (None, encoding.buckets) if encoding.buckets else self._vocabulary(places, settings.min_count)
            )
            encoding = replace(encoding, categories=count)
            rare = f", and {order.count - 1 - count:,} rarer ones left out (data.min_count)" if order else ""
            log.info(f"{place}: {count:,} features for categories{rare}")
        if not (features := encoding.first_category + encoding.categories):
            raise DataError(f"{place}: no category occurs data.min_count = {settings.min_count} times; lower that")
        gaps, out = np.full(len(encoding.shift), -1, np.int32), TableOutput(staging, place, "unlabelled")
        gaps[encoding.gaps] = len(gaps) + np.arange(len(encoding.gaps))

        def write() -> RankOutput:
            x = np.load(staging.folder / "x.npy", mmap_mode="r") if len(gaps) else np.empty((sum(rows_by_rank), 0))
            at = sum(rows_by_rank[: staging.ranks.rank])
            for segment in places.own:
                rows = (
                    None if order is None else np.where((own := order.rows_of(segment)) < encoding.categories, own, -1)
                )
                for names, _ in segment.read():
                    stop = at + len(names) - int(np.count_nonzero(names))
                    numbers, at = ((x[at:stop] - encoding.shift) * encoding.factor).astype(np.float32), stop
                    out.add_sparse(*native.join_features(numbers, gaps, names, rows, encoding.first_category), np.int32)
            staging.drop("blocks")
            return out.share()

        out.join(staging.ranks.on_all(write))
        staging.discard("x")
        return {"shape": [features], "encoding": encoding.as_json()}
