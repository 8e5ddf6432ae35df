"""The multi-layer perceptron."""

from typing import Annotated, Any, Literal, cast

from pydantic import Field

from mpi_ps.data.batches import DataInfo
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.served_config import Widths
from mpi_ps.kinds.families.table import HiddenSettings, TableConfig, TableKind
from mpi_ps.kinds.families.table_defaults import DefaultsChooser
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
    batch_rule = batch_size.NETWORK

    def fixed(self) -> dict[str, Any]:
        return {"model.activation": self.config.model.activation}

    def propose_defaults(self, chooser: DefaultsChooser) -> None:
        if not chooser.info.classes:
            chooser.lengthen()
            if chooser.is_unset("optimizer.weight_decay") and chooser.can_fit:
                unexplained = sum(ridge.error for ridge in chooser.ridges) / len(chooser.ridges)
                chooser.propose("optimizer.weight_decay", PRIOR * unexplained / chooser.rows)

    def build(self, info: DataInfo) -> Model:
        model = self.config.model
        branches = [
            layers.hidden_layers(f"branch{i}_", info.features, sizes, model.activation, model.dropout)
            for i, sizes in enumerate(model.branches)
        ]
        head_inputs = sum(sizes[-1] for sizes in model.branches) if branches else info.features
        head = model.head(head_inputs, info)
        looks_up_rows = info.sparse and info.one_hot
        if looks_up_rows:
            for stack in branches or [head]:
                stack[0] = layers.SparseInput(cast(layers.Dense, stack[0]))
        if branches:
            joined = layers.Branches([layers.Sequence(stack) for stack in branches])
            return Network([joined, *head], info, info.shape)
        if looks_up_rows:
            return Network(head, info, info.shape)
        return Perceptron(head, info, model.activation)
