"""Reads tables of examples into prepared form: `x`, or sparse `offsets`, `columns` and `values`; and `y`."""

import logging
import math
import struct
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import ArrayWriter, Prepared, join_names, split_names
from mpi_ps.data.table.sources import Source, TableSettings, any_split, find_source
from mpi_ps.data.text import (
    MAX_TITLE_ROWS,
    MISSING,
    Rows,
    finite_numbers,
    first_true,
    is_number,
    name_spans,
    open_bytes,
    read_chunks,
    read_rows,
    shown,
    split_rows,
)
from mpi_ps.errors import DataError, suggestion
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

MAX_CLASSES = 100_000
MAX_INDEX = 2**31 - 1
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


class Labels:
    """Class labels are numbered as they come; `Table` puts them in order."""

    def __init__(self, folder: Path, path: Path, settings: TableSettings) -> None:
        self.folder, self.path, self.task, self.decimal = folder, path, settings.task, settings.decimal
        self.names = native.NameTable()
        self.writer: ArrayWriter | None = None

    def _write(self, values: Array) -> None:
        if len(self.names) > MAX_CLASSES:
            raise DataError(
                f'{self.path}: over {MAX_CLASSES:,} classes; check data.label, or set data.task = "regression"'
            )
        self.writer = self.writer or ArrayWriter(self.folder, "y", values.dtype)
        self.writer.append(values)

    def add_fields(self, rows: Rows, spans: Array, column: str) -> None:
        if self.task == "regression":
            self._write(
                finite_numbers(rows, spans, np.arange(len(rows)), self.decimal, [column]).astype(np.float32)[:, None]
            )
        elif self.task == "classification":
            known, numbers = len(self.names), self.names.number(rows.text, spans, True)
            for number, name in enumerate(split_names(self.names.joined(np.arange(known, len(self.names)))), known):
                if name.lower() in MISSING:
                    raise rows.error(
                        int((numbers == number).argmax()),
                        f"column {column}: the label is missing; fill it in or remove the row",
                    )
            self._write(numbers)

    def add_array(self, values: Array) -> None:
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise DataError(f"{self.path}: a label is NaN or infinite; remove that example")
        if self.task == "regression":
            if values.dtype.kind not in "biuf":
                raise DataError(f'{self.path}: the labels are not numbers; set data.task = "classification"')
            self._write(values.reshape(len(values), -1).astype(np.float32))
        elif self.task == "classification":
            values = values.reshape(len(values), -1)
            distinct, which = np.unique(
                values.argmax(axis=1) if values.shape[1] > 1 else values[:, 0], return_inverse=True
            )
            texts = join_names(
                (name.decode(errors="replace") if isinstance(name, bytes) else str(name)).replace("\n", " ")
                for name in distinct
            )
            self._write(self.names.number(texts, name_spans(texts), True)[which])

    def facts(self) -> dict[str, Any]:
        return {"labels": split_names(self.names.joined(np.arange(len(self.names))))}


def _read_libsvm(path: Path, settings: TableSettings, folder: Path, labels: Labels) -> dict[str, Any]:
    offsets, values = ArrayWriter(folder, "offsets", np.int64), ArrayWriter(folder, "values", np.float32)
    columns = ArrayWriter(folder, "columns", np.int64 if (settings.hash_features or 0) > MAX_INDEX else np.int32)
    highest = 0
    offsets.append(np.zeros(1))
    for line, chunk in read_chunks(path, settings.encoding):
        rows = split_rows(path, line, chunk.replace(b" #", b" # "), comments="#")
        colons = np.append(np.flatnonzero(rows.text == ord(":")), len(rows.text))
        heads = rows.column(0)
        if (bad := first_true(colons[np.searchsorted(colons, heads[:, 0])] < heads[:, 1])) is not None:
            raise rows.error(bad, "the row has no label; start it with one (any, if it is only to be predicted)")
        spans, owner = rows.fields_from(1)
        marks = colons[np.searchsorted(colons, spans[:, 0])]
        if (bad := first_true((marks >= spans[:, 1]) | (marks == spans[:, 0]))) is not None:
            raise rows.error(
                owner[bad], f"{shown(rows.string(spans[bad]))} is not index:value; correct it, or set data.format"
            )
        wanted = ~((marks - spans[:, 0] == 3) & (rows.text[marks[:, None] - [3, 2, 1]] == list(b"qid")).all(axis=1))
        keys, owner = np.column_stack([spans[:, 0], marks])[wanted], owner[wanted]
        if settings.hash_features:
            indices = native.hash_names(rows.text, keys, settings.hash_features)
        else:
            indices = rows.numbers(keys)
            if (
                bad := first_true(~((indices >= 0) & (indices <= MAX_INDEX) & (indices == np.floor(indices))))
            ) is not None:
                text = shown(rows.string(keys[bad]))
                raise rows.error(
                    owner[bad], f"index {text} is not a whole number from 0 to {MAX_INDEX}; set data.hash_features"
                )
        offsets.append(columns.rows + np.cumsum(np.bincount(owner, minlength=len(rows))))
        columns.append(indices)
        values.append(finite_numbers(rows, np.column_stack([marks + 1, spans[:, 1]])[wanted], owner, "."))
        labels.add_fields(rows, heads, "1")
        highest = max(highest, int(indices.max(initial=0)))
    return {"examples": offsets.rows - 1, "shape": [settings.hash_features or highest + 1]}


