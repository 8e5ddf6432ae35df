"""The one way that text files are opened and cut into rows of fields."""

import gzip
import io
import logging
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Annotated, Literal, cast

import numpy as np
from pydantic import AfterValidator

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Settings
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

CHUNK_CHARACTERS = 1 << 18
MAX_LINE_CHARACTERS = 1 << 26
MAX_TITLE_ROWS = 5  # Leading rows that any reader may take for a title or a header.
MISSING = {"", "na", "n/a", "nan", "null", "?"}
_SPREADSHEET_ERROR = re.compile(rb"(?m)^(#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!))[,;\t|]")
SEPARATORS = {"space": "", "tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|"}
Separator = Literal["auto", "space", "tab", "semicolon", "comma", "pipe"]


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError('should be an encoding such as "utf-8", "utf-16" or "cp1252"') from None
    return name


class TextSettings(Settings):
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The encoding of the text files."""


class DelimitedSettings(TextSettings):
    separator: Separator = "auto"
    """What separates fields; `space` means any run of spaces and tabs."""
    comments: str = "#%"
    """Lines that start with one of these characters are skipped."""
    header: bool | None = None
    """Whether the first row names the columns. Unset, the rows below it decide."""
    decimal: Literal[".", ","] = "."
    """The decimal mark."""


class MissingFile(DataError):
    filename: Path


def require_file(path: Path) -> None:
    if not path.exists():
        missing = MissingFile(f"{path}: no such file; check the path, which is relative to the working folder")
        missing.filename = path
        raise missing
    if path.is_dir():
        raise DataError(f"{path}: this is a folder; name the file inside it")
    if not path.is_file():
        raise DataError(f"{path}: this is a pipe or a device, and a resumed job must read it again; save it to a file")


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    require_file(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DataError(f"{path}: the gzip data is cut off or damaged ({error}); copy the file again") from None


def plain_suffix(path: Path) -> str:
    """The suffix that tells the format, looking past .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_chunks(path: Path, encoding: str = "utf-8", whole_lines: bool = True) -> Iterator[tuple[int, bytes]]:
    """Yields (first line's number, UTF-8 text with \\n line ends). Without `whole_lines`, one may end at a space."""
    fix = "save the file as UTF-8 text or set data.encoding; a gzip file's name must end in .gz"
    line, carried = 1, ""
    with open_bytes(path) as raw:
        stream = io.TextIOWrapper(raw, encoding, "surrogateescape")
        try:
            while text := carried + (fresh := stream.read(max(CHUNK_CHARACTERS, len(carried)))):
                end = max(map(text.rfind, "\n" if whole_lines else "\n \t")) + 1 if fresh else len(text)
                text, carried = text[:end], text[end:]
                if len(carried) > MAX_LINE_CHARACTERS:
                    raise DataError(f"{path}:{line}: over {MAX_LINE_CHARACTERS:,} characters with no break; split it")
                chunk = (text.lstrip("\ufeff") if line == 1 else text).encode()
                if (zero := chunk.find(0)) >= 0:
                    line += chunk.count(10, 0, zero)
                    raise DataError(f"{path}:{line}: a zero byte, so this is not {encoding} text; {fix}")
                if chunk:
                    yield line, chunk if fresh else chunk + b"\n"
                line += chunk.count(10)
        except UnicodeError as error:
            line += text.count("\n", 0, error.start) if isinstance(error, UnicodeEncodeError) else 0
            raise DataError(f"{path}:{line}: a byte that is not valid {encoding}; {fix}") from None


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    for line, chunk in read_chunks(path, encoding):
        yield from enumerate(chunk.decode().split("\n")[:-1], line)


@dataclass
class Rows:
    """The non-empty rows of one chunk. Fields stay in `text`; a span is a field's (start, end) there."""

    path: Path
    text: Array
    spans: Array
    lines: Array
    first: Array
    counts: Array
    comment_lines: int

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice | Array) -> "Rows":
        return replace(self, lines=self.lines[rows], first=self.first[rows], counts=self.counts[rows])

    def column(self, index: int) -> Array:
        return self.spans.take(self.first + index, axis=0)

    def columns(self, indices: Sequence[int]) -> Array:
        """The spans of these columns, row by row."""
        return self.spans.take(np.add.outer(self.first, indices).ravel(), axis=0)

    def fields_from(self, index: int) -> tuple[Array, Array]:
        """The spans of every row's fields from this column on, and the row that each is in."""
        counts = np.maximum(self.counts - index, 0)
        owner = np.repeat(np.arange(len(self)), counts)
        shift = self.first + index - (np.cumsum(counts) - counts)
        return self.spans.take(np.arange(len(owner)) + shift[owner], axis=0), owner

    def string(self, span: Array) -> str:
        return self.text[span[0] : span[1]].tobytes().decode()

    def strings(self, row: int) -> list[str]:
        return [self.string(span) for span in self.spans[self.first[row] : self.first[row] + self.counts[row]]]

    def numbers(self, spans: Array, decimal: str = ".") -> Array:
        """The fields' values, with NaN for what is not a number."""
        text = self.text
        if decimal == ",":
            text = np.frombuffer(text.tobytes().translate(bytes.maketrans(b",.", b".,")), np.uint8)
        values = np.empty(len(spans))
        native.parse_numbers(text, spans, values)
        return values

    def error(self, row: int, message: str) -> DataError:
        return DataError(f"{self.path}:{self.lines[row]}: {message}")


