"""How a delimited file marks its fields and numbers, found from its first lines."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import THOUSANDS, Rows, is_number, split_rows
from mpi_ps.data.files.text import TextSettings, read_chunks
from mpi_ps.errors import DataError, suggestion

SEPARATORS = {"space": "", "tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|"}
_SPREADSHEET_ERROR = re.compile(rb"(?m)^(#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!))[,;\t|]")
_ATTRIBUTES = re.compile(rb"(?m)\{(?:[^\n]*?'weight': (?:np\.\w+\()?([^,})\n]+))?[^\n]*\}$")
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

    @classmethod
    def of(cls, text: str, settings: DelimitedSettings) -> "Dialect":
        lines = [re.sub(r'"[^"]*"', "q", line).strip(" ") for line in text.split("\n")]
        lines = [line for line in lines if line.strip("\t;,| ") and line[0] not in settings.comments][:1000]
        attributes = bool(lines) and all(re.search(r"\S[\s,;|]+\{('.*)?\}$", line) for line in lines)
        lines = [line.partition("{")[0] + "1" if attributes else line for line in lines]
        separator = find_separator(lines) if settings.separator == "auto" else SEPARATORS.get(*[settings.separator] * 2)
        return cls(settings.encoding, separator, settings.comments, settings.quotes is not False, attributes)

    @property
    def separator_name(self) -> str:
        return next((name for name, mark in SEPARATORS.items() if mark == self.separator), repr(self.separator))

    @property
    def mark(self) -> int:
        """The byte between the fields of the rows that `split` gives; 0 for white space."""
        return ord(_STAND_IN if len(self.separator.encode()) > 1 else self.separator or "\0")

    def split(self, file_range: FileRange, line: int, chunk: bytes) -> Rows:
        separator, chunk = self.separator, _ATTRIBUTES.sub(rb"\1", chunk) if self.attributes else chunk
        if len(mark := separator.encode()) > 1:
            separator, parts = _STAND_IN, chunk.split(b'"') if self.quotes else [chunk]
            parts[::2] = [part.replace(mark, _STAND_IN.encode()) for part in parts[::2]]
            chunk = b'"'.join(parts)
        rows = split_rows(file_range, line, chunk, separator, self.comments, self.quotes)
        if rows.comment_lines and (cell := _SPREADSHEET_ERROR.search(chunk)):  # It only looks like a comment.
            place = file_range.place(line + chunk.count(10, 0, cell.start()))
            raise DataError(f"{place}: {cell[1].decode()} is a spreadsheet's error; correct or remove the row")
        return rows

    def rows(self, file_range: FileRange) -> Iterator[Rows]:
        return (self.split(file_range, line, chunk) for line, chunk in read_chunks(file_range, self.encoding))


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
    commas = [field for field in fields if "," in field and is_number(field)]
    points = any("." in field and is_number(field) for field in fields)
    return "," if separator and not points and not all(map(THOUSANDS.fullmatch, commas)) else "."
