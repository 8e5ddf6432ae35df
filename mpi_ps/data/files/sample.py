"""The first rows of some files, from which all that is not set is decided."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from mpi_ps.data.files.dialect import DelimitedSettings, Dialect
from mpi_ps.data.files.parquet import SAMPLE_ROWS, column_names, parquet_rows
from mpi_ps.data.files.paths import FileRange
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.files.text import decoded, read_chunks

ROWS, BYTES = 1000, 1 << 18
MAX_TITLE_ROWS = 5  # Leading rows that any reader may take for a title or a header.


@dataclass
class FileSample:
    path: Path  # The first file that has a row.
    dialect: Dialect | None = None  # None for Parquet.
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # Of the first file's rows.
    text: list[str] = field(default_factory=list)  # The first file's lines.
    whole: bool = True  # Whether these are all the rows.
    repeated: bool = False  # Whether every part starts with the same row, and goes on with another.
    index: list[str] = field(default_factory=list)  # Columns that are known to number the rows.

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}" if row < len(self.lines) else str(self.path)

    @property
    def comments(self) -> list[str]:
        """Those above the first row."""
        return [line.strip() for line in self.text[: self.lines[0] - 1 if self.lines else 0] if line.strip()]

    def last_comment(self) -> list[str]:
        """Its fields, since some tools write the header as a comment."""
        if not (self.dialect and self.comments):
            return []
        text = self.comments[-1].lstrip(self.dialect.comments).replace('"', "").encode(errors="surrogateescape")
        rows = self.dialect.split(FileRange(self.path), 1, text)
        return rows.strings(0) if len(rows) else []


def sample_parquet(paths: list[Path]) -> FileSample:
    for path in paths:
        if found := column_names(path):
            names, sample = found[0], FileSample(path, whole=False, index=found[1])
            rows = next(
                parquet_rows(FileRange(path), names, range(len(names)), min(SAMPLE_ROWS, 8 + BYTES // 8 // len(names)))
            )
            sample.rows = [names, *map(rows.strings, range(len(rows)))]
            return sample
    return FileSample(paths[0])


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


def sample_text(paths: list[Path], settings: DelimitedSettings) -> FileSample:
    openings, whole = _openings(paths, settings)
    dialect = Dialect.of(decoded(b"".join(text for _, text in openings)), settings)
    sample, starts = FileSample(openings[0][0] if openings else paths[0], dialect, whole=whole), []
    for path, text in openings:
        rows = dialect.split(FileRange(path), 1, text)[:ROWS]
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