def first_true(mask: Array) -> int | None:
    return int(mask.argmax()) if mask.any() else None


def shown(text: str) -> str:
    """A user's text as a message quotes it: short, and with no control characters."""
    short = text if len(text) <= 60 else text[:57] + "..."
    return '"' + "".join(c if c.isprintable() else ascii(c)[1:-1] for c in short) + '"'


def is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", text, re.IGNORECASE) is not None


def finite_numbers(rows: Rows, spans: Array, owner: Array, decimal: str = ".", names: list[str] | None = None) -> Array:
    values = rows.numbers(spans, decimal)
    if (bad := first_true(~(np.abs(values) < 3e38))) is not None:
        text, column = rows.string(spans[bad]), f"column {names[bad % len(names)]}: " if names else ""
        cause = "a value is missing" if text.lower() in MISSING else f"{shown(text)} is not a finite number"
        fix = 'set data.decimal = ","' if is_number(text) and "," in text else "put a number there or remove the row"
        raise rows.error(owner[bad], f"{column}{cause}; {fix}")
    return values


def split_rows(
    path: Path, line: int, chunk: bytes, separator: str = "", comments: str = "", quotes: bool = False
) -> Rows:
    text = np.frombuffer(bytearray(chunk if chunk.endswith(b"\n") else chunk + b"\n"), np.uint8)
    spans, rows = np.empty((len(text), 2), np.int64), np.empty((len(text) // 2 + 1, 3), np.int64)
    mark = ord(separator) if separator else 0
    fields, count, skipped, broken = native.split_fields(text, mark, comments.encode(), quotes, spans, rows)
    if broken >= 0:
        raise DataError(
            f"{path}:{line + broken}: a quoted field does not end at its closing quote; close it on this line, "
            'and write a quote inside a field as ""'
        )
    return Rows(path, text, spans[:fields], rows[:count, 0] + line, rows[:count, 1], rows[:count, 2], skipped)


def find_separator(chunk: bytes, comments: str) -> str | None:
    """The first of tab, semicolon, comma and pipe that nearly every line has; else white space. None with no lines."""
    lines = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in chunk.decode().split("\n", 1000)[:1000]]
    lines = [line for line in lines if line.strip("\t;,| ") and line[0] not in comments]
    if not lines:
        return None
    body = lines[min(5, len(lines) // 2) :]  # A title or a header may look different.
    spaced = [line.split() for line in body]
    if all(len(fields) > 1 and all(map(is_number, fields)) for fields in spaced) and "\t\t" not in "".join(body):
        return ""
    if all(len(fields) > 2 and is_number(fields[-1]) and "," in fields[-1] for fields in spaced):
        return "\t" if all("\t" in line for line in body) else ""
    mixed = len({len(line.split()) for line in lines}) == 1 and not all("\t" in line for line in lines)
    for separator in "\t;,|"[mixed:]:
        lacking = [line for line in body if separator not in line]
        mixed_with_spaces = separator == "\t" and any(" " in line for line in lacking)
        if 2 * len(lacking) < len(body) + (separator in lines[0]) and not mixed_with_spaces:
            return separator
    return ""


def read_rows(path: Path, settings: DelimitedSettings) -> Iterator[Rows]:
    """Yields a delimited file's rows, a chunk at a time."""
    separator, skipped = SEPARATORS.get(settings.separator), 0
    for line, chunk in read_chunks(path, settings.encoding):
        if separator is None:
            separator = find_separator(chunk, settings.comments)
        rows = split_rows(path, line, chunk, separator or "", settings.comments, quotes=True)
        if rows.comment_lines and (cell := _SPREADSHEET_ERROR.search(chunk)):  # It only looks like a comment.
            line += chunk.count(10, 0, cell.start())
            raise DataError(f"{path}:{line}: {cell[1].decode()} is a spreadsheet's error; correct or remove the row")
        skipped += rows.comment_lines
        if len(rows) and separator is not None:
            yield replace(rows, comment_lines=skipped)
            skipped = 0


def warn_of_lookalikes(labels: Iterable[str], path: Path | str) -> None:
    """They stay different classes, as a and A may be."""
    seen: dict[str, str] = {}
    for label in sorted(labels):
        if (twin := seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)) != label:
            log.warning(
                f"{path}: the labels {shown(twin)} and {shown(label)} are two classes; spell them alike if they are one"
            )
            return


def name_spans(joined: Array) -> Array:
    """The spans of names stored with a newline after each."""
    ends = np.flatnonzero(joined == 10)
    return np.column_stack([np.concatenate([[0], ends[:-1] + 1]), ends])
