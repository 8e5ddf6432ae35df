"""A model's scores over many batches and ranks: means of sums, and scores that are no means."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from mpi_ps.base.arrays import Array

_DROPPED_BITS = 9  # Of a float32, which leaves bins that are 0.006% wide.
_LOOSE_VALUES = 1 << 18
_MOST_LOG_ODDS = 17
_BINS_PER_LOG_ODDS = 32
CALIBRATION_GROUPS = 10


class Score:
    """A score that is no mean. Those of all batches are added up, in any order and across ranks."""

    def __add__(self, other: Self) -> Self:
        """It may change this one, and return it."""
        raise NotImplementedError

    def value(self) -> float:
        """NaN where it is not defined."""
        raise NotImplementedError


def auc(scores: Array, is_positive: Array, weights: Array | None = None) -> float:
    """The area under the ROC curve: the chance that a positive example outscores a negative one. A tie counts half."""
    if weights is None:
        weights = np.ones(len(scores))
    _, places = np.unique(scores, return_inverse=True)
    positives = np.bincount(places, np.where(is_positive, weights, 0))
    negatives = np.bincount(places, np.where(is_positive, 0, weights))
    pairs = positives.sum() * negatives.sum()
    if not pairs:
        return math.nan
    negatives_beaten = negatives.cumsum() - negatives / 2
    return float(positives @ negatives_beaten / pairs)


def _bins_of(scores: Any) -> Array:
    """Whole numbers in the order of the scores."""
    values = np.ravel(scores).astype(np.float32) + np.float32(0)  # The sum turns -0 into 0.
    bits = values.view(np.int32)
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) >> _DROPPED_BITS


class Auc(Score):
    """The area under the ROC curve, in bounded memory: from a histogram of the scores of each class."""

    def __init__(self, scores: Any, labels: Any, weights: Any = None) -> None:
        keys = 2 * _bins_of(scores) + (np.ravel(labels) > 0)  # The lowest bit is the class.
        weights = np.ones(len(keys)) if weights is None else np.ravel(weights)
        self._parts = [(keys, weights)]
        self._loose = len(keys)  # Merging pays once this is large, and it starts lower the more there is to merge with.

    def _histogram(self) -> tuple[Array, Array]:
        keys = np.concatenate([keys for keys, _ in self._parts])
        weights = np.concatenate([weights for _, weights in self._parts])
        distinct, places = np.unique(keys, return_inverse=True)
        self._parts = [(distinct, np.bincount(places, weights))]
        self._loose = -len(distinct)
        return self._parts[0]

    def __add__(self, other: Self) -> Self:
        self._parts += other._parts
        self._loose += sum(len(keys) for keys, _ in other._parts)
        if self._loose > _LOOSE_VALUES:
            self._histogram()
        return self

    def value(self) -> float:
        keys, weights = self._histogram()
        return auc(keys >> 1, keys & 1 == 1, weights)


class PrAuc(Auc):
    """The area under the curve of precision and recall, as the mean precision at which a positive is found."""

    def value(self) -> float:
        keys, weights = self._histogram()
        _, places = np.unique(-(keys >> 1), return_inverse=True)
        positives = np.bincount(places, weights * (keys & 1))
        if not positives.any():
            return math.nan
        found = np.bincount(places, weights).cumsum()
        precisions = np.divide(positives.cumsum(), found, where=found > 0, out=np.zeros(len(found)))
        return float(positives @ precisions / positives.sum())


class CalibrationError(Score):
    """The mean distance between predicted chances and the shares that come true, over groups of equal weight."""

    def __init__(self, chances: Array, came_true: Array, weights: Array | None = None) -> None:
        weights = np.ones(len(chances)) if weights is None else weights
        chances = np.nan_to_num(chances).astype(np.float64).clip(1e-7, 1 - 1e-7)
        log_odds = np.log(chances / (1 - chances))
        bins = ((log_odds + _MOST_LOG_ODDS) * _BINS_PER_LOG_ODDS).astype(np.int64)
        size = 2 * _MOST_LOG_ODDS * _BINS_PER_LOG_ODDS
        self._sums = np.array([np.bincount(bins, weights * term, size) for term in (1, chances, came_true)])

    def __add__(self, other: Self) -> Self:
        self._sums += other._sums
        return self

    def groups(self) -> tuple[Array, Array, Array]:
        """The weight of each, its mean chance, and the share that came true."""
        weights = self._sums[0]
        middles = (weights.cumsum() - weights / 2) / (weights.sum() or 1)
        group_of_bin = (middles * CALIBRATION_GROUPS).astype(np.int64).clip(max=CALIBRATION_GROUPS - 1)
        sums = np.array([np.bincount(group_of_bin, term) for term in self._sums])
        weights, chances, came_true = sums[:, sums[0] > 0]
        return weights, chances / weights, came_true / weights

    def value(self) -> float:
        weights, chances, shares = self.groups()
        return float(np.average(np.abs(chances - shares), weights=weights)) if len(weights) else math.nan


class Ratio(Score):
    """Of two sums."""

    def __init__(self, part: float, whole: float) -> None:
        self._part = part
        self._whole = whole

    def __add__(self, other: Self) -> Self:
        self._part += other._part
        self._whole += other._whole
        return self

    def value(self) -> float:
        return self._part / self._whole if self._whole else math.nan


class Rmse(Score):
    """The root of the mean squared error, over examples and outputs."""

    def __init__(self, squared_errors: Array, weight: float) -> None:
        """Given the weighted sum for each output, and the sum of the examples' weights."""
        self._squared_errors = squared_errors
        self._weight = weight

    def __add__(self, other: Self) -> Self:
        self._squared_errors = self._squared_errors + other._squared_errors
        self._weight += other._weight
        return self

    def value(self) -> float:
        return math.sqrt(self._squared_errors.mean() / self._weight) if self._weight else math.nan


