"""Writes a subword model as fastText's .bin file, which fastText and gensim can load."""

import struct
from typing import IO

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.tables import FLOAT_BYTES

MAGIC = 793712314
VERSION = 12
MAX_SETTING = 2**31 - 1

# fastText's codes for a loss and for the two models.
NEGATIVE_SAMPLING = 2
CBOW = 1
SKIP_GRAM = 2

# Settings that the file must have and that we lack, at fastText's defaults.
WORD_NGRAMS = 1
RATE_UPDATE_INTERVAL = 100

NO_LABELS = 0
NOT_PRUNED = -1


class FasttextWriter:
    """`trained_buckets` has the hash bucket of each row of the model's table "ngram"."""

    def __init__(self, model: Embeddings, trained_buckets: Array, out: IO[bytes]) -> None:
        self.words = model.ids
        self.dim = model.dim
        self.tables = model.origin.tables
        self.config = model.origin.config
        self.bucket_count = self.config["model"]["buckets"]
        self.trained_buckets = trained_buckets
        self.out = out

    def write(self) -> None:
        self._write_settings()
        self._write_dictionary()

        # The input matrix has a row for each word, without its n-grams, and then one for each bucket.
        self._start_matrix(len(self.words) + self.bucket_count)
        self._write_word_rows("own")
        self._write_bucket_rows()

        # The output matrix.
        self._start_matrix(len(self.words))
        self._write_word_rows("context")

    def _write_settings(self) -> None:
        model = self.config["model"]
        integers = [
            self.dim,
            model["window"],
            self.config["train"]["epochs"],
            self.config["data"]["min_count"],
            model["negatives"],
            WORD_NGRAMS,
            NEGATIVE_SAMPLING,
            CBOW if model["mode"] == "cbow" else SKIP_GRAM,
            self.bucket_count,
            model["min_n"],
            model["max_n"],
            RATE_UPDATE_INTERVAL,
        ]
        capped = [min(value, MAX_SETTING) for value in integers]
        self.out.write(struct.pack("<14id", MAGIC, VERSION, *capped, model["sample"]))

    def _write_dictionary(self) -> None:
        counts = self.tables.whole("counts")
        size = len(self.words)  # It is written twice: as the number of entries, and as that of words.
        self.out.write(struct.pack("<3i2q", size, size, NO_LABELS, counts.sum(), NOT_PRUNED))
        for word, count in zip(self.words, counts.tolist(), strict=True):
            # One zero byte ends the word. Another, after the count, says that it is no label.
            self.out.write(word.encode(errors="surrogateescape") + struct.pack("<xqx", count))

    def _start_matrix(self, rows: int) -> None:
        self.out.write(struct.pack("<x2q", rows, self.dim))  # The zero byte says that it is not quantised.

    def _write_word_rows(self, table: str) -> None:
        rows = range(len(self.words))
        for part in chunks(len(rows), FLOAT_BYTES * self.dim):
            values = self.tables.take(table, rows[part])
            self.out.write(np.ascontiguousarray(values, "<f4").data)

    def _write_bucket_rows(self) -> None:
        """The file has a row for every bucket. Those that training never used are zeros."""
        for part in chunks(self.bucket_count, FLOAT_BYTES * self.dim):
            values = np.zeros((part.stop - part.start, self.dim), "<f4")
            start, stop = np.searchsorted(self.trained_buckets, [part.start, part.stop])
            if start < stop:
                buckets = self.trained_buckets[start:stop]
                values[buckets - part.start] = self.tables.take("ngram", range(start, stop))
            self.out.write(values.data)
