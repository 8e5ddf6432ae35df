"""The feed-forward n-gram model."""

from typing import Any

from mpi_ps.base.arrays import Array
from mpi_ps.data.corpus.sentences import Words
from mpi_ps.models import layers
from mpi_ps.models.contract import Step, Weights
from mpi_ps.models.language.network import LanguageNetwork, distinct_rows, joined
from mpi_ps.models.language.softmax import Softmax


class FeedForward(LanguageNetwork):
    def __init__(self, words: int, dim: int, dropout: float, body: layers.Sequence, output: Softmax) -> None:
        self.body = body
        super().__init__(words, dim, dropout, body.params, output)

    def forward(self, weights: Weights, inputs: Array, lengths: Array, step: Step | None) -> tuple[Array, Any]:
        return self.body.forward(weights, inputs, step)

    def backward(self, context: layers.Backward, memo: Any, grad: Array) -> Array:
        return self.body.backward(context, memo, grad, True)

    def distinct_states(self, weights: Weights, words: Words) -> tuple[Array, Array]:
        first, which = distinct_rows(words.contexts, words.features)
        return self.body.forward(
            weights, joined(weights["projection"][words.contexts[first]], words.features[first]), None
        )[0], which