class R2(Score):
    """The share of the scored targets' variance that the model explains, as a mean over the outputs."""

    def __init__(self, squared_errors: Array, targets: Array, weights: Array) -> None:
        self._squared_errors = squared_errors
        self._weight = float(weights.sum())
        self._mean = weights @ targets / (self._weight or 1)
        self._squared_deviations = weights @ np.square(targets - self._mean)

    def __add__(self, other: Self) -> Self:
        # Sums of squared targets would cancel, so deviations are merged (Chan et al. 1979).
        share = other._weight / (self._weight + other._weight or 1)
        gap = other._mean - self._mean
        self._squared_errors = self._squared_errors + other._squared_errors
        self._squared_deviations = self._squared_deviations + other._squared_deviations + gap**2 * self._weight * share
        self._mean = self._mean + gap * share
        self._weight += other._weight
        return self

    def value(self) -> float:
        if not self._squared_deviations.all():
            return math.nan
        return float(1 - np.mean(self._squared_errors / self._squared_deviations))


Sums: TypeAlias = dict[str, Any]


def add_sums(sums: Sums, part: Mapping[str, Any]) -> Sums:
    for name, value in part.items():
        value = value if isinstance(value, Score) else float(value)
        sums[name] = sums[name] + value if name in sums else value
    return sums


def means(parts: Iterable[Mapping[str, Any]], undefined_too: bool = False) -> dict[str, float]:
    """Turns what `Model.evaluate` returned, with each part's "size", into scores."""
    sums: Sums = {}
    for part in parts:
        add_sums(sums, part)
    size = sums.pop("size")
    result = {name: float(own.value()) if isinstance(own, Score) else own / size for name, own in sums.items()}
    if "log_perplexity" in result:
        result["perplexity"] = math.exp(min(700, result.pop("log_perplexity")))
    undefined = [name for name, own in sums.items() if isinstance(own, Score) and math.isnan(result[name])]
    return {name: value for name, value in result.items() if undefined_too or name not in undefined}
