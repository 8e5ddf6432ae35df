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
NamedColumns = Mapping[str, Any]  # Each is an array of numbers, or a list of texts.


def _cells(column: Any) -> Iterable[Any]:
    if not isinstance(column, np.ndarray):
        return map(as_cell, column)
    if column.dtype.kind != "f":
        return column.tolist()
    return ("" if value != value else f"{value:.7g}" for value in column.tolist())


def _as_text(rows: Iterable[Iterable[Any]], separator: str) -> str:
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _require_output(path: Path) -> None:
    require_writable(path, "the output")
    if format_of(path) == "parquet":
        require_uncompressed(path, "Parquet")


def write_listing(
    path: Path | None, make: Callable[[T], NamedColumns], parts: Iterable[T], what: str, ranks: Ranks
) -> None:
    """Without a path, CSV goes to standard output. A value that is no number is an empty cell."""
    if path:
        ranks.on_root(lambda: _require_output(path))
        if format_of(path) == "parquet":
            write_parts(
                ranks, lambda results: write_parquet(path, filter(None, results)), map_parts(ranks, make, parts, what)
            )
            return
    separator = "\t" if path and format_of(path) == "tsv" else ","

    def lines(part: T) -> tuple[str, str]:
        columns = make(part)
        rows = zip(*map(_cells, columns.values()), strict=True)
        return _as_text([map(as_cell, columns)] if columns else [], separator), _as_text(rows, separator)

    def output(results: Iterator[tuple[str, str]]) -> None:
        with text_output(path) as stream:
            for number, (header, rows) in enumerate(result for result in results if result[0]):
                stream.write(header * (number == 0) + rows)

    write_parts(ranks, output, map_parts(ranks, lines, parts, what))
