"""Compressed files, which are known by their names, in both directions."""

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from mpi_ps.base.concatenated import read_bz2, read_xz
from mpi_ps.errors import DataError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": lambda stream, mode: gzip.GzipFile("", mode, 6, stream, mtime=0),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
_LONG_WINDOWS = {zstd.DecompressionParameter.window_log_max: 31}  # As `zstd --long=31` writes them.
_READERS: dict[str, Callable[..., Any]] = {
    ".bz2": read_bz2,
    ".xz": read_xz,
    ".zst": partial(zstd.open, options=_LONG_WINDOWS),
}
_DAMAGE = EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, RuntimeError, OSError


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (*_OPENERS, ".zip")


def plain_name(path: Path) -> Path:
    return path.with_suffix("") if is_compressed(path) else path


def only_member(archive: zipfile.ZipFile, path: Path) -> str:
    names = [name for name in archive.namelist() if not name.endswith(("/", ".DS_Store")) and "__MACOSX/" not in name]
    if len(names) != 1:
        raise DataError(f"{path}: the zip holds {len(names)} files; unpack it, and name the one that has the data")
    return names[0]


@contextmanager
def through(stream: IO[bytes], path: Path, mode: str) -> Iterator[IO[bytes]]:
    """Reads ("r") or writes ("w") a stream in the compression that `path` names."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(stream, mode, zipfile.ZIP_DEFLATED) as archive:  # type: ignore[call-overload]
            name = path.stem if mode == "w" else only_member(archive, path)
            with archive.open(name, mode, force_zip64=True) as member:
                yield member
    elif mode == "r" and suffix in _READERS:
        with _READERS[suffix](stream) as inner:
            yield inner
    else:
        with _OPENERS[suffix](stream, f"{mode}b") if suffix in _OPENERS else nullcontext(stream) as inner:
            yield inner


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    try:
        with path.open("rb") as stream, through(stream, path, "r") as inner:
            yield inner
    except _DAMAGE as error:
        if getattr(error, "errno", None) or not is_compressed(path):
            raise
        raise DataError(
            f"{path}: the {path.suffix} data is cut off or damaged ({error}); copy the file again"
        ) from None
