"""Word vectors with character n-grams, which give a vector for any word."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, unit_length
from mpi_ps.base.files import binary_output
from mpi_ps.data.prepared import join_names
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.fasttext_file import write_subwords
from mpi_ps.results.embeddings.model import File
from mpi_ps.results.embeddings.search import NO_ROW
from mpi_ps.results.embeddings.vectors import UnknownId, dots
from mpi_ps.results.embeddings.words import WordVectors


class SubwordVectors(WordVectors):
    """`in` tells whether training saw a word. Any other word's vector is the mean of those of its n-grams."""

    def __getitem__(self, name: object) -> Array:
        if name in self:
            return super().__getitem__(name)
        return self._from_ngrams([self.id_for(name)])[0]

    def require_vector(self, name: object, what: str) -> None:
        if not self[name].any():
            raise UnknownId(f"{str(name)!r} has no {what}, as training saw none of its n-grams")

    def export(self, path: File, format: str | None = None) -> list[Path]:
        if format != "fasttext":
            return super().export(path, format)
        with binary_output(Path(path)) as out:
            write_subwords(self, self._trained_buckets, out)
        return [Path(path)]

    @property
    def _trained_buckets(self) -> Array:
        """The hash bucket of each row of the table "ngram", in order. Only buckets that training used have a row."""
        if "buckets" in self._tables:
            return self._tables.whole("buckets")
        return np.empty(0, np.int32)

    def _from_ngrams(self, words: Sequence[str]) -> Array:
        """The mean of each word's n-grams. One that training never saw counts as zeros."""
        settings = self.origin.config["model"]
        joined = join_names(word.replace("\n", " ") for word in words)  # A line end would split the word.
        buckets, starts = native.hash_ngrams(joined, settings["min_n"], settings["max_n"], settings["buckets"])
        ngram_counts = np.diff(starts)
        word_of_ngram = np.arange(len(words)).repeat(ngram_counts)

        sums = np.zeros((len(words), self.dim), np.float32)
        trained = np.isin(buckets, self._trained_buckets)
        if trained.any():
            rows = np.searchsorted(self._trained_buckets, buckets[trained])
            np.add.at(sums, word_of_ngram[trained], self._tables.take("ngram", rows))
        divisors = np.maximum(ngram_counts, 1).astype(np.float32)
        return sums / divisors[:, None]

    def _vectors_of(self, names: Sequence[object]) -> Array:
        rows = self.rows_of(names)
        unseen = np.flatnonzero(rows == NO_ROW)
        vectors = np.array(self._take(np.maximum(rows, 0)))  # Row 0 stands in for the unseen words.
        vectors[unseen] = self._from_ngrams([self.id_for(names[i]) for i in unseen.tolist()])
        return vectors

    def _score_columns(self, columns: Sequence[Sequence[object]]) -> Array:
        first, second = map(self._vectors_of, columns)
        cosines = dots(unit_length(first), unit_length(second))
        both_have_vectors = first.any(axis=1) & second.any(axis=1)
        return np.where(both_have_vectors, cosines, np.nan)
