"""Softmax regression as a model of your own.

mpi-ps train -n 2 configs/logreg.toml --set model.kind=examples.own_model:SoftmaxRegression --set data.path=table.csv
"""

import numpy as np

import mpi_ps


class SoftmaxRegression(mpi_ps.Model):
    def __init__(self, data: mpi_ps.DataInfo) -> None:
        self.params = {"weight": mpi_ps.Param((data.features, data.outputs)), "bias": mpi_ps.Param((data.outputs,))}

    def predict(self, weights, batch):
        logits = batch.x.reshape(batch.size, -1) @ weights["weight"] + weights["bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def gradient(self, weights, batch, grads, step):
        errors, right = self.predict(weights, batch), (np.arange(batch.size), batch.y)
        loss = -np.log(errors[right] + 1e-30).sum()
        errors[right] -= 1
        grads["weight"][:] = batch.x.reshape(batch.size, -1).T @ errors
        grads["bias"][:] = errors.sum(axis=0)
        return loss

    def evaluate(self, weights, batch):
        chances = self.predict(weights, batch)
        loss = -np.log(chances[np.arange(batch.size), batch.y] + 1e-30).sum()
        return {"loss": loss, "accuracy": (chances.argmax(axis=1) == batch.y).sum()}
