"""Back-off n-gram models in ARPA form. The short list needs sums over a context's listed words, which the
libraries for this format do not offer, so the n-grams are kept here in sorted arrays."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.corpus.tokens import END, START, UNKNOWN
from mpi_ps.data.files.rows import Rows, first_true, split_rows
from mpi_ps.data.files.text import read_chunks
from mpi_ps.data.prepared import split_names
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MAX_ORDER = 16
IMPOSSIBLE = -100 * math.log(10)  # For a word that a model without <unk> does not have.


@dataclass
class _NgramOrder:
    keys: Array  # Sorted: (the number of the n-gram's context among the n-grams one shorter) * vocabulary + word.
    words: Array
    log_probabilities: Array
    backoffs: Array


def _entries(rows: Rows, order: int, names: "native.NameTable") -> tuple[Array, Array, Array, Array]:
    if (bad := first_true((rows.counts <= order) | (rows.counts > order + 2))) is not None:
        raise rows.error(
            bad, f"expected a log probability, {order} words and perhaps a back-off weight; correct the line"
        )
    spans = rows.columns(range(1, order + 1))
    words = names.number(rows.text, spans, order == 1).reshape(-1, order)
    values, weighted = np.zeros((2, len(rows))), rows.counts > order + 1
    values[0], values[1, weighted] = rows.numbers(rows.column(0)), rows.numbers(rows[weighted].column(order + 1))
    if (bad := first_true(~(values.max(axis=0) < np.inf) | (words.min(axis=1) < 0))) is not None:
        raise rows.error(bad, "a value is not a number, or a word is not among the 1-grams; correct the line")
    natural = np.maximum(values * math.log(10), IMPOSSIBLE).astype(np.float32)
    return words, natural[0], natural[1], rows.lines.copy()


class Backoff:
    """Logarithms are natural. Contexts are rows of word numbers, oldest first; -1 is no word."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        names, declared, sections = native.NameTable(), dict[int, int](), dict[int, list[tuple[Array, ...]]]()
        section = ""
        for line, chunk in read_chunks(path, encoding):
            rows = split_rows(path, line, chunk)
            if line == 1 and len(rows) and (form := rows.strings(0)[0]) in ("iARPA", "qARPA"):
                raise rows.error(
                    0,
                    f"{form} is IRSTLM's own form, with other numbers; convert it with compile-lm --text=yes",
                )
            marks = np.flatnonzero(rows.text[rows.column(0)[:, 0]] == ord("\\")).tolist()
            for start, stop in zip([-1, *marks], [*marks, len(rows)], strict=True):
                mark, body = " ".join(rows.strings(start)).lower() if start >= 0 else section, rows[start + 1 : stop]
                section = (
                    mark.split()[0] if section and mark else mark * (mark == "\\data\\")
                )  # Any text may precede it.
                if section == "\\data\\":
                    text = " ".join(" ".join(body.strings(i)) for i in range(min(len(body), 100)))
                    declared |= {
                        int(n): int(count) for n, count in re.findall(r"(?i)ngram (\d{1,2}) ?= ?(\d{1,18})", text)
                    }
                elif found := re.fullmatch(r"\\([1-9]\d?)-grams:", section):
                    sections.setdefault(int(found[1]), []).append(_entries(body, int(found[1]), names))
        counts = {order: sum(len(part[0]) for part in sections.get(order, [])) for order in declared | sections}
        if (
            section != "\\end\\"
            or not counts.get(1)
            or counts != declared
            or sorted(counts) != list(range(1, len(counts) + 1))
        ):
            raise DataError(
                f"{path}: not a whole ARPA file (n-grams declared {declared}, found {counts}); "
                "give the text form, from \\data\\ to \\end\\"
            )
        if len(counts) > MAX_ORDER:
            raise DataError(f"{path}: the order is above the limit of {MAX_ORDER}")
        self.index = {word: i for i, word in enumerate(split_names(names.joined(np.arange(len(names)))))}
        self.unknown = self.index.get(UNKNOWN, self.index.get(UNKNOWN.upper(), -1))
        self.start = self.index.get(START, -1)
        self.orders: list[_NgramOrder] = []
        for order in range(1, 1 + max(order for order, count in counts.items() if count)):
            if not counts[order]:
                raise DataError(f"{path}: there are longer n-grams but no {order}-grams; rebuild the model")
            words, log_probabilities, backoffs, lines = map(np.concatenate, zip(*sections.pop(order), strict=True))
            contexts = self._find(words[:, :-1])
            if (bad := first_true(contexts < 0)) is not None:
                raise DataError(f"{path}:{lines[bad]}: this n-gram's context is not listed; rebuild the model")
            keys, kept = np.unique(contexts * len(self.index) + words[:, -1], return_index=True)
            self.orders.append(_NgramOrder(keys, words[kept], log_probabilities[kept], backoffs[kept]))

    def numbers(self, words: list[str]) -> Array:
        """With the end of a sentence last, as in `Vocabulary.numbers`."""
        return np.array([self.index.get(word, self.unknown) for word in [*words, END]])

    def _extend(self, order: int, contexts: Array, words: Array) -> Array:
        keys, wanted = self.orders[order].keys, contexts * len(self.index) + words
        places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where((keys[places] == wanted) & (contexts >= 0) & (words >= 0), places, -1)

    def _find(self, ngrams: Array) -> Array:
        """Each n-gram's number in its order, or -1."""
        found = np.zeros(len(ngrams), np.int64)
        for order, words in enumerate(ngrams.T):
            found = self._extend(order, found, words)
        return found

    def suffixes(self, contexts: Array) -> list[Array]:
        longest = min(contexts.shape[1], len(self.orders) - 1)
        return [self._find(contexts[:, contexts.shape[1] - size :]) for size in range(longest + 1)]

    def log_probabilities(self, contexts: Array, words: Array) -> Array:
        result = np.full(len(words), IMPOSSIBLE)
        for order, context in enumerate(self.suffixes(contexts)):
            listed = self._extend(order, context, words)
            backoff = np.where(context >= 0, self.orders[order - 1].backoffs[context], 0) if order else 0
            result = np.where(listed >= 0, self.orders[order].log_probabilities[listed], result + backoff)
        return result


class Mass:
    """The probability that a back-off model gives to a set of words, after any context."""

    def __init__(self, model: Backoff, members: Array) -> None:
        self.model = model
        self.listed: list[Array] = []  # For each context: what its own n-grams give the members,
        self.replaced: list[Array] = []  # and what the next shorter context gives those same words.
        for i, order in enumerate(model.orders):
            own, size = members[order.words[:, -1]], len(model.orders[i - 1].keys) if i else 1
            contexts, words = order.keys[own] // len(model.index), order.words[own]
            shorter = model.log_probabilities(words[:, 1:-1], words[:, -1])
            self.listed.append(np.bincount(contexts, np.exp(order.log_probabilities[own].astype(np.float64)), size))
            self.replaced.append(np.bincount(contexts, np.exp(shorter), size))

    def __call__(self, contexts: Array) -> Array:
        mass = np.full(len(contexts), self.listed[0][0])
        for i, context in list(enumerate(self.model.suffixes(contexts)))[1:]:
            backed_off = np.exp(self.model.orders[i - 1].backoffs[context]) * (mass - self.replaced[i][context])
            mass = np.where(context >= 0, self.listed[i][context] + backed_off, mass)
        return mass
