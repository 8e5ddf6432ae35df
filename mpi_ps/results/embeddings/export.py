"""Writes vectors in the formats that other tools read."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from mpi_ps.base.compression import plain_name, through
from mpi_ps.base.files import require_uncompressed, sync, user_file
from mpi_ps.checkpoint.hdf5 import Streamed, write_hdf5
from mpi_ps.data.files.parquet import write_parquet
from mpi_ps.data.files.rows import shown
from mpi_ps.data.prepared import join_names
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.results.embeddings.vectors import Vectors
from mpi_ps.results.formats import as_cell, format_of


def _refuse(ids: list[str], characters: str, form: str) -> None:
    if bad := next(filter(re.compile(f"[{characters}]").search, ids), None):
        raise DataError(
            f"the id {shown(bad)} has white space, which {form} format cannot hold; "
            "export with --format npy or --format hdf5, which keep ids as written"
        )


@contextmanager
def _with_ids(path: Path, ids: list[str], beside: Path) -> Iterator[Path]:
    """Two files cannot be replaced at once, so the old vectors go before other ids come: they never mismatch."""
    text = join_names(ids).tobytes()
    with user_file(path) as vectors:
        yield vectors
        if beside.is_file() and beside.read_bytes() == text:
            return
        with user_file(beside) as names:
            names.write_bytes(text)
            if path.is_file():
                sync(vectors)
                sync(names)
                path.resolve().unlink()


def _word2vec(model: Vectors, out: IO[bytes], encode: Callable[[np.ndarray], bytes]) -> None:
    _refuse(model.ids, r" \t\v\f", "word2vec")
    out.write(f"{len(model.ids)} {model.dim}\n".encode())
    rows = zip(model.ids, chain.from_iterable(model.parts), strict=True)
    out.writelines(name.encode(errors="surrogateescape") + b" " + encode(row) + b"\n" for name, row in rows)


def export_vectors(model: Vectors, path: Path, form: str | None) -> list[Path]:
    """Nine digits give every float32 back exactly."""
    written, form = [path], form or format_of(path) or "text"
    if form == "fasttext":
        raise ConfigError("--format fasttext needs the n-grams of a fasttext run; binary writes word2vec's .bin")
    if form in ("npz", "safetensors"):
        raise ConfigError(f"{path}: vectors go to word2vec text, .bin, .npy, .h5, .tsv or .parquet; choose one of them")
    if form in ("hdf5", "parquet"):
        require_uncompressed(path, form)
        if bad := next(filter(re.compile("[\udc80-\udcff]").search, model.ids), None):
            raise DataError(f"the id {shown(bad)} is not UTF-8, which {form} needs; export to word2vec text or .npy")
    if form == "parquet":
        ids = iter(model.ids)
        write_parquet(path, ({"id": list(islice(ids, len(values))), "vector": values} for values in model.parts))
        return written
    beside = {"tsv": ".metadata.tsv", "npy": ".ids.txt"}.get(form)
    written += [plain_name(path).with_suffix(beside)] if beside else []
    with (
        _with_ids(path, list(map(as_cell, model.ids)) if form == "tsv" else model.ids, written[1])
        if beside
        else user_file(path) as temporary,
        temporary.open("wb") as stream,
        through(stream, path, "w") as out,
    ):
        if form == "text":
            pattern = b" ".join([b"%.9g"] * model.dim)
            _word2vec(model, out, lambda row: pattern % tuple(row.tolist()))
        elif form == "binary":
            _word2vec(model, out, lambda row: row.astype("<f4").tobytes())
        elif form == "tsv":
            _refuse(model.ids, r"\t", "TSV")
            for values in model.parts:
                np.savetxt(out, values, "%.9g", "\t")
        elif form == "npy":
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(model.ids), model.dim)}
            np.lib.format.write_array_header_1_0(out, header)
            out.writelines(values.tobytes() for values in model.parts)
        else:
            vectors = Streamed((len(model.ids), model.dim), np.dtype(np.float32), model.parts)
            write_hdf5(out, {"vectors": vectors}, {"ids": np.array(model.ids, h5py.string_dtype())})
    return written
