"""Reads examples as the kernels take them: bags of entries, and targets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.data.labelled.texts import LabelledTexts
from mpi_ps.data.table.examples import TableDataset
from mpi_ps.kernels import native


@dataclass
class Examples:
    """Example i has the entries `starts[i]:stops[i]` of `columns` and `values`."""

    columns: Array
    values: Array | None  # None for ones.
    starts: Array
    stops: Array
    scaling: Array | None  # A shift and a factor for each of the first features.
    y: Any  # An array, or the labels of texts.
    weight: Array | None

    def __len__(self) -> int:
        return len(self.starts)

    def part(self, places: slice) -> "Examples":
        if places == slice(0, len(self)):
            return self
        weight = None if self.weight is None else self.weight[places]
        starts = self.starts[places]
        stops = self.stops[places]
        return Examples(self.columns, self.values, starts, stops, self.scaling, self.y[places], weight)

    def bags(self, features: int) -> Array:
        return native.gather_bags(self.columns, self.values, self.starts, self.stops, features, self.scaling)

    def targets(self) -> Array:
        return self.y.astype(np.float32, copy=False).reshape(len(self), self.target_width)

    @property
    def target_width(self) -> int:
        return self.y.shape[1] if self.y.ndim > 1 else 1

    def labels(self) -> Batch:
        """A batch without inputs, for the scores."""
        return Batch(None, self.y, np.arange(len(self)), len(self), self.weight)


def _is_read_in_place(table: TableDataset) -> bool:
    if "columns" not in table.arrays or table.arrays["columns"].dtype != np.int32:
        return False
    return "values" in table.arrays or not table.preprocessing.sparse_scaling  # Scaled ones would be no ones.


class ExampleReader:
    """A table of sparse rows is read in place, and texts give their entries. Any other data set makes batches."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        source = data.source()
        self.table: TableDataset | None = None
        if isinstance(source, TableDataset) and _is_read_in_place(source):
            self.table = source
        self.texts = source if isinstance(source, LabelledTexts) else None
        has_values = not self.table or "values" in self.table.arrays
        self.stride = 2 if has_values else 1  # The words of an entry.

    @cached_property
    def _scaling(self) -> Array | None:
        """Only the pages that hold a scaled feature take memory."""
        assert self.table
        scaling = self.table.preprocessing.sparse_scaling
        if not scaling:
            return None
        by_feature = np.zeros((scaling.features[-1] + 1, 2), np.float32)
        by_feature[scaling.features] = np.column_stack([scaling.shift, scaling.factor])
        return by_feature

    def read(self, examples: Array) -> Examples:
        table = self.table
        if not (table or self.texts):
            return self._from_batch(examples)
        _, stored = self.data.stored(examples)
        if not table:
            assert self.texts
            offsets, rows, weights, labels = self.texts.entries(stored)
            return Examples(rows, weights, offsets[:-1], offsets[1:], None, labels, None)
        arrays = table.arrays
        bounds = arrays["offsets"].take(np.column_stack([stored, stored + 1]))  # One fetch brings both.
        starts, stops = bounds.T.copy()
        y = table.targets(stored)
        return Examples(arrays["columns"], arrays.get("values"), starts, stops, self._scaling, y, table.weights(stored))

    def _from_batch(self, examples: Array) -> Examples:
        batch = self.data.take(examples if len(examples) else np.zeros(1, np.int64))  # A batch cannot be empty.
        columns = np.ascontiguousarray(batch.x.indices, np.int32)
        values = np.ascontiguousarray(batch.x.data, np.float32)
        offsets = batch.x.indptr.astype(np.int64)
        weight = None if batch.weight is None else batch.weight.astype(np.float32)
        read = Examples(columns, values, offsets[:-1], offsets[1:], None, np.asarray(batch.y), weight)
        return read.part(slice(len(examples)))
