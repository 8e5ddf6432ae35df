"""Prepared data: a folder of `.npy` arrays that one rank writes once and every rank maps."""

import json
import mmap
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import DTypeLike

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import clear_leftovers, file_checksum, is_temporary, naming, sync, temporary_for
from mpi_ps.errors import DataError

FORMAT_VERSION = 1
MANIFEST = "prepared.json"
INCOMING = ".incoming"

Builder = Callable[[Path], dict[str, Any]]  # Writes arrays into a folder and returns facts about them.


def _current(folder: Path, name: str) -> Path:
    """New data is committed by one rename to INCOMING, and then moved over the old. Until then it is read there."""
    return folder / INCOMING / name if (folder / INCOMING / name).exists() else folder / name


def _manifest(folder: Path) -> dict[str, Any]:
    return dict(json.loads(_current(folder, MANIFEST).read_bytes()))


class Prepared:
    """Its arrays stay open, so a job keeps its data whatever happens to the folder."""

    def __init__(self, folder: Path, facts: dict[str, Any], checksums: dict[str, str]) -> None:
        self.folder, self.facts, self.checksums = folder, facts, checksums
        self.files: dict[str, Path] = {}
        self.headers: dict[str, tuple[tuple[int, ...], np.dtype[Any], int, Any]] = {}
        for name in checksums:
            descriptor = os.open(_current(folder, f"{name}.npy"), os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            self.files[name] = Path(f"/proc/self/fd/{descriptor}")
        if _manifest(folder)["checksums"] != checksums:
            raise DataError(f"{folder}: it was prepared anew while this job opened it; run the job again")

    def __reduce__(self) -> tuple[Any, ...]:
        """Another rank opens the arrays for itself."""
        return Prepared, (self.folder, self.facts, self.checksums)

    @property
    def fingerprint(self) -> str:
        """Depends on the content alone, so the same data under another name or in another dialect resumes."""
        return xxhash.xxh3_64_hexdigest(json.dumps(self.checksums, sort_keys=True).encode())

    def __contains__(self, name: str) -> bool:
        return name in self.checksums

    def __getitem__(self, name: str) -> Array:
        """A fresh mapping: its pages stop counting as this rank's memory once it is dropped."""
        if name not in self.headers:
            first = np.load(self.files[name], mmap_mode="r", allow_pickle=False)
            self.headers[name] = first.shape, first.dtype, first.offset, first.strides
        shape, dtype, offset, strides = self.headers[name]
        return np.ndarray(
            shape, dtype, mmap.mmap(int(self.files[name].name), 0, access=mmap.ACCESS_READ), offset, strides
        )


def is_prepared(path: Path) -> bool:
    return _current(path, MANIFEST).is_file()


def open_prepared(folder: Path, kind: str) -> Prepared:
    """Opens a folder after checking every array: the kernels trust the indices in them."""
    try:
        manifest = _manifest(folder)
        if manifest["format_version"] > FORMAT_VERSION:
            raise DataError(f"{folder}: prepared by a newer mpi_ps; upgrade, or prepare the data again")
        if manifest["kind"] != kind:
            raise DataError(f"{folder}: holds a prepared {manifest['kind']}, and this job needs a {kind}")
        prepared = Prepared(folder, manifest["facts"], manifest["checksums"])
        for name, checksum in prepared.checksums.items():
            if file_checksum(prepared.files[name]) != checksum:
                raise ValueError(f"{name}.npy does not match its checksum")
        return prepared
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


def _array_files(manifest: Path) -> set[str]:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return {f"{Path(name).name}.npy" for name in json.loads(manifest.read_bytes())["checksums"]}
    return set()


def _move_in(folder: Path) -> None:
    """Completes a commit. It can be done again from any point, and touches no file that a manifest does not name."""
    incoming = folder / INCOMING
    if (incoming / MANIFEST).exists():
        for name in _array_files(folder / MANIFEST) - _array_files(incoming / MANIFEST):
            (folder / name).unlink(missing_ok=True)
        for path in [*incoming.glob("*.npy"), incoming / MANIFEST]:
            path.replace(folder / path.name)
    if incoming.exists():
        incoming.rmdir()


def write_prepared(folder: Path, kind: str, build: Builder) -> Prepared:
    there = folder.exists()
    if there and not is_prepared(folder) and not (folder.is_dir() and all(map(is_temporary, folder.iterdir()))):
        raise DataError(f"{folder}: exists and is not prepared data; choose a new or empty folder")
    target = folder / INCOMING if there else folder
    clear_leftovers(target)
    with naming(folder), temporary_for(target) as temporary:
        _move_in(folder)
        temporary.mkdir(parents=True)
        facts = build(temporary)
        checksums = {path.stem: file_checksum(path) for path in sorted(temporary.glob("*.npy"))}
        manifest = {"format_version": FORMAT_VERSION, "kind": kind, "facts": facts, "checksums": checksums}
        (temporary / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
        for name in _array_files(temporary / MANIFEST) - _array_files(folder / MANIFEST):
            if (folder / name).exists():
                raise DataError(f"{folder / name} is not part of the data there, and would be overwritten; move it")
        for path in [*temporary.iterdir(), temporary]:
            sync(path)
        temporary.replace(target)
        sync(target.parent)
        _move_in(folder)
    return Prepared(folder, facts, checksums)


def split_names(joined: Array) -> list[str]:
    """Names are stored as one UTF-8 string with a newline after each."""
    return joined.tobytes().decode().split("\n")[:-1]


def join_names(names: Iterable[str]) -> Array:
    return np.frombuffer("".join(f"{name}\n" for name in names).encode(), np.uint8)
