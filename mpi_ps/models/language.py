"""Neural language models: what they share, and the feed-forward n-gram model."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from mpi_ps.core import Array
from mpi_ps.data.sentences import Vocabulary, Words
from mpi_ps.model import Batch, Model, Param, Step, Weights
from mpi_ps.models import layers
from mpi_ps.models.settings import ModelSettings, Width, Widths
from mpi_ps.models.softmax import ClassSoftmax, Softmax
from mpi_ps.settings import Count, Share


class LanguageSettings(ModelSettings):
    dim: Width = 128
    """The length of a word's row in the projection table."""
    dropout: Share = 0.0
    """Applied to the projected words and to each hidden layer."""
    softmax: Literal["full", "class", "shortlist"] = "class"
    """`class` factors the softmax by frequency classes; `shortlist` leaves all but the commonest words to `backoff`."""
    classes: Count | None = None
    """For `class`. Unset, a third of the root of the vocabulary's size."""
    shortlist: Count = 8192
    """For `shortlist`: how many words the network predicts."""
    backoff: str | None = None
    """For `shortlist`: the ARPA model that scores the other words. Training does not need it."""

    @property
    def context(self) -> int | None:
        """The words that an example looks back on; None where an example is a sentence."""
        raise NotImplementedError

    def build(self, vocabulary: Vocabulary, features: int) -> "LanguageNetwork":
        raise NotImplementedError


class LanguageNetwork(Model):
    """A projection table that is updated by rows, a body that a subclass gives, and an output layer."""

    def __init__(
        self, settings: LanguageSettings, vocabulary: Vocabulary, body: dict[str, Param], state_size: int
    ) -> None:
        words = len(vocabulary.words)
        self.output: Softmax
        if settings.softmax == "class":
            self.output = ClassSoftmax(
                state_size, vocabulary.counts, min(words, settings.classes or round(words**0.5 / 3) + 1)
            )
        else:
            self.output = Softmax(
                "output", state_size, words, settings.shortlist if settings.softmax == "shortlist" else words
            )
        self.params = (
            {"projection": Param((words + 1, settings.dim), "uniform", 0.1, sparse=True)} | body | self.output.params
        )
        self.input_dropout = layers.Dropout("projection", settings.dropout)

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


class CslmSettings(LanguageSettings):
    kind: Literal["cslm"]
    """A feed-forward n-gram model (Bengio et al. 2003; Schwenk 2007)."""
    order: Annotated[Count, Field(ge=2, le=64)] = 5
    """The n of the n-gram."""
    hidden: Annotated[Widths, Field(min_length=1)] = [384]
    """The sizes of the hidden layers."""
    activation: layers.ActivationName = "tanh"
    """After each hidden layer."""

    @property
    def context(self) -> int:
        return self.order - 1

    def build(self, vocabulary: Vocabulary, features: int) -> LanguageNetwork:
        return FeedForward(self, vocabulary, features)


class FeedForward(LanguageNetwork):
    def __init__(self, settings: CslmSettings, vocabulary: Vocabulary, features: int) -> None:
        inputs = settings.context * settings.dim + features
        self.body = layers.Sequence(
            layers.hidden_layers("hidden", inputs, settings.hidden, settings.activation, settings.dropout)
        )
        super().__init__(settings, vocabulary, self.body.params, settings.hidden[-1])

    def forward(self, weights: Weights, inputs: Array, lengths: Array, step: Step | None) -> tuple[Array, Any]:
        return self.body.forward(weights, inputs, step)

    def backward(self, context: layers.Backward, memo: Any, grad: Array) -> Array:
        return self.body.backward(context, memo, grad, True)

    def distinct_states(self, weights: Weights, words: Words) -> tuple[Array, Array]:
        first, which = distinct_rows(words.contexts, words.features)
        return self.body.forward(
            weights, joined(weights["projection"][words.contexts[first]], words.features[first]), None
        )[0], which
