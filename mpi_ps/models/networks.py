"""A stack of layers as a model of table data."""

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.models import layers, losses
from mpi_ps.models.contract import BuiltInModel, Step, Weights
from mpi_ps.models.kernel_forms import DenseForm
from mpi_ps.models.scores import Sums
from mpi_ps.models.units import for_raw_inputs


def dense_inputs(batch: Batch, info: DataInfo, shape: tuple[int, ...]) -> Array:
    return (batch.x.toarray() if info.sparse else batch.x).reshape(batch.size, *shape)


class Network(BuiltInModel):
    def __init__(self, stack: list[layers.Layer], info: DataInfo, shape: tuple[int, ...]) -> None:
        self.body, self.info, self.shape = layers.Sequence(stack), info, shape
        self.params = self.body.params

    @property
    def first_stacks(self) -> list[layers.Layer]:
        """Each begins with a layer that gets the inputs."""
        first = self.body.layers[0]
        return first.layers if isinstance(first, layers.Branches) else [self.body]

    @property
    def feature_params(self) -> list[str]:
        return [next(iter(stack.params)) for stack in self.first_stacks]

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {name: batch.x.indices for name, param in self.params.items() if param.sparse}

    def _inputs(self, batch: Batch) -> Array:
        return batch.x if self.lookups(batch) else dense_inputs(batch, self.info, self.shape)

    def _outputs(self, weights: Weights, batch: Batch) -> Array:
        return self.body.forward(weights, self._inputs(batch), None)[0]

    def loss(self, outputs: Array, batch: Batch) -> tuple[float, Array]:
        return losses.supervised(outputs, batch, self.info)

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        outputs, memo = self.body.forward(weights, self._inputs(batch), step)
        loss, grad = self.loss(outputs, batch)
        self.body.backward(layers.Backward(weights, grads, step), memo, grad, False)
        return losses.reported(loss, self.info)

    def evaluate(self, weights: Weights, batch: Batch) -> Sums:
        return losses.scores(self._outputs(weights, batch), batch, self.info)

    def predict(self, weights: Weights, batch: Batch) -> Array:
        return losses.predictions(self._outputs(weights, batch), self.info)

    def for_raw_inputs(self, weights: Weights, shift: Array, factor: Array) -> Weights:
        """The weights that give for x what these give for (x - shift) * factor, where the first layers are dense."""
        raw = dict(weights)
        for stack in self.first_stacks:
            weight, bias, *_ = stack.params
            raw[weight], raw[bias] = for_raw_inputs(weights[weight], weights[bias], shift, factor)
        return raw


class Perceptron(Network):
    """Fully connected layers alone, all with one activation and dropout. A kernel can take its whole steps."""

    def __init__(self, stack: list[layers.Layer], info: DataInfo, activation: layers.ActivationName) -> None:
        super().__init__(stack, info, info.shape)
        self.activation = activation

    def kernel_form(self) -> DenseForm:
        biases = [param for param in self.params.values() if len(param.shape) == 1]
        widths = [self.info.features, *(bias.shape[0] for bias in biases)]
        dropouts = [layer for layer in self.body.layers if isinstance(layer, layers.Dropout) and layer.share]
        share = dropouts[0].share if dropouts else 0.0
        names = tuple(layer.name for layer in dropouts)
        return DenseForm(self.info, list(self.params), widths, self.activation, share, names)
