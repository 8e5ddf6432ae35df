"""A language model with one layer of gated recurrent units. Its state starts afresh with each sentence, so a step
depends on no earlier one: it resumes exactly, and suits every topology."""

from itertools import pairwise
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.corpus.sentences import Words
from mpi_ps.models import layers
from mpi_ps.models.contract import Param, Step, Weights
from mpi_ps.models.language.network import LanguageNetwork, distinct_rows, joined
from mpi_ps.models.language.softmax import Softmax


def _time_major(lengths: Array) -> tuple[Array, list[slice]]:
    """An order of the words by time, longest sentence first, and each time's stretch of that order."""
    longest_first = np.argsort(-lengths, kind="stable")
    running = np.arange(lengths.max())[:, None] < lengths[longest_first]
    order = (starts_of(lengths)[longest_first] + np.arange(lengths.max())[:, None])[running]
    return order, [slice(*pair) for pair in pairwise(starts_of(running.sum(axis=1)).tolist())]


class Recurrent(LanguageNetwork):
    def __init__(
        self, words: int, dim: int, dropout: float, features: int, size: int, bptt: int, output: Softmax
    ) -> None:
        self.size, self.bptt = size, bptt
        self.input = layers.Dense("input", dim + features, 3 * size, by_example=False)
        self.dropout = layers.Dropout("state", dropout)
        recurrent = Param((size, 3 * size), "uniform", size**-0.5)
        super().__init__(words, dim, dropout, self.input.params | {"recurrent_weight": recurrent}, output)

    def _cell(self, weights: Weights, driven: Array, before: Array) -> tuple[Array, tuple[Array, ...]]:
        size, recalled = self.size, before @ weights["recurrent_weight"]
        gates = layers.sigmoid(driven[:, : 2 * size] + recalled[:, : 2 * size])
        reset, keep = gates[:, :size], gates[:, size:]
        fresh = np.tanh(driven[:, 2 * size :] + reset * recalled[:, 2 * size :])
        return fresh + keep * (before - fresh), (before, reset, keep, fresh, recalled[:, 2 * size :])

    def forward(self, weights: Weights, inputs: Array, lengths: Array, step: Step | None) -> tuple[Array, Any]:
        order, times = _time_major(lengths)
        driven, input_memo = self.input.forward(weights, inputs[order], step)
        states = np.empty((len(inputs), self.size), np.float32)
        state = np.zeros((len(lengths), self.size), np.float32)
        memos = []
        for now in times:
            state, memo = self._cell(weights, driven[now], state[: now.stop - now.start])
            states[order[now]] = state
            memos.append(memo)
        states, mask = self.dropout.forward(weights, states, step)
        return states, (order, times, input_memo, memos, mask)

    def backward(self, context: layers.Backward, memo: Any, grad: Array) -> Array:
        order, times, input_memo, memos, mask = memo
        before, reset, keep, fresh, recalled = map(np.concatenate, zip(*memos, strict=True))
        # How each gate's input moves the state, for all times at once; the loop is left with the recurrence alone.
        by_fresh = (1 - keep) * (1 - fresh * fresh)
        slopes = np.stack(
            [by_fresh * recalled * reset * (1 - reset), (before - fresh) * keep * (1 - keep), by_fresh * reset], 1
        )
        grad = self.dropout.backward(context, mask, grad, True)[order]
        back = np.ascontiguousarray(context.weights["recurrent_weight"].T)
        for time, now in reversed(list(enumerate(times))):
            slopes[now] *= grad[now, None]
            if time % self.bptt:
                earlier = grad[times[time - 1]][: now.stop - now.start]
                earlier += slopes[now].reshape(len(earlier), -1) @ back + grad[now] * keep[now]
        np.matmul(before.T, slopes.reshape(len(grad), -1), out=context.grads["recurrent_weight"])
        context.step.ready("recurrent_weight")
        slopes[:, 2] = grad * by_fresh
        return self.input.backward(context, input_memo, slopes.reshape(len(grad), -1), True)[np.argsort(order)]

    def distinct_states(self, weights: Weights, words: Words) -> tuple[Array, Array]:
        order, times = _time_major(words.lengths)
        found, which, count = [], np.empty(len(order), np.int64), 0
        states, prefix = np.zeros((1, self.size), np.float32), np.zeros(len(words.lengths), np.int64)
        for now in times:
            places, parents = order[now], prefix[: now.stop - now.start]
            first, prefix = distinct_rows(parents, words.contexts[places], words.features[places])
            inputs = joined(weights["projection"][words.contexts[places[first]]], words.features[places[first]])
            states = self._cell(weights, self.input.forward(weights, inputs, None)[0], states[parents[first]])[0]
            which[places], count = count + prefix, count + len(states)
            found.append(states)
        return np.concatenate(found), which
