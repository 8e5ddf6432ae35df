"""Text in prepared form: one number for each token and -1 for each line end, with words numbered commonest first.

Every word is kept, so a vocabulary is just the first so many, and changing its size needs no new preparation.
"""

import json
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.corpus.reader import TextReader
from mpi_ps.data.corpus.rules import AS_WRITTEN
from mpi_ps.data.corpus.settings import CorpusSettings
from mpi_ps.data.files.head import summary
from mpi_ps.data.files.parquet import is_frame, saved_frame
from mpi_ps.data.files.paths import FileRange, Patterns, files_of, named
from mpi_ps.data.files.rows import split_rows
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared, join_names, write_prepared
from mpi_ps.data.spill.names import Measure, Segment, Segments, order_names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import ConfigError, DataError

log = logging.getLogger(__name__)

LINE_END = -1
START, END, UNKNOWN = "<s>", "</s>", "<unk>"


class TextSource(Protocol):
    def file_ranges(self, rank: int, ranks: int) -> list[FileRange]: ...

    def words(self, file_range: FileRange) -> Iterator[tuple[int, bytes]]:
        """Text whose words stand between spaces, a part at a time, each with the number of its first line."""


class _Tokens:
    """One rank's share. It may start and end inside a line, so a line end at its start is noted apart."""

    def __init__(self, staging: Staging) -> None:
        self.segments = Segments(
            staging, join_names([START, END])
        )  # Text that has them means the same as text that has not.
        self.count = self.lines = 0
        self.ends_a_line = self.in_a_line = False

    def add(self, ids: Array) -> None:
        ids = ids[(ids > 1) | (ids == LINE_END)]
        if len(ids):
            self.ends_a_line |= not self.count and ids[0] == LINE_END
            words = np.concatenate([[self.in_a_line], ids != LINE_END])
            self.segments.add(ids := ids[words[1:] | words[:-1]])  # No empty lines.
            self.count, self.in_a_line = self.count + len(ids), bool(words[-1])
            self.lines += len(ids) - int(np.count_nonzero(words[1:]))


def _read_tokens(reader: TextSource, staging: Staging, tokens: _Tokens) -> tuple[list[int], int, int, bool, bool]:
    for file_range in reader.file_ranges(staging.ranks.rank, staging.ranks.size):
        for line, chunk in reader.words(file_range):
            rows = split_rows(file_range, line, chunk)
            ends = np.searchsorted(rows.spans[:, 0], np.flatnonzero(rows.text[: len(chunk)] == 10))
            tokens.add(np.insert(tokens.segments.number(rows.text, rows.spans), ends, LINE_END))
        tokens.add(np.full(int(file_range.stop is None), LINE_END, np.int32))
    return tokens.segments.finish(), tokens.count, tokens.lines, tokens.ends_a_line, tokens.in_a_line


def _counts(segment: Segment) -> Array:
    return segment.counts()[:, None]


def prepare_corpus(paths: list[Path], settings: CorpusSettings, staging: Staging) -> dict[str, Any]:
    reader = staging.ranks.on_root(lambda: TextReader(paths, settings))
    if reader.field:
        log.info(summary(paths, reader.field.head.notes()))
    return write_tokens(reader, paths, staging) | reader.rules.changed


def write_tokens(reader: TextSource, paths: list[Path], staging: Staging) -> dict[str, Any]:
    """Collective."""
    staging.fit_to(paths)
    tokens, closing, is_open = _Tokens(staging), [], False
    shares = staging.ranks.on_all(lambda: _read_tokens(reader, staging, tokens))
    for _, count, _, ends_a_line, in_a_line in shares:
        closing.append(int(is_open and ends_a_line))  # The line that earlier ranks left open.
        is_open = in_a_line if count or ends_a_line else is_open
    counts, lines = (np.array([share[1:3] for share in shares]).T + closing).tolist()
    if not sum(counts):
        raise DataError(f"{named(paths)}: no words found; give text with spaces between its words")
    places = tokens.segments.line_up([share[0] for share in shares])
    words = order_names(staging, places, Measure(_counts, lambda sums: sums[:, 0].astype(float), keep_zeros=False))

    def write() -> int:
        ends, at = staging.writer("line_ends", np.int64), sum(counts[: staging.ranks.rank])

        def renumbered() -> Iterator[Array]:
            yield np.full(closing[staging.ranks.rank], LINE_END)
            for segment in places.own:
                rows = np.append(words.rows_of(segment), np.int32(LINE_END))
                yield from (rows.take(ids) for ids, _ in segment.read())

        def noting_ends(ids: Array) -> Array:
            nonlocal at
            ends.append(at + np.flatnonzero(ids == LINE_END))
            at += len(ids)
            return ids

        staging.contribute_rows("tokens", np.int32, map(noting_ends, renumbered()))
        staging.contribute("line_ends", ends.stored)
        staging.contribute_rows("counts", np.int64, words.values.parts())
        staging.contribute("ids", words.names)
        return len(words.values)

    distinct = sum(staging.ranks.on_all(write))
    log.info(f"{named(paths)}: {sum(counts) - sum(lines):,} words, {distinct:,} distinct")
    return {"tokens": sum(counts), "lines": sum(lines)}


def _write_sentences(data: Any, settings: CorpusSettings, staging: Staging) -> dict[str, Any]:
    if is_frame(data) and len(data.columns) != 1:
        with saved_frame(data, staging.spill) as table:
            return prepare_corpus([table], settings, staging)
    data = (data.iloc[:, 0] if hasattr(data, "iloc") else data[0]) if is_frame(data) else data
    with (path := staging.spill / "sentences").open("w", encoding="utf-8") as out:
        for number, line in enumerate(data.to_pylist() if hasattr(data, "to_pylist") else data, 1):
            if not isinstance(line, Iterable):
                raise DataError(f"sentence {number} is {line!r}; give a string or a list of words")
            out.write((line if isinstance(line, str) else " ".join(line)) + "\n")
    return prepare_corpus([path], settings.model_copy(update={"encoding": "utf-8"}), staging)


def store_sentences(data: Any, folder: Path, settings: CorpusSettings) -> None:
    write_prepared(folder, "corpus", partial(_write_sentences, data, settings))


def load_corpus(patterns: Patterns, settings: CorpusSettings, inputs: Inputs) -> Prepared:
    rules = settings.rules
    changed = rules.changed | ({"text": settings.text} if settings.text else {})
    options = [settings.encoding, changed] if changed else settings.encoding

    def locate() -> Recipe:
        paths = files_of(patterns)
        return Recipe(paths, options, partial(prepare_corpus, paths, settings), settings.memory)

    corpus = inputs.prepared("corpus", [patterns, options], locate)
    for key in ("lowercase", "punctuation", "characters"):
        if (had := corpus.facts.get(key, getattr(AS_WRITTEN, key))) != getattr(rules, key):
            raise ConfigError(
                f"{named(patterns)} was prepared with data.{key} = {json.dumps(had)}; set that, or prepare it again"
            )
    return corpus
