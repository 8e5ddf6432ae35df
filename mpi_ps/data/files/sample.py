"""The first rows of some files, from which all that is not set is decided."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mpi_ps.data.files.dialect import DelimitedSettings, Dialect
from mpi_ps.data.files.foreign import refuse_foreign
from mpi_ps.data.files.json_lines import is_json_lines
from mpi_ps.data.files.parquet import is_parquet
from mpi_ps.data.files.paths import FileRange, without_empty
from mpi_ps.data.files.rows import is_number, stray_quote
from mpi_ps.data.files.text import decoded, opening, read_chunks

if TYPE_CHECKING:
    from mpi_ps.data.files.typed_files import TypedLayout

ROWS, BYTES = 1000, 1 << 18
MAX_TITLE_ROWS = 5  # Leading rows that any reader may take for a title or a header.


@dataclass
class FileSample:
    path: Path  # The first file that has a row.
    dialect: Dialect | None = None  # Of delimited text.
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # Of the first file's rows.
    text: list[str] = field(default_factory=list)  # The first file's lines.
    whole: bool = True  # Whether these are all the rows.
    repeated: bool = False  # Whether every part starts with the same row, and goes on with another.
    layout: "TypedLayout | None" = None  # Of Parquet and JSON Lines.

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}" if row < len(self.lines) else str(self.path)

    @property
    def comments(self) -> list[str]:
        """Those above the first row."""
        return [line.strip() for line in self.text[: self.lines[0] - 1 if self.lines else 0] if line.strip()]

    def last_comment(self) -> list[str]:
        """Its fields, since some tools write the header as a comment."""
        if not (self.dialect and self.comments) or self.dialect.is_ntriples:
            return []
        text = self.comments[-1].lstrip(self.dialect.comments).replace('"', "").encode(errors="surrogateescape")
        rows, _ = self.dialect.split(FileRange(self.path), 1, text)
        return rows.strings(0) if len(rows) else []


def _sample_typed(paths: list[Path], encoding: str, whole_lists: bool) -> FileSample:
    from mpi_ps.data.files.typed_files import JSON_LINES, PARQUET, TypedLayout  # Other data need not wait for pyarrow.

    layout = TypedLayout(PARQUET if is_parquet(paths[0]) else JSON_LINES, encoding)
    sample = FileSample(paths[0], whole=False, layout=layout)
    for path in paths:
        if len(sample.rows) > layout.sampled_rows(ROWS):
            break
        if sample.rows:  # A first part may be tiny.
            typed = next(layout.rows(FileRange(path), layout.readable), None)
        elif typed := layout.sample(path, ROWS, whole_lists):
            sample.path, sample.rows = path, [layout.names]
        if typed:
            rows = typed[: layout.sampled_rows(ROWS) + 1 - len(sample.rows)].texts(range(len(layout.names)))
            sample.rows += map(rows.strings, range(len(rows)))
    return sample


def _openings(paths: list[Path], settings: DelimitedSettings) -> tuple[list[tuple[Path, bytes]], bool]:
    """The start of each file that has a row, until there are enough; and whether that is all."""
    row = re.compile(rb"(?m)^[ \t;,|]*[^\s;,|%s]" % re.escape(settings.comments.encode()))
    found, rows, size = list[tuple[Path, bytes]](), 0, 0
    for path in paths:
        text, before = b"", rows
        for _, chunk in read_chunks(path, settings.encoding):
            count = len(row.findall(chunk))
            text, rows, size = text + chunk, rows + count, size + len(chunk) * bool(count)
            if rows > ROWS or (size > BYTES // 2 and rows > 2 * MAX_TITLE_ROWS):
                return [*found, (path, text)], False
        found += [(path, text)] * (rows > before)
    return found, True


def _sample_text(paths: list[Path], settings: DelimitedSettings, marked_rows: bool) -> FileSample:
    openings, whole = _openings(paths, settings)
    start = decoded(b"".join(text for _, text in openings))
    if openings and settings.separator == "auto":
        refuse_foreign(openings[0][0], start)
    dialect = Dialect.of(start, settings, marked_rows)
    sample, starts = FileSample(openings[0][0] if openings else paths[0], dialect, whole=whole), []
    for path, text in openings:
        rows, open_line = dialect.split(FileRange(path), 1, text)
        if open_line and whole:
            raise stray_quote(rows.place(open_line))
        rows = rows[:ROWS]
        own = list(map(rows.strings, range(len(rows))))
        starts.append(own[:2])
        if not sample.rows:
            sample.path, sample.rows, sample.lines, sample.text = (
                path,
                own,
                rows.lines.tolist(),
                decoded(text).split("\n"),
            )
            continue
        titles = 0  # Of a later part, which must not pass for data here.
        while titles < min(MAX_TITLE_ROWS, len(own)) and (
            own[titles] in sample.rows[titles : titles + 1] or not (titles or any(map(is_number, own[0])))
        ):
            titles += 1
        reordered = titles and own[0] != sample.rows[0] and sorted(own[0]) == sorted(sample.rows[0])
        sample.rows += [] if reordered else own[titles:]
    sample.repeated = len({str(own[:1]) for own in starts}) == 1 < len({str(own) for own in starts})
    del sample.rows[ROWS:]
    return sample


def is_typed(path: Path, encoding: str, errors: str | None = None) -> bool:
    return is_parquet(path) or is_json_lines(path, opening(path, encoding, errors))


def sample_of(paths: list[Path], settings: DelimitedSettings, whole_lists: bool, marked_rows: bool) -> FileSample:
    filled = without_empty(paths)
    if filled and is_typed(filled[0], settings.encoding):
        return _sample_typed(filled, settings.encoding, whole_lists)
    return _sample_text(filled or paths, settings, marked_rows)
