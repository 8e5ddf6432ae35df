"""Writes vectors and weights in the formats that other tools read."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
import safetensors.numpy

from mpi_ps.core import Array
from mpi_ps.data.text import shown
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.files import replacing
from mpi_ps.results.embeddings import Embeddings

SUFFIXES = {".bin": "binary", ".npy": "npy", ".h5": "hdf5", ".hdf5": "hdf5", ".tsv": "tsv"}
SUFFIXES |= {".npz": "npz", ".safetensors": "safetensors"}
WEIGHT_FORMATS = ("npz", "hdf5", "safetensors")


def _refuse(ids: list[str], characters: str, form: str) -> None:
    if bad := next(filter(re.compile(f"[{characters}]").search, ids), None):
        raise DataError(
            f"the id {shown(bad)} has white space, which {form} format cannot hold; "
            "export with --format npy or --format hdf5, which keep ids as written"
        )


def _write_ids(ids: list[str], path: Path) -> Path:
    with replacing(path) as temporary:
        temporary.write_bytes("".join(f"{name}\n" for name in ids).encode())
    return path


def _word2vec(model: Embeddings, out: IO[bytes], encode: Callable[[np.ndarray], bytes]) -> None:
    _refuse(model.ids, r" \t\v\f", "word2vec")
    out.write(f"{len(model)} {model.dim}\n".encode())
    for rows, values in model._parts():
        out.writelines(
            name.encode() + b" " + encode(row) + b"\n" for name, row in zip(model.ids[rows], values, strict=True)
        )


def export_vectors(model: Embeddings, path: Path, form: str) -> list[Path]:
    """Nine digits give every float32 back exactly."""
    written = [path]
    with replacing(path) as temporary, temporary.open("w+b" if form == "hdf5" else "wb") as out:
        if form == "text":
            pattern = b" ".join([b"%.9g"] * model.dim)
            _word2vec(model, out, lambda row: pattern % tuple(row.tolist()))
        elif form == "binary":
            _word2vec(model, out, lambda row: row.astype("<f4").tobytes())
        elif form == "tsv":
            _refuse(model.ids, r"\t", "TSV")
            for _, values in model._parts():
                np.savetxt(out, values, "%.9g", "\t")
            written.append(_write_ids(model.ids, path.with_suffix(".metadata.tsv")))
        elif form == "npy":
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(model), model.dim)}
            np.lib.format.write_array_header_1_0(out, header)
            out.writelines(values.tobytes() for _, values in model._parts())
            written.append(_write_ids(model.ids, path.with_suffix(".ids.txt")))
        else:
            with h5py.File(out, "w") as file:
                file.create_dataset("ids", data=model.ids, dtype=h5py.string_dtype())
                vectors = file.create_dataset("vectors", (len(model), model.dim), np.float32)
                for rows, values in model._parts():
                    vectors[rows] = values
    return written


def export_weights(weights: Mapping[str, Array], path: Path, form: str | None) -> list[Path]:
    form = form or SUFFIXES.get(path.suffix.lower())
    if form not in WEIGHT_FORMATS:
        raise ConfigError(f"{path}: weights go to .npz, .h5 or .safetensors; name the file so, or give --format")
    with replacing(path) as temporary, temporary.open("w+b") as out:
        if form == "npz":
            np.savez(out, allow_pickle=False, **weights)
        elif form == "hdf5":
            with h5py.File(out, "w") as file:
                file.update(weights)
        else:
            out.write(safetensors.numpy.save({name: np.array(values, order="C") for name, values in weights.items()}))
    return [path]


def export(model: Any, path: Path, form: str | None) -> list[Path]:
    """Returns the files written."""
    if not isinstance(model, Embeddings):
        return export_weights(model.model.exported(model.weights), path, form)
    form = form or SUFFIXES.get(path.suffix.lower(), "text")
    if form in ("npz", "safetensors"):
        raise ConfigError(f"{path}: vectors go to word2vec text, .bin, .npy, .h5 or .tsv; choose one of them")
    return export_vectors(model, path, form)
