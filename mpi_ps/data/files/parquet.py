"""Reading and writing Parquet files, and tables in memory."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.base.files import binary_output, require_uncompressed
from mpi_ps.data.files.paths import FileRange, require_file
from mpi_ps.errors import DataError

BATCH_BYTES = 1 << 23  # Of memory, while a batch is worked on.
CELL_BYTES = 32
LEAST_BATCH = 256
GROUP_BYTES = 1 << 25


def is_parquet(path: Path) -> bool:
    """By its content, since Hive's parts have no suffix."""
    require_file(path)
    with path.open("rb") as stream:
        return path.suffix.lower() == ".parquet" or stream.read(5) == b"PAR1\x15"


@contextmanager
def open_parquet(path: Path, dictionaries: bool = False) -> Iterator[Any]:
    """With `dictionaries`, a column of text comes as its distinct values and a code for each row."""
    import pyarrow as pa  # A quarter of a second, which other data should not pay.
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            metadata = pq.read_metadata(stream)
            schema = metadata.schema.to_arrow_schema() if dictionaries else ()
            texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
            yield pq.ParquetFile(
                stream, metadata=metadata, read_dictionary=texts, buffer_size=1 << 16, pre_buffer=False
            )
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(
            f"{path}: not readable as Parquet ({error}); copy the file again, or use plain columns"
        ) from None


def pandas_index(path: Path) -> list[str]:
    """The columns that pandas made of its index."""
    with open_parquet(path) as file:
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        return [name for name in index if isinstance(name, str)]


def parquet_batches(
    file_range: FileRange, columns: Collection[str] | None, memory: int | None = None, most_rows: int = 1 << 22
) -> Iterator[tuple[Any, Array]]:
    """Arrow's batches, each with the numbers of its rows. With `memory` they are large, and text comes as codes."""
    with open_parquet(file_range.path, dictionaries=memory is not None) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        starts = starts_of(np.array([group.num_rows for group in groups], np.int64))
        places = starts[:-1] * (file_range.path.stat().st_size / max(1, starts[-1]))  # As if all rows had one size.
        chosen = np.flatnonzero((places >= file_range.start) & (places < (file_range.stop or np.inf))).tolist()
        if not chosen or not starts[-1]:
            return
        cells = sum(groups[0].column(i).num_values for i in range(groups[0].num_columns))
        row_bytes = (CELL_BYTES * cells + 4 * groups[0].total_byte_size) // max(1, groups[0].num_rows)
        size = min(most_rows, max(LEAST_BATCH, (memory or BATCH_BYTES) // max(1, row_bytes)))
        stored = [name for name in file.schema_arrow.names if columns is None or name in columns]
        row = 1 + int(starts[chosen[0]])
        for batch in file.iter_batches(size, chosen, stored, use_threads=False):
            yield batch, np.arange(row, row + len(batch))
            row += len(batch)


def write_parquet(path: Path, parts: Iterable[Mapping[str, Any]]) -> None:
    """Each part has some rows of every column. A matrix becomes a column of lists."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: Any) -> Any:
        if isinstance(values, list) and not values:  # Lists hold texts, and an empty one could not tell that.
            return pa.array([], pa.string())
        if getattr(values, "ndim", 1) > 1:
            return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        return values

    require_uncompressed(path, "Parquet")
    with binary_output(path) as stream, ExitStack() as stack:
        writer, waiting = None, list[Any]()
        for part in chain(parts, [None]):
            waiting += [pa.table({name: column(values) for name, values in part.items()})] if part else []
            if waiting and (not part or waiting[0].nbytes * len(waiting) > GROUP_BYTES):
                writer = writer or stack.enter_context(pq.ParquetWriter(stream, waiting[0].schema))
                writer.write_table(pa.concat_tables(waiting))
                waiting.clear()


def is_frame(data: Any) -> bool:
    """A table of pandas, Arrow, or a library that can pass for either."""
    return hasattr(data, "columns") and (hasattr(data, "iloc") or hasattr(data, "__arrow_c_stream__"))


@contextmanager
def saved_frame(data: Any, folder: Path) -> Iterator[Path]:
    """So that a table in memory is read as the same table in a file is. Errors name it as the user knows it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = folder / "table.parquet"
    try:
        pq.write_table(
            pa.Table.from_pandas(data, preserve_index=False) if hasattr(data, "iloc") else pa.table(data), path
        )
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"the table cannot be stored ({error}); give each column one type and its own name") from None
    try:
        yield path
    except DataError as error:
        raise DataError(str(error).replace(str(path), "the table")) from None


@contextmanager
def as_file(data: Any) -> Iterator[str]:
    """The name of a file, or of one that holds a table in memory."""
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)
        return
    if not is_frame(data):
        raise DataError(f"a {type(data).__name__} is no table; give a file's name, or a pandas or Arrow table")
    with tempfile.TemporaryDirectory() as scratch, saved_frame(data, Path(scratch)) as path:
        yield str(path)
