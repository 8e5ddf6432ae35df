"""The multi-layer perceptron."""

from typing import Annotated, Any, Literal, cast

from pydantic import Field

from mpi_ps.data.batches import DataInfo
from mpi_ps.kinds.families.served import Widths
from mpi_ps.kinds.families.table import HiddenSettings, TableConfig, TableKind
from mpi_ps.kinds.families.table_defaults import Advisor
from mpi_ps.models import layers
from mpi_ps.models.contract import Model
from mpi_ps.models.networks import Network, Perceptron

PRIOR = 8  # The weight decay for each unit of unexplained variance, times the rows.


class MlpSettings(HiddenSettings):
    kind: Literal["mlp"]
    """A multi-layer perceptron."""
    branches: Annotated[list[Annotated[Widths, Field(min_length=1)]], Field(max_length=64)] = []
    """Stacks of layers that each get the input, such as `[[64], [128, 32]]`. They are joined before `hidden`."""


class MlpConfig(TableConfig):
    model: MlpSettings


class Mlp(TableKind[MlpConfig]):
    schema = MlpConfig

    def fixed(self) -> dict[str, Any]:
        return {"model.activation": self.config.model.activation}

    def advise(self, advisor: Advisor) -> None:
        if not advisor.info.classes:
            advisor.lengthen()
            if advisor.is_unset("optimizer.weight_decay") and advisor.can_fit:
                unexplained = sum(ridge.error for ridge in advisor.ridges) / len(advisor.ridges)
                advisor.propose("optimizer.weight_decay", PRIOR * unexplained / advisor.rows)

    def build(self, info: DataInfo) -> Model:
        model = self.config.model
        stacks = [
            layers.hidden_layers(f"branch{i}_", info.features, sizes, model.activation, model.dropout)
            for i, sizes in enumerate(model.branches)
        ]
        head = model.head(sum(sizes[-1] for sizes in model.branches) or info.features, info)
        if wide := info.sparse and info.one_hot:
            for stack in stacks or [head]:
                stack[0] = layers.SparseInput(cast(layers.Dense, stack[0]))
        if stacks:
            return Network([layers.Branches(list(map(layers.Sequence, stacks))), *head], info, info.shape)
        return Network(head, info, info.shape) if wide else Perceptron(head, info, model.activation)
