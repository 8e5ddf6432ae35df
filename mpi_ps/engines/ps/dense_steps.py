"""Compiled steps of a stack of fully connected layers, for a synchronous team in shared memory.

That is a perceptron without branches, or a linear model of dense data. One call of the kernel takes many steps.
"""

from collections import Counter

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import aligned_zeros, as_slice, even_part
from mpi_ps.data.batches import Batches
from mpi_ps.engines.contract import Rate, Stats
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.kernels import native
from mpi_ps.models.kernel_forms import DenseForm
from mpi_ps.models.losses import loss_name, reported
from mpi_ps.models.networks import dense_inputs

# The most that a rank makes ready for one call.
INPUT_VALUES = 1 << 20
EXAMPLES_AT_ONCE = 1 << 14


class DenseSteps:
    def __init__(self, form: DenseForm, batches: Batches, exchange: SharedMemory) -> None:
        team = exchange.team
        widths = form.widths
        self.form = form
        self.batches = batches
        self.exchange = exchange
        self.team = team
        examples_at_once = team.size * min(EXAMPLES_AT_ONCE, INPUT_VALUES // widths[0])
        self.steps_at_once = max(1, min(batches.steps_per_epoch, examples_at_once // batches.size))

        # The kernel starts and ends with a barrier, so before it each rank may fill its part of these.
        rows = self.steps_at_once * batches.largest
        self.x = team.zeros((rows, widths[0]))
        self.y = team.zeros((rows + native.ROW_MULTIPLE, 1 if form.info.classes else widths[-1]))
        self.keys = team.zeros((self.steps_at_once, len(widths)), np.uint64)
        self.rates = team.zeros((self.steps_at_once,), np.float64)

        starts = [int(exchange.shard.offsets[exchange.slices.of[name].start]) for name in form.names]
        self.kernel = native.DenseKernel(
            team.gate,
            exchange.shard.memory,
            starts,
            widths,
            batches.largest,
            form.activation,
            form.dropout,
            loss_name(form.info, widths[-1]),
            team.zeros,
            aligned_zeros,
        )

    def _my_part(self, count: int) -> slice:
        return as_slice(even_part(count, self.team.index, self.team.size))

    def run(self, steps: range, rate: Rate) -> Stats:
        stats = Stats(staleness=Counter({0: len(steps)}))
        per_epoch = self.batches.steps_per_epoch
        start = steps.start
        while start < steps.stop:
            end_of_epoch = (start // per_epoch + 1) * per_epoch
            stop = min(steps.stop, start + self.steps_at_once, end_of_epoch)
            stats += self._within_epoch(range(start, stop), rate, self.exchange.version + start - steps.start)
            start = stop
        return stats

    def _fill_inputs(self, epoch: int, places: range) -> int:
        """Returns how many of the examples this rank made ready."""
        batches = self.batches
        part = self._my_part(len(places))
        if places[part]:
            examples = batches.data.in_epoch(np.arange(places[part].start, places[part].stop), batches.seed, epoch)
            batch = batches.data.take(examples)
            self.x[part] = dense_inputs(batch, self.form.info, (-1,))
            self.y[part] = np.reshape(batch.y, (batch.size, -1))
        return len(places[part])

    def _within_epoch(self, steps: range, rate: Rate, version: int) -> Stats:
        batches = self.batches
        epoch, first = divmod(steps.start, batches.steps_per_epoch)
        bounds = np.minimum(np.arange(first, first + len(steps) + 1) * batches.size, batches.data.epoch_size)
        examples = self._fill_inputs(epoch, range(bounds[0], bounds[-1]))
        part = self._my_part(len(steps))
        self.rates[part] = [rate(step) for step in steps[part]]
        for i, layer in enumerate(self.form.dropout_layers):
            self.keys[part, i] = [rng.key(self.exchange.setup.seed, layer, step) for step in steps[part]]

        rates = self.rates[: len(steps)]
        with self.exchange.shard.updating(self.form.names, steps, np.diff(bounds), rates, version) as updates:
            loss = self.kernel.run(self.x, self.y, self.keys, updates)
        loss = reported(loss, self.form.info) if self.team.index == 0 else 0.0  # Every rank has the whole batch's.
        return Stats(loss, examples)