def _csv_layout(head: Rows, settings: TableSettings, features: int | None) -> tuple[int, list[str], bool, int | None]:
    """The rows to skip, the columns' names, whether the file gave them, and the label's column."""
    sample = [head.strings(i) for i in range(min(len(head), 200))]
    width = Counter(map(len, sample[::-1])).most_common(1)[0][0]
    skip = 0
    while (
        skip < min(MAX_TITLE_ROWS, len(sample) - 1)
        and len(sample[skip]) < width
        and not all(map(is_number, sample[skip]))
    ):
        if 2 * sum(map(is_number, sample[skip])) > len(sample[skip]):
            break  # A row of data with a value missing at its end.
        skip += 1
    first, body = sample[skip], [row for row in sample[skip + 1 :] if len(row) == width]
    numeric = [2 * sum(is_number(row[i]) for row in body) > len(body) for i in range(width)]
    named = settings.header
    if named is None:
        texts = [not is_number(field) and field.lower() not in MISSING for field in first]
        named = any(map(all, zip(texts, numeric, strict=False))) or first == [*map(str, range(max(3, width)))]
        named |= isinstance(settings.label, str) or (not body and all(texts))
    names = first if named else [str(i + 1) for i in range(width)]
    lowered = [name.lower() for name in names]
    usual = [i for i, name in enumerate(lowered) if name in ("label", "class", "target", "y")]
    textual = [i for i, is_numeric in enumerate(numeric) if not is_numeric and body]
    label: int | None = (usual or (textual if len(textual) == 1 else [len(names) - 1]))[-1]
    if len(names) - (names[0] == "") == features or (
        settings.task == "unlabelled" and not (settings.label or usual or textual)
    ):
        label = None
    elif settings.label is not None:
        choices = lowered if isinstance(settings.label, str) else [str(i + 1) for i in range(len(names))]
        if (choice := str(settings.label).lower()) not in choices:
            raise head.error(
                skip, f"data.label names {shown(choice)}, which is no column; {suggestion(choice, choices[:50])}"
            )
        label = choices.index(choice)
    if label is not None:
        log.info(
            f"{head.path}: {'a' if named else 'no'} header; "
            f"column {shown(names[label])} holds the labels (data.label picks another)"
        )
    return skip + named, names, named, label


def _read_csv(
    path: Path, settings: TableSettings, folder: Path, labels: Labels, features: int | None
) -> dict[str, Any]:
    parts, x = read_rows(path, settings), ArrayWriter(folder, "x", np.float32)
    if (head := next(parts, None)) is None:
        return {"examples": 0}
    skip, names, named, label = _csv_layout(head, settings, features)
    inputs = [
        i for i, name in enumerate(names) if i != label and name
    ]  # Neither pandas' index nor a spacer has a name.
    if not inputs:
        raise head.error(0, "no column of features; check data.separator")
    for rows in chain([head[skip:]], parts):
        if (bad := first_true(rows.counts != len(names))) is not None:
            count = rows.counts[bad]
            if count < len(names):
                raise rows.error(bad, f"column {names[count]}: a value is missing; fill it in or remove the row")
            raise rows.error(bad, f"{count} fields, where other rows have {len(names)}; correct the row")
        spans = rows.columns(inputs)
        owner = np.arange(len(spans)) // len(inputs)
        x.append(
            finite_numbers(rows, spans, owner, settings.decimal, [names[i] for i in inputs]).reshape(-1, len(inputs))
        )
        if label is not None:
            labels.add_fields(rows, rows.column(label), names[label])
    return {
        "examples": x.rows,
        "shape": [len(inputs)],
        "columns": [names[i].lower() for i in inputs] if named else None,
    }


