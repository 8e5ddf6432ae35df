"""Writes vectors in the formats that other tools read."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.compression import plain_name, through
from mpi_ps.base.files import require_uncompressed, sync, user_file
from mpi_ps.checkpoint.hdf5 import StreamedArray, write_hdf5
from mpi_ps.data.files.parquet import write_parquet
from mpi_ps.data.files.rows import shown
from mpi_ps.data.prepared import join_names
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.results.embeddings.vectors import VectorStream
from mpi_ps.results.formats import as_cell, format_of

NUMBER_FORMAT = "%.9g"  # Nine digits give every float32 back exactly.
IDS_SUFFIXES = {"tsv": ".metadata.tsv", "npy": ".ids.txt"}  # These formats keep the ids in a second file.

WORD2VEC_SEPARATORS = re.compile(r"[ \t\v\f]")
TSV_SEPARATOR = re.compile(r"\t")
NOT_UTF8 = re.compile("[\udc80-\udcff]")  # What "surrogateescape" makes of bytes that it cannot decode.


def export_vectors(vectors: VectorStream, path: Path, form: str | None) -> list[Path]:
    """Returns the files written. Without `form`, the file's name chooses the format."""
    form = form or format_of(path) or "text"
    _require_format(vectors, path, form)
    if form == "parquet":
        _write_parquet(vectors, path)
        return [path]
    if form not in IDS_SUFFIXES:
        with user_file(path) as temporary:
            _write_file(vectors, form, temporary, path)
        return [path]

    ids = vectors.ids
    if form == "tsv":
        ids = [as_cell(name) for name in ids]
    ids_path = plain_name(path).with_suffix(IDS_SUFFIXES[form])
    with _user_file_with_ids(path, ids, ids_path) as temporary:
        _write_file(vectors, form, temporary, path)
    return [path, ids_path]


def _first_match(pattern: re.Pattern[str], ids: list[str]) -> str | None:
    return next(filter(pattern.search, ids), None)


def _require_format(vectors: VectorStream, path: Path, form: str) -> None:
    if form == "fasttext":
        raise ConfigError("--format fasttext needs the n-grams of a fasttext run; binary writes word2vec's .bin")
    if form in ("npz", "safetensors"):
        raise ConfigError(f"{path}: vectors go to word2vec text, .bin, .npy, .h5, .tsv or .parquet; choose one of them")
    if form in ("hdf5", "parquet"):
        require_uncompressed(path, form)
        require_utf8(vectors.ids, form)


def require_utf8(ids: list[str], form: str) -> None:
    if bad := _first_match(NOT_UTF8, ids):
        raise DataError(f"the id {shown(bad)} is not UTF-8, which {form} needs; export to word2vec text or .npy")


def _refuse_separators(ids: list[str], separators: re.Pattern[str], form: str) -> None:
    if bad := _first_match(separators, ids):
        raise DataError(
            f"the id {shown(bad)} has white space, which {form} format cannot hold; "
            "export with --format npy or --format hdf5, which keep ids as written"
        )


@contextmanager
def _user_file_with_ids(path: Path, ids: list[str], ids_path: Path) -> Iterator[Path]:
    """Like `user_file`, and it also writes the ids. At no moment do the two files mismatch."""
    text = join_names(ids).tobytes()
    with user_file(path) as new_vectors:
        yield new_vectors
        if ids_path.is_file() and ids_path.read_bytes() == text:
            return
        with user_file(ids_path) as new_ids:
            new_ids.write_bytes(text)
            # Two files cannot be replaced at once, so the old vectors go before the new ids come.
            if path.is_file():
                sync(new_vectors)
                sync(new_ids)
                path.resolve().unlink()


def _write_file(vectors: VectorStream, form: str, temporary: Path, path: Path) -> None:
    """Writes to `temporary`, compressed if the name of `path` says so."""
    with temporary.open("wb") as stream, through(stream, path, "w") as out:
        if form == "text":
            pattern = b" ".join([NUMBER_FORMAT.encode()] * vectors.dim)
            _word2vec(vectors, out, lambda row: pattern % tuple(row.tolist()))
        elif form == "binary":
            _word2vec(vectors, out, lambda row: row.astype("<f4").tobytes())
        elif form == "tsv":
            _write_tsv(vectors, out)
        elif form == "npy":
            _write_npy(vectors, out)
        else:
            _write_hdf5(vectors, out)


def _word2vec(vectors: VectorStream, out: IO[bytes], encode: Callable[[Array], bytes]) -> None:
    """Writes word2vec's text or binary format. They differ only in how a row is encoded."""
    _refuse_separators(vectors.ids, WORD2VEC_SEPARATORS, "word2vec")
    out.write(f"{len(vectors.ids)} {vectors.dim}\n".encode())
    rows = chain.from_iterable(vectors.parts)
    out.writelines(
        name.encode(errors="surrogateescape") + b" " + encode(row) + b"\n"
        for name, row in zip(vectors.ids, rows, strict=True)
    )


def _write_tsv(vectors: VectorStream, out: IO[bytes]) -> None:
    _refuse_separators(vectors.ids, TSV_SEPARATOR, "TSV")
    for part in vectors.parts:
        np.savetxt(out, part, fmt=NUMBER_FORMAT, delimiter="\t")


def _write_npy(vectors: VectorStream, out: IO[bytes]) -> None:
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(vectors.ids), vectors.dim)}
    np.lib.format.write_array_header_1_0(out, header)
    for part in vectors.parts:
        out.write(part.tobytes())


def _write_hdf5(vectors: VectorStream, out: IO[bytes]) -> None:
    values = StreamedArray((len(vectors.ids), vectors.dim), np.dtype(np.float32), vectors.parts)
    ids = np.array(vectors.ids, h5py.string_dtype())
    write_hdf5(out, {"vectors": values}, {"ids": ids})


def _write_parquet(vectors: VectorStream, path: Path) -> None:
    ids = iter(vectors.ids)
    parts = ({"id": list(islice(ids, len(part))), "vector": part} for part in vectors.parts)
    write_parquet(path, parts)
