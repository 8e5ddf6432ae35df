"""Reads a .bz2 or .xz file of several streams, as parallel compressors and `cat` write them.

`bz2.open` and `lzma.open` take whatever does not begin like a stream for the end of the file. So they silently drop
all that follows a damaged start of a stream, or the padding that .xz allows between two.
"""

import io
from bz2 import BZ2Decompressor
from collections.abc import Callable
from lzma import LZMADecompressor, LZMAError
from typing import IO, Any

READ_BYTES = 1 << 16
XZ_PADDING_UNIT = 4


class _Streams(io.RawIOBase):
    def __init__(self, packed: IO[bytes], new_decompressor: Callable[[], BZ2Decompressor | LZMADecompressor]) -> None:
        self.packed = packed
        self.new_decompressor = new_decompressor
        self.decompressor = new_decompressor()
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            raise io.UnsupportedOperation("a place in compressed data is counted from its start")
        if offset < self.position:
            self.packed.seek(0)
            self.decompressor = self.new_decompressor()
            self.position = 0
        while self.position < offset:
            if not self.read(min(READ_BYTES, offset - self.position)):
                break
        return self.position

    def readinto(self, buffer: Any) -> int:
        data = b""
        while len(buffer) and not data:
            if self.decompressor.eof:
                packed = self._start_of_next_stream()
                if not packed:
                    return 0
                self.decompressor = self.new_decompressor()
            elif self.decompressor.needs_input:
                packed = self.packed.read(READ_BYTES)
                if not packed:
                    raise EOFError("the file ends inside a stream")
            else:
                packed = b""
            data = self.decompressor.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _start_of_next_stream(self) -> bytes:
        """Empty at the end of the file."""
        packed = self.decompressor.unused_data or self.packed.read(READ_BYTES)
        if isinstance(self.decompressor, LZMADecompressor):
            return self._after_padding(packed)
        return packed

    def _after_padding(self, packed: bytes) -> bytes:
        zeros = 0
        while packed.startswith(b"\0"):
            rest = packed.lstrip(b"\0")
            zeros += len(packed) - len(rest)
            packed = rest or self.packed.read(READ_BYTES)
        if zeros % XZ_PADDING_UNIT:
            raise LZMAError(f"{zeros} zero bytes follow a stream")
        return packed


def read_bz2(packed: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Streams(packed, BZ2Decompressor), READ_BYTES)


def read_xz(packed: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Streams(packed, LZMADecompressor), READ_BYTES)
