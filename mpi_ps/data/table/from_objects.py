"""Arrays or a table in memory as a prepared table."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mpi_ps.data.files.parquet import is_frame, saved_frame
from mpi_ps.data.prepared import write_prepared
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.table.output import TableOutput
from mpi_ps.data.table.readers import EarlierTable, prepare_table
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.sources import Source
from mpi_ps.errors import DataError


def _write_table(data: Any, settings: TableSettings, earlier: EarlierTable, staging: Staging) -> dict[str, Any]:
    if is_frame(data) and settings.task != "unlabelled":
        with saved_frame(data, staging.spill) as path:
            return prepare_table([Source("csv", path)], settings, None, staging, earlier)
    x, y = data if isinstance(data, tuple) else (data, None)
    y = None if y is None else np.asarray(y, str if np.asarray(y).dtype == object else None)
    if not sparse.issparse(x):
        return prepare_table([Source("memory", Path("the arrays"), arrays=(np.asarray(x), y))], settings, None, staging)
    x, out = sparse.csr_array(x, dtype=np.float32), TableOutput(staging, "the matrix", settings.task)
    if not np.isfinite(x.data).all() or (y is not None and len(y) != x.shape[0]):
        raise DataError("the matrix has a value that is not finite, or not one label for each row; correct it")
    out.add_sparse(x.indptr[1:], x.indices, x.data, x.indices.dtype)
    if y is not None:
        out.add_labels(y)
    return out.join([out.share()]) | {"shape": [x.shape[1]], "csv": False}


def store_table(data: Any, settings: TableSettings, earlier: EarlierTable, folder: Path) -> None:
    write_prepared(folder, "table", partial(_write_table, data, settings, earlier))
