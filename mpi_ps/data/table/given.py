"""Turns what a program gives to `predict` into a model's inputs."""

import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.data.files.parquet import is_frame, saved_frame
from mpi_ps.data.table.examples import Preprocessing
from mpi_ps.data.table.few_rows import MOST_ROWS, FewRows, as_columns
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.streams import TableStream
from mpi_ps.errors import DataError


def _has_named_rows(x: Any) -> bool:
    return isinstance(x, Mapping) or (isinstance(x, list) and bool(x) and all(isinstance(row, Mapping) for row in x))


def _small_columns(frame: Any) -> dict[Any, Any]:
    """Empty for a frame that is large, or neither of pandas nor of Arrow."""
    if not hasattr(frame, "__len__") or len(frame) > MOST_ROWS:
        return {}
    if hasattr(frame, "iloc"):
        return dict(zip(frame.columns.tolist(), frame.to_numpy(object).T, strict=True))
    return frame.to_pydict() if hasattr(frame, "to_pydict") else {}


class GivenInputs:
    def __init__(self, preprocessing: Preprocessing, settings: TableSettings) -> None:
        self.preprocessing = preprocessing
        self.settings = settings

    @cached_property
    def _few_rows(self) -> FewRows:
        return FewRows(self.preprocessing, self.settings)

    def _as_table(self, frame: Any) -> Any:
        """As the same table in a file is read."""
        preprocessing = self.preprocessing
        if preprocessing.takes_numbers and (numbers := preprocessing.as_matrix(frame)).dtype.kind in "biuf":
            return preprocessing.as_input(numbers)
        with tempfile.TemporaryDirectory() as scratch, saved_frame(frame, Path(scratch)) as path:
            stream = TableStream(str(path), self.settings, preprocessing, is_in_memory=True)
            stream.shares = range(1)
            with stream.share(0) as table:
                assert table
                return table.take(np.arange(len(table))).x

    def __call__(self, x: Any) -> Any:
        if not (is_frame(x) or _has_named_rows(x)):
            if not self.preprocessing.takes_numbers:
                raise DataError("the model was trained on a table with categories; give a dict or a DataFrame")
            return self.preprocessing.as_input(x)
        columns = _small_columns(x) if is_frame(x) else as_columns(x, self._few_rows.list_columns)
        inputs = self._few_rows.inputs(columns) if columns else None
        if inputs is not None:
            return inputs
        return self._as_table(x if is_frame(x) else _arrow_table(columns))


def _arrow_table(columns: Mapping[str, Any]) -> Any:
    import pyarrow as pa

    try:
        return pa.table({str(name): pa.array(cells, from_pandas=True) for name, cells in columns.items()})
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"the rows cannot be read ({error}); give each column values of one type") from None
