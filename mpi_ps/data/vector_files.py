"""Reads word2vec's text and binary formats, and Parquet, into prepared form."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.files.cells import Notation
from mpi_ps.data.files.parquet import is_parquet
from mpi_ps.data.files.paths import FileRange, open_bytes, plain_suffix
from mpi_ps.data.files.rows import first_true, shown, split_rows
from mpi_ps.data.files.text import RAW, decoded, read_chunks
from mpi_ps.data.inputs import Recipe, cached
from mpi_ps.data.prepared import Prepared, join_names
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError

MAX_DIM = 1 << 15
CUT_BYTES = 48  # The C word2vec cuts longer words, even inside a character.


def _sizes(fields: list[str]) -> tuple[int, int] | None:
    if len(fields) == 2 and all(field.isascii() and field.isdigit() and len(field) < 12 for field in fields):
        return int(fields[0]), int(fields[1])
    return None


def _text_parts(path: Path) -> Iterator[tuple[list[str], Array]]:
    parts = filter(len, (split_rows(path, line, chunk) for line, chunk in read_chunks(path, RAW)))
    head = next(parts, None)
    if head is None:
        return
    declared, found = _sizes(head.strings(0)), 0  # GloVe's files have no line of sizes.
    dim = declared[1] if declared else head.counts[0] - 1
    for rows in chain([head[bool(declared) :]], parts):
        if (bad := first_true(rows.counts != dim + 1)) is not None:
            raise rows.error(bad, f"expected an id and {dim} numbers; correct the line, or name a binary file .bin")
        spans, owner = rows.fields_from(1)
        values = rows.numbers(spans)
        if (bad := first_true(~(np.abs(values) < 1e38))) is not None:
            raise rows.error(owner[bad], "a value is not a finite number; correct or remove the line")
        found += len(rows)
        yield [rows.string(span) for span in rows.column(0)], values.astype(np.float32).reshape(len(rows), dim)
    if declared and declared[0] != found:
        raise head.error(0, f"{declared[0]} vectors are declared and {found} found; copy the file again")


def _binary_parts(path: Path) -> Iterator[tuple[list[str], Array]]:
    with open_bytes(path) as stream:
        declared = _sizes(stream.readline(100).decode("latin-1").split())
        if not declared or declared[1] > MAX_DIM:
            raise DataError(f"{path}:1: expected the number of vectors and their length; give a word2vec file")
        (count, dim), buffer, at = declared, b"", 0
        for part in chunks(count, 4 * dim):
            names, vectors = list[str](), np.empty((part.stop - part.start, dim), np.float32)
            for row in vectors:
                if len(buffer) - at < 4 * dim + (1 << 16):
                    buffer, at = buffer[at:] + stream.read(1 << 20), 0
                try:
                    space = buffer.index(b" ", at)
                    name, row[:] = buffer[at:space].lstrip(b"\n"), np.frombuffer(buffer, "<f4", dim, space + 1)
                    if b"\n" in name or not np.isfinite(row).all():
                        raise ValueError
                except ValueError:
                    number = part.start + len(names) + 1
                    raise DataError(f"{path}: vector {number} is cut off or damaged; copy the file again") from None
                names.append(decoded(name))
                at = space + 1 + 4 * dim
            yield names, vectors


def _parquet_parts(path: Path) -> Iterator[tuple[list[str], Array]]:
    """An id, and a list or a column for each number."""
    from mpi_ps.data.files.typed_files import PARQUET, TypedLayout

    layout = TypedLayout(PARQUET, "utf-8")
    layout.sample(path, 100)
    names = layout.names
    key = next((i for i, name in enumerate(names) if name.lower() in ("id", "word", "node", "__index_level_0__")), 0)
    numbers = [i for i in range(len(names)) if i != key]
    for column, cause in layout.unreadable.items():
        raise DataError(f"{path}: column {shown(names[column])} holds {cause}; give an id and a vector on each row")
    for rows in layout.rows(FileRange(path), range(len(names))) if numbers else ():
        values = rows.values(numbers, [Notation.PLAIN] * len(numbers))
        if (bad := first_true(~np.isfinite(values).ravel())) is not None:
            row, place = divmod(bad, len(numbers))
            raise rows.error(row, f"column {names[numbers[place]]} has no finite number; correct or remove the row")
        ids = rows.texts([key])
        yield list(map(ids.string, ids.column(0))), values


def _decoded_id(name: str, encoding: str, place: str, key: str) -> str:
    raw = name.encode(errors="surrogateescape")
    try:
        return name if encoding == RAW else raw.decode(encoding)
    except UnicodeDecodeError as error:
        if error.end == len(raw) >= CUT_BYTES:
            return raw.decode(encoding, "replace")
        raise DataError(f"{place} is not valid {encoding}; set {key} to the one encoding of the whole file") from None


def prepare_vectors(path: Path, encoding: str, key: str, staging: Staging) -> dict[str, Any]:
    """On one rank. `key` is the setting that gives the encoding."""
    encoding = RAW if is_parquet(path) else encoding
    names, dim, vectors = list[str](), 0, staging.writer("vectors", np.float32)
    for some, values in (
        _parquet_parts if is_parquet(path) else _binary_parts if plain_suffix(path) == ".bin" else _text_parts
    )(path):
        for name in some:
            names.append(_decoded_id(name, encoding, f"{path}: the id of vector {len(names) + 1}", key))
        dim = values.shape[1]
        vectors.append(values)
    if not names or not dim:
        raise DataError(f"{path}: no vectors found; give a word2vec file or a run folder")
    staging.contribute("vectors", vectors.stored)
    staging.save(ids=join_names(names))
    return {"dim": dim}


def load_vectors(path: Path, encoding: str, key: str, cache: Path) -> Prepared:
    return cached(cache, "vectors", Recipe([path], encoding, partial(prepare_vectors, path, encoding, key)))
