"""A file that lists ids: one on each line, or in a column of a table."""

from collections.abc import Container
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.attributes.reader import ATTRIBUTES, id_column
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.rows import first_true
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.kernels import native


def _opened(paths: list[Path], settings: DelimitedSettings, side: str, known: Container[str]) -> tuple[Tabular, int]:
    """The files and their column of ids. Without a header that names it, no first row is taken for one."""
    head = Tabular(paths, settings, ATTRIBUTES)
    if head.sample.layout or (ATTRIBUTES.known(head.names) and head.names[0] not in known):
        return head, id_column(head, side)
    settings = settings.model_copy(update={"header": False})
    known_lines = sum(line.strip() in known for line in head.sample.text[: len(head.sample.rows)])
    if known_lines > sum(row[0] in known for row in head.sample.rows):  # The ids have spaces or commas in them.
        settings = settings.model_copy(update={"separator": "tab"})
    return Tabular(paths, settings, ATTRIBUTES), 0


def read_ids(paths: list[Path], settings: DelimitedSettings, side: str, known: Container[str]) -> Array:
    """Returns them joined. `known` has the ids that the file is about."""
    head, column = _opened(paths, settings, side, known)
    parts = [np.empty(0, np.uint8)]
    for rows in head.all_rows() if head.sample.rows else ():
        if (bad := first_true(rows.counts <= column)) is not None:
            raise rows.error(bad, "the row ends before its id; complete or remove it")
        parts.append(native.join_spans(rows.text, rows.column(column))[0])
    return np.concatenate(parts)
