"""A stack of restricted Boltzmann machines, and the tied auto-encoder that it unrolls into. They share their
parameters' names, so `model.init_from` carries the first into the second."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.models import layers, losses
from mpi_ps.models.contract import Param, Step, Weights
from mpi_ps.models.layers import sigmoid
from mpi_ps.models.networks import Network, dense_inputs

GAUSSIAN_RATE = 0.02  # Unbounded units need a far lower rate than binary ones.


class Autoencoder(Network):
    def __init__(self, info: DataInfo, hidden: list[int]) -> None:
        encoder: list[layers.Layer] = []
        decoder: list[layers.Layer] = []
        for i, (visible, size) in enumerate(zip([info.features, *hidden], hidden, strict=False)):
            back = layers.Dense(f"decoder{i}", size, visible)
            back.params[back.weight] = Param((size, visible), tied_to=f"encoder{i}_weight", transposed=True)
            encoder += [layers.Dense(f"encoder{i}", visible, size), layers.Activation("sigmoid")]
            decoder += [layers.Activation("sigmoid"), back]
        self.encoder = layers.Sequence(encoder[:-1])
        super().__init__([self.encoder, *decoder[:0:-1]], info, (info.features,))

    def loss(self, outputs: Array, batch: Batch) -> tuple[float, Array]:
        return losses.logistic(outputs, dense_inputs(batch, self.info, self.shape))

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, float]:
        outputs, x = self._outputs(weights, batch), dense_inputs(batch, self.info, self.shape)
        return {"loss": losses.logistic(outputs, x)[0], "error": losses.squared_error(sigmoid(outputs), x)[0]}

    def predict(self, weights: Weights, batch: Batch) -> Array:
        return self.encoder.forward(weights, dense_inputs(batch, self.info, self.shape), None)[0]


class RbmStack(Autoencoder):
    """It is evaluated as the unrolled auto-encoder; the training loss is the current machine's squared error."""

    def __init__(self, info: DataInfo, hidden: list[int], gibbs_steps: int) -> None:
        super().__init__(info, hidden)
        self.depth, self.gibbs_steps = len(hidden), gibbs_steps
        for i in range(self.depth):
            self.params[f"encoder{i}_weight"].init, self.params[f"encoder{i}_weight"].scale = "gaussian", 0.1
        for name in self._names(self.depth - 1):
            self.params[name].lr_scale = GAUSSIAN_RATE

    @staticmethod
    def _names(level: int) -> tuple[str, str, str]:
        return f"encoder{level}_weight", f"encoder{level}_bias", f"decoder{level}_bias"

    def _up(self, weights: Weights, level: int, visible: Array) -> Array:
        weight, bias, _ = self._names(level)
        inputs = visible @ weights[weight] + weights[bias]
        return inputs if level == self.depth - 1 else sigmoid(inputs)

    def chain(self, weights: Weights, batch: Batch, step: Step) -> tuple[int, Array, Array]:
        """The machine in training, its data, and the reconstruction after k steps of Gibbs sampling."""
        level, data = step.number * self.depth // step.total, dense_inputs(batch, self.info, self.shape)
        for lower in range(level):
            data = self._up(weights, lower, data)
        (weight, _, visible_bias), visible = self._names(level), data
        for k in range(self.gibbs_steps):
            hidden = self._up(weights, level, visible)
            noise = step.uniform(f"gibbs{k}", hidden.shape)
            if level == self.depth - 1:
                state = hidden + np.sqrt(-2 * np.log1p(-noise)) * np.cos(
                    2 * np.pi * step.uniform(f"angle{k}", hidden.shape)
                )
            else:
                state = (noise < hidden).astype(np.float32)
            visible = sigmoid(state @ weights[weight].T + weights[visible_bias])
        return level, data, visible

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        level, v0, vk = self.chain(weights, batch, step)
        h0, hk = self._up(weights, level, v0), self._up(weights, level, vk)
        for grad in grads.values():
            grad[...] = 0
        weight, hidden_bias, visible_bias = self._names(level)
        np.matmul(np.vstack([vk, v0]).T, np.vstack([hk, -h0]), out=grads[weight])
        grads[hidden_bias][:], grads[visible_bias][:] = (hk - h0).sum(axis=0), (vk - v0).sum(axis=0)
        return losses.squared_error(vk, v0)[0]
