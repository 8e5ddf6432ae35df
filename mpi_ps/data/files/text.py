"""The one way that text files are opened and read."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, ByteSize, Field

from mpi_ps.base.compression import is_compressed
from mpi_ps.base.settings import Settings
from mpi_ps.data.files.paths import FileRange, open_bytes
from mpi_ps.errors import DataError

CHUNK_BYTES = 1 << 18
MAX_LINE_BYTES = 1 << 26
RAW = "bytes"
_NOT_TEXT = "save it as UTF-8 text or set data.encoding; a compressed file's name ends in .gz, .bz2, .xz, .zst or .zip"


class _TooLong(Exception):
    pass


def _known_encoding(name: str) -> str:
    try:
        "".encode("utf-8" if name == RAW else name)
    except LookupError:
        raise ValueError('should be an encoding such as "utf-8", "utf-16" or "cp1252"') from None
    return name


EncodingName = Annotated[str, AfterValidator(_known_encoding)]


class TextSettings(Settings):
    encoding: EncodingName = "utf-8"
    """The encoding of the text files. With `bytes`, ids are kept as they are, in whatever encoding."""
    memory: Annotated[ByteSize, Field(ge=10**6)] = ByteSize(10**9)
    """The most that a rank takes to prepare the data, in bytes or as `"500MB"`. The rest goes through the disk."""

    def deciding(self, *others: str) -> dict[str, Any]:
        """The keys that decide the prepared data, but for these others.

        A run finds its data by them, so keys that earlier releases lacked count only where they are set.
        """
        unset = [key for key in ("quotes", "bipartite") if getattr(self, key, None) is None]
        values = self.model_dump(exclude={"memory", *unset, *others})
        return {key: value or "." if key == "decimal" else value for key, value in values.items()}


def _is_utf8(encoding: str) -> bool:
    return encoding == RAW or codecs.lookup(encoding).name == "utf-8"


def next_break(path: Path, at: int, encoding: str, whole_lines: bool = True) -> int:
    """The first place from this one on where reading can start; past the end, for a file that must be read whole."""
    single_bytes = _is_utf8(encoding) or codecs.lookup(encoding).name.startswith(("iso8859", "cp125", "ascii"))
    end, size = re.compile(rb"\n|\r(?=[^\n])" + b"| |\t" * (not whole_lines)), path.stat().st_size
    with path.open("rb") as stream:
        for start in range(at - 1, size, 1 << 16) if single_bytes and not is_compressed(path) else ():
            stream.seek(start)
            if found := end.search(stream.read((1 << 16) + 1)):
                return start + found.end()
    return size


def _stretches(file_range: FileRange, encoding: str, breaks: bytes, errors: str, size_factor: int) -> Iterator[bytes]:
    """Each ends at one of these bytes. They are UTF-8, but for bytes that `encoding` lacks."""
    handler, carried = "replace" if errors == "replace" else "surrogateescape", b""
    decoder = None if _is_utf8(encoding) else codecs.getincrementaldecoder(encoding)(handler)
    with open_bytes(file_range.path) as stream:
        if file_range.start:
            stream.seek(file_range.start)
        while True:
            size = max(size_factor * CHUNK_BYTES, len(carried))
            data = stream.read(size if file_range.stop is None else min(size, file_range.stop - stream.tell()))
            text = carried + (decoder.decode(data, not data).encode(errors="surrogateescape") if decoder else data)
            if not data:
                yield text + b"\n" * (bool(text) and file_range.stop is None)
                return
            end = max(text.rfind(b"\r", 0, -1), *map(text.rfind, breaks)) + 1
            if len(text) - end > MAX_LINE_BYTES:
                raise _TooLong
            yield text[:end]
            carried = text[end:]


def read_chunks(
    source: Path | FileRange,
    encoding: str = "utf-8",
    whole_lines: bool = True,
    errors: str | None = None,
    size_factor: int = 1,
) -> Iterator[tuple[int, bytes]]:
    """Yields (first line's number, UTF-8 text with \\n line ends). Without `whole_lines`, one may end at a space.

    `errors` is the value of data.errors, where there is that key.
    """
    file_range = FileRange(source) if isinstance(source, Path) else source
    line, first = 1, not file_range.start
    try:
        breaks = b"\n" if whole_lines else b"\n \t"
        for chunk in filter(None, _stretches(file_range, encoding, breaks, errors or "", size_factor)):
            while first and chunk.startswith(codecs.BOM_UTF8):
                chunk = chunk[3:]
            first, chunk = False, chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
            chunk = _repaired(chunk, encoding) if errors == "replace" else chunk
            if (bad := _first_invalid(chunk, encoding)) >= 0:
                line += chunk.count(10, 0, bad)
                raise UnicodeError
            if (zero := chunk.find(0)) >= 0:
                place = file_range.place(line + chunk.count(10, 0, zero))
                raise DataError(f"{place}: a zero byte, so this is not {encoding} text; {_NOT_TEXT}")
            yield line, chunk
            line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))
    except UnicodeError:
        other = '. Or set data.errors = "replace"' * (errors == "strict")
        raise DataError(f"{file_range.place(line)}: a byte that is not valid {encoding}; {_NOT_TEXT}{other}") from None
    except _TooLong:
        raise DataError(f"{file_range.place(line)}: over {MAX_LINE_BYTES:,} bytes with no break; split it") from None


def _repaired(chunk: bytes, encoding: str) -> bytes:
    """Many zero bytes stay, to be refused: they mean another encoding, or no text at all."""
    chunk = chunk.decode(errors="replace").encode() if _first_invalid(chunk, encoding) >= 0 else chunk
    return chunk.replace(b"\0", "\ufffd".encode()) if chunk.count(0) <= max(1, len(chunk) // 100) else chunk


def _first_invalid(chunk: bytes, encoding: str) -> int:
    try:
        if encoding != RAW and not chunk.isascii():
            chunk.decode()
    except UnicodeDecodeError as error:
        return error.start
    return -1


def decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    for line, chunk in read_chunks(path, encoding):
        yield from enumerate(decoded(chunk).split("\n")[:-1], line)


def opening(path: Path, encoding: str, errors: str | None = None) -> str:
    """The first lines of a file."""
    return decoded(next(read_chunks(path, encoding, errors=errors), (1, b""))[1])
