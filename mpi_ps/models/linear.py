"""Logistic and linear regression. On sparse data a step touches only the rows of the features in its batch."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.models import losses
from mpi_ps.models.contract import Model, Param, Step, Weights


class Linear(Model):
    def __init__(self, info: DataInfo) -> None:
        self.info = info
        outputs = 1 if info.classes and info.outputs == 2 else info.outputs
        weight = Param((info.features, outputs), "constant", 0.0, sparse=info.sparse, decay_scale=1)
        self.params = {"weight": weight, "bias": Param((outputs,))}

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
        if self.info.sparse:
            np.multiply(np.repeat(grad, np.diff(batch.x.indptr), axis=0), batch.x.data[:, None], out=grads["weight"])
        else:
            np.matmul(batch.x.reshape(batch.size, -1).T, grad, out=grads["weight"])
        grads["bias"][:] = grad.sum(axis=0)
        return loss

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, float]:
        return losses.scores(self._outputs(weights, batch), batch, self.info)

    def predict(self, weights: Weights, batch: Batch) -> Array:
        return losses.predictions(self._outputs(weights, batch), self.info)
