"""The multi-layer perceptron and the convolutional net."""

import math
from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.core import Array
from mpi_ps.errors import ConfigError
from mpi_ps.model import Batch, DataInfo, Model, Step, Weights
from mpi_ps.models import layers, losses
from mpi_ps.models.settings import TableModelSettings, Widths
from mpi_ps.settings import Count, Share


class HiddenSettings(TableModelSettings):
    hidden: Widths = [512, 256]
    """The sizes of the fully connected hidden layers."""
    activation: layers.ActivationName = "relu"
    """After each hidden layer."""
    dropout: Share = 0.0
    """The share of each fully connected hidden layer's units that a training example does without."""

    def head(self, inputs: int, info: DataInfo) -> list[layers.Layer]:
        stack = layers.hidden_layers("hidden", inputs, self.hidden, self.activation, self.dropout)
        return [*stack, layers.Dense("output", [inputs, *self.hidden][-1], info.outputs)]


class MlpSettings(HiddenSettings):
    kind: Literal["mlp"]
    """A multi-layer perceptron."""
    branches: Annotated[list[Annotated[Widths, Field(min_length=1)]], Field(max_length=64)] = []
    """Stacks of layers that each get the input, such as `[[64], [128, 32]]`. They are joined before `hidden`."""

    def build(self, info: DataInfo) -> Model:
        stacks: list[layers.Layer] = [
            layers.Sequence(layers.hidden_layers(f"branch{i}_", info.features, sizes, self.activation, self.dropout))
            for i, sizes in enumerate(self.branches)
        ]
        head = self.head(sum(sizes[-1] for sizes in self.branches) or info.features, info)
        return Network([layers.Branches(stacks), *head] if stacks else head, info, info.shape)


class ConvnetSettings(HiddenSettings):
    kind: Literal["convnet"]
    """A convolutional net, for images stored as (height, width), (height, width, channels) or a flat square."""
    channels: Annotated[Widths, Field(min_length=1)] = [16, 32]
    """The channels of each stage of convolution, 2 x 2 max pooling and activation."""
    kernel: Annotated[Count, Field(le=31)] = 3
    """The odd side of a convolution's square."""

    def build(self, info: DataInfo) -> Model:
        side = math.isqrt(info.features)
        shape = (side, side, 1) if len(info.shape) == 1 else (*info.shape, 1)[:3]
        height, width = (size >> len(self.channels) for size in shape[:2])
        if math.prod(shape) != info.features or not height * width or self.kernel % 2 == 0:
            raise ConfigError(
                f"inputs of shape {info.shape} are not images that {len(self.channels)} stages can halve, or "
                "model.kernel is even; give (height, width, channels) images, fewer model.channels, or an odd kernel"
            )
        stack: list[layers.Layer] = []
        for i, (before, after) in enumerate(zip([shape[2], *self.channels], self.channels, strict=False)):
            stack += [
                layers.Convolution(f"conv{i}", before, after, self.kernel),
                layers.MaxPool(),
                layers.Activation(self.activation),
            ]
        return Network(stack + self.head(height * width * self.channels[-1], info), info, shape)


def dense_inputs(batch: Batch, info: DataInfo, shape: tuple[int, ...]) -> Array:
    return (batch.x.toarray() if info.sparse else batch.x).reshape(batch.size, *shape)


class Network(Model):
    def __init__(self, stack: list[layers.Layer], info: DataInfo, shape: tuple[int, ...]) -> None:
        self.body, self.info, self.shape = layers.Sequence(stack), info, shape
        self.params = self.body.params

    def _outputs(self, weights: Weights, batch: Batch) -> Array:
        return self.body.forward(weights, dense_inputs(batch, self.info, self.shape), None)[0]

    def loss(self, outputs: Array, batch: Batch) -> tuple[float, Array]:
        return losses.supervised(outputs, batch, self.info)

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        outputs, memo = self.body.forward(weights, dense_inputs(batch, self.info, self.shape), step)
        loss, grad = self.loss(outputs, batch)
        self.body.backward(layers.Backward(weights, grads, step), memo, grad, False)
        return loss

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, float]:
        return losses.scores(self._outputs(weights, batch), batch, self.info)

    def predict(self, weights: Weights, batch: Batch) -> Array:
        return losses.predictions(self._outputs(weights, batch), self.info)
