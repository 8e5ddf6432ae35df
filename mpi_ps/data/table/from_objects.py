"""Arrays in memory as a prepared table."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mpi_ps.data.prepared import save_arrays, write_prepared
from mpi_ps.data.table.readers import Labels, prepare_table
from mpi_ps.data.table.sources import Source, TableSettings
from mpi_ps.errors import DataError


def _write_table(data: Any, settings: TableSettings, folder: Path) -> dict[str, Any]:
    x, y = data if isinstance(data, tuple) else (data, None)
    y = None if y is None else np.asarray(y, str if np.asarray(y).dtype == object else None)
    if not sparse.issparse(x):
        return prepare_table(Source("memory", Path("the arrays"), arrays=(np.asarray(x), y)), settings, None, folder)
    x, labels = sparse.csr_array(x, dtype=np.float32), Labels(folder, Path("the labels"), settings)
    if not np.isfinite(x.data).all() or (y is not None and len(y) != x.shape[0]):
        raise DataError("the matrix has a value that is not finite, or not one label for each row; correct it")
    save_arrays(folder, offsets=x.indptr.astype(np.int64), columns=x.indices, values=x.data)
    if y is not None:
        labels.add_array(y)
    return {"examples": x.shape[0], "shape": [x.shape[1]], "task": settings.task, "csv": False} | labels.facts()


def store_table(data: Any, settings: TableSettings, folder: Path) -> None:
    write_prepared(folder, "table", partial(_write_table, data, settings))
