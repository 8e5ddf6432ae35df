"""Writes vectors in the formats that other tools read."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from mpi_ps.base.files import sync, user_file
from mpi_ps.checkpoint.hdf5 import Streamed, write_hdf5
from mpi_ps.data.text import shown
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.results.embeddings.vectors import Vectors
from mpi_ps.results.formats import SUFFIXES


def _refuse(ids: list[str], characters: str, form: str) -> None:
    if bad := next(filter(re.compile(f"[{characters}]").search, ids), None):
        raise DataError(
            f"the id {shown(bad)} has white space, which {form} format cannot hold; "
            "export with --format npy or --format hdf5, which keep ids as written"
        )


@contextmanager
def _with_ids(path: Path, ids: list[str], beside: Path) -> Iterator[Path]:
    """Two files cannot be replaced at once, so the old vectors go before other ids come: they never mismatch."""
    text = "".join(f"{name}\n" for name in ids).encode()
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
    out.writelines(name.encode() + b" " + encode(row) + b"\n" for name, row in rows)


def export_vectors(model: Vectors, path: Path, form: str | None) -> list[Path]:
    """Nine digits give every float32 back exactly."""
    written, form = [path], form or SUFFIXES.get(path.suffix.lower(), "text")
    if form in ("npz", "safetensors"):
        raise ConfigError(f"{path}: vectors go to word2vec text, .bin, .npy, .h5 or .tsv; choose one of them")
    beside = {"tsv": ".metadata.tsv", "npy": ".ids.txt"}.get(form)
    written += [path.with_suffix(beside)] if beside else []
    with (
        _with_ids(path, model.ids, written[1]) if beside else user_file(path) as temporary,
        temporary.open("wb") as out,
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
