"""Prepared data: a folder of `.npy` arrays that one rank writes once and every rank maps."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import file_checksum, naming, sync
from mpi_ps.errors import DataError

FORMAT_VERSION = 1
MANIFEST = "prepared.json"

Builder = Callable[[Path], dict[str, Any]]  # Writes arrays into a folder and returns facts about them.


@dataclass(frozen=True)
class Prepared:
    folder: Path
    facts: dict[str, Any]
    checksums: dict[str, str]

    @property
    def fingerprint(self) -> str:
        """Depends on the content alone, so the same data under another name or in another dialect resumes."""
        return xxhash.xxh3_64_hexdigest(json.dumps(self.checksums, sort_keys=True).encode())

    def __contains__(self, name: str) -> bool:
        return name in self.checksums

    def __getitem__(self, name: str) -> Array:
        """A fresh mapping: its pages stop counting as this rank's memory once it is dropped."""
        return np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))


def is_prepared(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def open_prepared(folder: Path, kind: str) -> Prepared:
    """Opens a folder after checking every array: the kernels trust the indices in them."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise DataError(f"{folder}: prepared by a newer mpi_ps; upgrade, or prepare the data again")
        if manifest["kind"] != kind:
            raise DataError(f"{folder}: holds a prepared {manifest['kind']}, and this job needs a {kind}")
        for name, checksum in manifest["checksums"].items():
            if file_checksum(folder / f"{name}.npy") != checksum:
                raise ValueError(f"{name}.npy does not match its checksum")
        return Prepared(folder, manifest["facts"], manifest["checksums"])
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"{folder}: the prepared data is damaged ({error}); delete it and prepare it again") from None


def save_arrays(folder: Path, **arrays: Array | None) -> None:
    for name, array in arrays.items():
        if array is not None:
            np.save(folder / f"{name}.npy", array, allow_pickle=False)


class ArrayWriter:
    """Writes a `.npy` file a few rows at a time. NumPy pads the header so that the row count can grow in place."""

    def __init__(self, folder: Path, name: str, dtype: DTypeLike) -> None:
        self.path, self.dtype = folder / f"{name}.npy", np.dtype(dtype)
        self.path.touch()
        self.rows = 0

    def append(self, rows: Array) -> None:
        self.rows += len(rows)
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": (self.rows, *rows.shape[1:])}
        with self.path.open("r+b") as stream:
            np.lib.format.write_array_header_1_0(stream, header)
            stream.seek(0, os.SEEK_END)
            stream.write(np.ascontiguousarray(rows, self.dtype).data)


def write_prepared(folder: Path, kind: str, build: Builder) -> Prepared:
    if folder.exists() and not is_prepared(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise DataError(f"{folder}: exists and is not prepared data; choose a new or empty folder")
    temporary = folder.absolute().with_name(f".{folder.name}.{os.getpid()}.tmp")
    temporary.mkdir(parents=True)
    try:
        with naming(folder):
            facts = build(temporary)
            checksums = {path.stem: file_checksum(path) for path in sorted(temporary.glob("*.npy"))}
            manifest = {"format_version": FORMAT_VERSION, "kind": kind, "facts": facts, "checksums": checksums}
            (temporary / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
            for path in temporary.iterdir():
                sync(path)
            if is_prepared(folder):
                _remove(folder)
            temporary.replace(folder)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)
    return Prepared(folder, facts, checksums)


def _remove(folder: Path) -> None:
    """Deletes prepared data, and nothing else that someone has put beside it."""
    for name in json.loads((folder / MANIFEST).read_bytes())["checksums"]:
        (folder / f"{Path(name).name}.npy").unlink(missing_ok=True)
    (folder / MANIFEST).unlink()


def cached(cache: Path, kind: str, sources: Iterable[Path], options: Any, build: Builder) -> Prepared:
    """Prepares the sources unless `cache` already holds them, as they are now and read with these options."""
    stamps = [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in sources]
    folder = cache / f"{kind}-{xxhash.xxh3_64_hexdigest(json.dumps([stamps, options]).encode())}"
    try:
        return open_prepared(folder, kind)
    except DataError:
        shutil.rmtree(folder, ignore_errors=True)
    return write_prepared(folder, kind, build)


def drop_cached(cache: Path, used: set[Path]) -> None:
    """Removes what `cached` made of earlier versions of the data, and nothing else."""
    for folder in cache.glob("*"):
        if re.fullmatch(r"\.?[a-z]+-[0-9a-f]{16}(\.\d+\.tmp)?", folder.name) and folder.resolve() not in used:
            shutil.rmtree(folder, ignore_errors=True)


def split_names(joined: Array) -> list[str]:
    """Names are stored as one UTF-8 string with a newline after each."""
    return joined.tobytes().decode().split("\n")[:-1]


def join_names(names: Iterable[str]) -> Array:
    return np.frombuffer("".join(f"{name}\n" for name in names).encode(), np.uint8)
