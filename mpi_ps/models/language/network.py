"""What neural language models share."""

from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch
from mpi_ps.data.corpus.sentences import Words
from mpi_ps.models import layers
from mpi_ps.models.contract import Model, Param, Step, Weights
from mpi_ps.models.language.softmax import Softmax


class LanguageNetwork(Model):
    """A projection table that is updated by rows, a body that a subclass gives, and an output layer."""

    def __init__(self, words: int, dim: int, dropout: float, body: dict[str, Param], output: Softmax) -> None:
        self.output, self.input_dropout = output, layers.Dropout("projection", dropout)
        self.params = {"projection": Param((words + 1, dim), "uniform", 0.1, sparse=True)} | body | output.params

    def forward(self, weights: Weights, inputs: Array, lengths: Array, step: Step | None) -> tuple[Array, Any]:
        """The state after each row of inputs, and what `backward` needs."""
        raise NotImplementedError

    def backward(self, context: layers.Backward, memo: Any, grad: Array) -> Array:
        raise NotImplementedError

    def distinct_states(self, weights: Weights, words: Words) -> tuple[Array, Array]:
        """The states of the distinct contexts, and which of them each word follows. `weights` has the whole table."""
        raise NotImplementedError

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {"projection": batch.x.contexts}

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        context = layers.Backward(weights, grads, step)
        projected, mask = self.input_dropout.forward(weights, weights["projection"].reshape(batch.size, -1), step)
        states, memo = self.forward(weights, joined(projected, batch.x.features), batch.x.lengths, step)
        loss, grad = self.output.train(context, states, batch.y)
        for name in self.output.params:
            step.ready(name)
        grad = self.backward(context, memo, grad)[:, : projected.shape[1]]
        grads["projection"].reshape(projected.shape)[:] = self.input_dropout.backward(context, mask, grad, True)
        return loss

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, float]:
        states, _ = self.forward(weights, joined(weights["projection"], batch.x.features), batch.x.lengths, None)
        loss = -float(self.output.log_probabilities(weights, states, np.arange(batch.size), batch.y).sum())
        return {"loss": loss, "log_perplexity": loss}


def joined(projected: Array, features: Array) -> Array:
    flat = projected.reshape(len(projected), -1)
    return np.hstack([flat, features]) if features.size else flat


def distinct_rows(*columns: Array) -> tuple[Array, Array]:
    """Where each distinct row first stands, and which of them each row is."""
    table = np.ascontiguousarray(np.column_stack(columns), np.float64)
    return np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_index=True, return_inverse=True)[1:]
