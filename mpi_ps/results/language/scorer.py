"""The probabilities of text under a trained network, alone or with a back-off model."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.corpus.arpa import IMPOSSIBLE, Backoff, Mass
from mpi_ps.data.corpus.sentences import Text, Vocabulary, Words, features_path, read_features
from mpi_ps.data.corpus.tokens import END, LINE_END, START
from mpi_ps.data.files.paths import files_of
from mpi_ps.data.files.text import read_lines
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.models.contract import Weights
from mpi_ps.models.language.network import LanguageNetwork

WORDS_AT_ONCE = 20_000


def tokenise(line: str) -> list[str]:
    """As in training: only ASCII white space splits, and sentence marks that the text already has are dropped."""
    return [word for word in map(bytes.decode, line.encode().split()) if word not in (START, END)]


def unigram_losses(counts: Array) -> Array:
    """The loss of each word under the training text's word frequencies. A word that it lacks counts as seen once."""
    counts = np.maximum(counts, 1)
    return np.log(counts.sum() / counts)


@dataclass
class Scores:
    """Natural logarithms for each word of some sentences and for each sentence's end."""

    sentences: list[list[str]]
    words: Array  # In the network's numbers.
    network: Array
    backoff: Array | None
    unknown: int

    def mixed(self, weight: float) -> Array:
        if self.backoff is None or weight == 1:
            return self.network
        return np.logaddexp(self.network + math.log(max(weight, 1e-300)), self.backoff + math.log1p(-weight))

    def by_sentence(self, weight: float) -> list[Array]:
        return np.split(self.mixed(weight), starts_of(np.array([len(words) + 1 for words in self.sentences]))[1:-1])


@dataclass
class Reading:
    """What a run's settings say about the text to score."""

    context: int  # The words that the network is given at once.
    encoding: str
    width: int  # Of a sentence's features,
    suffix: str  # which are in the file with this added to the text's name.
    backoff: str | None
    valid: str | None


