"""From what a user names to files, and from files to each rank's pieces of them."""

import glob
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

from mpi_ps.base.arrays import chunks
from mpi_ps.base.compression import only_member, plain_name, unpacked
from mpi_ps.errors import DataError

Patterns: TypeAlias = str | list[str]

MANIFEST = "prepared.json"
INCOMING = ".incoming"
_VERSIONED = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}
_LEFT_BY_SPARK = re.compile(r"_(SUCCESS|temporary|committed.*|started.*|.*metadata)")


class MissingFile(DataError):
    filename: Path


def require_file(path: Path) -> None:
    if not path.exists():
        missing = MissingFile(f"{path}: no such file; check the path, which is relative to the working folder")
        missing.filename = path
        raise missing
    if path.is_dir():
        raise DataError(f"{path}: this is a folder; name the file inside it")
    if not path.is_file():
        raise DataError(f"{path}: this is a pipe or a device, and a resumed job must read it again; save it to a file")


def is_prepared(path: Path) -> bool:
    return (path / INCOMING / MANIFEST).is_file() or (path / MANIFEST).is_file()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    require_file(path)
    with unpacked(path) as stream:
        yield stream


def plain_suffix(path: Path) -> str:
    """The suffix that tells the format, looking past compression."""
    if path.suffix.lower() == ".zip":
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return Path(only_member(archive, path)).suffix.lower()
    return plain_name(path).suffix.lower()


def visible(folder: Path) -> list[Path]:
    """Without the markers, checksums and scratch folders that Spark and Hive leave. Numbers in names sort by value."""
    found = (path for path in folder.iterdir() if path.name[0] not in "._" and not path.name.endswith("$folder$"))
    return sorted(found, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name))


def are_parts(names: Sequence[str]) -> bool:
    """Whether the names differ only as those of one data set's parts do."""
    stems = {
        re.sub(r"^part.*|^x[a-z]{2,}$|[0-9a-f-]{32,}|(_copy_)?\d+", "", plain_name(Path(name)).name) for name in names
    }
    return len(stems) == 1


def refuse_versioned(folder: Path) -> None:
    """Such a table keeps the files of its deleted rows, and only its log knows which those are."""
    for name, marker in _VERSIONED.items():
        if any(folder.glob(marker)):
            raise DataError(
                f"{folder}: this is a table of {name}, whose files may hold deleted rows; "
                "write its current rows to a new folder as plain Parquet"
            )


def parts_in(folder: Path) -> list[Path]:
    """With those in partitions, which are folders named key=value."""
    refuse_versioned(folder)
    entries = visible(folder)
    files = [path for path in entries if not path.is_dir()]
    if others := [path for path in entries if path.is_dir() and "=" not in path.name]:
        raise DataError(
            f"{folder}: this folder holds the folder {others[0].name}; name the files, with a list or a glob"
        )
    if files and not are_parts([path.name for path in files]):
        names = ", ".join(path.name for path in files[:4])
        raise DataError(
            f"{folder}: this is a folder whose files ({names}) do not look like parts of one; name the files, with a "
            f'list or a glob such as "{folder}/*{files[0].suffix}"'
        )
    return [part for path in entries for part in (parts_in(path) if path.is_dir() else [path])]


def _globbed(pattern: str) -> list[Path]:
    """Without the markers and the failed attempts that Spark leaves."""
    named_parts = Path(pattern).parts
    found = [
        path
        for path in map(Path, sorted(glob.glob(pattern, recursive=True)))  # noqa: PTH207
        if not any(_LEFT_BY_SPARK.fullmatch(part) and part not in named_parts for part in path.parts)
    ]
    for folder in sorted({folder for path in found for folder in path.parents}):
        refuse_versioned(folder)
    return found


def matches(patterns: Patterns) -> list[Path]:
    """The files and folders that are named, in order; a glob's are in the order of their names."""
    paths = []
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        found = [] if Path(pattern).exists() else _globbed(pattern)
        paths += [path for path in found if path.is_file() or is_prepared(path)] or found or [Path(pattern)]
    return paths


def files_of(patterns: Patterns) -> list[Path]:
    """A prepared folder stands for itself."""
    paths = [
        part
        for path in matches(patterns)
        for part in (parts_in(path) if path.is_dir() and not is_prepared(path) else [path])
    ]
    if not paths:
        raise DataError(f"{named(patterns)}: this is a folder with no data in it; check the path")
    return paths


def without_empty(paths: list[Path]) -> list[Path]:
    """A path that is no file stays, for its reader to refuse."""
    return [path for path in paths if not path.is_file() or path.stat().st_size]


def named(paths: Patterns | Sequence[Path]) -> str:
    """For a message."""
    if isinstance(paths, str):
        return paths
    return f"{paths[0] if paths else 'an empty list'}{f' and {len(paths) - 1:,} more' * (len(paths) > 1)}"


@dataclass(frozen=True)
class FileRange:
    """The lines of a file that begin in a range of its bytes, or those groups of a Parquet file's rows that do."""

    path: Path
    start: int = 0
    stop: int | None = None

    def place(self, line: int) -> str:
        """Of a line that is counted from the range's start. The lines before are counted only now, for an error."""
        if self.start:
            with self.path.open(encoding="latin-1", newline="") as stream:
                last = ""
                for part in chunks(self.start, 1):
                    text = last + stream.read(part.stop - part.start)
                    line += text.count("\n") + text.count("\r") - text.count("\r\n") - len(last)
                    last = "\r" * text.endswith("\r")
        return f"{self.path}:{line}"


def share_of_files(paths: Sequence[Path], rank: int, ranks: int, cut: Callable[[Path, int], int]) -> list[FileRange]:
    """An equal share of the bytes, in order. `cut` gives the first place, from one on, where a file can be cut."""
    sizes, file_ranges = [path.stat().st_size for path in paths], []
    start, stop = (sum(sizes) * own // ranks for own in (rank, rank + 1))
    for path, size in zip(paths, sizes, strict=True):
        first, last = (0 if at <= 0 else size if at >= size else min(size, cut(path, at)) for at in (start, stop))
        if first < last:
            file_ranges.append(FileRange(path, first, None if last == size else last))
        start, stop = start - size, stop - size
    return file_ranges


def all_matches(*given: Patterns | None) -> list[Path]:
    """For several keys of a config, of which some may be unset."""
    return [path for patterns in given if patterns for path in matches(patterns)]
