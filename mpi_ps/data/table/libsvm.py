"""Reads LIBSVM's sparse rows, and libffm's."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import Note
from mpi_ps.data.files.paths import FileRange, share_of_files
from mpi_ps.data.files.rows import Rows, shown
from mpi_ps.data.files.text import decoded, next_break, read_chunks
from mpi_ps.data.table.output import TableOutput
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MAX_INDEX = 2**31 - 1
_FAULTS = {
    2: "{} is not index:value; correct it, or set data.format",
    3: f"index {{}} is not a whole number from 0 to {MAX_INDEX}; set data.hash_features",
    4: "{} is not a finite number; put a number there or remove the row",
}


class Libsvm:
    def __init__(self, paths: list[Path], settings: TableSettings) -> None:
        self.paths, self.settings = paths, settings
        chunks = (chunk for path in paths for _, chunk in read_chunks(path, settings.encoding))
        first = next(filter(None, map(re.compile(rb"(?m)^[ \t]*([^\s#]+)").search, chunks)), None)
        self.labelled = not first or b":" not in first[1]
        self.facts = {"shape": [settings.hash_features]} if settings.hash_features else {}

    def notes(self) -> list[Note]:
        hashed = f"hashed to {self.settings.hash_features:,} features" if self.settings.hash_features else "as written"
        label = Note("label", "the first field" if self.labelled else "none")
        return [Note("read as", "LIBSVM", "data.format"), label, Note("indices", hashed, "data.hash_features")]

    def file_ranges(self, rank: int, ranks: int) -> list[FileRange]:
        return share_of_files(self.paths, rank, ranks, partial(next_break, encoding=self.settings.encoding))

    def parts(self, file_range: FileRange) -> Iterator[tuple[Rows, Array, Array, Array]]:
        """The labels, where each row's entries end, and the entries' indices and values."""
        for line, chunk in read_chunks(file_range, self.settings.encoding):
            text = np.frombuffer(chunk, np.uint8)
            found, indices, values, (fault, at, start, end) = native.parse_libsvm(
                text, self.labelled, self.settings.hash_features or 0
            )
            if fault:
                label = "no label" if self.labelled else "a label"
                problem = _FAULTS.get(
                    fault, f"the row has {label}, unlike the first; give labels to all rows or to none"
                )
                raise DataError(f"{file_range.place(line + at)}: {problem.format(shown(decoded(chunk[start:end])))}")
            numbers = np.arange(len(found))
            labels = Rows(
                file_range.place, text, found[:, 1:3].copy(), found[:, 0] + line, numbers, np.ones_like(numbers), 0
            )
            for row, span in enumerate(labels.spans if self.labelled and b"," in chunk else ()):
                if "," in (label := labels.string(span)):
                    fix = "keep one on each row, or train a model for each"
                    raise labels.error(row, f"{shown(label)} is several labels, and a model predicts one; {fix}")
            yield labels, found[:, 3], indices, values

    def write(self, file_range: FileRange, out: TableOutput) -> None:
        for labels, *entries in self.parts(file_range):
            out.add_sparse(*entries, np.int64 if (self.settings.hash_features or 0) > MAX_INDEX else np.int32)  # type: ignore[call-arg]
            if self.labelled:
                out.add_label_fields(labels, labels.spans, "1")

    def preview(self) -> list[list[str]]:
        rows = [["label", "features"]]
        for labels, ends, indices, values in islice(
            (part for file_range in self.file_ranges(0, 1) for part in self.parts(file_range)), 1
        ):
            for span, (start, end) in zip(labels.spans[:5], pairwise([0, *ends]), strict=False):
                entries = [f"{indices[i]}:{values[i]:g}" for i in range(start, min(end, start + 6))]
                rows.append([labels.string(span) * self.labelled, " ".join(entries) + " ..." * bool(end > start + 6)])
        return rows
