"""Numbers the categories of a table: by a new vocabulary, by that of training, or by their hashes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.rows import Rows, name_spans
from mpi_ps.data.files.tabular import AnyRows
from mpi_ps.data.files.text import decoded
from mpi_ps.data.schema.spellings import Spellings
from mpi_ps.data.schema.types import CATEGORY, SINGLE_TYPES
from mpi_ps.data.spill.names import Measure, Ordering, Places, Segment, Segments, order_names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import Stored
from mpi_ps.data.table.encoding import ROW_END, Encoding, columns_of_names
from mpi_ps.data.table.schema import Field
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native

if TYPE_CHECKING:
    from mpi_ps.data.files.typed_rows import TypedRows

MAX_BUCKETS = 2**31 - 2**20
CELL_BYTES = 64  # While its name is made.


@dataclass
class Unknown:
    """The values of a later file that training lacks."""

    counts: Array  # By column of categories.
    examples: dict[int, str] = field(default_factory=dict)


@dataclass
class CategoryOrder:
    order: Ordering
    size: int
    known_cells: Array  # By column.
    features: Stored | None = None  # Of the names in that order, or -1. None if those are the first so many.

    def features_of(self, segment: Segment) -> Array:
        rows = self.order.rows_of(segment)
        if self.features is None:
            return np.where(rows < self.size, rows, -1)
        return self.features.mapped().take(rows, mode="clip")  # The end of a row comes last, and has none.


class KnownNames:
    """The numbers that a settled vocabulary gives to names: 0 for the end of a row, and -1 for an unknown one."""

    def __init__(self, encoding: Encoding, matches_spellings: bool = True) -> None:
        names = ROW_END if encoding.vocabulary is None else np.append(ROW_END, encoding.vocabulary)
        self.table = native.NameTable()
        self.table.number(names, name_spans(names), True)
        self.spellings = Spellings(names, columns_of_names) if matches_spellings else None

    def numbers(self, names: Array, spans: Array) -> Array:
        numbers = self.table.number(names, spans, False)
        if self.spellings and len(missed := np.flatnonzero(numbers < 0)):
            numbers[missed] = self.spellings.rows_of(names, spans[missed])
        return numbers


def hashed(encoding: Encoding, names: Array, spans: Array, columns: Array) -> Array:
    """Each name's bucket plus 1, and 0 for the end of a row, which is the last."""
    assert encoding.buckets
    hashes = (1 + native.hash_names(names, spans, encoding.buckets)).astype(np.int32)
    return hashes * (columns != columns[-1:])


