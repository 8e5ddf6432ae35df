"""The keys that every model on the parameter server has."""

from inspect import signature
from typing import Annotated, Any

from pydantic import Field

from mpi_ps.errors import ConfigError
from mpi_ps.model import DataInfo, Model
from mpi_ps.params import ParamSettings
from mpi_ps.plugins import load_class
from mpi_ps.settings import Count, Settings

Width = Annotated[Count, Field(le=1 << 20)]
Widths = Annotated[list[Width], Field(max_length=256)]


class ModelSettings(Settings):
    kind: str
    """Which model."""
    init_from: str | None = None
    """A run to fine-tune: parameters of the same name and shape start from its values."""
    params: dict[str, ParamSettings] = {}
    """Changes to single parameters, as `[model.params.NAME]`; a name may hold `*`."""


class TableModelSettings(ModelSettings):
    def build(self, info: DataInfo) -> Model:
        raise NotImplementedError


class OwnModelSettings(TableModelSettings):
    kind: str
    """`"module:Class"`, a subclass of `mpi_ps.Model`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the class."""

    def model_class(self) -> Any:
        return load_class(self.kind, Model, "model.kind")

    def build(self, info: DataInfo) -> Model:
        try:
            signature(self.model_class()).bind(info, **self.options)
        except TypeError as error:
            raise ConfigError(f"{self.kind} is built as Class(data_info, **model.options): {error}") from None
        return self.model_class()(info, **self.options)
