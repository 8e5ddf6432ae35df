"""The vocabulary of an update: the earlier one without what has been idle for too long, and then the new names."""

import logging
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.rows import name_spans, places_among
from mpi_ps.data.schema.spellings import Spellings
from mpi_ps.data.spill.names import Ordering
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.categories import CategoryOrder
from mpi_ps.data.table.encoding import columns_of_names
from mpi_ps.data.table.roles import TrainingSchema
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

IDLE_UPDATES = "idle_updates"  # The array's name, in prepared data and in checkpoints.
MOST_IDLE = 65_000


@dataclass
class _Matches:
    """One rank's part of the update's names."""

    earlier_rows: Array
    is_new: Array


class Growth:
    def __init__(self, staging: Staging, order: Ordering, earlier: TrainingSchema, settings: TableSettings) -> None:
        assert earlier.encoding and earlier.encoding.vocabulary is not None
        self.staging = staging
        self.order = order
        self.settings = settings
        self.columns = len(earlier.encoding.category_columns)
        self.earlier_names = earlier.encoding.vocabulary
        self.idle = np.zeros(earlier.encoding.categories, np.uint16)
        if earlier.idle_updates is not None:
            self.idle[:] = earlier.idle_updates
        self.matches = _Matches(np.empty(0, np.int32), np.empty(0, bool))

    def _match(self) -> tuple[Array, int]:
        """Returns the earlier rows that this rank has seen, and the number of its new names."""
        names = self.order.names.read().astype(np.uint8)
        rows = places_among(self.earlier_names, names)
        missed = np.flatnonzero(rows < 0)
        rows[missed] = Spellings(self.earlier_names, columns_of_names).rows_of(names, name_spans(names)[missed])
        is_new = (rows < 0) & (self.order.values.read() >= self.settings.min_count)
        self.matches = _Matches(rows, is_new)
        return rows[rows >= 0], int(is_new.sum())

    def _features(self, is_kept: Array, first_new: int) -> Array:
        features = np.append(np.cumsum(is_kept) - 1, -1)[self.matches.earlier_rows]
        features[self.matches.is_new] = first_new + np.arange(self.matches.is_new.sum())
        return features

    def _write(self, is_kept: Array, added: int, features: Array) -> Array:
        """Returns, by column, the cells of this rank's names that have a feature."""
        names = self.order.names.read().astype(np.uint8)
        spans = name_spans(names)
        parts = [native.join_spans(names, spans[self.matches.is_new])[0]]
        if self.staging.ranks.is_root:
            parts.insert(0, native.join_spans(self.earlier_names, name_spans(self.earlier_names)[is_kept])[0])
            self.staging.contribute_rows(IDLE_UPDATES, np.uint16, [self.idle[is_kept], np.zeros(added, np.uint16)])
        self.staging.contribute_rows("vocabulary", np.uint8, parts)
        known = features >= 0
        return np.bincount(columns_of_names(names, spans[known]), self.order.values.read()[known], self.columns)

    def vocabulary(self, place: str) -> CategoryOrder:
        """Collective. It also contributes the names, and how long each has been idle."""
        ranks = self.staging.ranks
        seen_by_rank, new_by_rank = zip(*ranks.on_all(self._match), strict=True)
        self.idle = np.minimum(self.idle, MOST_IDLE) + np.uint16(1)
        self.idle[np.concatenate(seen_by_rank)] = 0
        is_kept = self.idle < (self.settings.forget_after or np.inf)
        kept = int(is_kept.sum())
        added = sum(new_by_rank)
        features = self._features(is_kept, kept + sum(new_by_rank[: ranks.rank]))
        known_cells = np.sum(ranks.on_all(lambda: self._write(is_kept, added, features)), axis=0)
        log.info(f"{place}: {kept:,} categories are kept, {added:,} added, and {len(is_kept) - kept:,} forgotten")
        return CategoryOrder(
            self.order, kept + added, known_cells, self.staging.share("features", np.int32, [features])
        )
