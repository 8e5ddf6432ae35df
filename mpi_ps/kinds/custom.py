"""The user's own subclass of `Model`."""

from collections.abc import Callable
from inspect import signature
from typing import Any

from mpi_ps.base import rng
from mpi_ps.base.plugins import allow, is_loaded, load_class, require_allowed
from mpi_ps.data.batches import DataInfo
from mpi_ps.data.table.settings import OwnTableSettings
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.served_config import ModelSettings
from mpi_ps.kinds.families.table import TableConfig, TableKind
from mpi_ps.models.contract import Model


class CustomSettings(ModelSettings):
    kind: str
    """`"module:Class"`, a subclass of `mpi_ps.Model`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the class."""


class CustomConfig(TableConfig):
    data: OwnTableSettings
    model: CustomSettings


class Custom(TableKind[CustomConfig]):
    schema = CustomConfig
    needs_labels = False

    def _model_class(self) -> Callable[..., Model]:
        name = self.config.model.kind
        if not is_loaded(name):
            require_allowed(name, "model.kind")
        return load_class(name, Model, "model.kind")

    def build(self, info: DataInfo) -> Model:
        model = self.config.model
        try:
            signature(self._model_class()).bind(info, **model.options)
        except TypeError as error:
            raise ConfigError(f"{model.kind} is built as Class(data_info, **model.options): {error}") from None
        return self._model_class()(info, **model.options)

    def first_model(self, info: DataInfo) -> Model:
        allow(self.config.model.kind)  # Training goes by the user's config, not by a stored one.
        self._model_class()  # Imported first, so that its framework is among those seeded.
        rng.seed_globals(self.config.run.seed, "build")
        return self.build(info)
