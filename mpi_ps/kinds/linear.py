"""Logistic and linear regression."""

from typing import Literal

from mpi_ps.data.batches import DataInfo
from mpi_ps.kinds.families.served import ModelSettings
from mpi_ps.kinds.families.table import TableConfig, TableKind
from mpi_ps.kinds.families.table_defaults import Advisor
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import Linear


class LinearSettings(ModelSettings):
    kind: Literal["linear"]
    """Logistic regression for classes, least squares for `data.task = "regression"`."""


class LinearConfig(TableConfig):
    model: LinearSettings


class LinearKind(TableKind[LinearConfig]):
    schema, sparse_categories = LinearConfig, True

    def advise(self, advisor: Advisor) -> None:
        if not advisor.info.classes:
            advisor.lengthen()
            if advisor.can_fit:
                advisor.least_squares()

    def build(self, info: DataInfo) -> Model:
        return Linear(info)
