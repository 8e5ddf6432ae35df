"""Word vectors with character n-grams: a vector for any word, and fastText's model file."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import binary_output
from mpi_ps.data.prepared import join_names
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.model import File
from mpi_ps.results.embeddings.vectors import UnknownId, dots, unit_length
from mpi_ps.results.embeddings.words import WordVectors

MAGIC, VERSION, NEGATIVE_SAMPLING = 793712314, 12, 2


class SubwordVectors(WordVectors):
    """`in` tells whether training saw a word. An n-gram that it never saw is a row of zeros."""

    @property
    def _buckets(self) -> Array:
        return self._tables.whole("buckets") if "buckets" in self._tables else np.empty(0, np.int32)

    def _from_ngrams(self, words: Sequence[str]) -> Array:
        model, names = self.origin.config["model"], join_names(word.replace("\n", " ") for word in words)
        hashed, starts = native.hash_ngrams(names, model["min_n"], model["max_n"], model["buckets"])
        known, sizes = np.isin(hashed, self._buckets), np.diff(starts)
        vectors, owners = np.zeros((len(words), self.dim), np.float32), np.arange(len(words)).repeat(sizes)
        if known.any():
            np.add.at(vectors, owners[known], self._tables.take("ngram", np.searchsorted(self._buckets, hashed[known])))
        return vectors / np.maximum(sizes, 1).astype(np.float32)[:, None]

    def __getitem__(self, name: object) -> Array:
        return super().__getitem__(name) if name in self else self._from_ngrams([self.id_for(name)])[0]

    def require_vector(self, name: object, what: str) -> None:
        if not self[name].any():
            raise UnknownId(f"{str(name)!r} has no {what}, as training saw none of its n-grams")

    def _score_columns(self, columns: Sequence[Sequence[object]]) -> Array:
        ends = []
        for names in columns:
            rows = self.rows_of(names)
            ends.append(np.array(self._rows(np.maximum(rows, 0))))
            ends[-1][rows < 0] = self._from_ngrams([self.id_for(names[i]) for i in np.flatnonzero(rows < 0).tolist()])
        return np.where(ends[0].any(axis=1) & ends[1].any(axis=1), dots(*map(unit_length, ends)), np.nan)

    def export(self, path: File, format: str | None = None) -> list[Path]:
        if format != "fasttext":
            return super().export(path, format)
        with binary_output(Path(path)) as out:
            self._write_model(out)
        return [Path(path)]

    def _write_rows(self, out: IO[bytes], name: str) -> None:
        for part in chunks(len(self), 4 * self.dim):
            out.write(np.ascontiguousarray(self._tables.take(name, range(len(self))[part]), "<f4").data)

    def _write_model(self, out: IO[bytes]) -> None:
        config, counts, words = self.origin.config, self._tables.whole("counts"), len(self)
        model, buckets = config["model"], self._buckets
        settings = [
            self.dim,
            model["window"],
            config["train"]["epochs"],
            config["data"]["min_count"],
            model["negatives"],
            1,
        ]
        settings += [
            NEGATIVE_SAMPLING,
            1 if model["mode"] == "cbow" else 2,
            model["buckets"],
            model["min_n"],
            model["max_n"],
            100,
        ]
        out.write(struct.pack("<14id", MAGIC, VERSION, *(min(value, 2**31 - 1) for value in settings), model["sample"]))
        out.write(struct.pack("<3i2q", words, words, 0, counts.sum(), -1))  # No labels, and nothing pruned.
        for word, count in zip(self.ids, counts.tolist(), strict=True):
            out.write(word.encode(errors="surrogateescape") + struct.pack("<xqx", count))
        out.write(struct.pack("<x2q", words + model["buckets"], self.dim))  # Not quantised.
        self._write_rows(out, "own")
        for part in chunks(model["buckets"], 4 * self.dim):
            values, used = (
                np.zeros((part.stop - part.start, self.dim), "<f4"),
                range(*np.searchsorted(buckets, [part.start, part.stop])),
            )
            if used:
                values[buckets[used.start : used.stop] - part.start] = self._tables.take("ngram", used)
            out.write(values.data)
        out.write(struct.pack("<x2q", words, self.dim))
        self._write_rows(out, "context")