class Categories:
    """One rank's. With `is_settled`, the encoding is that of other data; else this data settles it."""

    def __init__(self, staging: Staging, encoding: Encoding, is_settled: bool, matches_spellings: bool) -> None:
        if (encoding.buckets or 0) > MAX_BUCKETS:
            raise ConfigError(f"categories are hashed to at most {MAX_BUCKETS:,} features; lower data.hash_features")
        self.staging = staging
        self.encoding = encoding
        self.segments = Segments(staging, ROW_END)
        self.unknown = Unknown(np.zeros(len(encoding.category_columns), np.int64))
        self.sizes: list[int] = []  # Of the segments, once all are added.
        self.counts: dict[int, Stored] = {}  # Of each segment's names, by its id().
        self.known = KnownNames(encoding, matches_spellings) if is_settled and not encoding.buckets else None

    def _known_numbers(self, names: Array, spans: Array, columns: Array) -> Array:
        assert self.known
        numbers = self.known.numbers(names, spans)
        if len(missed := np.flatnonzero(numbers < 0)):
            self.unknown.counts += np.bincount(columns[missed], minlength=len(self.unknown.counts))
            for column, first in zip(*np.unique(columns[missed], return_index=True), strict=True):
                start, stop = spans[missed[first]]
                self.unknown.examples.setdefault(int(column), decoded(names[start:stop].tobytes())[1:])
        return numbers

    def _add_cells(self, cells: Rows) -> None:
        names, spans, columns = self.encoding.category_names(cells)
        if self.encoding.buckets:
            self.segments.add(hashed(self.encoding, names, spans, columns), columns)
        elif self.known:
            self.segments.add(self._known_numbers(names, spans, columns))
        else:
            self.segments.add(self.segments.number(names, spans))

    def _numbers_by_code(self, dictionaries: Sequence[Rows], codes: Sequence[Array]) -> list[Array]:
        """Each distinct value is named and numbered once, in the order in which text would meet it."""
        texts: list[Array] = []
        spans = []
        first_cells = []
        used_codes = []
        for place, (entries, column) in enumerate(zip(dictionaries, codes, strict=True)):
            first_rows = native.first_rows(column, len(entries))
            used = np.flatnonzero(first_rows >= 0)
            text, found, _ = self.encoding.category_names(entries[used], slice(place, place + 1))
            spans.append(found[::2] + sum(before.size for before in texts))  # Without the ends of rows.
            texts.append(text)
            first_cells.append(first_rows[used].astype(np.int64) * len(codes) + place)
            used_codes.append(used)

        order = np.argsort(np.concatenate(first_cells))
        numbers = np.empty(len(order), np.int32)
        numbers[order] = self.segments.number(np.concatenate(texts), np.concatenate(spans).take(order, axis=0))
        tables = []
        for entries, used in zip(dictionaries, used_codes, strict=True):
            table = np.zeros(len(entries), np.int32)
            table[used] = numbers[: len(used)]
            numbers = numbers[len(used) :]
            tables.append(table)
        return tables

    def _add_dictionaries(self, rows: "TypedRows", columns: list[int]) -> None:
        dictionaries, codes = zip(*map(rows.dictionary, columns), strict=True)
        tables = self._numbers_by_code(dictionaries, codes)
        for part in chunks(len(rows), 16 * len(columns)):
            cells = np.zeros((part.stop - part.start, len(columns) + 1), np.int32)  # The last ends the row.
            for column, table, out in zip(codes, tables, cells.T, strict=False):
                native.look_up_codes(column[part], table, out)
            self.segments.add(cells.ravel())

    @property
    def builds_vocabulary(self) -> bool:
        return not (self.known or self.encoding.buckets)

    def add(self, rows: AnyRows, columns: list[int]) -> None:
        are_single = len(self.encoding.places(*SINGLE_TYPES)) == len(columns)
        if isinstance(rows, Rows):
            self._add_cells(rows.texts(columns))
        elif self.builds_vocabulary and are_single:
            self._add_dictionaries(rows, columns)
        else:
            for part in chunks(len(rows), CELL_BYTES * len(columns)):
                self._add_cells(rows[part].texts(columns))

    def profiles(self, role: str) -> bool:
        """Whether the names keep all that a column of this type holds, so that each need be profiled only once."""
        return role == CATEGORY and not self.encoding.buckets

    def _observe(self, segment: Segment, counts: Array, fields: list[Field], profile: Profile) -> None:
        names = segment.names.read()
        spans = name_spans(names)[1:]
        columns = columns_of_names(names, spans).astype(np.uint16)
        order = np.argsort(columns, kind="stable")
        for place, chosen in enumerate(np.split(order, np.cumsum(np.bincount(columns))[:-1])):
            if len(chosen) and self.profiles(fields[place].type):
                values = spans.take(chosen, axis=0) + np.array([self.encoding.mark_length(place), 0])
                cells = Rows.of(str, chosen, names, values[:, None])
                cells.read([fields[place].column], [fields[place].notation], None, profile, counts[1:][chosen])

    def finish(self, fields: list[Field], profile: Profile | None) -> None:
        """Once all are added."""
        self.sizes = self.segments.finish()
        for segment in self.segments.done if self.builds_vocabulary else ():
            counts = segment.counts()
            counts[0] = 0  # The ends of rows.
            self.counts[id(segment)] = self.staging.put(counts[:, None], "counts")
            if profile:
                self._observe(segment, counts, fields, profile)

    def line_up(self) -> Places:
        """Collective."""
        return self.segments.line_up(self.staging.ranks.on_all(lambda: self.sizes))

    def by_count(self, places: Places) -> Ordering:
        """Collective. The names, commonest first."""
        by_count = Measure(
            lambda segment: self.counts[id(segment)].read(), lambda sums: sums[:, 0].astype(float), keep_zeros=False
        )
        return order_names(self.staging, places, by_count)

    def vocabulary(self, places: Places, min_count: int) -> CategoryOrder:
        """Collective. Contributes the names that occur so often, commonest first."""
        staging = self.staging
        order = self.by_count(places)

        def cut() -> tuple[int, Array]:
            count = sum(int((part >= min_count).sum()) for part in order.values.parts())
            names = order.names.mapped()
            spans = name_spans(names)[:count]
            staging.save(vocabulary=names[: spans[-1, 1] + 1 if count else 0])
            columns = columns_of_names(names, spans) if count else np.empty(0, int)
            return count, np.bincount(columns, order.values.mapped()[:count], len(self.unknown.counts))

        counts, known_cells = zip(*staging.ranks.on_all(cut), strict=True)
        return CategoryOrder(order, sum(counts), np.sum(known_cells, axis=0))


def blocks_of(places: Places, vocabulary: CategoryOrder | None) -> Iterator[tuple[Array, Array | None, Array | None]]:
    """This rank's numbers of names, the feature of each number, and the column of each hashed name."""
    for segment in places.own:
        features = vocabulary.features_of(segment) if vocabulary else None
        for names, columns in segment.read():
            yield names, features, columns
