"""How a delimited file marks its fields and numbers, found from its first lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mode
from typing import Annotated, Literal

from pydantic import AfterValidator

from mpi_ps.data.files import ntriples
from mpi_ps.data.files.cells import Cell, Notation, cell_of, is_amount
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import MAX_QUOTED_BYTES, Rows, is_number, split_whole_rows, stray_quote
from mpi_ps.data.files.text import TextSettings, next_break, read_chunks
from mpi_ps.errors import DataError, suggestion

SEPARATORS = {"space": "", "tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|"}
_SPREADSHEET_ERROR = re.compile(rb"(?m)^(#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!))[,;\t|]")
_ATTRIBUTES = re.compile(rb"(?m)\{(?:[^\n]*?'weight': (?:np\.\w+\()?([^,})\n]+))?[^\n]*\}$")
_QUOTED = re.compile(r'(?<![^\s,;|:\x01])"(?:[^"]|"")*+"')
_ODD_QUOTES = re.compile(rb'(?<!")"(?:"")*+(?!")')
_STAND_IN = "\x1f"  # For a separator of several bytes.


def _separator(name: str) -> str:
    if name not in ("auto", *SEPARATORS) and not re.fullmatch(r'[^\w"\r\n\0]{1,8}', name):
        raise ValueError(f"should be a name, or the separator itself; {suggestion(name, ['auto', *SEPARATORS])}")
    return name


class DelimitedSettings(TextSettings):
    separator: Annotated[str, AfterValidator(_separator)] = "auto"
    """What separates fields: `tab`, `semicolon`, `comma`, `pipe`, `space` for any run of spaces and tabs, or the
    separator itself, such as `"::"`."""
    comments: str = "#%"
    """Lines that start with one of these characters are skipped."""
    header: bool | None = None
    """Whether the first row names the columns. Unset, the rows below it decide."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Unset, a comma where the first rows have one that cannot mark thousands."""
    quotes: bool | None = None
    """False makes `"` a character like any other."""


@dataclass
class Dialect:
    encoding: str
    separator: str  # Empty for runs of white space.
    comments: str
    quotes: bool
    attributes: bool  # Whether lines end in a Python dict, as NetworkX writes them.
    row_width: int = 0  # A line of so many fields is a row, even if it starts like a comment.
    is_ntriples: bool = False

    @classmethod
    def of(cls, text: str, settings: DelimitedSettings, marked_rows: bool = False) -> "Dialect":
        """With `marked_rows`, a first column of text may have cells such as #ff0000."""
        first_line = re.search(r"(?m)^[ \t]*[^\s#].*", text)
        if first_line and settings.separator == "auto" and ntriples.is_ntriple(first_line[0]):
            return cls(settings.encoding, "\t", "", False, False, is_ntriples=True)
        quotes = settings.quotes is not False
        lines = [line.strip(" ") for line in (_QUOTED.sub("q", text) if quotes else text).split("\n")]
        lines = [line for line in lines if line.strip("\t;,| ") and line[0] not in settings.comments][:1000]
        attributes = bool(lines) and all(re.search(r"\S[\s,;|]+\{('.*)?\}$", line) for line in lines)
        lines = [line.partition("{")[0] + "1" if attributes else line for line in lines]
        separator = find_separator(lines) if settings.separator == "auto" else SEPARATORS.get(*[settings.separator] * 2)
        dialect = cls(settings.encoding, separator, settings.comments, quotes, attributes)
        if marked_rows and separator and lines:
            first_cells = [line.partition(separator)[0].strip() for line in lines[1:]]
            if 2 * sum(map(is_amount, first_cells)) <= len(first_cells):
                dialect.row_width = 1 + mode(line.count(separator) for line in lines)
        return dialect

    @property
    def separator_name(self) -> str:
        if self.is_ntriples:
            return "that of N-Triples"
        return next((name for name, mark in SEPARATORS.items() if mark == self.separator), repr(self.separator))

    def split(self, file_range: FileRange, line: int, chunk: bytes) -> tuple[Rows, int | None]:
        """The whole rows, and the line of a last one whose quote is still open."""
        if self.is_ntriples:
            chunk = ntriples.as_fields(file_range, line, chunk)
        separator, chunk = self.separator, _ATTRIBUTES.sub(rb"\1", chunk) if self.attributes else chunk
        if len(mark := separator.encode()) > 1:
            separator, parts = _STAND_IN, chunk.split(b'"') if self.quotes else [chunk]
            parts[::2] = [part.replace(mark, _STAND_IN.encode()) for part in parts[::2]]
            chunk = b'"'.join(parts)
        rows, open_line = split_whole_rows(
            file_range, line, chunk, separator, self.comments, self.quotes, self.row_width
        )
        if rows.comment_lines and (cell := _SPREADSHEET_ERROR.search(chunk)):  # It only looks like a comment.
            place = file_range.place(line + chunk.count(10, 0, cell.start()))
            raise DataError(f"{place}: {cell[1].decode()} is a spreadsheet's error; correct or remove the row")
        return rows, open_line

    def rows(self, file_range: FileRange, size_factor: int = 1) -> Iterator[Rows]:
        open_line, carried = None, b""
        for chunk_line, chunk in read_chunks(file_range, self.encoding, size_factor=size_factor):
            line = open_line or chunk_line
            chunk = carried + chunk
            rows, open_line = self.split(file_range, line, chunk)
            carried = chunk.split(b"\n", open_line - line)[-1] if open_line else b""
            yield rows
        if open_line:
            raise stray_quote(file_range.place(open_line))

    def next_row(self, path: Path, at: int) -> int:
        """A place from this one on where a row starts. A line may start within a quoted field instead."""
        start = next_break(path, at, self.encoding)
        if not (self.quotes and self.separator):
            return start
        with path.open("rb") as stream:
            stream.seek(start)
            ahead = stream.read(2 * MAX_QUOTED_BYTES)
        outside = _outside_quotes(ahead, self.separator.encode())
        return next_break(path, start + outside + 1, self.encoding) if outside else start