def _idx(path: Path) -> Array:
    with open_bytes(path) as stream:
        data = stream.read()
    if data[:2] != b"\0\0" or data[2] not in _IDX_TYPES:
        raise ValueError("it does not start like an IDX file")
    return np.frombuffer(data, _IDX_TYPES[data[2]], offset=4 + 4 * data[3]).reshape(
        struct.unpack_from(f">{data[3]}I", data, 4)
    )


def _open_arrays(source: Source, stack: ExitStack) -> tuple[Any, Any]:
    if source.arrays:
        return source.arrays
    if source.format in ("npz", "hdf5"):
        file = (
            np.load(source.path, allow_pickle=False)
            if source.format == "npz"
            else h5py.File(source.path, locking=False)
        )
        stack.enter_context(file)
        return file[source.keys[0]], file[source.keys[1]] if source.keys[1] else None
    x, *y = (_idx(path) if source.format == "idx" else np.load(path, "r", allow_pickle=False) for path in source.paths)
    return x, y[0] if y else None


def _array_parts(source: Source) -> Iterator[tuple[Array, Array | None]]:
    place = " and ".join(map(str, source.paths))
    try:
        with ExitStack() as stack:
            x, y = _open_arrays(source, stack)
            if x.dtype.kind not in "biuf" or not x.shape or 0 in x.shape:
                raise DataError(
                    f"{source.path}: the inputs are {x.dtype} of shape {x.shape}; give numbers, a row for each example"
                )
            if y is not None and y.shape[:1] != x.shape[:1]:
                raise DataError(f"{place}: {len(x)} examples, but labels of shape {y.shape}; give one label for each")
            for part in chunks(len(x), 8 * math.prod(x.shape[1:])):
                yield x[part].reshape(part.stop - part.start, *x.shape[1:] or [1]), None if y is None else y[part]
    except (ValueError, IndexError, EOFError, struct.error, zipfile.BadZipFile) as error:
        cause = "it holds pickled objects, which are never loaded" if "pickle" in str(error).lower() else error
        raise DataError(
            f"{place}: not readable as {source.format} ({cause}); save plain arrays, or copy it again"
        ) from None


def _read_arrays(source: Source, folder: Path, labels: Labels) -> dict[str, Any]:
    x = None
    for inputs, targets in _array_parts(source):
        x = x or ArrayWriter(folder, "x", np.uint8 if inputs.dtype == np.uint8 else np.float32)
        if inputs.dtype.kind == "f" and (bad := first_true(~(np.abs(inputs).ravel() < 3e38))) is not None:
            row, column = divmod(bad, inputs[0].size)
            raise DataError(
                f"{source.path}: row {x.rows + row}, column {column} (from 0) is not finite; correct or remove it"
            )
        x.append(inputs)
        if targets is not None:
            labels.add_array(targets)
    return {"examples": x.rows if x else 0, "shape": list(inputs.shape[1:])}


def prepare_table(source: Source, settings: TableSettings, features: int | None, folder: Path) -> dict[str, Any]:
    """`features`, where the training data has settled it, tells a CSV file without labels from one with them."""
    labels = Labels(folder, source.labels or source.path, settings)
    if source.format == "libsvm":
        facts = _read_libsvm(source.path, settings, folder, labels)
    elif source.format == "csv":
        facts = _read_csv(source.path, settings, folder, labels, features)
    else:
        facts = _read_arrays(source, folder, labels)
    if not facts["examples"]:
        raise DataError(f"{source.path}: no examples found; give a file with one on each row")
    return facts | labels.facts() | {"task": settings.task, "csv": source.format == "csv"}


def _reading(settings: TableSettings) -> dict[str, Any]:
    return settings.model_dump(exclude={"path", "valid", "test", "valid_share"})


def _recipe(source: Source, settings: TableSettings, features: int | None) -> Recipe:
    options = [_reading(settings), source.keys, features]
    return Recipe(source.paths, options, partial(prepare_table, source, settings, features))


def load_table(path: Path, split: str, settings: TableSettings, features: int | None, inputs: Inputs) -> Prepared:
    """A path that the user named as data of this split."""
    request = [str(path), split, _reading(settings)]
    return inputs.prepared("table", request, lambda: _recipe(any_split(path, settings, split), settings, features))


def load_other_split(split: str, settings: TableSettings, features: int, inputs: Inputs) -> Prepared | None:
    """The split that lies beside the training data, if there is one."""

    def locate() -> Recipe | None:
        source = find_source(Path(settings.path), split, settings)
        return _recipe(source, settings, features) if source else None

    return inputs.optional("table", [settings.path, f"its {split}", _reading(settings)], locate)
