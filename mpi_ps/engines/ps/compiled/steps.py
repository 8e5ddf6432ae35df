"""Cuts a span into calls of a kernel, and gives each call its batches and rates."""

from collections import Counter

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.data.batches import Batches
from mpi_ps.engines.contract import Rate, Stats
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.kernels import native


class CompiledSteps:
    def __init__(self, names: list[str], batches: Batches, exchange: SharedMemory, examples_at_once: int) -> None:
        """`names` has the parameters in the kernel's order."""
        self.names, self.batches, self.exchange, self.team = names, batches, exchange, exchange.team
        self.steps_at_once = max(1, min(batches.steps_per_epoch, examples_at_once // batches.size))
        self.starts = [int(exchange.shard.offsets[exchange.slices.of[name].start]) for name in names]
        self.rates = self.team.zeros((self.steps_at_once,), np.float64)

    def train(self, steps: range, epoch: int, bounds: Array, updates: native.Updates) -> float:
        """Trains the batches between these places of the epoch, and returns their summed loss.

        The kernel starts and ends with a barrier, so before it each rank may fill its part of shared arrays.
        """
        raise NotImplementedError

    def own_part(self, count: int) -> slice:
        return as_slice(even_part(count, self.team.index, self.team.size))

    def run(self, steps: range, rate: Rate) -> Stats:
        stats, per_epoch, start = Stats(staleness=Counter({0: len(steps)})), self.batches.steps_per_epoch, steps.start
        while start < steps.stop:
            stop = min(steps.stop, start + self.steps_at_once, (start // per_epoch + 1) * per_epoch)
            self._within_epoch(range(start, stop), rate, self.exchange.version + start - steps.start, stats)
            start = stop
        return stats

    def _within_epoch(self, steps: range, rate: Rate, version: int, stats: Stats) -> None:
        batches, own = self.batches, self.own_part(len(steps))
        epoch, first = divmod(steps.start, batches.steps_per_epoch)
        bounds = np.minimum(np.arange(first, first + len(steps) + 1) * batches.size, batches.data.epoch_size)
        self.rates[own] = [rate(step) for step in steps[own]]
        sizes, rates = bounds[1:] - bounds[:-1], self.rates[: len(steps)]
        with self.exchange.shard.updating(self.names, steps, sizes, rates, version) as updates:
            loss = self.train(steps, epoch, bounds, updates)
        stats.loss += loss if self.team.index == 0 else 0.0
        stats.samples += len(even_part(int(bounds[-1] - bounds[0]), self.team.index, self.team.size))
