"""The auto-encoder that a stack of RBMs unrolls into."""

from typing import Literal

from mpi_ps.data.batches import DataInfo
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.table import EncoderSettings, TableConfig, TableKind
from mpi_ps.models.contract import Model
from mpi_ps.models.rbm import Autoencoder


class AutoencoderSettings(EncoderSettings):
    kind: Literal["autoencoder"]
    """An auto-encoder with tied weights, for inputs between 0 and 1."""


class AutoencoderConfig(TableConfig):
    model: AutoencoderSettings


class AutoencoderKind(TableKind[AutoencoderConfig]):
    schema = AutoencoderConfig
    batch_rule = batch_size.ENCODER
    needs_labels = False

    def build(self, info: DataInfo) -> Model:
        return Autoencoder(info, self.config.model.hidden)
