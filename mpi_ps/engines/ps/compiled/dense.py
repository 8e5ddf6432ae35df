"""A stack of fully connected layers: a perceptron without branches, or a linear model of dense data."""

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.data.batches import Batches
from mpi_ps.engines.ps.compiled.steps import CompiledSteps
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.kernels import native
from mpi_ps.models.kernel_forms import DenseForm
from mpi_ps.models.losses import loss_name, reported
from mpi_ps.models.networks import dense_inputs

INPUT_VALUES = 1 << 20  # That a rank makes ready for one call.


class DenseSteps(CompiledSteps):
    def __init__(self, form: DenseForm, batches: Batches, exchange: SharedMemory) -> None:
        team, widths, info = exchange.team, form.widths, form.info
        super().__init__(form.names, batches, exchange, team.size * min(1 << 14, INPUT_VALUES // widths[0]))
        rows = self.steps_at_once * batches.largest
        self.info = info
        self.dropout_layers = form.dropout_layers
        self.x, self.y = team.zeros((rows, widths[0])), team.zeros((rows + 16, 1 if info.classes else widths[-1]))
        self.keys = team.zeros((self.steps_at_once, len(widths)), np.uint64)
        settings = batches.largest, form.activation, form.dropout, loss_name(info, widths[-1])
        self.kernel = native.DenseKernel(
            team.gate, exchange.shard.memory, self.starts, widths, *settings, team.zeros, aligned_zeros
        )

    def train(self, steps: range, epoch: int, bounds: Array, updates: native.Updates) -> float:
        data, places, seed = self.batches.data, np.arange(bounds[0], bounds[-1]), self.exchange.setup.seed
        if len(places[own := self.own_part(len(places))]):
            batch = data.take(data.in_epoch(places[own], self.batches.seed, epoch))
            self.x[own], self.y[own] = dense_inputs(batch, self.info, (-1,)), np.reshape(batch.y, (batch.size, -1))
        own = self.own_part(len(steps))
        for i, layer in enumerate(self.dropout_layers):
            self.keys[own, i] = [rng.key(seed, layer, step) for step in steps[own]]
        return reported(self.kernel.run(self.x, self.y, self.keys, updates), self.info)
