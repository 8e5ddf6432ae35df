"""The output layers of language models. Words are numbered commonest first."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.kernels import native
from mpi_ps.models.contract import Param, Weights
from mpi_ps.models.layers import Backward
from mpi_ps.models.losses import cross_entropy, log_softmax


class Softmax:
    """Over the first `listed` words and, if that is not all of them, one more output for any other."""

    def __init__(self, name: str, inputs: int, words: int, listed: int) -> None:
        self.weight, self.bias, self.listed = f"{name}_weight", f"{name}_bias", min(listed, words)
        self.size = self.listed + (listed < words)
        self.params = {self.weight: Param((self.size, inputs), "uniform", inputs**-0.5), self.bias: Param((self.size,))}

    def _logits(self, weights: Weights, states: Array, outputs: slice = slice(None)) -> Array:
        logits = states @ weights[self.weight][outputs].T
        logits += weights[self.bias][outputs]
        return logits

    def _look_up(
        self, weights: Weights, states: Array, which: Array, targets: Array, outputs: slice = slice(None)
    ) -> Array:
        """Each state's softmax is computed once, however many targets ask about it."""
        used, which = np.unique(which, return_inverse=True)
        result = np.empty(len(targets))
        for part in chunks(len(used), len(range(self.size)[outputs])):
            asking = np.flatnonzero((which >= part.start) & (which < part.stop))
            table = log_softmax(self._logits(weights, states[used[part]], outputs))
            result[asking] = table[which[asking] - part.start, targets[asking]]
        return result

    def train(self, context: Backward, states: Array, words: Array) -> tuple[float, Array]:
        """Writes this layer's gradients; returns the summed loss and the states' gradient."""
        losses, grad = cross_entropy(self._logits(context.weights, states), np.minimum(words, self.listed))
        np.matmul(grad.T, states, out=context.grads[self.weight])
        np.matmul(np.ones(len(grad), np.float32), grad, out=context.grads[self.bias])
        return float(losses.sum()), grad @ context.weights[self.weight]

    def log_probabilities(self, weights: Weights, states: Array, which: Array, words: Array) -> Array:
        """Of `words[i]` after `states[which[i]]`. A word that is not listed gets that of "other"."""
        return self._look_up(weights, states, which, np.minimum(words, self.listed))

    def log_shares(self, weights: Weights, states: Array, which: Array, words: Array) -> Array:
        """The same, as a share of what all listed words get."""
        return self._look_up(weights, states, which, np.minimum(words, self.listed - 1), slice(self.listed))


class ClassSoftmax(Softmax):
    """P(word) = P(class) P(word | class). A class is a run of words, each run with an equal sum of √count."""

    def __init__(self, inputs: int, counts: Array, classes: int) -> None:
        super().__init__("output", inputs, len(counts), len(counts))
        mass = np.cumsum(np.sqrt(counts + 1))
        self.bounds = np.unique([0, *np.searchsorted(mass, mass[-1] * np.arange(1, classes) / classes), len(counts)])
        self.top = Softmax("class", inputs, len(self.bounds) - 1, len(self.bounds))
        self.params, self.classes = self.top.params | self.params, np.column_stack([self.bounds[:-1], self.bounds[1:]])
        self.dealt = cache(self._dealt)

    def _classes(self, words: Array) -> Array:
        return np.searchsorted(self.bounds, words, side="right") - 1

    def _by_class(self, words: Array) -> Iterator[tuple[Array, slice]]:
        order = np.argsort(words, kind="stable")
        for i, members in enumerate(np.split(order, np.searchsorted(words[order], self.bounds[1:-1]))):
            yield members, slice(self.bounds[i], self.bounds[i + 1])

    def train(self, context: Backward, states: Array, words: Array) -> tuple[float, Array]:
        loss, grad = self.top.train(context, states, self._classes(words))
        weights, grads, team = context.weights, context.grads, context.step.team
        arrays = np.ascontiguousarray(weights[self.weight]), weights[self.bias], grads[self.weight], grads[self.bias]
        if not team or 2 * team.size > self.top.size:
            loss += native.train_classes([own := states.copy()], words, self.classes, *arrays)
        else:
            # A class has few words of a batch, so its time goes into its weights. Each member takes some classes for
            # the whole batch, and leaves the gradients where the states were.
            all_states, all_words = team.share(states if team.size > 1 else states.copy(), words)
            words, (classes, rows) = np.concatenate(all_words), self.dealt(team.index, team.size)
            team.take_over(self.weight, rows)
            team.take_over(self.bias, rows)
            with team.updating(self.weight, len(words)) as updates:
                loss += native.train_classes(all_states, words, classes, *arrays, updates)
            team.barrier()
            own = all_states[team.index]
        grad += own
        return loss, grad

    def _dealt(self, member: int, members: int) -> tuple[Array, tuple[range, ...]]:
        """Back and forth, since classes grow steadily in size."""
        turns = np.arange(len(self.classes))[::-1] % (2 * members)
        own = self.classes[np.minimum(turns, 2 * members - 1 - turns) == member]
        return own, tuple(range(*bounds) for bounds in own.tolist())

    def log_probabilities(self, weights: Weights, states: Array, which: Array, words: Array) -> Array:
        result = self.top.log_probabilities(weights, states, which, self._classes(words))
        for members, outputs in self._by_class(words):
            result[members] += self._look_up(weights, states, which[members], words[members] - outputs.start, outputs)
        return result

    log_shares = log_probabilities
