"""JSON Lines: an object on each line, whose fields are the columns."""

import io
import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.paths import FileRange, plain_suffix
from mpi_ps.data.files.text import read_chunks, read_lines
from mpi_ps.errors import DataError

MANY_BRACKETS = 500  # A line with more is checked for its depth, which may not reach Python's limit of about 1,000.
_FIX = "write one object on each line, and give each field one type throughout"


def is_json_lines(path: Path, opening: str) -> bool:
    return plain_suffix(path) in (".jsonl", ".ndjson") or bool(re.match(r'\s*\{ *".*\}[ \t]*\n\s*\{', opening))


def _parsed(line: str | bytes, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except RecursionError:
        raise DataError(f"{place}: this JSON is nested about 1,000 deep, which is the limit; flatten it") from None
    except ValueError as error:
        raise DataError(f"{place}: not valid JSON ({getattr(error, 'msg', error)}); {_FIX}") from None
    if not isinstance(record, dict):
        raise DataError(f"{place}: this is no JSON object; {_FIX}")
    return record


def text_fields(path: Path, encoding: str, most_lines: int) -> list[str]:
    """Those that have text in the first lines. pyarrow would turn one that looks like a date into a time."""
    lines = islice(((number, line) for number, line in read_lines(path, encoding) if line.strip()), most_lines)
    records = (_parsed(line, f"{path}:{number}") for number, line in lines)
    return list({name: None for record in records for name, value in record.items() if isinstance(value, str)})


def _without_nans(chunk: bytes) -> bytes:
    """Python writes a missing number as NaN, which JSON lacks."""
    if b"NaN" not in chunk:
        return chunk
    return re.sub(rb'("(?:[^"\\\n]|\\.)*+")|NaN', lambda found: found[1] or b"null", chunk)


def parse_chunk(file_range: FileRange, first_line: int, chunk: bytes, texts: Collection[str]) -> tuple[Any, Array]:
    """A batch of Arrow's, and the line of each of its rows."""
    import pyarrow as pa
    import pyarrow.json as pj

    lines = {number: line for number, line in enumerate(chunk.split(b"\n"), first_line) if line.strip()}
    for number, line in lines.items():
        if len(line) > MANY_BRACKETS and line.count(b"[") + line.count(b"{") > MANY_BRACKETS:
            _parsed(line.decode(errors="replace"), file_range.place(number))
    numbers = np.array(list(lines))
    reading = pj.ReadOptions(use_threads=False, block_size=len(chunk) + 1)
    parsing = pj.ParseOptions(pa.schema([(name, pa.string()) for name in texts]))
    try:
        table = pj.read_json(io.BytesIO(_without_nans(chunk)), reading, parsing)
    except (pa.ArrowException, UnicodeError) as error:
        cause, _, row = str(error).removeprefix("JSON parse error: ").rpartition(" in row ")
        at = numbers[min(int(row), len(numbers) - 1) if row.isdigit() else 0]
        raise DataError(f"{file_range.place(int(at))}: not readable as JSON Lines ({cause or row}); {_FIX}") from None
    if len(table) != len(numbers) or not table.num_columns:
        for number, line in lines.items():
            _parsed(line.decode(errors="replace"), file_range.place(number))
        raise DataError(f"{file_range.place(first_line)}: these objects have no fields; remove them")
    return table.combine_chunks().to_batches()[0], numbers


def json_batches(file_range: FileRange, encoding: str, texts: Collection[str]) -> Iterator[tuple[Any, Array]]:
    for line, chunk in read_chunks(file_range, encoding):
        if chunk.strip():
            yield parse_chunk(file_range, line, chunk, texts)


def field_order(chunk: bytes) -> list[str]:
    """As the objects of a chunk that `parse_chunk` has passed give them."""
    records = (json.loads(line.decode(errors="replace")) for line in chunk.split(b"\n") if line.strip())
    return list({name: None for record in records for name in record})
