"""Long tables of results, made and written a part at a time: CSV, TSV or Parquet."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mpi_ps.base.files import require_uncompressed, require_writable, text_output
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.parquet import write_parquet
from mpi_ps.results.formats import as_cell, format_of
from mpi_ps.results.parts import map_parts, write_parts

T = TypeVar("T")
NamedColumns = Mapping[str, Any]  # Each column is an array of numbers, or a list of texts.


def write_listing(
    path: Path | None,
    make_columns: Callable[[T], NamedColumns],
    parts: Iterable[T],
    what: str,
    ranks: Ranks,
) -> None:
    """Collective. The ranks make the columns of the parts, and rank 0 writes them in order.

    Without a path, CSV goes to standard output. A part without rows may have no columns.
    """
    if path:
        ranks.on_root(lambda: _require_output(path))
    if path and format_of(path) == "parquet":
        _write_as_parquet(path, make_columns, parts, what, ranks)
    else:
        _write_as_text(path, make_columns, parts, what, ranks)


def _require_output(path: Path) -> None:
    require_writable(path, "the output")
    if format_of(path) == "parquet":
        require_uncompressed(path, "Parquet")


def _write_as_parquet(
    path: Path,
    make_columns: Callable[[T], NamedColumns],
    parts: Iterable[T],
    what: str,
    ranks: Ranks,
) -> None:
    def output(results: Iterator[NamedColumns]) -> None:
        write_parquet(path, (columns for columns in results if columns))

    write_parts(ranks, output, map_parts(ranks, make_columns, parts, what))


def _write_as_text(
    path: Path | None,
    make_columns: Callable[[T], NamedColumns],
    parts: Iterable[T],
    what: str,
    ranks: Ranks,
) -> None:
    separator = "\t" if path and format_of(path) == "tsv" else ","

    def format_part(part: T) -> tuple[str, str]:
        """The header and the rows. Each rank formats its parts, so that rank 0 only has to write."""
        columns = make_columns(part)
        if not columns:
            return "", ""
        header = [as_cell(name) for name in columns]
        cells = [_cells(column) for column in columns.values()]
        rows = zip(*cells, strict=True)
        return _as_text([header], separator), _as_text(rows, separator)

    def output(results: Iterator[tuple[str, str]]) -> None:
        wrote_header = False
        with text_output(path) as stream:
            for header, rows in results:
                if header and not wrote_header:
                    stream.write(header)
                    wrote_header = True
                stream.write(rows)

    write_parts(ranks, output, map_parts(ranks, format_part, parts, what))


def _cells(column: Any) -> Iterable[Any]:
    if not isinstance(column, np.ndarray):
        return map(as_cell, column)
    if column.dtype.kind != "f":
        return column.tolist()
    # Only NaN differs from itself. It becomes an empty cell.
    return ("" if value != value else f"{value:.7g}" for value in column.tolist())


def _as_text(rows: Iterable[Iterable[Any]], separator: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows(rows)
    return text.getvalue()
