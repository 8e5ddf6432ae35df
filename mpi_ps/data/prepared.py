"""Prepared data: a folder of `.npy` arrays that is written once, and that every rank maps."""

import json
import mmap
import os
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import clear_leftovers, file_checksum, is_temporary, naming, refresh, sync, temporary_for
from mpi_ps.base.job_folder import JobFolder
from mpi_ps.cluster.nodes import keep_freed_memory
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.paths import INCOMING, MANIFEST, is_prepared
from mpi_ps.data.files.text import decoded
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import DataError

FORMAT_VERSION = 3
IMPLIED = "implied"  # A fact: the checksums of arrays that are left out, and that version 1 stored.
DEFAULT_MEMORY = 10**9

Builder = Callable[[Staging], dict[str, Any]]  # Collective. Contributes arrays, and returns facts about them.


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
        refresh(folder / INCOMING)  # Another node may have written it a moment ago.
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
        return xxhash.xxh3_64_hexdigest(
            json.dumps(self.checksums | self.facts.get(IMPLIED, {}), sort_keys=True).encode()
        )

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


def open_prepared(folder: Path, kind: str) -> Prepared:
    """Opens a folder after checking every array: the kernels trust the indices in them."""
    try:
        refresh(folder / INCOMING)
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


def described(folder: Path) -> dict[str, Any]:
    """What a folder holds, by its own account."""
    with suppress(ValueError, KeyError, TypeError):
        manifest = _manifest(folder)
        return {"prepared": manifest["kind"]} | {
            key: value
            for key, value in manifest["facts"].items()
            if key not in ("labels", "columns", "encoding", IMPLIED)
        }
    raise DataError(f"{folder}: the prepared data is damaged; delete it and prepare it again")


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


def _target_for(folder: Path) -> Path:
    refresh(folder / INCOMING)
    there = folder.exists()
    if there and not is_prepared(folder) and not (folder.is_dir() and all(map(is_temporary, folder.iterdir()))):
        raise DataError(f"{folder}: exists and is not prepared data; choose a new or empty folder")
    target = folder / INCOMING if there else folder
    clear_leftovers(target)
    clear_leftovers(folder)  # The first preparation worked beside the folder, and may have died just after it appeared.
    with naming(folder):
        _move_in(folder)
    return target


def _seal(staging: Staging) -> None:
    """Each rank syncs some of the arrays."""
    for name in sorted(staging.checksums)[staging.ranks.rank :: staging.ranks.size]:
        sync(staging.folder / f"{name}.npy")


def _commit(staging: Staging, manifest: dict[str, Any], target: Path, folder: Path) -> Prepared:
    (staging.folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    for name in _array_files(staging.folder / MANIFEST) - _array_files(folder / MANIFEST):
        if (folder / name).exists():
            raise DataError(f"{folder / name} is not part of the data there, and would be overwritten; move it")
    sync(staging.folder / MANIFEST)
    sync(staging.folder)
    staging.folder.replace(target)
    sync(target.parent)
    _move_in(folder)
    return Prepared(folder, manifest["facts"], manifest["checksums"])


def write_prepared(
    folder: Path,
    kind: str,
    build: Builder,
    ranks: Ranks | None = None,
    memory: int = DEFAULT_MEMORY,
    job_folder: JobFolder | None = None,
) -> Prepared:
    """Collective. The folder appears, or changes, only once all is written. A job builds it in its own folder."""
    ranks = ranks or Ranks()
    target = ranks.on_root(lambda: _target_for(folder))

    def make_folders() -> None:
        if job_folder:
            job_folder.make_folder(target.parent)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
        for made in (staging.scratch, staging.folder, staging.spill):
            made.mkdir()

    with ExitStack() as stack:
        scratch = target
        if ranks.rank == 0:
            scratch = stack.enter_context(
                temporary_for(target, named=False, folder=job_folder.path if job_folder else None)
            )
        staging = Staging(ranks.on_root(lambda: scratch), ranks, memory, folder)
        staging.ranks.on_root(make_folders)
        staging.ranks.on_all(lambda: refresh(staging.spill))
        if memory >= DEFAULT_MEMORY // 2:
            keep_freed_memory()
        facts = build(staging)
        staging.assemble()
        staging.ranks.on_all(lambda: _seal(staging))
        staging.ranks.on_all(staging.drop_all)
        checksums = dict(sorted(staging.checksums.items()))
        manifest = {"format_version": FORMAT_VERSION, "kind": kind, "facts": facts, "checksums": checksums}
        return staging.ranks.on_root(lambda: _commit(staging, manifest, target, folder))


def split_names(joined: Array) -> list[str]:
    """Names are stored as one UTF-8 string with a newline after each."""
    return decoded(joined.tobytes()).split("\n")[:-1]


def join_names(names: Iterable[str]) -> Array:
    return np.frombuffer("".join(f"{name}\n" for name in names).encode(errors="surrogateescape"), np.uint8)
