"""Finds the numbers that one standardised feature would not do justice to, from a sample and its labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.table.encoding import DAY_SECONDS, PARTS, Levels, signed_log

SAMPLED_ROWS = 100_000
MOST_NUMBERS = 100  # A table with more holds pixels, spectra or vectors.
MOST_LEVELS = 4096
HEAVY_SKEW = 3
HEAVY_SIZE = 1000
CLEAR_GAIN = 4  # In rows times the share of variance explained, which is about 1 for noise.
CYCLES = {"hour": 0, "weekday": 7 * DAY_SECONDS, "month": 365 * DAY_SECONDS}  # The span that each part needs.


@dataclass
class Scales:
    logs: list[int] = field(default_factory=list)
    levels: list[Levels] = field(default_factory=list)
    codes: list[int] = field(default_factory=list)  # Jagged, with too many values for levels.


def sampled(array: Array) -> Array:
    count = min(len(array), SAMPLED_ROWS)
    return array[np.arange(count) * len(array) // count]


def _explained(values: Array, target: Array) -> float:
    return len(values) * np.corrcoef(values, target)[0, 1] ** 2


def suits_log(values: Array, target: Array, is_regression: bool) -> bool:
    """A heavy tail does. But the label decides where it clearly follows one scale, and a value must show it."""
    deviations = values - values.mean()
    is_heavy = values.max() >= HEAVY_SIZE and np.mean(deviations**3) > HEAVY_SKEW * values.std() ** 3
    if not is_heavy:
        return False
    gain = _explained(signed_log(values), target) - _explained(values, target)
    return gain > (CLEAR_GAIN if is_regression else -CLEAR_GAIN)


def is_jagged(values: Array, target: Array) -> bool:
    """Whether the label's mean at each value lies further from the line through its neighbours than noise allows."""
    levels, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    kurtosis = np.mean((target - target.mean()) ** 4) / target.var() ** 2
    common = counts >= max(3, kurtosis / 2)  # The mean of fewer rows is far from normal.
    if common.sum() < 3 or 2 * counts[common].sum() < len(values) or 5 * len(levels) > len(values):
        return False
    means = (np.bincount(which, target) / counts)[common]
    noise = target.var() / counts[common]
    levels = levels[common]
    left = (levels[2:] - levels[1:-1]) / (levels[2:] - levels[:-2])
    right = 1 - left
    gaps = means[1:-1] - left * means[:-2] - right * means[2:]
    terms = gaps**2 / (noise[1:-1] + left**2 * noise[:-2] + right**2 * noise[2:])
    return bool(terms.sum() > len(terms) + 12 * (1 + np.sqrt(len(terms))))


def _levels(number: int, part: str, values: Array, min_count: int) -> Iterator[Levels]:
    levels, counts = np.unique(PARTS[part](values), return_counts=True)
    if len(common := levels[counts >= min_count]) > 1:
        yield Levels(number, part, common.tolist())


def date_levels(x: Array, dates: list[int], min_count: int) -> list[Levels]:
    """The parts of each date whose whole cycle the sample spans."""
    found: list[Levels] = []
    for number in dates:
        seconds = x[:, number][~np.isnan(x[:, number])]
        for part, cycle in CYCLES.items():
            if len(seconds) and np.ptp(seconds) >= 0.98 * cycle:
                found += _levels(number, part, seconds, min_count)
    return found


def find_scales(x: Array, y: Array, numbers: list[int], min_count: int) -> Scales:
    """`y` has classes' numbers, or rows of values."""
    scales = Scales()
    is_regression = y.ndim > 1
    targets = y[:, 0].astype(np.float64) if is_regression else (y == np.bincount(y).argmax()).astype(np.float64)
    for number in numbers:
        present = ~np.isnan(x[:, number])
        values = x[present, number].astype(np.float64)
        target = targets[present]
        if len(values) < 2 or not np.ptp(values) or not np.ptp(target):
            continue
        if suits_log(values, target, is_regression):
            scales.logs.append(number)
        if (values == np.floor(values)).all() and is_jagged(values, target):
            levels = list(_levels(number, "value", values, min_count))
            if levels and len(levels[0].values) > MOST_LEVELS:
                scales.codes.append(number)
            else:
                scales.levels += levels
    return scales