class TextScorer:
    def __init__(self, network: LanguageNetwork, weights: Weights, vocabulary: Vocabulary, reading: Reading) -> None:
        self.network, self.weights, self._vocabulary, self.reading = network, weights, vocabulary, reading
        self.words = self._vocabulary.words
        self.weight = 1.0  # The network's share, when it is interpolated.
        self._backoff: Backoff | None = None

    def _use(self, arpa: Path) -> None:
        self._backoff = backoff = Backoff(arpa, self.reading.encoding)
        unlisted = np.ones(len(backoff.index) + 1, bool)  # The last stands for -1.
        listed = self.words[: self.network.output.listed]
        unlisted[[backoff.start, *(backoff.index.get(word, -1) for word in listed)]] = False
        unlisted[backoff.unknown] = self._vocabulary.unknown >= len(listed)
        self._unlisted_mass = Mass(backoff, unlisted)

    def interpolate(
        self, arpa: str | os.PathLike[str], weight: float | None = None, tune_on: str | os.PathLike[str] | None = None
    ) -> float:
        if weight is None:
            if not (tune_on := tune_on or self.reading.valid):
                raise ConfigError("the run has no data.valid to fit the weight on; give --tune TEXT or --weight")
            self._use(Path(arpa))
            odds = np.exp(
                np.concatenate([np.clip(s.backoff - s.network, -300, 300) for s in self.score_file(Path(tune_on))])
            )
            weight = 0.5
            for _ in range(200):
                weight = float(np.mean(weight / (weight + (1 - weight) * odds)))
        elif 0 <= weight <= 1:
            self._use(Path(arpa))
        else:
            raise ConfigError("the network's weight should be between 0 and 1")
        self.weight = weight
        return weight

    def _score(self, sentences: list[list[str]], features: Array | None) -> Scores:
        vocabulary, output = self._vocabulary, self.network.output
        if self._backoff is None and output.listed < len(self.words):
            if not self.reading.backoff:
                raise ConfigError(
                    "a short-list model needs a back-off model; give --arpa FILE or --set model.backoff=FILE"
                )
            self._use(Path(self.reading.backoff))
        if (0 if features is None else features.shape[1]) != self.reading.width:
            raise DataError(f"the model needs {self.reading.width} features for each sentence")
        own: dict[str, int] = {}
        tokens = np.array(
            [n for words in sentences for n in [*(own.setdefault(word, len(own)) for word in words), LINE_END]]
        )
        text = Text(
            tokens, np.flatnonzero(tokens == LINE_END), vocabulary.numbers(list(own)), vocabulary.start, features
        )
        places = np.arange(len(tokens))
        inputs = Words(
            text.contexts(places, self.reading.context),
            text.features_at(places),
            np.diff(text.line_ends, prepend=-1),
        )
        words = text.words(places)
        network = output.log_shares(self.weights, *self.network.distinct_states(self.weights, inputs), words)
        missing = np.array([word not in vocabulary.index for word in own] + [False])[tokens]
        if not (backoff := self._backoff):
            return Scores(sentences, words, network, None, int(missing.sum()))
        text.numbers, text.start = backoff.numbers(list(own)), backoff.start
        contexts, theirs = text.contexts(places, len(backoff.orders) - 1), text.words(places)
        contexts[:, :-1][contexts[:, 1:] == backoff.start] = -1  # An ARPA model's sentences have one start.
        counted = backoff.log_probabilities(contexts, theirs)
        # The network shares out what the back-off model leaves for the words that the network lists, so all sums to 1.
        listed = (words < output.listed) & ~(missing & (theirs != backoff.unknown))
        left = np.log(np.maximum(1 - self._unlisted_mass(contexts), math.exp(IMPOSSIBLE)))
        return Scores(
            sentences,
            words,
            np.where(listed, network + left, counted),
            counted,
            int((missing & (theirs == backoff.unknown)).sum()),
        )

    def score_all(self, sentences: Iterable[tuple[list[str], Array | None]]) -> Iterator[Scores]:
        waiting, size = [], 0
        for sentence in sentences:
            waiting.append(sentence)
            if (size := size + len(sentence[0]) + 1) >= WORDS_AT_ONCE:
                yield self._score_together(waiting)
                waiting, size = [], 0
        if waiting:
            yield self._score_together(waiting)

    def _score_together(self, sentences: list[tuple[list[str], Array | None]]) -> Scores:
        words, features = zip(*sentences, strict=True)
        return self._score(list(words), None if features[0] is None else np.array(features, np.float32))

    def known_words(self) -> set[str]:
        return {*self.words, *(self._backoff.index if self._backoff else ())}

    def features_beside(self, path: Path) -> Array | None:
        return (
            read_features(features_path(path, self.reading.suffix), self.reading.width) if self.reading.width else None
        )

    def score_file(self, path: Path, keep_empty: bool = False) -> Iterator[Scores]:
        paths = files_of(str(path))
        features = np.concatenate(list(map(self.features_beside, paths))) if self.reading.width else None
        sentences = [tokenise(line) for own in paths for _, line in read_lines(own, self.reading.encoding)]
        rows = np.cumsum([bool(words) for words in sentences]) - 1
        if not any(sentences):
            raise DataError(f"{path}: no words found; give text with a sentence on each line")
        if features is not None and len(features) != rows[-1] + 1:
            raise DataError(
                f"{path}: {rows[-1] + 1} sentences but {len(features)} rows of features; give one row for each"
            )
        wanted = ((words, row) for words, row in zip(sentences, rows, strict=True) if words or keep_empty)
        return self.score_all((words, None if features is None else features[row]) for words, row in wanted)

    def evaluate(self, path: str | os.PathLike[str]) -> dict[str, float]:
        parts = list(self.score_file(Path(path)))
        words = sum(len(part.network) for part in parts)
        losses = {weight: -sum(part.mixed(weight).sum() for part in parts) / words for weight in (self.weight, 0, 1)}
        result = {"perplexity": math.exp(losses[self.weight]), "loss": float(losses[self.weight]), "words": words}
        result["unknown_words"] = sum(part.unknown for part in parts)
        unigram = unigram_losses(self._vocabulary.counts)
        result["trivial_perplexity"] = math.exp(sum(unigram[part.words].sum() for part in parts) / words)
        if self._backoff:
            result |= {
                "network_perplexity": math.exp(losses[1]),
                "backoff_perplexity": math.exp(losses[0]),
                "weight": self.weight,
            }
        return result
