"""A model's scores over many batches and ranks: means of sums, and scores that are no means."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from mpi_ps.base.arrays import Array

_DROPPED_BITS = 9  # Of a float32, which leaves bins that are 0.006% wide.
_LOOSE_VALUES = 1 << 18


class Score:
    """A score that is no mean. Those of all batches are added up, in any order and across ranks."""

    def __add__(self, other: Self) -> Self:
        """It may change this one, and return it."""
        raise NotImplementedError

    def value(self) -> float:
        """NaN where it is not defined."""
        raise NotImplementedError


class Auc(Score):
    """The area under the ROC curve, from a histogram of the scores of each class. A tie counts half."""

    def __init__(self, scores: Any, labels: Any, weights: Any = None) -> None:
        bits = (np.ravel(scores).astype(np.float32) + np.float32(0)).view(np.int32)
        bins = np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) >> _DROPPED_BITS  # In the order of the scores.
        keys = 2 * bins + (np.ravel(labels) > 0)
        self._parts, self._loose = [(keys, np.ones(len(keys)) if weights is None else np.ravel(weights))], len(keys)

    def _histogram(self) -> tuple[Array, Array]:
        keys, weights = map(np.concatenate, zip(*self._parts, strict=True))
        distinct, places = np.unique(keys, return_inverse=True)
        self._parts, self._loose = [(distinct, np.bincount(places, weights))], -len(distinct)
        return self._parts[0]

    def __add__(self, other: Self) -> Self:
        self._parts += other._parts
        self._loose += sum(len(keys) for keys, _ in other._parts)
        if self._loose > _LOOSE_VALUES:
            self._histogram()
        return self

    def value(self) -> float:
        keys, weights = self._histogram()
        places = np.unique(keys >> 1, return_inverse=True)[1]
        negatives, positives = (np.bincount(places, weights * (keys & 1 == side)) for side in range(2))
        pairs = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else math.nan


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
