"""A stack of fully connected layers: a perceptron without branches, or a linear model of dense data."""

from dataclasses import dataclass, field

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros
from mpi_ps.data.batches import Batches, DataInfo
from mpi_ps.engines.ps.compiled.steps import CompiledSteps
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.kernels import native
from mpi_ps.models import layers
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import Linear
from mpi_ps.models.losses import loss_name, reported
from mpi_ps.models.networks import Perceptron, dense_inputs

INPUT_VALUES = 1 << 20  # That a rank makes ready for one call.


@dataclass
class Stack:
    info: DataInfo
    names: list[str]  # Each layer's weights and bias.
    widths: list[int]  # The inputs, and each layer's outputs.
    activation: str = "relu"
    dropouts: list[layers.Dropout] = field(default_factory=list)


def stack_of(model: Model) -> Stack | None:
    if type(model) is Linear and not model.info.sparse:
        return Stack(model.info, ["weight", "bias"], list(model.params["weight"].shape))
    if type(model) is not Perceptron:
        return None
    widths = [model.info.features, *(param.shape[0] for param in model.params.values() if len(param.shape) == 1)]
    dropouts = [layer for layer in model.body.layers if isinstance(layer, layers.Dropout)]
    return Stack(model.info, list(model.params), widths, model.activation, dropouts)


class DenseSteps(CompiledSteps):
    def __init__(self, stack: Stack, batches: Batches, exchange: SharedMemory) -> None:
        team, widths, info = exchange.team, stack.widths, stack.info
        super().__init__(stack.names, batches, exchange, team.size * min(1 << 14, INPUT_VALUES // widths[0]))
        rows, dropout = self.steps_at_once * batches.largest, stack.dropouts[0].share if stack.dropouts else 0
        self.info, self.dropouts = info, stack.dropouts if dropout else []
        self.x, self.y = team.zeros((rows, widths[0])), team.zeros((rows + 16, 1 if info.classes else widths[-1]))
        self.keys = team.zeros((self.steps_at_once, len(widths)), np.uint64)
        settings = batches.largest, stack.activation, dropout, loss_name(info, widths[-1])
        self.kernel = native.DenseSteps(
            team.gate, exchange.shard.memory, self.starts, widths, *settings, team.zeros, aligned_zeros
        )

    def train(self, steps: range, epoch: int, bounds: Array, updates: native.Updates) -> float:
        data, places, seed = self.batches.data, np.arange(bounds[0], bounds[-1]), self.exchange.setup.seed
        if len(places[own := self.own_part(len(places))]):
            batch = data.take(data.in_epoch(places[own], self.batches.seed, epoch))
            self.x[own], self.y[own] = dense_inputs(batch, self.info, (-1,)), np.reshape(batch.y, (batch.size, -1))
        own = self.own_part(len(steps))
        for i, layer in enumerate(self.dropouts):
            self.keys[own, i] = [rng.key(seed, layer.name, step) for step in steps[own]]
        return reported(self.kernel.run(self.x, self.y, self.keys, updates), self.info)
