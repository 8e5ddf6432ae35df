"""Fits the scale and shift that turn an overconfident model's outputs into honest chances (Platt 1999)."""

from typing import Self

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch
from mpi_ps.data.targets import TargetScaling
from mpi_ps.models.losses import log_softmax
from mpi_ps.models.scores import Score

PRIOR = 4.0  # The pull towards no change, so that a few rows cannot make much of one.
LEAST_SCALE = 0.01
NEWTON_STEPS = 30


class RawOutputs(Score):
    """It only collects the outputs and labels of some batches."""

    def __init__(self, outputs: Array, batch: Batch) -> None:
        self.parts = [(outputs, batch.y, np.ones(batch.size) if batch.weight is None else batch.weight)]

    def __add__(self, other: Self) -> Self:
        self.parts += other.parts
        return self

    def calibration(self) -> TargetScaling:
        """With several outputs there is one scale, and no shift."""
        outputs, labels, importance = map(np.concatenate, zip(*self.parts, strict=True))
        width = outputs.shape[1]
        if width > 1:
            [scale] = _best_mixture(outputs[:, :, None].astype(np.float64), labels, importance)
            return TargetScaling([0.0] * width, [max(LEAST_SCALE, scale)] * width)
        terms = np.zeros((len(outputs), 2, 2))
        terms[:, 1, 0] = outputs[:, 0]
        terms[:, 1, 1] = 1
        scale, shift = _best_mixture(terms, labels, importance)
        return TargetScaling([shift], [max(LEAST_SCALE, scale)])


def _best_mixture(terms: Array, labels: Array, importance: Array) -> list[float]:
    """The factors on the terms, by example, class and term, whose sum has the least loss in a softmax."""
    start = np.eye(terms.shape[2])[0]
    examples = np.arange(len(labels))

    def loss_at(factors: Array) -> float:
        losses = -log_softmax(terms @ factors)[examples, labels]
        return float(importance @ losses + PRIOR * np.square(factors - start).sum() / 2)

    factors = start
    for _ in range(NEWTON_STEPS):
        chances = np.exp(log_softmax(terms @ factors))
        deviations = terms - np.einsum("ec,ect->et", chances, terms)[:, None]
        slope = PRIOR * (factors - start) - importance @ deviations[examples, labels]
        curvature = np.einsum("ec,ect,ecu->tu", chances * importance[:, None], deviations, deviations)
        step = np.linalg.solve(curvature + PRIOR * np.eye(len(start)), slope)
        before = loss_at(factors)
        while np.abs(step).max() > 1e-6 and not loss_at(factors - step) < before:
            step /= 2
        if not np.abs(step).max() > 1e-6:
            break
        factors = factors - step
    return list(map(float, factors))
