"""A trained text classifier."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.corpus.rules import TextRules
from mpi_ps.data.labelled.reader import as_words, label_name
from mpi_ps.data.labelled.vocabulary import TextVocabulary
from mpi_ps.errors import ConfigError, DataError, suggestion
from mpi_ps.kernels import native
from mpi_ps.models.text_classifier import TEXT_ROWS, likeliest, logits_of

ChanceRule = Callable[[Array], Array]  # From logits to the labels' chances. It may overwrite them.
TEXTS_AT_ONCE = 1024
_TO_SPACES = str.maketrans("\n\r\0", "   ")


def softmax(logits: Array) -> Array:
    native.to_chances(logits, False)
    return logits


def sigmoids(logits: Array) -> Array:
    native.to_chances(logits, True)
    return logits


class TextClassifier:
    """A trained text classifier, as `load` returns it."""

    def __init__(
        self,
        vocabulary: TextVocabulary,
        weights: Mapping[str, Array],
        to_chances: ChanceRule,
        rules: TextRules,
        step: int = 0,
    ) -> None:
        self.vocabulary = vocabulary
        self.weights = weights
        self.to_chances = to_chances
        self.rules = rules
        self.step = step
        self.labels = list(map(label_name, vocabulary.label_words))

    def number_of(self, label: str) -> int:
        if label_name(label) not in self.labels:
            raise ConfigError(f"the model has no label {label!r}; {suggestion(label, self.labels)}")
        return self.labels.index(label_name(label))

    def chances_by_part(self, lines: bytes) -> Iterable[Array]:
        """Of lines whose words are as training had them. A part is small enough for the cache."""
        vectors = native.sum_bags(self.weights[TEXT_ROWS], self.vocabulary.bags_in_whole_table(lines))
        for part in chunks(len(vectors), 16 * len(self.labels)):
            yield self.to_chances(logits_of(vectors[part], self.weights))

    def predict(self, texts: str | Iterable[str]) -> Array:
        """A row for each text, with the chances in the order of `labels`."""
        given: list[Any] = [texts] if isinstance(texts, str) else list(texts)
        for number, text in enumerate(given, 1):
            if not isinstance(text, str):
                raise DataError(f"text {number} is {text!r}; give a string")
        parts = [np.empty((0, len(self.labels)), np.float32)]
        for start in range(0, len(given), TEXTS_AT_ONCE):
            lines = "".join(text.translate(_TO_SPACES) + "\n" for text in given[start : start + TEXTS_AT_ONCE])
            parts += self.chances_by_part(as_words(lines.encode(errors="surrogateescape"), self.rules))
        return np.concatenate(parts)

    def classify(self, text: str, count: int = 1, threshold: float = 0.0) -> list[tuple[str, float]]:
        """Up to so many labels with their chances, the likeliest first."""
        chances = self.predict(text)
        best = [(self.labels[label], float(chances[0, label])) for label in likeliest(chances, count)[0]]
        return [(label, chance) for label, chance in best if chance >= threshold]
