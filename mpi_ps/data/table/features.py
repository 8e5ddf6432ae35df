"""Joins the numbers and the categories that the ranks have read into sparse rows."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.schema.types import DATE, VALUE_TYPES
from mpi_ps.data.spill.names import Places
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.categories import Categories, CategoryOrder, blocks_of
from mpi_ps.data.table.encoding import Encoding, column_statistics
from mpi_ps.data.table.growth import Growth
from mpi_ps.data.table.output import RankOutput, TableOutput
from mpi_ps.data.table.roles import TrainingSchema
from mpi_ps.data.table.scales import sampled
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import DataError

log = logging.getLogger(__name__)

FAR_DATES = 1.25  # The typical size of a scaled date above which an update rescales it.


def staged(staging: Staging, name: str) -> Array:
    return np.load(staging.folder / f"{name}.npy", mmap_mode="r")


class Features:
    """Its methods are collective, and need `x` to hold all the numbers."""

    def __init__(self, staging: Staging, categories: Categories | None, rows_by_rank: list[int], place: str) -> None:
        self.staging = staging
        self.categories = categories
        self.rows_by_rank = rows_by_rank
        self.place = place
        self.places: Places | None = categories.line_up() if categories else None
        self.vocabulary: CategoryOrder | None = None

    def _scaled(self, encoding: Encoding, settings: TableSettings) -> Encoding:
        if not encoding.number_names:
            return encoding
        shift, factor, gaps = column_statistics(staged(self.staging, "x"), encoding.with_logs)
        if settings.scaling == "none":
            shift, factor = np.zeros_like(shift), np.ones_like(factor)
        return replace(encoding, shift=shift.tolist(), factor=factor.tolist(), gaps=np.flatnonzero(gaps).tolist())

    def settle(self, encoding: Encoding, settings: TableSettings) -> Encoding:
        """Adds the scaling and the vocabulary that this data gives."""
        scaled = self.staging.ranks.on_root(lambda: self._scaled(encoding, settings))
        if not (self.categories and self.places):
            return scaled
        if scaled.buckets:
            log.info(f"{self.place}: {scaled.buckets:,} features for categories")
            return replace(scaled, categories=scaled.buckets)
        self.vocabulary = found = self.categories.vocabulary(self.places, settings.min_count)
        rare = found.order.count - 1 - found.size
        log.info(
            f"{self.place}: {found.size:,} features for categories, and {rare:,} rarer ones left out (data.min_count)"
        )
        if not scaled.first_category + found.size:
            raise DataError(f"{self.place}: no category occurs data.min_count = {settings.min_count} times; lower that")
        return self._with_vocabulary(scaled, found)

    def widen_dates(self, encoding: Encoding) -> Encoding:
        """Elapsed time grows from update to update, and steps on so large an input would wreck a model."""
        dates = [place for place, column in enumerate(encoding.places(*VALUE_TYPES)) if encoding.roles[column] == DATE]

        def widened() -> list[float]:
            mean, inverse_spread, _ = column_statistics(sampled(staged(self.staging, "x"))[:, dates])
            factor = np.array(encoding.factor)
            distances = np.hypot(mean - np.take(encoding.shift, dates), 1 / inverse_spread)
            is_far = (mean != 0) & (distances * factor[dates] > FAR_DATES)  # A column without a date has the mean 0.
            factor[dates] = np.where(is_far, 1 / distances, factor[dates])
            return list(map(float, factor))

        return replace(encoding, factor=self.staging.ranks.on_root(widened)) if dates else encoding

    def grow(self, earlier: TrainingSchema, settings: TableSettings) -> Encoding:
        """Keeps the scaling of an earlier run, and adds this data's categories to its vocabulary."""
        assert earlier.encoding and self.categories and self.places
        growth = Growth(self.staging, self.categories.by_count(self.places), earlier, settings)
        self.vocabulary = growth.vocabulary(self.place)
        return self._with_vocabulary(earlier.encoding, self.vocabulary)

    def _with_vocabulary(self, encoding: Encoding, found: CategoryOrder) -> Encoding:
        shares = np.round(found.known_cells / sum(self.rows_by_rank), 4).tolist()
        return replace(encoding, categories=found.size, known_shares=shares)

    def _blocks(self, width: int) -> Iterator[tuple[Array, Array | None, Array | None]]:
        if self.places:
            yield from blocks_of(self.places, self.vocabulary)
            return
        for part in chunks(self.rows_by_rank[self.staging.ranks.rank], 32 * width):
            yield np.zeros(part.stop - part.start, np.int32), None, None

    def write(self, encoding: Encoding) -> dict[str, Any]:
        """Sparse rows take the place of `x`. Returns the facts about them."""
        staging = self.staging
        out = TableOutput(staging, self.place, "unlabelled")
        width = len(encoding.shift)

        def write_rows() -> RankOutput:
            x = staged(staging, "x") if width else np.empty((sum(self.rows_by_rank), 0))
            start = sum(self.rows_by_rank[: staging.ranks.rank])
            for names, features, columns in self._blocks(width):
                stop = start + len(names) - int(np.count_nonzero(names))
                ends, entries, values = encoding.sparse_rows(x[start:stop], names, features)
                out.add_sparse(ends, entries, values, np.int32)
                if columns is not None:
                    fields = encoding.columns_of_entries(entries, columns[names != 0])
                    out.append("fields", fields, np.min_scalar_type(len(encoding.category_columns)))
                start = stop
            staging.drop("blocks")
            return out.share()

        out.join(staging.ranks.on_all(write_rows))
        staging.discard("x")
        return {"shape": [encoding.first_category + encoding.categories], "encoding": encoding.as_json()}
