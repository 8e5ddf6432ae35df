"""Targets of any size, brought near 1 for training and back to their own units."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array


@dataclass
class TargetScaling:
    """A built-in model of values is trained on (target - mean) / spread, with a pair for each output."""

    mean: list[float]
    spread: list[float]

    @property
    def dtype(self) -> type[np.floating]:
        """The type that targets need in their own units. A float32 would round off those far from zero."""
        return np.float64 if (np.abs(self.mean) > 1000 * np.array(self.spread)).any() else np.float32

    @property
    def variance(self) -> float:
        """The mean over the outputs. It turns a squared error into the target's units."""
        return float(np.square(self.spread).mean())

    def standardised(self, targets: Array) -> Array:
        return ((targets - np.array(self.mean)) / np.array(self.spread)).astype(np.float32)

    def restored(self, outputs: Array) -> Array:
        return (outputs * np.array(self.spread) + np.array(self.mean)).astype(self.dtype)

    def relative_to(self, other: "TargetScaling") -> "TargetScaling":
        """What restores values that this one standardised to those that the other would give."""
        mean = (np.array(self.mean) - other.mean) / other.spread
        return TargetScaling(mean.tolist(), (np.array(self.spread) / other.spread).tolist())
