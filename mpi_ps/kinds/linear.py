"""Logistic and linear regression."""

from typing import Literal

from mpi_ps.data.batches import DataInfo
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.served_config import ModelSettings
from mpi_ps.kinds.families.table import TableConfig, TableKind
from mpi_ps.kinds.families.table_defaults import DefaultsChooser
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import Linear


class LinearSettings(ModelSettings):
    kind: Literal["linear"]
    """Logistic regression for classes, least squares for `data.task = "regression"`."""


class LinearConfig(TableConfig):
    model: LinearSettings


class LinearKind(TableKind[LinearConfig]):
    schema = LinearConfig
    sparse_categories = True
    batch_rule = batch_size.LINEAR

    def propose_defaults(self, chooser: DefaultsChooser) -> None:
        if not chooser.info.classes:
            chooser.lengthen()
            if chooser.can_fit:
                chooser.least_squares()

    def build(self, info: DataInfo) -> Model:
        return Linear(info)
