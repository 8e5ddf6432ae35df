"""The user's own subclass of `Model`."""

from collections.abc import Callable
from inspect import signature
from typing import Any, cast

from mpi_ps.base import rng
from mpi_ps.base.plugins import allow, is_loaded, load_class, require_allowed
from mpi_ps.base.settings import Count
from mpi_ps.data.batches import DataInfo, Dataset
from mpi_ps.data.items.sets import ItemSet
from mpi_ps.data.table.settings import OwnTableSettings
from mpi_ps.engines.contract import Allocation, Strategy
from mpi_ps.engines.ps.topology import arrange
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.served_config import ModelSettings
from mpi_ps.kinds.families.table import TableConfig, TableKind, TableTraining
from mpi_ps.kinds.families.table_job import TableJob
from mpi_ps.models.contract import Model


class CustomSettings(ModelSettings):
    kind: str
    """`"module:Class"`, a subclass of `mpi_ps.Model`."""
    options: dict[str, Any] = {}
    """Keyword arguments for the class."""


class CustomTraining(TableTraining):
    steps: Count | None = None
    """The length of the run, in place of `epochs`. A stream without a length then starts again whenever it ends."""
    micro_batch: Count | None = None
    """For a PyTorch model: the most examples that a worker computes on at once. Their gradients add up."""
    valid_batch: Count | None = None
    """The examples that a worker scores at once. Unset, no more than it trains on at once, and up to 512."""

    def scored_at_once(self, workers: int) -> int:
        share = -(-cast(int, self.batch) // workers)
        return self.valid_batch or min(share, self.micro_batch or share, Dataset.evaluation_batch)


class CustomConfig(TableConfig):
    data: OwnTableSettings
    model: CustomSettings
    train: CustomTraining


class CustomJob(TableJob):
    config: CustomConfig

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        train = self.config.train
        if train.micro_batch and not self.model.takes_micro_batches:
            raise ConfigError("train.micro_batch is for a TorchModel; unset it")
        self.batches.micro_size = train.micro_batch
        if train.steps:
            self.batches.total_steps = train.steps

    def strategy(self, allocation: Allocation) -> Strategy:
        topology = arrange(self.config.cluster, allocation.nodes)
        workers = len(topology.replicas[0].groups[0])
        for data in self.splits.values():
            data.evaluation_batch = self.config.train.scored_at_once(workers)
        if isinstance(self.batches.data, ItemSet):
            self.batches.data.note_workers(workers)
        return super().strategy(allocation)


class Custom(TableKind[CustomConfig]):
    schema = CustomConfig
    needs_labels = False
    job_type = CustomJob

    @property
    def has_step_limit(self) -> bool:
        return bool(self.config.train.steps)

    def limit_scored_batches(self, data: Dataset) -> None:
        data.evaluation_batch = self.config.train.scored_at_once(workers=1)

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
