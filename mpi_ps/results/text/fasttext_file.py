"""A text classifier as fastText's .bin file, in both directions."""

import mmap
import struct
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.corpus.rules import AS_WRITTEN
from mpi_ps.data.files.paths import require_file
from mpi_ps.data.labelled.vocabulary import NgramHashing, TextVocabulary
from mpi_ps.data.prepared import split_names
from mpi_ps.errors import DataError
from mpi_ps.models.layers import sigmoid
from mpi_ps.models.text_classifier import LABEL_BIAS, LABEL_ROWS, TEXT_ROWS
from mpi_ps.results import fasttext_format as fasttext
from mpi_ps.results.text.classifier import ChanceRule, TextClassifier, sigmoids, softmax

WITHOUT_SUBWORDS = 11  # The classifiers of this version have no n-grams of characters, whatever they say.
MOST_NGRAM = 1000


def _with_ones(read: Callable[[range], Array], rows: range) -> Array:
    return np.column_stack([read(rows), np.ones(len(rows), np.float32)])


def write_classifier(model: TextClassifier, label_counts: Array, out: IO[bytes]) -> None:
    """fastText has no bias. Every row gets a last value of 1, which any mean keeps, and the bias is its weight."""
    vocabulary = model.vocabulary
    hashing = vocabulary.hashing
    table = model.weights[TEXT_ROWS]
    words = vocabulary.word_count
    dim = table.shape[1] + 1
    settings = fasttext.FasttextSettings(
        dim=dim,
        window=5,  # This, and the next three, only matter in training.
        epochs=1,
        min_count=1,
        negatives=5,
        word_ngrams=hashing.word_ngrams,
        loss=fasttext.ONE_VERSUS_ALL if model.to_chances is sigmoids else fasttext.SOFTMAX,
        model=fasttext.SUPERVISED,
        buckets=hashing.buckets,
        min_n=hashing.min_n,
        max_n=hashing.max_n,
    )
    settings.write(out)
    names = split_names(vocabulary.words) + vocabulary.label_words
    counts = np.append(np.ones(words, np.int64), label_counts.clip(1))
    fasttext.write_dictionary(out, names, counts, len(label_counts))

    fasttext.start_matrix(out, words + hashing.buckets, dim)
    fasttext.write_rows(out, words, dim, partial(_with_ones, partial(table.take, axis=0)))
    buckets = fasttext.all_buckets(dim - 1, vocabulary.used_buckets, partial(table[words:].take, axis=0))
    fasttext.write_rows(out, hashing.buckets, dim, partial(_with_ones, buckets))

    label_rows = np.column_stack([model.weights[LABEL_ROWS], model.weights[LABEL_BIAS]])
    fasttext.start_matrix(out, len(label_rows), dim)
    fasttext.write_rows(out, len(label_rows), dim, partial(label_rows.take, axis=0))


class LabelTree:
    """The Huffman tree of a hierarchical softmax. Each inner node has a logit, for taking its second child."""

    def __init__(self, counts: list[int]) -> None:
        """The counts fall. Of a label and an inner node that are equally rare, the node is taken first."""
        self.labels = len(counts)
        self.children: list[list[int]] = []
        sizes = list(counts)
        label = self.labels - 1
        node = self.labels
        for _ in range(self.labels - 1):
            pair = []
            for _ in range(2):
                if label >= 0 and (node == len(sizes) or sizes[label] < sizes[node]):
                    pair.append(label)
                    label -= 1
                else:
                    pair.append(node)
                    node += 1
            self.children.append(pair)
            sizes.append(sizes[pair[0]] + sizes[pair[1]])

    def __call__(self, logits: Array) -> Array:
        to_second = sigmoid(np.ascontiguousarray(logits.T))
        chances = np.ones((2 * self.labels - 1, len(logits)), np.float32)
        for inner in reversed(range(len(self.children))):
            first, second = self.children[inner]
            chances[second] = chances[self.labels + inner] * to_second[inner]
            chances[first] = chances[self.labels + inner] - chances[second]
        return np.ascontiguousarray(chances[: self.labels].T)


