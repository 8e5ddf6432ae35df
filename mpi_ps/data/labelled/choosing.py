"""Chooses the words, labels and buckets that get rows, from the training texts and any earlier model."""

import logging
from dataclasses import replace

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.corpus.tokens import END
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import folded, name_spans, places_among, shown
from mpi_ps.data.labelled.reader import label_name
from mpi_ps.data.labelled.settings import LabelledSettings
from mpi_ps.data.labelled.texts import LabelledTexts, are_labels
from mpi_ps.data.labelled.vocabulary import NgramHashing, TextVocabulary
from mpi_ps.data.prepared import Prepared, join_names
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MOST_LABELS = 100_000
SCANNED_TOKENS = 2_000_000  # A smaller corpus leaves most buckets unused, and it pays to find out which.


def _with_new(known: Array, names: Array, spans: Array) -> Array:
    candidates = native.join_spans(names, spans)[0]
    return np.append(known, native.join_spans(names, spans[places_among(known, candidates) < 0])[0])


def _warn_of_like_labels(vocabulary: TextVocabulary, place: str) -> None:
    """They stay apart, as in fastText: among tags, IT and it may both be meant."""
    spellings: dict[str, str] = {}
    for label in map(label_name, vocabulary.label_words):
        if (first := spellings.setdefault(folded(label), label)) != label:
            log.warning(
                f"{place}: the labels {shown(first)} and {shown(label)} differ only in letter case or in the form "
                "of a letter, and are trained as two; if they are one, write them alike"
            )
            return


def choose_vocabulary(
    corpus: Prepared, settings: LabelledSettings, hashing: NgramHashing, earlier: TextVocabulary | None
) -> TextVocabulary:
    """What an earlier model has comes first. The rest is in the corpus's order, commonest first."""
    names = corpus["ids"]
    spans = name_spans(names)
    is_label = are_labels(names, spans)
    word_spans = spans[~is_label & (corpus["counts"] >= settings.min_count)][: settings.max_vocabulary]
    words = _with_new(earlier.words if earlier else join_names([END]), names, word_spans)
    labels = _with_new(earlier.labels if earlier else join_names([]), names, spans[is_label])
    vocabulary = TextVocabulary(hashing, words, labels, np.arange(hashing.buckets, dtype=np.int32))
    count = len(vocabulary.label_words)
    if not 2 - settings.allow_unlabelled <= count <= MOST_LABELS:
        raise DataError(
            f"{named(settings.path)}: {count:,} distinct labels, and a classifier takes from 2 to {MOST_LABELS:,}; "
            "check data.label"
        )
    _warn_of_like_labels(vocabulary, named(settings.path))
    if corpus.facts["tokens"] > SCANNED_TOKENS:
        return vocabulary
    is_used = LabelledTexts(corpus, vocabulary).used_rows()[vocabulary.word_count :]
    if earlier:
        is_used[earlier.used_buckets] = True
    return replace(vocabulary, used_buckets=np.flatnonzero(is_used).astype(np.int32))


def label_counts(corpus: Prepared, vocabulary: TextVocabulary) -> Array:
    return np.append(corpus["counts"], 0)[places_among(corpus["ids"], vocabulary.labels)]


def rows_in(earlier: TextVocabulary, vocabulary: TextVocabulary) -> Array:
    """For each row of a table, its place in the earlier one, or -1."""
    return np.append(places_among(earlier.words, vocabulary.words), earlier.bucket_rows[vocabulary.used_buckets])
