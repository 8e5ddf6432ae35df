"""Writing files so that a reader, or a crash, never sees half of one."""

import errno
import glob
import hashlib
import io
import json
import os
import re
import shutil
import socket
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, TextIO, cast

import psutil
import xxhash

from mpi_ps.base.compression import is_compressed, through
from mpi_ps.errors import ConfigError

_in_use: set[Path] = set()


def file_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, cast(Any, xxhash.xxh3_64)).hexdigest()


def sync(path: Path) -> None:
    """Forces a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def refresh(folder: Path) -> None:
    """Lets this node see the names that other nodes have made, renamed or removed, in a folder and on the way to it.

    NFS remembers for up to a minute that a name was missing, or which file it stood for. Opening a folder makes it
    ask the server whether that still holds.
    """
    folder = folder.absolute()
    for step in [*reversed(folder.parents), folder]:
        with suppress(OSError):
            os.close(os.open(step, os.O_RDONLY | os.O_DIRECTORY))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A failed write carries no file name; this gives it one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def _remove(path: Path) -> None:
    """What cannot be removed is cleared by the next write to the same place."""
    for _ in range(2):  # Another rank may add one last file.
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            return


def _prefix(path: Path) -> str:
    return f".{path.name[:50]}.{socket.gethostname()[:40]}-"


def is_temporary(path: Path) -> bool:
    return re.fullmatch(r"\..+[-.]\d+\.tmp", path.name) is not None


def clear_leftovers(path: Path) -> None:
    """Removes the temporaries of `path` whose writers, on this machine, are dead."""
    for other in path.parent.glob(f"{glob.escape(_prefix(path))}*.tmp"):
        pid = other.stem.removeprefix(_prefix(path))
        if pid.isdecimal() and (int(pid) == os.getpid() or not psutil.pid_exists(int(pid))):
            _remove(other)


@contextmanager
def temporary_for(path: Path, named: bool = True, folder: Path | None = None) -> Iterator[Path]:
    """A hidden name in `folder`, or else beside `path`. Whatever has that name when the block ends is removed.

    With `named`, a file operation that fails in the block is blamed on `path`.
    """
    temporary = (folder or path.parent) / f"{_prefix(path)}{os.getpid()}.tmp"
    _in_use.add(temporary)
    try:
        with naming(path) if named else nullcontext():
            yield temporary
    finally:
        _remove(temporary)
        _in_use.discard(temporary)


def discard_temporaries() -> None:
    """For a process that ends while one of its threads is still writing."""
    for temporary in list(_in_use):
        _remove(temporary)


@contextmanager
def replacing(path: Path, folder: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path that becomes `path` if the block succeeds."""
    with temporary_for(path, folder=folder) as temporary:
        yield temporary
        temporary.replace(path)


@contextmanager
def user_file(path: Path) -> Iterator[Path]:
    """Like `replacing`, for a file that the user named: one that is there stays until the new one is on the disk."""
    if path.exists() and not path.is_file():  # A device or a pipe must be written, not replaced.
        yield path
        return
    path = path.resolve() if path.is_symlink() else path
    clear_leftovers(path)
    with replacing(path) as temporary:
        yield temporary
        if path.exists():
            sync(temporary)


@contextmanager
def user_folder(path: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yields a temporary folder. If the block succeeds, its files of these names take the place of those in `path`.

    They belong together, so the old ones all go before a new one comes. Other files in `path` stay.
    """
    if path.exists() and not path.is_dir():
        raise ConfigError(f"{path} is a file; name a folder")
    with naming(path):
        path.mkdir(exist_ok=True)
    inside = path / names[0]
    clear_leftovers(inside)
    with temporary_for(inside) as temporary:
        temporary.mkdir()
        yield temporary
        for name in names:
            sync(temporary / name)
        for name in names:
            (path / name).unlink(missing_ok=True)
        for name in names:
            (temporary / name).replace(path / name)


def require_writable(path: Path, key: str) -> None:
    """Finds out now what would otherwise fail at the end of a job."""
    if path.is_dir():
        raise ConfigError(f"{key}: {path} is a folder; name a file")
    try:
        if path.is_file() or not path.exists():
            with temporary_for(path) as temporary:
                temporary.touch()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EROFS, errno.EPERM):
            raise
        raise ConfigError(
            f"{key}: cannot write {path} ({error.strerror}); make its folder, or choose another"
        ) from None


def write_json(path: Path, value: Any, folder: Path | None = None) -> None:
    with replacing(path, folder) as temporary:
        temporary.write_text(json.dumps(value) + "\n")


@contextmanager
def binary_output(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears only when it is whole, and is compressed if its name says so."""
    with user_file(path) as temporary, temporary.open("wb") as stream, through(stream, path, "w") as inner:
        yield inner


def require_uncompressed(path: Path, form: str) -> None:
    if is_compressed(path):
        raise ConfigError(f"{path}: a {form} file cannot be compressed as a whole; leave {path.suffix} off the name")


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """Like `binary_output`, or standard output."""
    if path is None:
        yield sys.stdout
        return
    with binary_output(path) as stream:
        yield (text := io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline=""))
        text.detach()
