"""The keys of a table whose rows appear at first use: their checks, their hashes, and their form as arrays."""

from itertools import pairwise
from typing import Any, Literal

import numpy as np
import xxhash

from mpi_ps.base.arrays import Array, starts_of

KeyType = Literal["int64", "uint64", "text"]

MAX_KEY_BYTES = 1 << 16
_ANY_TEXT = "surrogatepass"


def _checked_numbers(table: str, keys: Any, key_type: str) -> Array:
    if isinstance(keys, np.ndarray) and keys.dtype.kind in "iu":
        given = keys.ravel()
    else:  # NumPy would make floats of a list with large and small numbers, and lose their last bits.
        given = np.array(keys, object).ravel()
        for key in given:
            if isinstance(key, bool) or not isinstance(key, int | np.integer):
                raise IndexError(f"the keys of table {table} are whole numbers, not {key!r}")
    limits = np.iinfo(key_type)
    if len(given) and not limits.min <= int(given.min()) <= int(given.max()) <= limits.max:
        raise IndexError(f"the keys of table {table} are {key_type}, from {limits.min} to {limits.max}")
    return given.astype(key_type)


def checked_keys(table: str, keys: Any, key_type: str) -> Array:
    """Texts come as an array of Python's strings."""
    if key_type != "text":
        return _checked_numbers(table, keys, key_type)
    given = np.array(keys, object).ravel()
    for key in given:
        if not isinstance(key, str):
            raise IndexError(f"the keys of table {table} are texts, not {key!r}")
        if len(key.encode(errors=_ANY_TEXT)) > MAX_KEY_BYTES:
            raise IndexError(f"a key of table {table} is longer than {MAX_KEY_BYTES:,} bytes; shorten it")
    return given


def hashes(keys: Array) -> Array:
    """The same in every process and release."""
    if keys.dtype == object:
        return np.array([xxhash.xxh3_64_intdigest(key.encode(errors=_ANY_TEXT)) for key in keys], np.uint64)
    mixed = keys.view(np.uint64)
    for factor in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(factor)
    return np.asarray(mixed ^ mixed >> np.uint64(31))


def owners_of(keys: Array, servers: int) -> Array:
    return (hashes(keys) % np.uint64(servers)).astype(np.int64)


def packed(keys: Array) -> list[Array]:
    """The numbers; or for texts their lengths in bytes, and those bytes."""
    if keys.dtype != object:
        return [np.ascontiguousarray(keys), np.empty(0, np.uint8)]
    texts = [key.encode(errors=_ANY_TEXT) for key in keys]
    return [np.array(list(map(len, texts)), np.int64), np.frombuffer(b"".join(texts), np.uint8)]


def unpacked(numbers: Array, text: Array, key_type: str) -> Array:
    if key_type != "text":
        return numbers
    raw = text.tobytes()
    starts = starts_of(numbers).tolist()
    return np.array([raw[start:stop].decode(errors=_ANY_TEXT) for start, stop in pairwise(starts)], object)
