"""A trained language model, as `load` returns it."""

import os
from collections.abc import Sequence

from mpi_ps.base.arrays import Array
from mpi_ps.results.language.scorer import TextScorer, tokenise


class LanguageModel:
    def __init__(self, scorer: TextScorer, step: int) -> None:
        self._scorer = scorer
        self.step = step
        self.model = scorer.network
        self.weights = scorer.weights
        self.words = scorer.words

    def interpolate(
        self,
        arpa: str | os.PathLike[str],
        weight: float | None = None,
        tune_on: str | os.PathLike[str] | None = None,
    ) -> float:
        """Mixes in a back-off model, and returns the network's weight.

        Without `weight`, it is fitted by EM on `tune_on`, or else on `data.valid`.
        """
        return self._scorer.interpolate(arpa, weight, tune_on)

    def log_probabilities(self, sentences: Sequence[str], features: Array | None = None) -> list[Array]:
        """For each sentence, the natural logarithm of the probability of each word and of the sentence's end."""
        feature_rows = [None] * len(sentences) if features is None else features
        inputs = zip(map(tokenise, sentences), feature_rows, strict=True)
        values = []
        for scores in self._scorer.score_all(inputs):
            values += scores.by_sentence(self._scorer.weight)
        return values

    def evaluate(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """Perplexity on a text file. Each sentence's end counts as a word, and empty lines are skipped."""
        return self._scorer.evaluate(path)