def _outside_quotes(text: bytes, separator: bytes) -> int:
    """A place in text that begins with a line, such that the next line end is that of a row. 0 if none is quoted."""
    outside = 0
    for quotes in _ODD_QUOTES.finditer(text, 0, MAX_QUOTED_BYTES) if b'"' in text else ():
        outside = quotes.end()
        after = text[outside : outside + 64].lstrip(b" ")
        if after and not after.startswith((separator, b"\r", b"\n")):  # It cannot close a field.
            field = rb'(?<![^\s%s])"(?:[^"]++|"")*+"' % re.escape(separator[-1:])
            rest_of_row = re.compile(rb"(?:%s|[^\r\n])*+" % field).match(text, quotes.start())
            assert rest_of_row
            return rest_of_row.end()
    return outside


def find_separator(lines: list[str]) -> str:
    """The first of tab, semicolon, comma, pipe and some rarer ones that nearly every line has; else white space."""
    body = lines[min(5, len(lines) // 2) :]  # A title or a header may look different.
    spaced = [line.split() for line in body]
    if all(len(fields) > 1 and all(map(is_number, fields)) for fields in spaced) and "\t\t" not in "".join(body):
        return ""
    for mark in ("\x01", "\t|\t", "|||", "||", "::", "->", "--", "=>"):  # Hive's is the first.
        fields = [field.strip() for line in body for field in line.split(mark)]
        if all(mark in line for line in body) and not any(
            re.search(r"[\t;|]|^$|\S[ ,]+[\w.]+$", field) for field in fields
        ):
            return mark
    if all(len(fields) > 2 and is_number(fields[-1]) and "," in fields[-1] for fields in spaced):
        return "\t" if all("\t" in line for line in body) else ""
    mixed = len({len(line.split()) for line in lines}) == 1 and not all("\t" in line for line in lines)
    for separator in "\t;,|\x01"[mixed:]:
        lacking = [line for line in body if separator not in line]
        mixed_with_spaces = separator == "\t" and any(" " in line for line in lacking)
        if 2 * len(lacking) < len(body) + (separator in lines[0]) and not mixed_with_spaces:
            return separator
    return ""


def find_decimal(fields: list[str], separator: str) -> str:
    """A comma, if some number needs that and none needs a point."""
    commas = any("," in field and cell_of(field) == Cell.OTHER_MARK for field in fields)
    points = commas and any("." in field and cell_of(field, Notation.COMMA) == Cell.OTHER_MARK for field in fields)
    return "," if separator and commas and not points else "."
