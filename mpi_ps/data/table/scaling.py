"""Brings inputs of any size near 1, which is what the default learning rates suit."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array, chunks, runs_from
from mpi_ps.data.prepared import Prepared

SAMPLED_VALUES = 1 << 20
FAR_FROM_ZERO = 3  # A mean of so many standard deviations slows training down.
DENSE_SPREADS = (1 / 4, 4)  # Arrays whose columns all have standard deviations in this range train well as they are.
SPARSE_SIZES = (1 / 64, 2)  # So do sparse features whose values are about this size, such as TF-IDF's.
HUGE = 32  # One such value can upset a model, so it is looked for in all the data and not just in a sample.


def sampled_rows(rows: int, values: int) -> Array:
    """Evenly spaced rows that hold about SAMPLED_VALUES of the table's values."""
    count = min(rows, max(256, SAMPLED_VALUES * rows // max(1, values)))
    return np.arange(count) * rows // count


def needs_standardising(x: Array) -> bool:
    """Whether an array holds measurements in units of their own, and not pixels or values that are scaled already."""
    if x.ndim != 2:
        return False
    sample = x[sampled_rows(len(x), x.size)].astype(np.float64)
    if sample.min() >= 0 and 0.5 < sample.max() <= 1:
        return False
    mean = np.abs(sample.mean(axis=0))
    spread = sample.std(axis=0)
    least, most = DENSE_SPREADS
    odd = np.where(spread > 0, (spread < least) | (spread > most) | (mean > FAR_FROM_ZERO * spread), mean > most)
    return bool(odd.any())


def _unsampled_huge_entries(table: Prepared, sampled: Array) -> Array:
    """The places of the huge values of features that have none among the sampled places."""
    columns = table["columns"]
    values = table["values"]
    known = np.unique(columns[sampled[np.abs(values[sampled]) > HUGE]])
    found = []
    for part in chunks(len(values), 8):
        places = part.start + np.flatnonzero(np.abs(values[part]) > HUGE)
        found.append(places[~np.isin(columns[places], known)])
    return np.concatenate(found)


@dataclass
class SparseScaling:
    """For some features of sparse rows, each value becomes (value - shift) * factor. Absent values stay absent."""

    features: Array  # In rising order.
    shift: Array
    factor: Array

    @classmethod
    def of(cls, table: Prepared) -> "SparseScaling | None":
        """None where every feature is fine as it is."""
        if "values" not in table:
            return None
        offsets = table["offsets"]
        rows = sampled_rows(len(offsets) - 1, int(offsets[-1]))
        places = runs_from(offsets[rows], offsets[rows + 1] - offsets[rows])
        places = np.concatenate([places, _unsampled_huge_entries(table, places)])
        places = places[table["values"][places] != 0]
        values = table["values"][places].astype(np.float64)
        features, which, counts = np.unique(table["columns"][places], return_inverse=True, return_counts=True)
        mean = np.bincount(which, values) / counts
        spread = np.sqrt(np.bincount(which, np.square(values - mean[which])) / counts)
        size = np.hypot(mean, spread)
        # A feature that every row has, such as a year, can be centred without making the rows denser.
        centred = (counts == len(rows)) & (spread > 1e-7 * size) & (np.abs(mean) > FAR_FROM_ZERO * spread)
        least, most = SPARSE_SIZES
        odd = centred | (size < least) | (size > most)
        if not odd.any():
            return None
        shift = np.where(centred, mean, 0)
        factor = 1 / np.where(centred, spread, size).clip(1e-30)
        return cls.from_array(np.column_stack([features, shift, factor])[odd])

    @classmethod
    def from_array(cls, stored: Array) -> "SparseScaling":
        return cls(stored[:, 0].astype(np.int64), stored[:, 1].astype(np.float32), stored[:, 2].astype(np.float32))

    def as_array(self) -> Array:
        return np.column_stack([self.features, self.shift, self.factor])

    def of_features(self, features: Array) -> tuple[Array, Array]:
        """The shift and the factor of each of these."""
        places = np.searchsorted(self.features, features).clip(max=len(self.features) - 1)
        scaled = self.features[places] == features
        return np.where(scaled, self.shift[places], 0), np.where(scaled, self.factor[places], 1)

    def scaled(self, features: Array, values: Array) -> Array:
        shift, factor = self.of_features(features)
        return (values - shift) * factor