class _FasttextFile:
    """The file stays mapped, so the ranks of a node share one copy of the table."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            self.data = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self.at = 0

    def _unpack(self, layout: struct.Struct) -> tuple[int, ...]:
        self.at += layout.size
        return layout.unpack_from(self.data, self.at - layout.size)

    def _settings(self) -> fasttext.FasttextSettings:
        magic, version, *values = self._unpack(fasttext.SETTINGS)
        if magic != fasttext.MAGIC or version > fasttext.VERSION:
            raise ValueError("it does not start like one")
        settings = fasttext.FasttextSettings(*values)
        if settings.model != fasttext.SUPERVISED:
            raise DataError(
                f"{self.path}: this model has word vectors and no labels; give one from fasttext supervised"
            )
        if version == WITHOUT_SUBWORDS:
            settings.max_n = 0
        settings.word_ngrams = max(1, settings.word_ngrams)
        has_ngrams = settings.max_n > 0 or settings.word_ngrams > 1
        lengths = (settings.min_n, settings.max_n, settings.word_ngrams)
        if settings.buckets < has_ngrams or not 0 <= min(lengths) <= max(lengths) <= MOST_NGRAM:
            raise ValueError("its settings cannot be")
        return settings

    def _entries(self, count: int) -> tuple[Array, list[int]]:
        """Their joined names, and their counts."""
        names = []
        counts = []
        for _ in range(count):
            end = self.data.find(b"\0", self.at)
            if end < 0:
                raise ValueError("it ends in its dictionary")
            names.append(self.data[self.at : end] + b"\n")
            self.at = end
            counts.append(self._unpack(fasttext.ENTRY_END)[0])
        joined = b"".join(names)
        if not len(set(names)) == joined.count(b"\n") == count:
            raise ValueError("its dictionary has a faulty entry")
        return np.frombuffer(joined, np.uint8), counts

    def _refuse_quantised(self) -> None:
        raise DataError(
            f"{self.path}: this model is quantised, as an .ftz file is; give the .bin that it was made from"
        )

    def _matrix(self, rows: int, dim: int, may_be_quantised: bool) -> Array:
        is_quantised, *shape = self._unpack(fasttext.MATRIX)
        if is_quantised and may_be_quantised:
            self._refuse_quantised()
        if shape != [rows, dim] or min(shape) < 1:
            raise ValueError("a matrix has another shape than its settings say")
        values = np.frombuffer(self.data, "<f4", rows * dim, self.at).reshape(rows, dim)
        self.at += values.nbytes
        return values

    def read(self) -> TextClassifier:
        settings = self._settings()
        _, word_count, label_count, _, pruned = self._unpack(fasttext.DICTIONARY)
        if pruned != fasttext.NOT_PRUNED:
            self._refuse_quantised()
        words, _ = self._entries(word_count)
        labels, label_counts = self._entries(label_count)
        table = self._matrix(word_count + settings.buckets, settings.dim, may_be_quantised=True)
        label_rows = self._matrix(label_count, settings.dim, may_be_quantised=False).copy()
        hashing = NgramHashing(settings.min_n, settings.max_n, settings.word_ngrams, settings.buckets)
        vocabulary = TextVocabulary(hashing, words, labels, np.arange(settings.buckets, dtype=np.int32))
        rule: ChanceRule = softmax if settings.loss == fasttext.SOFTMAX else sigmoids
        if settings.loss == fasttext.HIERARCHICAL_SOFTMAX:
            rule = LabelTree(label_counts)
        weights = {TEXT_ROWS: table, LABEL_ROWS: label_rows, LABEL_BIAS: np.zeros(label_count, np.float32)}
        return TextClassifier(vocabulary, weights, rule, AS_WRITTEN)


def read_classifier(path: Path) -> TextClassifier:
    require_file(path)
    try:
        return _FasttextFile(path).read()
    except (ValueError, struct.error) as error:
        raise DataError(
            f"{path}: not a whole .bin file of fastText ({error}); copy it again, or give a run folder"
        ) from None
