"""The rows of a text classifier's table: one for each word, and then those of the n-grams' buckets."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.bags import Bags
from mpi_ps.data.corpus.tokens import END
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import name_spans, split_rows
from mpi_ps.data.prepared import join_names, split_names
from mpi_ps.kernels import native

UNKNOWN_WORD = -1
FIRST_LABEL = -2  # Among the rows of tokens, label i stands as FIRST_LABEL - i.


@dataclass(frozen=True)
class NgramHashing:
    min_n: int
    max_n: int  # 0 for no n-grams of characters.
    word_ngrams: int
    buckets: int


@dataclass
class TextVocabulary:
    hashing: NgramHashing
    words: Array  # Joined names.
    labels: Array  # Joined names, with their prefix.
    used_buckets: Array  # Those that have a row, in rising order.

    @cached_property
    def word_count(self) -> int:
        return int(np.count_nonzero(self.words == ord("\n")))

    @cached_property
    def label_words(self) -> list[str]:
        return split_names(self.labels)

    @property
    def row_count(self) -> int:
        return self.word_count + len(self.used_buckets)

    @cached_property
    def bucket_rows(self) -> Array:
        rows = np.full(self.hashing.buckets, -1, np.int32)
        rows[self.used_buckets] = np.arange(self.word_count, self.row_count)
        return rows

    @cached_property
    def _names(self) -> native.NameTable:
        table = native.NameTable()
        for names in (self.words, self.labels):
            table.number(names, name_spans(names), True)
        return table

    @cached_property
    def _end_row(self) -> int:
        end = join_names([END])
        return int(self.rows_of(end, name_spans(end))[0])

    def rows_of(self, text: Array, spans: Array) -> Array:
        numbers = self._names.number(text, spans, False)
        return np.where(numbers < self.word_count, numbers, FIRST_LABEL + self.word_count - numbers)

    def entries(self, text: Array, spans: Array, token_rows: Array, bounds: Array) -> tuple[Array, Array, Array]:
        """The offsets, rows and weights of the texts that have these tokens. See `text_bags`."""
        hashing = self.hashing
        sizes = hashing.min_n, hashing.max_n, hashing.word_ngrams
        return native.text_bags(text, spans, token_rows, bounds, self._end_row, *sizes, self.bucket_rows)

    def bags_in_whole_table(self, lines: bytes) -> Bags:
        """For a table that is at hand, so that `rows` is empty and `places` are the table's own rows."""
        tokens = split_rows(FileRange(Path()), 1, lines)
        bounds = np.append(0, np.searchsorted(tokens.spans[:, 0], np.flatnonzero(tokens.text == ord("\n"))))
        token_rows = self.rows_of(tokens.text, tokens.spans)
        offsets, rows, weights = self.entries(tokens.text, tokens.spans, token_rows, bounds)
        return Bags(rows[:0], offsets, rows, np.zeros(len(rows), np.uint16), weights)
