"""Text that is one field of a table: of JSON Lines, Parquet or CSV."""

import re
from collections.abc import Iterator
from pathlib import Path

from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.head import find
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.paths import FileRange, plain_suffix
from mpi_ps.data.files.rows import Rows
from mpi_ps.data.files.sample import is_typed
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.files.text import decoded, opening, read_lines
from mpi_ps.data.questions import Reading
from mpi_ps.data.schema import names
from mpi_ps.data.schema.types import is_text
from mpi_ps.kernels import native


def has_text_field(row: Row) -> bool:
    return find(names.TEXT, row) is not None


def has_fields(path: Path, encoding: str, field: str | None, errors: str | None = None) -> bool:
    if is_typed(path, encoding, errors):
        return True
    if plain_suffix(path) not in (".csv", ".tsv"):
        return False
    return bool(field) or has_text_field(re.split(r"[,;\t]", opening(path, encoding, errors).partition("\n")[0]))


class TextField:
    def __init__(self, paths: list[Path], encoding: str, field: str | None) -> None:
        settings = DelimitedSettings(encoding=encoding, comments="")
        self.head = head = Tabular(paths, settings, Form(0, has_text_field, whole_lists=True), by_name=True)
        self.column = head.pick(field, "data.text") if field else self._default_column()
        head.use("text", "data.text", self.column)

    def _default_column(self) -> int:
        head = self.head
        if (named := find(names.TEXT, head.names)) is not None:
            return named
        texts = [column for column in head.columns if is_text(head.profile[column])]
        if not texts:
            raise head.error("no field holds text; give a file that has some")
        if len(texts) > 1:
            readings = [Reading(f"It is {head.label(column)}", {"text": head.name(column)}) for column in texts]
            raise head.ask(f"the text could be in any of {head.listed(texts)}", readings)
        return texts[0]

    def chunks(self, file_range: FileRange) -> Iterator[tuple[int, bytes]]:
        """As `read_chunks` gives those of plain text. A field's line ends are those of sentences."""
        for rows in self.head.rows(file_range):
            filled = rows[rows.counts > self.column] if isinstance(rows, Rows) else rows
            if len(filled):
                cells = filled.texts([self.column])
                text = native.join_spans(cells.text, cells.column(0))[0].tobytes()
                text = re.sub(rb"\[\x1f(.*)\]\n", _as_sentence, text)
                yield int(cells.lines[0]), text.replace(b"\r", b"\n")


def _as_sentence(words: re.Match[bytes]) -> bytes:
    """From a list of words."""
    return words[1].replace(b"\x1f", b" ") + b"\n"


def sentences_in(path: Path, encoding: str, field: str | None) -> Iterator[str]:
    """The lines of plain text, or of a table's field."""
    if not has_fields(path, encoding, field):
        return (line for _, line in read_lines(path, encoding))
    chunks = TextField([path], encoding, field).chunks(FileRange(path))
    return (line for _, chunk in chunks for line in decoded(chunk).split("\n")[:-1])
