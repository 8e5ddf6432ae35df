"""Parquet files as rows of text fields, so that they are read by the rules of every other table; and writing them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.base.files import binary_output, require_uncompressed
from mpi_ps.data.files.paths import FileRange, require_file
from mpi_ps.data.files.rows import Rows, first_true, shown
from mpi_ps.errors import DataError

SAMPLE_ROWS = 200
BATCH_FIELDS = 1 << 17
GROUP_BYTES = 1 << 25


def is_parquet(path: Path) -> bool:
    """By its content, since Hive's parts have no suffix."""
    require_file(path)
    with path.open("rb") as stream:
        return path.suffix.lower() == ".parquet" or stream.read(5) == b"PAR1\x15"


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow as pa  # A quarter of a second, which other data should not pay.
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as stream:
            yield pq.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise DataError(
            f"{path}: not readable as Parquet ({error}); copy the file again, or use plain columns"
        ) from None


def _flat(batch: Any, path: Path, whole: Collection[str] = ()) -> dict[str, Any]:
    """A column of lists of one length, such as a vector, becomes a column for each place, unless it is `whole`."""
    import pyarrow as pa

    columns: dict[str, Any] = {}
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        size = len(column[0]) if hasattr(column, "value_lengths") and len(column) and column[0].is_valid else 0
        if size > 4 * BATCH_FIELDS:
            raise DataError(
                f"{path}: the lists in column {shown(name)} have over {4 * BATCH_FIELDS:,} values; leave it out"
            )
        if size and name not in whole and not column.null_count and (column.value_lengths().to_numpy() == size).all():
            values = column.flatten()
            columns |= {f"{name}[{i}]": values.take(np.arange(i, len(values), size)) for i in range(size)}
        else:
            columns[name] = column.cast(pa.int8()) if pa.types.is_boolean(column.type) else column
    return columns


def column_names(path: Path) -> tuple[list[str], list[str]] | None:
    """All the names, and those that pandas made of its index. None for a file with no rows."""
    with open_parquet(path) as file:
        first = next(file.iter_batches(SAMPLE_ROWS, use_threads=False), None)
        index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
        return (list(_flat(first, path)), [name for name in index if isinstance(name, str)]) if first else None


def _text_of(column: Any) -> tuple[Array, Array]:
    """The bytes of all its values, and where each starts. A null is empty."""
    import pyarrow as pa

    column = pa.nulls(len(column)) if pa.types.is_nested(column.type) else column
    _, offsets, data = (text := column.cast(pa.large_string()).fill_null("")).buffers()
    starts = np.frombuffer(offsets, np.int64)[text.offset :][: len(text) + 1]
    return np.frombuffer(data or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def parquet_rows(
    file_range: FileRange, names: list[str], wanted: Collection[int], most: int | None = None
) -> Iterator[Rows]:
    """Has a field for each of the names. Only those in the wanted columns are filled."""
    with open_parquet(file_range.path) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        starts, row = starts_of(np.array([group.num_rows for group in groups])), 1
        places = starts[:-1] * (file_range.path.stat().st_size / max(1, starts[-1]))  # As if all rows had one size.
        own = np.flatnonzero((places >= file_range.start) & (places < (file_range.stop or np.inf))).tolist()
        stems = {stem for i in wanted for stem in (names[i], names[i].rpartition("[")[0])}
        stored = [name for name in file.schema_arrow.names if name in stems]
        size, row = most or max(256, BATCH_FIELDS // len(names)), row + int(starts[own[0]] if own else 0)
        for batch in file.iter_batches(size, own, stored, use_threads=False) if own else ():
            columns, place = _flat(batch, file_range.path, names), partial("{}, row {}".format, file_range.path)
            spans, texts, at = np.zeros((len(batch), len(names), 2), np.int64), [], 0
            for i in wanted:
                if names[i] not in columns:
                    raise DataError(
                        f"{place(row)}: no column {shown(names[i])} like the first rows'; give all the same columns"
                    )
                text, offsets = _text_of(columns[names[i]])
                if (bad := first_true(text == 10)) is not None and not most:
                    line = row + int(np.searchsorted(offsets, bad, "right")) - 1
                    raise DataError(f"{place(line)}: column {shown(names[i])} holds a line break; remove it")
                spans[:, i, 0], spans[:, i, 1] = offsets[:-1] + at, offsets[1:] + at
                texts.append(text)
                at += len(text)
            numbers, text = np.arange(len(batch)), np.concatenate([*texts, np.array([10], np.uint8)])
            yield Rows(
                place,
                text,
                spans.reshape(-1, 2),
                numbers + row,
                numbers * len(names),
                np.full_like(numbers, len(names)),
                0,
            )
            row += len(batch)


def write_parquet(path: Path, parts: Iterable[Mapping[str, Any]]) -> None:
    """Each part has some rows of every column. A matrix becomes a column of lists."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: Any) -> Any:
        return (
            pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if getattr(values, "ndim", 1) > 1
            else values
        )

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
