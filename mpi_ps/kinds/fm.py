"""The factorisation machine."""

from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count, Positive
from mpi_ps.data.batches import DataInfo
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.served import ModelSettings
from mpi_ps.kinds.families.table import TableConfig, TableKind
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import FactorisationMachine


class FmSettings(ModelSettings):
    kind: Literal["fm"]
    """A factorisation machine (Rendle 2010), for two classes or one value."""
    rank: Annotated[Count, Field(le=1024)] = 8
    """The factors of each feature. Multiples of 8 are quickest."""
    spread: Positive = 0.02
    """The factors start uniform within this."""


class FmConfig(TableConfig):
    model: FmSettings


class Fm(TableKind[FmConfig]):
    schema, sparse_categories, sparse_numbers = FmConfig, True, True

    def build(self, info: DataInfo) -> Model:
        if info.outputs != (2 if info.classes else 1):
            raise ConfigError(
                f"a factorisation machine has one output, and the data needs {info.outputs}; use logreg or mlp"
            )
        # L1 would hold every factor at zero, where none has a gradient.
        optimizer: Literal["adagrad"] | None = "adagrad" if self.config.optimizer.kind == "ftrl" else None
        return FactorisationMachine(info, self.config.model.rank, self.config.model.spread, optimizer)
