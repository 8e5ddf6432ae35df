"""Parameter-server training for HPC batch jobs. The names in `__all__` are the whole public API."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mpi_ps.errors import ConfigError, DataError, Error, StorageError, TrainingError

if TYPE_CHECKING:
    from mpi_ps.api import load, train
    from mpi_ps.job import Result
    from mpi_ps.results.embeddings import Embeddings

__version__ = "0.1.0"
__all__ = [
    "ConfigError",
    "DataError",
    "Embeddings",
    "Error",
    "Result",
    "StorageError",
    "TrainingError",
    "load",
    "train",
]

# Imported on first use, which keeps `mpi-ps --help` quick.
_HOMES = {"train": "api", "load": "api", "Result": "job", "Embeddings": "results.embeddings"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
