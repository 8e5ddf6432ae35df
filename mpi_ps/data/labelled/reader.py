"""Reads texts, from lines in fastText's form or from a table, as lines in that form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from mpi_ps.data.corpus.rules import TextRules
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import FileRange, plain_suffix, share_of_files, without_empty
from mpi_ps.data.files.rows import MISSING, Rows, first_true, shown
from mpi_ps.data.files.sample import is_typed
from mpi_ps.data.files.tabular import AnyRows
from mpi_ps.data.files.text import decoded, next_break, opening, read_chunks
from mpi_ps.data.labelled.columns import TextColumns
from mpi_ps.data.labelled.settings import LabelledSettings
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

PREFIX = "__label__"
LABEL_SPACE = "\N{NO-BREAK SPACE}"  # Stands for white space within a label, which must be one word.
_LABEL = re.compile(rb"(__label__(?<!\S__label__)\S*)")
_UNLABELLED = re.compile(rb"(?m)^(?![^\n]*?(?<!\S)__label__\S)[^\n]*?\S")
_ALLOW = 'label it, remove it, or set data.allow_unlabelled = true and model.loss = "sigmoid"'
# In lower case, two of these are the codes of languages.
_NO_LABEL = {*MISSING, "NA", "N/A", "NaN", "NULL", "\\N"} - {"na", "nan"}


def label_name(word: str) -> str:
    return word.removeprefix(PREFIX).replace(LABEL_SPACE, " ")


@lru_cache(1 << 16)
def _label_words(cell: bytes, separator: str) -> bytes:
    """A cell has a list, labels with a separator between them, or words in fastText's form."""
    text = decoded(cell).strip()
    if text.startswith("[") and text.endswith("]"):
        items = text[1:-1].split("\x1f" if "\x1f" in text else ",")
        labels = [item.strip().strip("'\"") for item in items]
    else:
        labels = text.split(None if text.startswith(PREFIX) else separator)
    names = (LABEL_SPACE.join(label.removeprefix(PREFIX).split()) for label in labels)
    words = [f"{PREFIX}{name} " for name in names if name not in _NO_LABEL]
    return "".join(words).encode(errors="surrogateescape")


def as_words(lines: bytes, rules: TextRules) -> bytes:
    """Of texts that have no labels. fastText would skip a word that looks like one."""
    return rules.apply_to_bytes(_LABEL.sub(b"", lines) if PREFIX.encode() in lines else lines)


def _cells(rows: AnyRows, column: int) -> bytes:
    """Each with a newline after it."""
    cells = rows.texts([column])
    return native.join_spans(cells.text, cells.column(0))[0].tobytes()


@dataclass
class TextPart:
    """Some texts without their labels, a line each, and the fields that their predictions keep."""

    lines: bytes
    kept: dict[str, list[str]]
    has_id: bool = False


