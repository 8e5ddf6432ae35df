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
from mpi_ps.data.files.paths import Piece, open_bytes
from mpi_ps.errors import DataError

CHUNK_BYTES = 1 << 18
MAX_LINE_BYTES = 1 << 26
RAW = "bytes"


def _known_encoding(name: str) -> str:
    try:
        "".encode("utf-8" if name == RAW else name)
    except LookupError:
        raise ValueError('should be an encoding such as "utf-8", "utf-16" or "cp1252"') from None
    return name


class TextSettings(Settings):
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The encoding of the text files. With `bytes`, ids are kept as they are, in whatever encoding."""
    memory: Annotated[ByteSize, Field(ge=10**6)] = ByteSize(10**9)
    """The most that a rank takes to prepare the data, in bytes or as `"500MB"`. The rest goes through the disk."""

    def deciding(self, *others: str) -> dict[str, Any]:
        """The keys that decide the prepared data, but for these others.

        A run finds its data by them, so keys that earlier releases lacked count only where they are set.
        """
        unset = [
            key for key in ("quotes", "bipartite") if key not in self.model_fields_set or getattr(self, key) is None
        ]
        values = self.model_dump(exclude={"memory", *unset, *others})
        return {key: value or "." if key == "decimal" else value for key, value in values.items()}


def _is_utf8(encoding: str) -> bool:
    return encoding == RAW or codecs.lookup(encoding).name == "utf-8"


def next_break(path: Path, at: int, encoding: str, whole_lines: bool = True) -> int:
    """The first place from this one on where reading can start; past the end, for a file that must be read whole."""
    single_bytes = _is_utf8(encoding) or codecs.lookup(encoding).name.startswith(("iso8859", "cp125", "ascii"))
    end = re.compile(rb"\n|\r(?=[^\n])" + b"| |\t" * (not whole_lines))
    with path.open("rb") as stream:
        while (
            single_bytes
            and not is_compressed(path)
            and stream.seek(at - 1) >= 0
            and len(data := stream.read(1 << 16)) > 1
        ):
            if found := end.search(data):
                return at - 1 + found.end()
            at += len(data) - 1
    return path.stat().st_size


def _blocks(piece: Piece, encoding: str, size: list[int]) -> Iterator[bytes]:
    """In UTF-8, where a byte that `encoding` lacks stays as it is. `size` holds how much to read next."""
    decoder = None if _is_utf8(encoding) else codecs.getincrementaldecoder(encoding)("surrogateescape")
    with open_bytes(piece.path) as stream:
        if piece.start:
            stream.seek(piece.start)
        while data := stream.read(size[0] if piece.stop is None else min(size[0], piece.stop - stream.tell())):
            yield decoder.decode(data).encode(errors="surrogateescape") if decoder else data
        if decoder:
            yield decoder.decode(b"", final=True).encode(errors="surrogateescape")


def read_chunks(source: Path | Piece, encoding: str = "utf-8", whole_lines: bool = True) -> Iterator[tuple[int, bytes]]:
    """Yields (first line's number, UTF-8 text with \\n line ends). Without `whole_lines`, one may end at a space."""
    piece = Piece(source) if isinstance(source, Path) else source
    fix = (
        "save the file as UTF-8 text or set data.encoding; "
        "a compressed file's name must end in .gz, .bz2, .xz, .zst or .zip"
    )
    line, carried, size, first = 1, b"", [CHUNK_BYTES], not piece.start
    blocks = _blocks(piece, encoding, size)
    while carried is not None:
        try:
            fresh = next(blocks, None)
        except UnicodeError:
            raise DataError(f"{piece.place(line)}: a byte that is not valid {encoding}; {fix}") from None
        text = carried + (fresh or b"")
        if fresh is None:
            chunk, carried = text + b"\n" * (bool(text) and piece.stop is None), None  # type: ignore[assignment]
        else:
            end = max(text.rfind(b"\r", 0, -1), *map(text.rfind, b"\n" if whole_lines else b"\n \t")) + 1
            chunk, carried, size[0] = text[:end], text[end:], max(CHUNK_BYTES, len(text) - end)
            if len(carried) > MAX_LINE_BYTES:
                raise DataError(f"{piece.place(line)}: over {MAX_LINE_BYTES:,} bytes with no break; split it")
        while first and chunk.startswith(codecs.BOM_UTF8):
            chunk = chunk[3:]
        if not chunk:
            continue
        first, chunk = False, chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
        try:
            _ = encoding == RAW or chunk.isascii() or chunk.decode()
        except UnicodeDecodeError as error:
            line += chunk.count(10, 0, error.start)
            raise DataError(f"{piece.place(line)}: a byte that is not valid {encoding}; {fix}") from None
        if (zero := chunk.find(0)) >= 0:
            line += chunk.count(10, 0, zero)
            raise DataError(f"{piece.place(line)}: a zero byte, so this is not {encoding} text; {fix}")
        yield line, chunk
        line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == 10))


def decoded(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[tuple[int, str]]:
    for line, chunk in read_chunks(path, encoding):
        yield from enumerate(decoded(chunk).split("\n")[:-1], line)


def opening(path: Path, encoding: str) -> str:
    """The first lines of a file."""
    return decoded(next(read_chunks(path, encoding), (1, b""))[1])
