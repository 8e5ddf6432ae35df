"""Turns an id's attributes into a bag: some rows of a table of features, with weights.

Feature 0 is in every bag, so an id of which nothing is known gets the mean. The numbers' features follow, and then the
categories. The weights of one column have squares that add up to 1, so a long text does not drown a brand. Within
a column, rare categories weigh more, as in tf-idf.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, runs_from, starts_of
from mpi_ps.data.attributes.reader import AttributeTable
from mpi_ps.data.bags import Bags
from mpi_ps.data.files.rows import name_spans, places_among
from mpi_ps.data.schema.spellings import Spellings
from mpi_ps.data.table.encoding import Encoding, columns_of_names
from mpi_ps.kernels import native

MOST_CATEGORIES = 1 << 17  # The commonest. Every rank has a row for each.
LEAST_COUNT = 2  # A category that one id has says nothing about another.
MOST_BINNED = 16  # More columns of numbers are taken for the coordinates of one vector.
BINS = 10
LARGEST_VALUE = 5  # Of a scaled number.


@dataclass
class NumberRule:
    """A number is the weight of one feature, or else picks the feature of its bin."""

    column: int  # Among the numbers.
    edges: list[float]  # Between its bins. Empty for a weight.
    shift: float = 0.0
    factor: float = 1.0

    @classmethod
    def of(cls, column: int, values: Array, may_bin: bool) -> "NumberRule":
        values = values[~np.isnan(values)]
        distinct = np.unique(values)
        if len(distinct) < 2:
            return cls(column, [], factor=0.0)
        if may_bin and len(distinct) > 2:
            quantiles = np.quantile(values, np.arange(1, BINS) / BINS, method="higher")
            edges = distinct[1:] if len(distinct) <= BINS else np.unique([*quantiles, distinct[-1]])
            return cls(column, edges.tolist())
        shift = float(np.quantile(values, 0.5, method="lower"))  # So a column that is mostly zeros stays sparse.
        deviations = values[values != shift] - shift
        return cls(column, [], shift, float(1 / np.sqrt(np.mean(deviations**2))))

    @property
    def features(self) -> int:
        return 1 + len(self.edges)

    def entries(self, numbers: Array) -> tuple[Array, Array, Array]:
        """The rows that get a feature, that feature's place among this number's, and its weight."""
        values = numbers[:, self.column]
        if self.edges:
            rows = np.flatnonzero(~np.isnan(values))
            return rows, np.searchsorted(self.edges, values[rows], "right"), np.ones(len(rows))
        weights = np.nan_to_num((values - self.shift) * self.factor).clip(-LARGEST_VALUE, LARGEST_VALUE)
        rows = np.flatnonzero(weights)
        return rows, np.zeros(len(rows), int), weights[rows]


@dataclass
class FeatureBags:
    """Row i of a table of attributes has the entries `offsets[i] : offsets[i + 1]`."""

    offsets: Array
    features: Array
    weights: Array

    def take(self, rows: Array) -> Bags:
        """As the kernels read them."""
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        entries = runs_from(starts, lengths)
        return Bags.of_one_field(starts_of(lengths), self.features[entries], self.weights[entries])


def _to_unit_columns(rows: Array, columns: Array, weights: Array) -> Array:
    _, groups = np.unique(rows.astype(np.int64) << 32 | columns, return_inverse=True)
    return weights / np.sqrt(np.bincount(groups, weights**2))[groups]


@dataclass
class AttributeFeatures:
    encoding: Encoding  # With the categories that have a feature as its vocabulary.
    numbers: list[NumberRule]
    used: list[str]  # The columns that give features.
    rarities: Array  # Of the vocabulary.

    ARRAYS = ("vocabulary", "rarities")  # Those that `as_json` leaves out.

    @classmethod
    def of(cls, table: AttributeTable, used: list[str]) -> "AttributeFeatures":
        encoding = Encoding.from_json(table.encoding.as_json())
        columns = [place for place, name in enumerate(encoding.number_names) if name in used]
        numbers = [NumberRule.of(column, table.numbers[:, column], len(columns) <= MOST_BINNED) for column in columns]

        spans = name_spans(table.names)
        counts = np.bincount(table.entries, minlength=len(spans))
        is_ignored = np.array([name not in used for name in encoding.category_columns], bool)
        counts[is_ignored[columns_of_names(table.names, spans)]] = 0
        commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
        kept = commonest[counts[commonest] >= LEAST_COUNT]
        encoding.vocabulary, _ = native.join_spans(table.names, spans[kept])
        encoding.categories = len(kept)
        return cls(encoding, numbers, used, np.log((1 + len(table)) / counts[kept]).astype(np.float32))

    @classmethod
    def from_json(cls, values: dict[str, Any], vocabulary: Array, rarities: Array) -> "AttributeFeatures":
        numbers = [NumberRule(**rule) for rule in values["numbers"]]
        return cls(Encoding.from_json(values["encoding"], vocabulary), numbers, values["used"], rarities)

    def as_json(self) -> dict[str, Any]:
        return {"encoding": self.encoding.as_json(), "numbers": list(map(vars, self.numbers)), "used": self.used}

    @property
    def _starts(self) -> Array:
        """The first feature of each number, and then that of the categories."""
        return 1 + starts_of(np.array([rule.features for rule in self.numbers], int))

    def __len__(self) -> int:
        return int(self._starts[-1]) + self.encoding.categories

    def _features_of_names(self, names: Array) -> Array:
        """Among the categories' features, or -1."""
        vocabulary = self.encoding.vocabulary
        if vocabulary is None or not len(vocabulary) or not len(names):
            return np.full(len(name_spans(names)), -1)
        features = places_among(vocabulary, names)
        unknown = np.flatnonzero(features < 0)
        features[unknown] = Spellings(vocabulary, columns_of_names).rows_of(names, name_spans(names)[unknown])
        return features

    def bags(self, table: AttributeTable) -> FeatureBags:
        """The table has the columns of the one that these features were made from."""
        starts = self._starts
        count = len(table)
        # For each entry: its row, its feature, its weight, and the column in which its weight is scaled.
        parts = [(np.arange(count), np.zeros(count, int), np.ones(count), np.zeros(count, int))]
        for rule, start in zip(self.numbers, starts, strict=False):
            rows, features, weights = rule.entries(table.numbers)
            column = 1 if len(self.numbers) > MOST_BINNED else start
            parts.append((rows, start + features, weights, np.full(len(rows), column)))

        features = self._features_of_names(table.names)[table.entries]
        known = features >= 0
        features = features[known]
        columns = starts[-1] + columns_of_names(table.names, name_spans(table.names))[table.entries[known]]
        parts.append((table.rows_of_entries()[known], starts[-1] + features, self.rarities[features], columns))

        rows, features, weights, columns = map(np.concatenate, zip(*parts, strict=True))
        weights = _to_unit_columns(rows, columns, weights)
        order = np.argsort(rows, kind="stable")
        offsets = starts_of(np.bincount(rows, minlength=count))
        return FeatureBags(offsets, features[order].astype(np.int32), weights[order].astype(np.float32))
