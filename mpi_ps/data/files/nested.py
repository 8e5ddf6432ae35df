"""Arrow's nested columns as plain ones: a struct's fields, and a column for each place of a vector."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.rows import first_true, shown
from mpi_ps.errors import DataError

MAX_DEPTH = 8
MAX_VECTOR = 1 << 19
MAX_SPARK_VECTOR = 10_000  # It is made dense.


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]


def _leaves(name: str, column: Any, depth: int = 1) -> Iterator[tuple[str, Any]]:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_struct(column.type) and not _is_spark_vector(column.type) and depth < MAX_DEPTH:
        for field, inner in zip(column.type, column.flatten(), strict=True):
            yield from _leaves(f"{name}.{field.name}", inner, depth + 1)
    else:
        yield name, column


def leaves(batch: Any) -> list[tuple[str, Any]]:
    return [
        leaf for name, column in zip(batch.schema.names, batch.columns, strict=True) for leaf in _leaves(name, column)
    ]


def list_lengths(column: Any) -> Array:
    """-1 for a null."""
    return column.value_lengths().fill_null(-1).to_numpy()


def _vector_lengths(column: Any) -> Array:
    if not _is_spark_vector(column.type):
        return list_lengths(column)
    _, size, _, values = column.flatten()
    return np.maximum(size.fill_null(-1).to_numpy(), list_lengths(values))  # A dense one has no size.


def vector_length(column: Any) -> int:
    """0 unless its rows are lists of numbers, all of one length."""
    of_numbers = is_list(column.type) and (
        pa.types.is_floating(column.type.value_type) or pa.types.is_integer(column.type.value_type)
    )
    if not (of_numbers or _is_spark_vector(column.type)):
        return 0
    lengths = set(_vector_lengths(column).tolist()) - {-1}
    most = MAX_VECTOR if of_numbers else MAX_SPARK_VECTOR
    return lengths.pop() if len(lengths) == 1 and max(lengths) <= most else 0


def why_unreadable(column: Any) -> str | None:
    """For a column that is no vector."""
    kind = column.type
    if _is_spark_vector(kind):
        return f"Spark's vectors of over {MAX_SPARK_VECTOR:,} values or of several lengths, which LIBSVM's format suits"
    if is_list(kind) and pa.types.is_floating(kind.value_type):
        return f"lists of measurements that differ in length, or have over {MAX_VECTOR:,}"
    if pa.types.is_nested(kind.value_type if is_list(kind) else kind):
        return "maps" if pa.types.is_map(kind) else "nested values"
    return None


def _places_of_vectors(column: Any, length: int) -> Array:
    """By place and row. A null, or a null vector, is NaN."""
    present = _vector_lengths(column) >= 0
    values = column.flatten()[3] if _is_spark_vector(column.type) else column
    flat = values.flatten().to_numpy(zero_copy_only=False)
    matrix = np.full((len(column), length), np.nan)
    if not _is_spark_vector(column.type):
        matrix[present] = flat.reshape(-1, length)
        return matrix.T.copy()
    counts = list_lengths(values).clip(0)
    rows = np.repeat(np.arange(len(column)), counts)
    places = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    indices = column.flatten()[2]
    places[(list_lengths(indices) > 0)[rows]] = indices.flatten().to_numpy()
    matrix[present] = 0
    matrix[rows, places] = flat
    return matrix.T.copy()


def stems_of(name: str) -> set[str]:
    """The stored columns that one of this name may be a part of."""
    return {name[:end] for end, mark in enumerate(name + ".") if mark in ".["}


class Flattener:
    """Finds the wanted columns, by the names that the first rows gave them, in each batch."""

    def __init__(self, names: list[str], wanted: Collection[int]) -> None:
        self.wanted = {column: names[column] for column in wanted}
        self.stems = {stem for name in self.wanted.values() for stem in stems_of(name)}
        self.vectors = Counter(name.rpartition("[")[0] for name in names if name.endswith("]"))

    def columns(self, batch: Any, place: Callable[[int], str]) -> dict[int, Any]:
        """`place` is that of a row of the batch. A column that the batch lacks is left out."""
        found = {}
        for name, column in leaves(batch):
            length = self.vectors[name]
            if not (length and name in self.stems and pa.types.is_nested(column.type)):
                found[name] = column
                continue
            lengths = _vector_lengths(column)
            if (bad := first_true((lengths != length) & (lengths >= 0))) is not None:
                raise DataError(
                    f"{place(bad)}: column {shown(name)} has {lengths[bad]} values, and {length} in the first rows; "
                    "give its lists one length, or store them as text if they are categories"
                )
            try:
                places = _places_of_vectors(column, length)
            except (IndexError, ValueError):
                raise DataError(
                    f"{place(0)}: column {shown(name)} has a damaged vector; write the file again"
                ) from None
            found |= {f"{name}[{i}]": pa.array(values) for i, values in enumerate(places)}
        return {column: found[name] for column, name in self.wanted.items() if name in found}
