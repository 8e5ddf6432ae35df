"""A module's buffer as float32 parameters that the servers move by the mean of the workers' changes."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.models.contract import Param, Supplement, Weights

EXACT_INTEGERS = 1 << 23  # Leaves float32 room to count.


class Buffer:
    """Where float32 would spoil the first values, they are kept bit for bit, and the servers hold only the change."""

    def __init__(self, name: str, first: Array) -> None:
        self.name, self.dtype, self.shape = name, first.dtype, first.shape or (1,)
        self.first_name = self.imaginary_name = ""
        small = first.dtype.kind in "biu" and np.abs(first.astype(np.float64)).max() < EXACT_INTEGERS
        if small or first.dtype in (np.float16, np.float32):
            self.params = {name: Param(self.shape, first.astype(np.float32), statistic=True)}
            return
        self.first_name, halves = f"{name}:first", np.ascontiguousarray(first).reshape(-1).view(np.uint16)
        self.params = {
            name: Param(self.shape, "constant", 0, statistic=True),
            self.first_name: Supplement(halves.shape, halves.astype(np.float32), frozen=True),
        }
        if first.dtype.kind == "c":
            self.imaginary_name = f"{name}:imaginary"
            self.params[self.imaginary_name] = Supplement(self.shape, "constant", 0, statistic=True)

    def _first(self, weights: Weights) -> Array:
        if not self.first_name:
            return np.zeros(self.shape, self.dtype)
        return weights[self.first_name].round().astype(np.uint16).view(self.dtype).reshape(self.shape)

    def value(self, weights: Weights) -> Array:
        change = weights[self.name] + 1j * weights[self.imaginary_name] if self.imaginary_name else weights[self.name]
        return self._first(weights) + (change if self.dtype.kind in "fc" else change.round()).astype(self.dtype)

    def write_gradient(self, weights: Weights, now: Array, grads: Weights, size: int) -> None:
        change = now.reshape(self.shape) - self._first(weights) if self.first_name else now.reshape(self.shape)
        for name, part in [(self.name, change.real), (self.imaginary_name, change.imag)]:
            if name:
                np.multiply(weights[name] - part.astype(np.float32), size, out=grads[name])
