"""The probabilities of text under a trained network, alone or with a back-off model."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.corpus.arpa import IMPOSSIBLE, Backoff, Mass
from mpi_ps.data.corpus.sentences import Text, Vocabulary, Words, features_path, read_features
from mpi_ps.data.corpus.text_field import sentences_in
from mpi_ps.data.corpus.tokens import END, LINE_END, START
from mpi_ps.data.files.paths import files_of
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.models.contract import Weights
from mpi_ps.models.language.network import LanguageNetwork

WORDS_AT_ONCE = 20_000
EM_STEPS = 200
MAX_LOG_ODDS = 300  # Keeps the odds of one model against the other within a float's range.
MIN_WEIGHT = 1e-300  # Stands in for a weight of 0, which has no logarithm.
NO_WORD = -1  # In a back-off model's numbers.

SentenceInput = tuple[list[str], Array | None]  # A sentence's words, and any features.


def tokenise(line: str) -> list[str]:
    """As in training: only ASCII white space splits, and sentence marks that the text already has are dropped."""
    words = map(bytes.decode, line.encode().split())
    return [word for word in words if word not in (START, END)]


def unigram_losses(counts: Array) -> Array:
    """The loss of each word under the training text's word frequencies. A word that it lacks counts as seen once."""
    counts = np.maximum(counts, 1)
    return np.log(counts.sum() / counts)


@dataclass
class TextScores:
    """The natural logarithm of the probability of each word of some sentences, and of each sentence's end."""

    sentences: list[list[str]]
    words: Array  # In the network's numbers.
    network: Array
    backoff: Array | None
    unknown_words: int  # How many of the words neither model knows.

    def mixed(self, weight: float) -> Array:
        """The two models interpolated. `weight` is the network's share."""
        if self.backoff is None or weight == 1:
            return self.network
        from_network = self.network + math.log(max(weight, MIN_WEIGHT))
        from_backoff = self.backoff + math.log1p(-weight)
        return np.logaddexp(from_network, from_backoff)

    def by_sentence(self, weight: float) -> list[Array]:
        lengths = np.array([len(words) + 1 for words in self.sentences])
        boundaries = starts_of(lengths)[1:-1]
        return np.split(self.mixed(weight), boundaries)


@dataclass
class ScoringOptions:
    """What a run's settings say about the text to score."""

    context: int  # How many words the network is given at once.
    encoding: str
    width: int  # How many features a sentence has.
    suffix: str  # Added to a text's name, it gives the file of its features.
    backoff: str | None  # The path of the back-off model.
    valid: str | None  # The path of the validation text.
    field: str | None = None  # That has the text, in a table.


def _number_words(sentences: list[list[str]]) -> tuple[Array, list[str]]:
    """The sentences end to end, as indexes into a list of their distinct words, and that list."""
    index: dict[str, int] = {}
    tokens = []
    for words in sentences:
        tokens += [index.setdefault(word, len(index)) for word in words]
        tokens.append(LINE_END)
    return np.array(tokens), list(index)


