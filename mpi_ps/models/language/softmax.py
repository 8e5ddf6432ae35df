"""The output layers of language models. Words are numbered commonest first."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.models.contract import Param, Teammates, Weights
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

    def _train(
        self, context: Backward, states: Array, targets: Array, outputs: slice = slice(None)
    ) -> tuple[float, Array]:
        losses, grad = cross_entropy(self._logits(context.weights, states, outputs), targets)
        np.matmul(grad.T, states, out=context.grads[self.weight][outputs])
        np.matmul(np.ones(len(grad), np.float32), grad, out=context.grads[self.bias][outputs])
        return float(losses.sum()), grad @ context.weights[self.weight][outputs]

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
        return self._train(context, states, np.minimum(words, self.listed))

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
        self.params = self.top.params | self.params

    def _classes(self, words: Array) -> Array:
        return np.searchsorted(self.bounds, words, side="right") - 1

    def _by_class(self, words: Array) -> Iterator[tuple[Array, slice]]:
        order = np.argsort(words, kind="stable")
        for i, members in enumerate(np.split(order, np.searchsorted(words[order], self.bounds[1:-1]))):
            yield members, slice(self.bounds[i], self.bounds[i + 1])

    def train(self, context: Backward, states: Array, words: Array) -> tuple[float, Array]:
        loss, grad = self.top.train(context, states, self._classes(words))
        if (team := context.step.team) and 2 * team.size <= self.top.size:
            return loss + self._train_own_classes(team, context, states, words, grad), grad
        for members, outputs in self._by_class(words):
            own_loss, own_grad = self._train(context, states[members], words[members] - outputs.start, outputs)
            loss += own_loss
            grad[members] += own_grad
        return loss, grad

    def _train_own_classes(self, team: Teammates, context: Backward, states: Array, words: Array, grad: Array) -> float:
        """A class has few words of a batch, so its time goes into its weights. Each member takes some classes for the
        whole batch, and hands the states' gradients back."""
        all_states, all_words = team.share(states, words)
        first = sum(map(len, all_words[: team.index]))
        states, words, loss = np.concatenate(all_states), np.concatenate(all_words), 0.0
        # Dealt back and forth, since classes grow steadily in size.
        turns = [*range(team.size), *reversed(range(team.size))]
        own = [
            pair for i, pair in enumerate(reversed(list(self._by_class(words)))) if turns[i % len(turns)] == team.index
        ]
        grads = []
        for members, outputs in own:
            own_loss, own_grad = self._train(context, states[members], words[members] - outputs.start, outputs)
            loss += own_loss
            grads.append(own_grad)
        for name in (self.weight, self.bias):
            team.take_over(name, tuple(range(outputs.start, outputs.stop) for _, outputs in own))
        for places, values in zip(
            *team.share(np.concatenate([members for members, _ in own]), np.concatenate(grads)), strict=True
        ):
            mine = np.flatnonzero((places >= first) & (places < first + len(grad)))
            grad[places[mine] - first] += values[mine]
        return loss

    def log_probabilities(self, weights: Weights, states: Array, which: Array, words: Array) -> Array:
        result = self.top.log_probabilities(weights, states, which, self._classes(words))
        for members, outputs in self._by_class(words):
            result[members] += self._look_up(weights, states, which[members], words[members] - outputs.start, outputs)
        return result

    log_shares = log_probabilities
