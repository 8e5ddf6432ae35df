"""Text cut into rows of fields, with no Python object for any of them."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.text import decoded
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MISSING = {"", "na", "n/a", "nan", "null", "\\n", "?"}
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
LINE_BREAK = ord("\r")  # Stands for one within a field.
MAX_QUOTED_BYTES = 1 << 20  # Of a row that spans lines.
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass
class Rows:
    """The non-empty rows of one chunk. Fields stay in `text`; a span is a field's (start, end) there."""

    place: Callable[[int], str]  # Of a line, for a message.
    text: Array
    spans: Array
    lines: Array
    first: Array
    counts: Array
    comment_lines: int = 0
    written: Array | None = None  # The fields of each row, with the empty ones at its end.

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Array) -> "Rows":
        written = None if self.written is None else self.written[rows]
        return replace(self, lines=self.lines[rows], first=self.first[rows], counts=self.counts[rows], written=written)

    @classmethod
    def of(cls, place: Callable[[int], str], lines: Array, text: Array, cells: Array) -> "Rows":
        """From spans by row and column."""
        count, width, _ = cells.shape
        return cls(place, text, cells.reshape(-1, 2), lines, np.arange(count) * width, np.full(count, width))

    def texts(self, columns: Sequence[int]) -> "Rows":
        """With just these columns, which every row must have."""
        start = columns[0] if columns else 0
        if list(columns) == list(range(start, start + len(columns))):
            return Rows(
                self.place, self.text, self.spans, self.lines, self.first + start, np.full(len(self), len(columns))
            )
        return Rows.of(self.place, self.lines, self.text, self.columns(columns).reshape(len(self), len(columns), 2))

    def cell(self, row: int, column: int) -> str:
        return self.string(self.spans[self.first[row] + column]) if column < self.counts[row] else ""

    def values(self, columns: Sequence[int], notations: Sequence[int], profile: Profile | None = None) -> Array:
        """By row and column: NaN where one is missing, and infinite where a cell has none. Dates are seconds."""
        values = np.empty((len(self), len(columns)))
        self.texts(columns).read(columns, notations, values, profile)
        return values

    def observe(self, columns: Sequence[int], notations: Sequence[int], profile: Profile) -> None:
        self.texts(columns).read(columns, notations, None, profile)

    def read(
        self,
        columns: Sequence[int],
        notations: Sequence[int],
        values: Array | None,
        profile: Profile | None,
        repeats: Array | None = None,
    ) -> None:
        """Reads each row's first fields, which are these columns of the profile."""
        native.read_cells(
            self.text,
            self.spans,
            np.ascontiguousarray(self.first),
            np.array(columns, np.int64),
            np.array(notations, np.uint8),
            values,
            profile.profiler() if profile else None,
            repeats,
        )

    def column(self, index: int) -> Array:
        return self.spans.take(self.first + index, axis=0)

    def columns(self, indices: Sequence[int]) -> Array:
        """The spans of these columns, row by row."""
        return self.spans.take(np.add.outer(self.first, np.array(indices, np.int64)).ravel(), axis=0)

    def fields_from(self, index: int) -> tuple[Array, Array]:
        """The spans of every row's fields from this column on, and the row that each is in."""
        counts = np.maximum(self.counts - index, 0)
        owner = np.repeat(np.arange(len(self)), counts)
        shift = self.first + index - (np.cumsum(counts) - counts)
        return self.spans.take(np.arange(len(owner)) + shift[owner], axis=0), owner

    def string(self, span: Array) -> str:
        return decoded(self.text[span[0] : span[1]].tobytes())

    def strings(self, row: int) -> list[str]:
        spans, text = self.spans[self.first[row] : self.first[row] + self.counts[row]].tolist(), self.text.data
        return [decoded(text[start:end].tobytes()) for start, end in spans]

    def reordered(self, order: list[int]) -> "Rows":
        """With these columns first. What a short row lacks is empty."""
        columns = np.array([*order, *range(len(order), self.counts.max(initial=0))])
        spans = self.spans.take(np.add.outer(self.first, columns), axis=0, mode="clip")
        spans[columns >= self.counts[:, None]] = 0
        first = np.arange(len(self)) * len(columns)
        counts = np.maximum(self.counts, len(order))
        return replace(self, spans=spans.reshape(-1, 2), first=first, counts=counts, written=None)

    def numbers(self, spans: Array, decimal: str = ".") -> Array:
        """The fields' values, with NaN for what is not a number."""
        text = self.text
        if decimal == ",":
            text = np.frombuffer(text.tobytes().translate(bytes.maketrans(b",.", b".,")), np.uint8)
        values = np.empty(len(spans))
        native.parse_numbers(text, spans, values)
        return values

    def error(self, row: int, message: str) -> DataError:
        return DataError(f"{self.place(int(self.lines[row]))}: {message}")


