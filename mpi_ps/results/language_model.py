"""A trained language model: the probabilities of text, alone or with a back-off model."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.core import Array, starts_of
from mpi_ps.data.arpa import IMPOSSIBLE, Backoff, Mass
from mpi_ps.data.corpus import END, LINE_END, START
from mpi_ps.data.prepared import split_names
from mpi_ps.data.sentences import Text, Vocabulary, Words, features_path, read_features
from mpi_ps.data.text import read_lines
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.models.language import LanguageSettings
from mpi_ps.results.predictor import Trained

WORDS_AT_ONCE = 20_000


def tokenise(line: str) -> list[str]:
    """As in training: only ASCII white space splits, and sentence marks that the text already has are dropped."""
    return [word for word in map(bytes.decode, line.encode().split()) if word not in (START, END)]


@dataclass
class Scores:
    """Natural logarithms for each word of some sentences and for each sentence's end."""

    sentences: list[list[str]]
    network: Array
    backoff: Array | None
    unknown: int

    def mixed(self, weight: float) -> Array:
        if self.backoff is None or weight == 1:
            return self.network
        return np.logaddexp(self.network + math.log(max(weight, 1e-300)), self.backoff + math.log1p(-weight))

    def by_sentence(self, weight: float) -> list[Array]:
        return np.split(self.mixed(weight), starts_of(np.array([len(words) + 1 for words in self.sentences]))[1:-1])


class LanguageModel(Trained):
    def __init__(self, checkpoint: Checkpoint, settings: LanguageSettings) -> None:
        self._vocabulary = Vocabulary(split_names(checkpoint.read("ids")), checkpoint.read("counts"))
        self._width, self._data = checkpoint.facts["features"], checkpoint.config["data"]
        self._network, self._settings = settings.build(self._vocabulary, self._width), settings
        super().__init__(checkpoint, self._network, settings.params)
        self.words = self._vocabulary.words
        self.weight = 1.0  # The network's share, when it is interpolated.
        self._backoff: Backoff | None = None

    def _use(self, arpa: Path) -> None:
        self._backoff = backoff = Backoff(arpa, self._data["encoding"])
        unlisted = np.ones(len(backoff.index) + 1, bool)  # The last stands for -1.
        listed = self.words[: self._network.output.listed]
        unlisted[[backoff.start, *(backoff.index.get(word, -1) for word in listed)]] = False
        unlisted[backoff.unknown] = self._vocabulary.unknown >= len(listed)
        self._unlisted_mass = Mass(backoff, unlisted)

    def interpolate(
        self, arpa: str | os.PathLike[str], weight: float | None = None, tune_on: str | os.PathLike[str] | None = None
    ) -> float:
        """Mixes in a back-off model. Without `weight`, the network's is fitted by EM on `tune_on` or `data.valid`."""
        tune_on = tune_on or self._data["valid"]
        if weight is None and tune_on is None:
            raise ConfigError("the run has no data.valid to fit the weight on; give --tune TEXT or --weight")
        if weight is not None and not 0 <= weight <= 1:
            raise ConfigError("the network's weight should be between 0 and 1")
        self._use(Path(arpa))
        if weight is None:
            odds = np.exp(
                np.concatenate([np.clip(s.backoff - s.network, -300, 300) for s in self._score_file(Path(tune_on))])
            )
            weight = 0.5
            for _ in range(200):
                weight = float(np.mean(weight / (weight + (1 - weight) * odds)))
        self.weight = weight
        return weight

    def _score(self, sentences: list[list[str]], features: Array | None) -> Scores:
        vocabulary, output = self._vocabulary, self._network.output
        if self._backoff is None and output.listed < len(self.words):
            if not self._settings.backoff:
                raise ConfigError(
                    "a short-list model needs a back-off model; give --arpa FILE or --set model.backoff=FILE"
                )
            self._use(Path(self._settings.backoff))
        if (0 if features is None else features.shape[1]) != self._width:
            raise DataError(f"the model needs {self._width} features for each sentence")
        own: dict[str, int] = {}
        tokens = np.array(
            [n for words in sentences for n in [*(own.setdefault(word, len(own)) for word in words), LINE_END]]
        )
        text, places = (
            Text(tokens, np.flatnonzero(tokens == LINE_END), vocabulary.numbers(list(own)), vocabulary.start, features),
            np.arange(len(tokens)),
        )
        inputs = Words(
            text.contexts(places, self._settings.context or 1),
            text.features_at(places),
            np.diff(text.line_ends, prepend=-1),
        )
        words = text.words(places)
        network = output.log_shares(self.weights, *self._network.distinct_states(self.weights, inputs), words)
        missing = np.array([word not in vocabulary.index for word in own] + [False])[tokens]
        if not (backoff := self._backoff):
            return Scores(sentences, network, None, int(missing.sum()))
        text.numbers, text.start = backoff.numbers(list(own)), backoff.start
        contexts, theirs = text.contexts(places, len(backoff.orders) - 1), text.words(places)
        contexts[:, :-1][contexts[:, 1:] == backoff.start] = -1  # An ARPA model's sentences have one start.
        counted = backoff.log_probabilities(contexts, theirs)
        # The network shares out what the back-off model leaves for the words that the network lists, so all sums to 1.
        listed = (words < output.listed) & ~(missing & (theirs != backoff.unknown))
        left = np.log(np.maximum(1 - self._unlisted_mass(contexts), math.exp(IMPOSSIBLE)))
        return Scores(
            sentences,
            np.where(listed, network + left, counted),
            counted,
            int((missing & (theirs == backoff.unknown)).sum()),
        )

    def _score_all(self, sentences: Iterable[tuple[list[str], Array | None]]) -> Iterator[Scores]:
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

    def _features_beside(self, path: Path) -> Array | None:
        return read_features(features_path(path, self._data["features"]), self._width) if self._width else None

    def _score_file(self, path: Path, keep_empty: bool = False) -> Iterator[Scores]:
        features = self._features_beside(path)
        sentences = [tokenise(line) for _, line in read_lines(path, self._data["encoding"])]
        rows = np.cumsum([bool(words) for words in sentences]) - 1
        if not any(sentences):
            raise DataError(f"{path}: no words found; give text with a sentence on each line")
        if features is not None and len(features) != rows[-1] + 1:
            raise DataError(
                f"{path}: {rows[-1] + 1} sentences but {len(features)} rows of features; give one row for each"
            )
        wanted = ((words, row) for words, row in zip(sentences, rows, strict=True) if words or keep_empty)
        return self._score_all((words, None if features is None else features[row]) for words, row in wanted)

    def log_probabilities(self, sentences: Sequence[str], features: Array | None = None) -> list[Array]:
        """For each sentence, the natural logarithm of the probability of each word and of the sentence's end."""
        pairs = zip(map(tokenise, sentences), [None] * len(sentences) if features is None else features, strict=True)
        return [values for scores in self._score_all(pairs) for values in scores.by_sentence(self.weight)]

    def evaluate(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """Perplexity on a text file. Each sentence's end counts as a word, and empty lines are skipped."""
        parts = list(self._score_file(Path(path)))
        words = sum(len(part.network) for part in parts)
        losses = {weight: -sum(part.mixed(weight).sum() for part in parts) / words for weight in (self.weight, 0, 1)}
        result = {"perplexity": math.exp(losses[self.weight]), "loss": float(losses[self.weight]), "words": words}
        result["unknown_words"] = sum(part.unknown for part in parts)
        if self._backoff:
            result |= {
                "network_perplexity": math.exp(losses[1]),
                "backoff_perplexity": math.exp(losses[0]),
                "weight": self.weight,
            }
        return result
