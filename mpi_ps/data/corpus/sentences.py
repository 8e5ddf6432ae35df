"""Text as a language model's examples: n-grams or whole sentences, from several corpora at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, runs_from, starts_of
from mpi_ps.base.compression import plain_name
from mpi_ps.data.batches import Batch, Dataset, shuffled
from mpi_ps.data.corpus.tokens import END, LINE_END, UNKNOWN
from mpi_ps.data.files.dialect import DelimitedSettings, Dialect
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import finite_numbers, first_true
from mpi_ps.data.files.text import opening
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError

MAX_STRETCH = 256  # Tokens in one example of a recurrent model; a longer line becomes several.


class Vocabulary:
    """The words that can be predicted, commonest first. A sentence's start is only an input, and comes last."""

    def __init__(self, words: list[str], counts: Array) -> None:
        self.words, self.counts = words, counts
        self.index = {word: i for i, word in enumerate(words)}
        self.end, self.unknown, self.start = self.index[END], self.index[UNKNOWN], len(words)

    def numbers(self, words: list[str]) -> Array:
        """With the end of a sentence last, which is where LINE_END points."""
        return np.array([*(self.index.get(word, self.unknown) for word in words), self.end])


@dataclass
class Text:
    tokens: Array
    line_ends: Array
    numbers: Array  # From the text's own numbering to a model's.
    start: int  # The model's number for the start of a sentence.
    features: Array | None = None  # A row for each line.

    def words(self, places: Array) -> Array:
        return self.numbers[self.tokens[places]]

    def contexts(self, places: Array, size: int) -> Array:
        """The words before each place, oldest first, padded with starts."""
        before = self.tokens[np.maximum(places[:, None] - np.arange(1, size + 1), -1)]  # The last token is a line end.
        return np.where(np.logical_or.accumulate(before == LINE_END, axis=1), self.start, self.numbers[before])[:, ::-1]

    def features_at(self, places: Array) -> Array:
        if self.features is None:
            return np.empty((len(places), 0), np.float32)
        return self.features[np.searchsorted(self.line_ends, places)]


@dataclass
class Words:
    """A batch's inputs, a row for each word to predict. Sentences lie end to end."""

    contexts: Array
    features: Array
    lengths: Array


class Corpora(Dataset):
    def __init__(self, texts: list[Text], shares: list[float], context: int | None) -> None:
        """An example is a word with `context` words before it or, if that is None, a sentence."""
        self.texts, self.context, self.uneven = texts, context, context is None
        self.bounds = [None if context else _stretches(text) for text in texts]
        self.sizes = [
            len(text.tokens) if bounds is None else len(bounds) - 1
            for text, bounds in zip(texts, self.bounds, strict=True)
        ]
        self.drawn = [max(1, round(share * size)) for share, size in zip(shares, self.sizes, strict=True)]
        self.words_per_epoch = sum(
            len(text.tokens) * n / size for text, n, size in zip(texts, self.drawn, self.sizes, strict=True)
        )
        self.mapped_bytes = sum(text.tokens.nbytes for text in texts)
        self.evaluation_batch = 1024 if context else 64

    def __len__(self) -> int:
        return sum(self.sizes)

    @property
    def epoch_size(self) -> int:
        return sum(self.drawn)

    def in_epoch(self, places: Array, seed: int, epoch: int) -> Array:
        """Each epoch draws a fresh share of each corpus."""
        draws, firsts = shuffled(self.epoch_size, places, seed, "order", epoch), starts_of(np.array(self.drawn))
        corpus = np.searchsorted(firsts, draws, side="right") - 1
        for i, size in enumerate(self.sizes):
            own = (draws[corpus == i] - firsts[i]) % size
            draws[corpus == i] = sum(self.sizes[:i]) + shuffled(size, own, seed, "share", epoch, i)
        return draws

    def sizes_of(self, examples: Array) -> Array:
        sizes, first = np.ones(len(examples), np.int64), 0
        for bounds, size in zip(self.bounds, self.sizes, strict=True):
            own = (examples >= first) & (examples < first + size)
            if bounds is not None:
                sizes[own] = bounds[examples[own] - first + 1] - bounds[examples[own] - first]
            first += size
        return sizes

    def take(self, examples: Array) -> Batch:
        parts, first = [], 0
        for text, bounds, size in zip(self.texts, self.bounds, self.sizes, strict=True):
            places = examples[(examples >= first) & (examples < first + size)] - first
            lengths, first = np.ones(len(places), np.int64), first + size
            if bounds is not None:
                lengths = bounds[places + 1] - bounds[places]
                places = runs_from(bounds[places], lengths)
            parts.append(
                (text.contexts(places, self.context or 1), text.features_at(places), lengths, text.words(places))
            )
        contexts, features, lengths, words = map(np.concatenate, zip(*parts, strict=True))
        return Batch(Words(contexts, features, lengths), words, examples, len(words))


def _stretches(text: Text) -> Array:
    bounds = np.concatenate([[0], text.line_ends + 1])
    cuts = [np.arange(bounds[i], bounds[i + 1], MAX_STRETCH) for i in np.flatnonzero(np.diff(bounds) > MAX_STRETCH)]
    return np.unique(np.concatenate([bounds, *cuts]))


def features_path(text: Path, suffix: str) -> Path:
    return text.with_name(plain_name(text).name + suffix)


def read_features(path: Path, width: int | None = None) -> Array:
    """Rows of numbers, one for each sentence."""
    parts = []
    for rows in filter(len, Dialect.of(opening(path, "utf-8"), DelimitedSettings()).rows(FileRange(path))):
        width = width or int(rows.counts[0])
        if (bad := first_true(rows.counts != width)) is not None:
            raise rows.error(bad, f"{rows.counts[bad]} features where {width} are expected; correct the row")
        parts.append(finite_numbers(rows, *rows.fields_from(0)).astype(np.float32).reshape(-1, width))
    if not parts:
        raise DataError(f"{path}: no features found; give a row of numbers for each sentence")
    return np.concatenate(parts)


def prepare_features(paths: list[Path], staging: Staging) -> dict[str, Any]:
    def write() -> int:
        writer, width = staging.writer("features", np.float32), None
        for path in paths:
            writer.append(rows := read_features(path, width))
            width = rows.shape[1]
        staging.contribute("features", writer.stored)
        return writer.rows

    return {"lines": staging.ranks.on_root(write)}
