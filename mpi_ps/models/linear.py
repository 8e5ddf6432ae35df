"""Logistic and linear regression, and factorisation machines. On sparse data a step touches only its batch's rows."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.models import losses
from mpi_ps.models.contract import BuiltInModel, OptimizerName, Param, Step, Weights
from mpi_ps.models.kernel_forms import DenseForm, KernelForm, SparseForm
from mpi_ps.models.layers import by_entry
from mpi_ps.models.scores import Sums
from mpi_ps.models.units import for_raw_inputs


class Linear(BuiltInModel):
    reads_bare_rows = True

    def __init__(self, info: DataInfo) -> None:
        self.info = info
        outputs = 1 if info.classes and info.outputs == 2 else info.outputs
        weight = Param((info.features, outputs), "constant", 0.0, sparse=info.sparse, decay_scale=1)
        self.params = {"weight": weight, "bias": Param((outputs,), losses.first_bias(info, outputs))}

    @property
    def feature_params(self) -> list[str]:
        return [name for name in self.params if name != "bias"]

    def kernel_form(self) -> KernelForm:
        features, outputs = self.params["weight"].shape
        if self.info.sparse:
            return SparseForm(self.info, list(self.params), outputs)
        return DenseForm(self.info, list(self.params), [features, outputs])

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {"weight": batch.x.indices} if self.info.sparse else {}

    def _outputs(self, weights: Weights, batch: Batch) -> Array:
        if not self.info.sparse:
            return batch.x.reshape(batch.size, -1) @ weights["weight"] + weights["bias"]
        terms = np.vstack([weights["weight"] * batch.x.data[:, None], np.zeros_like(weights["bias"])])
        sums = np.add.reduceat(terms, batch.x.indptr[:-1])
        return sums * (np.diff(batch.x.indptr) > 0)[:, None] + weights["bias"]  # reduceat has no empty sum.

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        loss, grad = losses.supervised(self._outputs(weights, batch), batch, self.info)
        self._backward(weights, batch, grads, grad)
        return losses.reported(loss, self.info)

    def _backward(self, weights: Weights, batch: Batch, grads: Weights, grad: Array) -> None:
        if self.info.sparse:
            np.multiply(np.repeat(grad, np.diff(batch.x.indptr), axis=0), batch.x.data[:, None], out=grads["weight"])
        else:
            np.matmul(batch.x.reshape(batch.size, -1).T, grad, out=grads["weight"])
        grads["bias"][:] = grad.sum(axis=0)

    def evaluate(self, weights: Weights, batch: Batch) -> Sums:
        return losses.scores(self._outputs(weights, batch), batch, self.info)

    def predict(self, weights: Weights, batch: Batch) -> Array:
        return losses.predictions(self._outputs(weights, batch), self.info)

    def for_raw_inputs(self, weights: Weights, shift: Array, factor: Array) -> Weights:
        """The weights that give for x what these give for (x - shift) * factor."""
        weight, bias = for_raw_inputs(weights["weight"], weights["bias"], shift, factor)
        return {**weights, "weight": weight, "bias": bias}


class FactorisationMachine(Linear):
    """Adds a weight for each pair of features: the dot product of their factors (Rendle 2010). It has one output."""

    reads_bare_rows = False

    def __init__(self, info: DataInfo, rank: int, spread: float, optimizer: OptimizerName | None = None) -> None:
        super().__init__(info)
        factors = Param((info.features, rank), "uniform", spread, sparse=True, decay_scale=1, optimizer=optimizer)
        self.params["factors"] = factors

    def kernel_form(self) -> KernelForm:
        return SparseForm(self.info, list(self.params), outputs=1, factors=self.params["factors"].width)

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {"weight": batch.x.indices, "factors": batch.x.indices}

    def _outputs(self, weights: Weights, batch: Batch) -> Array:
        entries, factors = by_entry(batch.x), weights["factors"]
        pairs = np.square(entries @ factors).sum(axis=1) - entries.power(2) @ np.square(factors).sum(axis=1)
        return super()._outputs(weights, batch) + pairs[:, None] / 2

    def _backward(self, weights: Weights, batch: Batch, grads: Weights, grad: Array) -> None:
        super()._backward(weights, batch, grads, grad)
        sums = np.repeat(by_entry(batch.x) @ weights["factors"], np.diff(batch.x.indptr), axis=0)
        grads["factors"][:] = grads["weight"] * (sums - batch.x.data[:, None] * weights["factors"])

    def for_raw_inputs(self, weights: Weights, shift: Array, factor: Array) -> Weights:
        raw = super().for_raw_inputs(weights, shift, factor)
        factors = weights["factors"] * factor[:, None].astype(np.float32)
        # Multiplied out, a pair of shifted inputs adds to the weight of each of the two, and to the bias.
        shifted = factors * shift[:, None].astype(np.float64)
        others = shifted.sum(axis=0) - shifted
        weight = raw["weight"] - (factors * others).sum(axis=1, keepdims=True)
        bias = raw["bias"] + (shifted * others).sum() / 2
        return {"weight": weight.astype(np.float32), "bias": bias.astype(raw["bias"].dtype), "factors": factors}