class LabelledReader:
    def __init__(
        self,
        paths: list[Path],
        settings: LabelledSettings,
        needs_labels: bool = True,
        trained: Mapping[str, Any] | None = None,
    ) -> None:
        """`trained` has the columns of the training data, as `keys` gave them."""
        self.paths = paths
        self.settings = settings
        self.rules = settings.rules
        filled = without_empty(paths)
        is_table = bool(filled) and self._is_table(filled[0])
        self.columns = TextColumns(paths, settings, needs_labels, trained or {}) if is_table else None

    def _is_table(self, path: Path) -> bool:
        if is_typed(path, self.settings.encoding, self.settings.errors):
            return True
        start = opening(path, self.settings.encoding, self.settings.errors).lstrip()
        return plain_suffix(path) in (".csv", ".tsv") and PREFIX not in start.partition("\n")[0]

    def notes(self) -> list[Note]:
        return self.columns.head.notes() if self.columns else [Note("labels", f"the words that start with {PREFIX}")]

    def keys(self) -> dict[str, Any]:
        return self.columns.keys() if self.columns else {}

    def file_ranges(self, rank: int = 0, ranks: int = 1) -> list[FileRange]:
        if self.columns:
            return self.columns.head.file_ranges(rank, ranks)
        return share_of_files(self.paths, rank, ranks, partial(next_break, encoding=self.settings.encoding))

    def _chunks(self, file_range: FileRange) -> Iterator[tuple[int, bytes]]:
        return read_chunks(file_range, self.settings.encoding, errors=self.settings.errors)

    def _rows(self, file_range: FileRange) -> Iterator[AnyRows]:
        assert self.columns
        head = self.columns.head
        width = max(head.width, len(head.names))
        for rows in filter(len, head.rows(file_range)):
            if isinstance(rows, Rows):
                if (bad := first_true(rows.counts > width)) is not None:
                    cause = f"{rows.counts[bad]} fields, where other rows have {width}"
                    raise rows.error(bad, f"{cause}; put quotes around a text that has the separator in it")
                rows = rows.reordered(list(range(width)))
            yield rows

    def _texts(self, rows: AnyRows) -> bytes:
        assert self.columns
        first, *others = (_cells(rows, column) for column in self.columns.text)
        if others:
            by_row = zip(*(cells.split(b"\n")[:-1] for cells in (first, *others)), strict=True)
            first = b"".join(b" ".join(cells) + b"\n" for cells in by_row)
        if b"\x1f" in first:  # Lists of words.
            first = re.sub(rb"\[\x1f(.*?)\](?=[ \n])", rb"\1", first).replace(b"\x1f", b" ")
        return as_words(first.replace(b"\r", b" "), self.rules)

    def _labelled_rows(self, rows: AnyRows) -> bytes:
        assert self.columns
        [column] = self.columns.label
        labels = [_label_words(cell, self.settings.list_separator) for cell in _cells(rows, column).split(b"\n")[:-1]]
        if b"" in labels and not self.settings.allow_unlabelled:
            raise rows.error(labels.index(b""), f"column {self.columns.head.label(column)} has no label; {_ALLOW}")
        texts = self._texts(rows).split(b"\n")
        return b"".join(words + text + b"\n" for words, text in zip(labels, texts, strict=False))

    def _labelled_lines(self, file_range: FileRange, line: int, chunk: bytes) -> bytes:
        if not self.settings.allow_unlabelled and (bare := _UNLABELLED.search(chunk)):
            place = file_range.place(line + chunk.count(b"\n", 0, bare.start()))
            start = shown(decoded(chunk[bare.start() :].partition(b"\n")[0]), 40)
            raise DataError(f"{place}: {start} has no word that starts with {PREFIX}; {_ALLOW}")
        if not self.rules.changes_text:
            return chunk
        pieces = _LABEL.split(chunk)
        pieces[::2] = [b" " + self.rules.apply_to_bytes(text) for text in pieces[::2]]
        return b"".join(pieces)

    def words(self, file_range: FileRange) -> Iterator[tuple[int, bytes]]:
        """Lines with their labels."""
        if self.columns:
            return ((int(rows.lines[0]), self._labelled_rows(rows)) for rows in self._rows(file_range))
        return ((line, self._labelled_lines(file_range, line, chunk)) for line, chunk in self._chunks(file_range))

    def parts(self, kept: Sequence[str]) -> Iterator[TextPart]:
        """All the texts. `kept` names more fields than the id."""
        if not self.columns:
            for file_range in self.file_ranges():
                for _, chunk in self._chunks(file_range):
                    if set(kept) - {"text"}:
                        raise DataError(f"{self.paths[0]}: plain text has only one field; use --keep text")
                    yield TextPart(
                        as_words(chunk, self.rules), {name: decoded(chunk).split("\n")[:-1] for name in kept}
                    )
            return
        head = self.columns.head
        more = [head.pick(name, "--keep") for name in kept]
        head.use("kept", "--keep", *more)
        names = {column: head.name(column) or "id" for column in self.columns.id} | dict(zip(more, kept, strict=True))
        for file_range in self.file_ranges():
            for rows in self._rows(file_range):
                cells = {name: decoded(_cells(rows, column)).split("\n")[:-1] for column, name in names.items()}
                fields = {name: [cell.replace("\r", "\n") for cell in column] for name, column in cells.items()}
                yield TextPart(self._texts(rows), fields, bool(self.columns.id))

    def preview(self) -> list[list[str]]:
        """The first texts. It raises what is wrong with their chunk."""
        chunks = (chunk for file_range in self.file_ranges() for _, chunk in self.words(file_range))
        rows = [["labels", "words"]]
        for line in [line for line in next(chunks, b"").split(b"\n") if line.strip()][:5]:
            labels = ", ".join(label_name(decoded(word)) for word in _LABEL.findall(line))
            rows.append([labels, " | ".join(map(decoded, _LABEL.sub(b"", line).split()[:12]))])
        return rows