class TextScorer:
    """Scores text with a network. A network with a short list leaves the other words to a back-off model."""

    def __init__(
        self,
        network: LanguageNetwork,
        weights: Weights,
        vocabulary: Vocabulary,
        reading: ScoringOptions,
    ) -> None:
        self.network = network
        self.weights = weights
        self.reading = reading
        self.words = vocabulary.words
        self.weight = 1.0  # The network's share, when it is interpolated.
        self._vocabulary = vocabulary
        self._backoff: Backoff | None = None

    def known_words(self) -> set[str]:
        words = set(self.words)
        if self._backoff is not None:
            words.update(self._backoff.index)
        return words

    def features_beside(self, path: Path) -> Array | None:
        """The features of a file's sentences, if the network takes any."""
        if not self.reading.width:
            return None
        return read_features(features_path(path, self.reading.suffix), self.reading.width)

    # The back-off model

    def interpolate(
        self,
        arpa: str | os.PathLike[str],
        weight: float | None = None,
        tune_on: str | os.PathLike[str] | None = None,
    ) -> float:
        """Mixes in a back-off model. Returns the network's weight, which is fitted if none is given."""
        if weight is None:
            text = tune_on or self.reading.valid
            if not text:
                raise ConfigError("the run has no data.valid to fit the weight on; give --tune TEXT or --weight")
            self._load_backoff(Path(arpa))
            weight = self._fit_weight(Path(text))
        elif 0 <= weight <= 1:
            self._load_backoff(Path(arpa))
        else:
            raise ConfigError("the network's weight should be between 0 and 1")
        self.weight = weight
        return weight

    def _fit_weight(self, path: Path) -> float:
        """The weight under which the text is likeliest, by EM."""
        log_odds = np.concatenate([scores.backoff - scores.network for scores in self.score_file(path)])
        backoff_odds = np.exp(np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        weight = 0.5
        for _ in range(EM_STEPS):
            network_shares = weight / (weight + (1 - weight) * backoff_odds)
            weight = float(np.mean(network_shares))
        return weight

    def _load_backoff(self, arpa: Path) -> None:
        backoff = Backoff(arpa, self.reading.encoding)
        short_list = self.words[: self.network.output.listed]
        listed = [backoff.index.get(word, NO_WORD) for word in short_list]
        is_unlisted = np.ones(len(backoff.index) + 1, bool)  # The last entry is that of NO_WORD.
        is_unlisted[[backoff.start, *listed]] = False
        is_unlisted[backoff.unknown] = self._vocabulary.unknown >= len(short_list)
        self._backoff = backoff
        self._unlisted_mass = Mass(backoff, is_unlisted)

    def _require_backoff_for_short_list(self) -> None:
        has_short_list = self.network.output.listed < len(self.words)
        if not has_short_list or self._backoff is not None:
            return
        if not self.reading.backoff:
            raise ConfigError("a short-list model needs a back-off model; give --arpa FILE or --set model.backoff=FILE")
        self._load_backoff(Path(self.reading.backoff))

    # Scoring

    def evaluate(self, path: str | os.PathLike[str]) -> dict[str, float]:
        """The scores of `mpi-ps eval` on a text."""
        parts = list(self.score_file(Path(path)))
        word_count = sum(len(part.words) for part in parts)

        def mean_loss(weight: float) -> float:
            return float(-sum(part.mixed(weight).sum() for part in parts) / word_count)

        loss = mean_loss(self.weight)
        unigram = unigram_losses(self._vocabulary.counts)
        trivial_loss = sum(unigram[part.words].sum() for part in parts) / word_count
        result = {
            "perplexity": math.exp(loss),
            "loss": loss,
            "words": word_count,
            "unknown_words": sum(part.unknown_words for part in parts),
            "trivial_perplexity": math.exp(trivial_loss),
        }
        if self._backoff is not None:
            result["network_perplexity"] = math.exp(mean_loss(1))
            result["backoff_perplexity"] = math.exp(mean_loss(0))
            result["weight"] = self.weight
        return result

    def score_file(self, path: Path, keep_empty: bool = False) -> Iterator[TextScores]:
        """Scores each line. Empty lines are skipped unless `keep_empty`."""
        files = files_of(str(path))
        features = None
        if self.reading.width:
            features = np.concatenate([self.features_beside(file) for file in files])
        lines: list[list[str]] = []
        for file in files:
            lines += map(tokenise, sentences_in(file, self.reading.encoding, self.reading.field))

        sentence_count = sum(map(bool, lines))
        if not sentence_count:
            raise DataError(f"{path}: no words found; give text with a sentence on each line")
        if features is not None and len(features) != sentence_count:
            raise DataError(
                f"{path}: {sentence_count} sentences but {len(features)} rows of features; give one row for each"
            )
        return self.score_all(_with_features(lines, features, keep_empty))

    def score_all(self, sentences: Iterable[SentenceInput]) -> Iterator[TextScores]:
        """Scores the sentences in order, many at a time."""
        batch = []
        word_count = 0
        for sentence in sentences:
            batch.append(sentence)
            words, _ = sentence
            word_count += len(words) + 1
            if word_count >= WORDS_AT_ONCE:
                yield self._score_batch(batch)
                batch = []
                word_count = 0
        if batch:
            yield self._score_batch(batch)

    def _score_batch(self, batch: list[SentenceInput]) -> TextScores:
        sentences = [words for words, _ in batch]
        feature_rows = [row for _, row in batch]
        features = None if feature_rows[0] is None else np.array(feature_rows, np.float32)
        self._require_backoff_for_short_list()
        width = 0 if features is None else features.shape[1]
        if width != self.reading.width:
            raise DataError(f"the model needs {self.reading.width} features for each sentence")

        vocabulary = self._vocabulary
        tokens, distinct_words = _number_words(sentences)
        line_ends = np.flatnonzero(tokens == LINE_END)
        text = Text(tokens, line_ends, vocabulary.numbers(distinct_words), vocabulary.start, features)
        words, network_scores = self._score_with_network(text)
        # LINE_END indexes the last entry, and the end of a sentence is never unknown.
        is_distinct_unknown = np.array([word not in vocabulary.index for word in distinct_words] + [False])
        unknown_to_network = is_distinct_unknown[tokens]
        backoff = self._backoff
        if backoff is None:
            return TextScores(sentences, words, network_scores, None, int(unknown_to_network.sum()))

        backoff_contexts, backoff_words = _backoff_ngrams(backoff, text, distinct_words)
        backoff_scores = backoff.log_probabilities(backoff_contexts, backoff_words)
        unknown_to_both = unknown_to_network & (backoff_words == backoff.unknown)
        known_only_to_backoff = unknown_to_network & ~unknown_to_both
        is_listed = (words < self.network.output.listed) & ~known_only_to_backoff
        # The network shares out what the back-off model gives the words of the short list, so all sums to 1.
        listed_mass = np.maximum(1 - self._unlisted_mass(backoff_contexts), math.exp(IMPOSSIBLE))
        network_scores = np.where(is_listed, network_scores + np.log(listed_mass), backoff_scores)
        return TextScores(sentences, words, network_scores, backoff_scores, int(unknown_to_both.sum()))

    def _score_with_network(self, text: Text) -> tuple[Array, Array]:
        """Each word in the network's numbers, and the logarithm of its share of the short list's probability."""
        places = np.arange(len(text.tokens))
        contexts = text.contexts(places, self.reading.context)
        sentence_lengths = np.diff(text.line_ends, prepend=-1)
        inputs = Words(contexts, text.features_at(places), sentence_lengths)
        words = text.words(places)
        states, state_of_word = self.network.distinct_states(self.weights, inputs)
        return words, self.network.output.log_shares(self.weights, states, state_of_word, words)


def _backoff_ngrams(backoff: Backoff, text: Text, distinct_words: list[str]) -> tuple[Array, Array]:
    """The context of each word, and the word, in the back-off model's numbers."""
    text = replace(text, numbers=backoff.numbers(distinct_words), start=backoff.start)
    places = np.arange(len(text.tokens))
    contexts = text.contexts(places, len(backoff.orders) - 1)
    # Contexts are padded with starts, but a sentence of an ARPA model has only one.
    is_before_start = contexts[:, 1:] == backoff.start
    contexts[:, :-1][is_before_start] = NO_WORD
    return contexts, text.words(places)


def _with_features(lines: list[list[str]], features: Array | None, keep_empty: bool) -> Iterator[SentenceInput]:
    """An empty line has no row of features, and takes that of the sentence before it."""
    row = -1
    for words in lines:
        if words:
            row += 1
        if words or keep_empty:
            yield words, None if features is None else features[row]
