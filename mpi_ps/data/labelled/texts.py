"""Prepared texts as batches. They are a corpus whose labels are words, so one preparation serves any n-grams."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks, starts_of
from mpi_ps.data.bags import Bags, distinct_rows
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.data.corpus.tokens import write_tokens
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.parquet import is_frame, saved_frame
from mpi_ps.data.files.paths import Patterns, files_of
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.labelled.reader import PREFIX, LabelledReader
from mpi_ps.data.labelled.settings import NOT_READING, LabelledSettings
from mpi_ps.data.labelled.vocabulary import FIRST_LABEL, TextVocabulary
from mpi_ps.data.prepared import Prepared, write_prepared
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

KIND = "texts"
COLUMNS = "roles"  # A fact: the columns that a table was read by.


def _prepare(
    paths: list[Path], settings: LabelledSettings, trained: Mapping[str, Any], staging: Staging
) -> dict[str, Any]:
    reader = staging.ranks.on_root(lambda: LabelledReader(paths, settings, trained=trained))
    log.info(summary(paths, reader.notes()))
    return write_tokens(reader, paths, staging) | {COLUMNS: reader.keys(), "rules": settings.rules.changed}


def load_texts(
    patterns: Patterns, settings: LabelledSettings, inputs: Inputs, trained: Mapping[str, Any] | None = None
) -> Prepared:
    options = [settings.deciding(*NOT_READING, "id"), trained]

    def locate() -> Recipe:
        paths = files_of(patterns)
        return Recipe(paths, options, partial(_prepare, paths, settings, trained or {}), settings.memory)

    texts = inputs.prepared(KIND, [patterns, options], locate)
    if texts.facts["rules"] != settings.rules.changed:
        keys = ", ".join(f"data.{key}" for key in texts.facts["rules"] | settings.rules.changed)
        raise ConfigError(f"{texts.folder} was prepared with other values of {keys}; prepare it again")
    return texts


def _write_objects(data: Any, settings: LabelledSettings, staging: Staging) -> dict[str, Any]:
    import pyarrow as pa

    if isinstance(data, tuple):
        texts, labels = map(list, data)
        if len(texts) != len(labels):
            raise DataError(f"there are {len(texts):,} texts and {len(labels):,} labels; give each text its own")
        lists = [own if isinstance(own, Iterable) and not isinstance(own, str) else [own] for own in labels]
        data = pa.table({"text": texts, "label": [list(map(str, own)) for own in lists]})
    if not is_frame(data):
        raise DataError("give a pandas or Arrow table, or a pair of the texts and their labels")
    with saved_frame(data, staging.spill) as path:
        return _prepare([path], settings, {}, staging)


def store_texts(data: Any, settings: LabelledSettings, folder: Path) -> None:
    write_prepared(folder, KIND, partial(_write_objects, data, settings))


def are_labels(names: Array, spans: Array) -> Array:
    found = spans[:, 1] - spans[:, 0] >= len(PREFIX)
    for place, byte in enumerate(PREFIX.encode()):
        found[found] = names[spans[found, 0] + place] == byte
    return found


@dataclass
class LabelLists:
    """Text i has the labels[offsets[i] : offsets[i + 1]], and perhaps others that the model lacks."""

    offsets: Array
    labels: Array
    total: int  # With those others.

    @cached_property
    def texts(self) -> Array:
        """That of each label."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class LabelledTexts(Dataset):
    evaluation_batch = 1024

    def __init__(self, corpus: Prepared, vocabulary: TextVocabulary) -> None:
        self.vocabulary = vocabulary
        self.fingerprint = corpus.fingerprint
        self.tokens = corpus["tokens"]
        self.line_ends = corpus["line_ends"]
        self.names = corpus["ids"]
        self.mapped_bytes = self.tokens.nbytes + self.line_ends.nbytes + self.names.nbytes
        self.spans = name_spans(self.names)
        self.label_count = len(vocabulary.label_words)
        self.token_rows = vocabulary.rows_of(self.names, self.spans)
        is_new_label = are_labels(self.names, self.spans) & (self.token_rows > FIRST_LABEL)
        self.token_rows[is_new_label] = FIRST_LABEL - self.label_count - np.arange(is_new_label.sum())
        self.unknown_labels = int(corpus["counts"][is_new_label].sum())

    def __len__(self) -> int:
        return len(self.line_ends)

    def _tokens(self, examples: Array) -> tuple[Array, Array]:
        starts = np.where(examples > 0, self.line_ends[examples - 1] + 1, 0)
        bounds = starts_of(self.line_ends[examples] - starts)
        return native.gather_runs(self.tokens, starts, bounds), bounds

    def _labels(self, token_rows: Array, bounds: Array) -> LabelLists:
        """A label that a text repeats counts once."""
        places = np.flatnonzero(token_rows <= FIRST_LABEL)
        pairs = np.unique((np.searchsorted(bounds, places, "right") - 1) << 32 | FIRST_LABEL - token_rows[places])
        texts, labels = np.divmod(pairs, 1 << 32)
        known = labels < self.label_count
        offsets = np.searchsorted(texts[known], np.arange(len(bounds)))
        return LabelLists(offsets, labels[known].astype(np.int32), len(pairs))

    def labels(self, examples: Array) -> LabelLists:
        tokens, bounds = self._tokens(examples)
        return self._labels(self.token_rows[tokens], bounds)

    def entries(self, examples: Array) -> tuple[Array, Array, Array, LabelLists]:
        """The offsets, rows and weights of some texts, and their labels."""
        tokens, bounds = self._tokens(examples)
        token_rows = self.token_rows[tokens]
        found = self.vocabulary.entries(self.names, self.spans.take(tokens, axis=0), token_rows, bounds)
        return *found, self._labels(token_rows, bounds)

    def take(self, examples: Array) -> Batch:
        offsets, rows, weights, labels = self.entries(examples)
        distinct, places = distinct_rows(rows)
        bags = Bags(distinct, offsets, places, np.zeros(len(rows), np.uint16), weights)
        return Batch(bags, labels, examples, len(examples))

    def used_rows(self) -> Array:
        """Whether any text has each row of the table."""
        used = np.zeros(self.vocabulary.row_count, bool)
        for part in chunks(len(self), 256 * len(self.tokens) // len(self)):
            _, rows, _, _ = self.entries(np.arange(part.start, part.stop))
            used[rows] = True
        return used
