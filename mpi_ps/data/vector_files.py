"""Reads word2vec's text and binary formats into prepared form."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.data.prepared import ArrayWriter, join_names, save_arrays
from mpi_ps.data.text import first_true, open_bytes, plain_suffix, read_chunks, split_rows
from mpi_ps.errors import DataError

MAX_DIM = 1 << 15


def _sizes(fields: list[str]) -> tuple[int, int] | None:
    if len(fields) == 2 and all(field.isascii() and field.isdigit() and len(field) < 12 for field in fields):
        return int(fields[0]), int(fields[1])
    return None


def _text_parts(path: Path) -> Iterator[tuple[list[str], Array]]:
    parts = filter(len, (split_rows(path, line, chunk) for line, chunk in read_chunks(path)))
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
                    name, row[:] = buffer[at:space].lstrip(b"\n").decode(), np.frombuffer(buffer, "<f4", dim, space + 1)
                    if "\n" in name or not np.isfinite(row).all():
                        raise ValueError
                except ValueError:
                    number = part.start + len(names) + 1
                    raise DataError(f"{path}: vector {number} is cut off or damaged; copy the file again") from None
                names.append(name)
                at = space + 1 + 4 * dim
            yield names, vectors


def prepare_vectors(path: Path, folder: Path) -> dict[str, Any]:
    names, dim, vectors = [], 0, ArrayWriter(folder, "vectors", np.float32)
    for some, values in (_binary_parts if plain_suffix(path) == ".bin" else _text_parts)(path):
        names += some
        dim = values.shape[1]
        vectors.append(values)
    if not names or not dim:
        raise DataError(f"{path}: no vectors found; give a word2vec file or a run folder")
    save_arrays(folder, ids=join_names(names))
    return {"dim": dim}
