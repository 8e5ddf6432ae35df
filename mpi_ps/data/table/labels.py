"""What a table's labels are like, and how well a model scores that knows nothing else."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.targets import TargetScaling

# Goes through the labels, a part at a time: class numbers or rows of float64 targets, and any weights.
Labels = Callable[[], Iterator[tuple[Array, Array | None]]]


def _class_shares(labels: Labels, classes: int) -> Array:
    counts = np.sum([np.bincount(y, weights, classes) for y, weights in labels()], axis=0)
    return counts / counts.sum()


def _mean(labels: Labels, term: Callable[[Array], Array]) -> Array:
    """The weighted mean of some term of the targets, for each output."""
    total = np.zeros(1)
    count = 0.0
    for y, weights in labels():
        weights = np.ones(len(y)) if weights is None else weights
        total = total + weights @ term(y)
        count += weights.sum(dtype=np.float64)
    return total / count


@dataclass
class LabelStatistics:
    shares: list[float] | None = None  # Of the classes.
    mean: list[float] | None = None  # Of each target.
    spread: list[float] | None = None  # Its standard deviation.

    @classmethod
    def of(cls, labels: Labels, classes: int) -> "LabelStatistics":
        """With no classes, the labels are values."""
        if classes:
            return cls(shares=_class_shares(labels, classes).tolist())
        mean = _mean(labels, lambda y: y)
        variance = _mean(labels, lambda y: np.square(y - mean))
        return cls(mean=mean.tolist(), spread=np.sqrt(variance).tolist())

    def target_scaling(self) -> TargetScaling | None:
        if self.mean is None or self.spread is None:
            return None
        # A target that never varies still needs a unit.
        spread = [spread or 1e-6 * abs(mean) or 1.0 for mean, spread in zip(self.mean, self.spread, strict=True)]
        return TargetScaling(self.mean, spread)

    def trivial_scores(self, labels: Labels, names: Iterable[str]) -> dict[str, float]:
        """Of always predicting this mean or these shares, on those labels. Only the scores that are named are given."""
        if self.shares:
            found = _class_shares(labels, len(self.shares))
            scores = {
                "loss": float(-found @ np.log(np.clip(self.shares, 1e-15, 1))),
                "accuracy": float(found[np.argmax(self.shares)]),
            }
            scores["log_loss"] = scores["loss"]
            if len(found) == 2:
                scores["pr_auc"] = float(found[1])
        else:
            scores = {"rmse": math.sqrt(_mean(labels, lambda y: np.square(y - self.mean)).mean())}
        return {f"trivial_{name}": scores[name] for name in names if name in scores}
