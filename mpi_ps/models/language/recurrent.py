"""A language model with one layer of gated recurrent units. Its state starts afresh with each sentence, so a step
depends on no earlier one: it resumes exactly, and suits every topology."""

from itertools import pairwise
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, aligned_zeros, starts_of
from mpi_ps.data.corpus.sentences import Words
from mpi_ps.kernels import native
from mpi_ps.models import layers
from mpi_ps.models.contract import Param, Step, Weights
from mpi_ps.models.language.network import LanguageNetwork, distinct_rows, joined
from mpi_ps.models.language.softmax import Softmax


def _time_major(lengths: Array) -> tuple[Array, Array]:
    """An order of the words by time, longest sentence first, and where each time starts in it."""
    longest_first = np.argsort(-lengths, kind="stable")
    running = np.arange(lengths.max())[:, None] < lengths[longest_first]
    order = (starts_of(lengths)[longest_first] + np.arange(lengths.max())[:, None])[running]
    return order, starts_of(running.sum(axis=1))


class Recurrent(LanguageNetwork):
    def __init__(
        self, words: int, dim: int, dropout: float, features: int, size: int, bptt: int, output: Softmax
    ) -> None:
        self.size, self.bptt = size, bptt
        self.input = layers.Dense("input", dim + features, 3 * size, by_example=False)
        self.dropout = layers.Dropout("state", dropout)
        recurrent = Param((size, 3 * size), "uniform", size**-0.5)
        super().__init__(words, dim, dropout, self.input.params | {"recurrent_weight": recurrent}, output)

    def forward(self, weights: Weights, inputs: Array, lengths: Array, step: Step | None) -> tuple[Array, Any]:
        order, starts = _time_major(lengths)
        gates, input_memo = self.input.forward(weights, inputs.take(order, axis=0), step)
        before, places = np.empty((len(inputs), self.size), np.float32), np.empty_like(order)
        before[: starts[1]], places[order] = 0, np.arange(len(order))
        states, recalled = native.recur(np.ascontiguousarray(weights["recurrent_weight"]), gates, before, starts)
        states, mask = self.dropout.forward(weights, states.take(places, axis=0), step)
        return states, (order, places, starts, input_memo, gates, before, recalled, mask)

    def backward(self, context: layers.Backward, memo: Any, grad: Array) -> Array:
        order, places, starts, input_memo, gates, before, recalled, mask = memo
        grad = self.dropout.backward(context, mask, grad, True).take(order, axis=0)
        back = aligned_zeros((3 * self.size, self.size))
        back[:] = context.weights["recurrent_weight"].T
        native.recur_back(back, gates, before, recalled, grad, starts, self.bptt)
        np.matmul(before.T, gates, out=context.grads["recurrent_weight"])
        context.step.ready("recurrent_weight")
        gates[:, 2 * self.size :] = recalled
        return self.input.backward(context, input_memo, gates, True).take(places, axis=0)

    def distinct_states(self, weights: Weights, words: Words) -> tuple[Array, Array]:
        order, starts = _time_major(words.lengths)
        recurrent = np.ascontiguousarray(weights["recurrent_weight"])
        found, which, count = [], np.empty(len(order), np.int64), 0
        states, prefix = np.zeros((1, self.size), np.float32), np.zeros(len(words.lengths), np.int64)
        for start, stop in pairwise(starts.tolist()):
            places, parents = order[start:stop], prefix[: stop - start]
            first, prefix = distinct_rows(parents, words.contexts[places], words.features[places])
            inputs = joined(weights["projection"][words.contexts[places[first]]], words.features[places[first]])
            gates = self.input.forward(weights, inputs, None)[0]
            states = native.recur(recurrent, gates, states[parents[first]], np.array([0, len(first)]))[0]
            which[places], count = count + prefix, count + len(states)
            found.append(states)
        return np.concatenate(found), which
