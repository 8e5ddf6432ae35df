"""Parameter-server training for HPC batch jobs.

The public API is the names in `__all__`, and `TorchModel`, which needs PyTorch.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mpi_ps.errors import ConfigError, DataError, Error, StorageError, TrainingError

if TYPE_CHECKING:
    from mpi_ps.adapters.torch import TorchModel as TorchModel
    from mpi_ps.api import fit, load, train
    from mpi_ps.dense.client import Client, Table, serve
    from mpi_ps.dense.consistency import Consistency
    from mpi_ps.job import Result
    from mpi_ps.model import Batch, DataInfo, Model, Param, Step
    from mpi_ps.results.embeddings import Embeddings
    from mpi_ps.results.language_model import LanguageModel
    from mpi_ps.results.predictor import Predictor

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Client",
    "ConfigError",
    "Consistency",
    "DataError",
    "DataInfo",
    "Embeddings",
    "Error",
    "LanguageModel",
    "Model",
    "Param",
    "Predictor",
    "Result",
    "Step",
    "StorageError",
    "Table",
    "TrainingError",
    "fit",
    "load",
    "serve",
    "train",
]

# Imported on first use, which keeps `mpi-ps --help` quick.
_HOMES = {
    "adapters.torch": ("TorchModel",),
    "api": ("fit", "load", "train"),
    "dense.client": ("Client", "Table", "serve"),
    "dense.consistency": ("Consistency",),
    "job": ("Result",),
    "model": ("Batch", "DataInfo", "Model", "Param", "Step"),
    "results.embeddings": ("Embeddings",),
    "results.language_model": ("LanguageModel",),
    "results.predictor": ("Predictor",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return resolve_name(f"{__name__}.{module}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
