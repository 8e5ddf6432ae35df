"""A stack of restricted Boltzmann machines."""

from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count
from mpi_ps.data.batches import DataInfo
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.table import EncoderSettings, TableConfig, TableKind
from mpi_ps.models.contract import Model
from mpi_ps.models.rbm import RbmStack


class RbmSettings(EncoderSettings):
    kind: Literal["rbm"]
    """A stack of RBMs, trained one after another, each for an equal share of the run. The top one is Gaussian."""
    gibbs_steps: Annotated[Count, Field(le=1000)] = 1
    """The k of CD-k."""


class RbmConfig(TableConfig):
    model: RbmSettings


class Rbm(TableKind[RbmConfig]):
    schema = RbmConfig
    batch_rule = batch_size.ENCODER
    needs_labels = False

    def build(self, info: DataInfo) -> Model:
        return RbmStack(info, self.config.model.hidden, self.config.model.gibbs_steps)