def first_true(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def shown(text: str, most: int = 60) -> str:
    """A user's text as a message quotes it: short, and with no control characters."""
    short = text if len(text) <= most else text[: most - 3] + "..."
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in short) + '"'


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def comma_advice(text: str, decimal: str) -> str | None:
    """For a field that is no number only because of its marks."""
    if decimal == "." and THOUSANDS.fullmatch(text):
        readings = f"it may be {text.replace(',', '.')} or {text.replace(',', '')}"
        return f'{readings}: set data.decimal = "," for the first, or save the file without thousands separators'
    if re.fullmatch(r"[-+]?\d{1,3}([ .,']\d{3})+([.,]\d+)?", text) and not is_number(text):
        return "save the file without thousands separators"
    if is_number(text) and decimal == "," and "." in text:
        return "the decimal mark is a comma here, by data.decimal or the first rows; use one mark throughout"
    return 'set data.decimal = ","' if is_number(text) and "," in text else None


def _number_error(rows: Rows, span: Array, row: int, decimal: str, column: str | None) -> DataError:
    text = rows.string(span)
    cause = "a value is missing" if text.lower() in MISSING else f"{shown(text)} is not a finite number"
    fix = comma_advice(text, decimal) or "put a number there or remove the row"
    return rows.error(row, f"column {column}: " * (column is not None) + f"{cause}; {fix}")


def finite_numbers(rows: Rows, spans: Array, owner: Array, decimal: str = ".", names: list[str] | None = None) -> Array:
    values = rows.numbers(spans, decimal)
    if (bad := first_true(~(np.abs(values) < 3e38))) is not None:
        raise _number_error(rows, spans[bad], owner[bad], decimal, names[bad % len(names)] if names else None)
    return values


def stray_quote(place: str) -> DataError:
    return DataError(
        f"{place}: a quoted field does not end at its closing quote; close it, and write a quote inside a field as "
        '"". If the file never quotes its fields, set data.quotes = false'
    )


def split_whole_rows(
    source: Path | FileRange,
    line: int,
    chunk: bytes,
    separator: str = "",
    comments: str = "",
    quotes: bool = False,
    row_width: int = 0,
) -> tuple[Rows, int | None]:
    """Also gives the line of a last row whose quote is still open. A line of `row_width` fields is no comment."""
    place = (source if isinstance(source, FileRange) else FileRange(source)).place
    text = np.frombuffer(bytearray(chunk if chunk.endswith(b"\n") else chunk + b"\n"), np.uint8)
    spans = np.empty((len(text), 2), np.int64)
    rows = np.empty((len(text) // 2 + 1, 4), np.int64)
    mark = ord(separator) if separator else 0
    fields, count, skipped, broken, open_at = native.split_fields(
        text, mark, comments.encode(), row_width, quotes, spans, rows
    )
    may_close = open_at >= 0 and len(text) - open_at <= MAX_QUOTED_BYTES
    if broken >= 0 and not may_close:
        raise stray_quote(place(line + broken))
    lines, first, counts, written = rows[:count].T
    found = Rows(place, text, spans[:fields], lines + line, first, counts, skipped, written)
    return found, line + broken if broken >= 0 else None


def split_rows(source: Path | FileRange, line: int, chunk: bytes) -> Rows:
    """At white space."""
    return split_whole_rows(source, line, chunk)[0]


def folded(text: str) -> str:
    """What is left of a name when letter case and Unicode form are ignored."""
    return unicodedata.normalize("NFKC", text).casefold()


def name_spans(joined: Array) -> Array:
    """The spans of names stored with a newline after each."""
    ends = np.flatnonzero(joined == 10)
    return np.column_stack([np.concatenate([[0], ends + 1])[:-1], ends])


def places_among(known: Array, names: Array) -> Array:
    """Both are joined names. -1 for one that is not known."""
    table = native.NameTable()
    table.number(known, name_spans(known), True)
    return table.number(names, name_spans(names), False)


def main_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the first that differs from it only in letter case or a last point. But a and A are two."""
    first: dict[str, str] = {}
    return {name: first.setdefault(folded(name).rstrip(".") if len(name) > 1 else name, name) for name in names}
