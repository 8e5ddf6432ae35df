"""What all embedding jobs share: the engines, the warm start and the forecast."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.world import World
from mpi_ps.config import Config
from mpi_ps.core import Array, Engine, Forecast, Piece, as_slice
from mpi_ps.data.prepared import Prepared
from mpi_ps.embedding.blocks import BlockEngine, choose_layout
from mpi_ps.embedding.columns import ColumnEngine
from mpi_ps.embedding.forecast import add_blocks, add_columns
from mpi_ps.embedding.task import SideBySide, Task
from mpi_ps.embedding.warm_start import copy_rows, match_rows
from mpi_ps.errors import ConfigError
from mpi_ps.jobs.base import Job, whole
from mpi_ps.results.embeddings import Embeddings
from mpi_ps.schedule import ScheduleSettings
from mpi_ps.settings import Count, Settings
from mpi_ps.trainer import Course


class VectorSettings(Settings):
    dim: Annotated[Count, Field(le=1 << 14)] = 128
    """The length of a vector."""
    negatives: Annotated[Count, Field(le=1000)] = 5
    """Negatives for each sample. Groups of 16 samples share theirs."""
    noise_power: Annotated[float, Field(ge=0, le=1)] = 0.75
    """Negatives are drawn by degree or count to this power; 0 is uniform."""
    init_from: str | None = None
    """A run folder or a word2vec file (`.bin` is binary) to start from. Ids that it lacks start fresh."""


class EngineSettings(Settings):
    engine: Literal["blocks", "columns"] = "blocks"
    """`blocks` gives each rank some rows; `columns` gives each server some columns of every row."""
    batch: Annotated[Count, Field(le=1 << 27)] | None = None
    """Samples (LINE) or tokens in a step, over all ranks. Unset, it follows from the size of the data."""
    column_batch: Annotated[Count, Field(le=1 << 16)] = 1024
    """For `columns`: samples in one exchange. Larger hides a network's latency, and is staler."""


class EmbeddingConfig(Config):
    schedule: ScheduleSettings = ScheduleSettings(kind="linear", final=1e-4)


class EmbeddingJob(Job):
    data: Prepared
    tasks: list[Task]
    unit: str
    mapped_bytes = extra_bytes = 0  # Of the data, on every rank.

    @property
    def ids(self) -> Array:
        return self.data["ids"]

    def engine_for(self, ranks: int) -> str:
        return self.config.train.engine

    def settle(self, *keys: str) -> None:
        """Called by a kind once it has its data and tasks, with the keys of its own that a resume cannot change."""
        task = self.tasks[0]
        self.total_steps, self.units_per_step = task.total_steps, task.samples.length / task.total_steps
        self.identity = self.settings("model.kind", "model.dim", *keys) | {
            "the number of ids": task.rows,
            "the data (data.path and how it is read)": self.data.fingerprint,
            "train.batch": task.samples.batch,
        }
        self.facts = {
            "heldout": "heldout" in self.data,
            "vectors": [task.source for task in self.tasks],
            "contexts": [task.target for task in self.tasks],
        }

    def task(self, source: str, target: str, weights: str, samples: Any, size: int) -> Task:
        model = self.config.model

        def noise(rows: range) -> np.ndarray:
            return self.data[weights][as_slice(rows)].astype(np.float64) ** model.noise_power

        return Task(source, target, size, model.dim, model.negatives, noise, samples, self.config.run.seed)

    def _check_roles(self, ranks: int) -> None:
        servers = self.config.cluster.servers
        if servers and self.engine_for(ranks) == "blocks":
            raise ConfigError(
                'cluster.servers is set, but the blocks engine has none; unset it or set train.engine = "columns"'
            )
        if servers >= ranks:
            raise ConfigError(
                f"cluster.servers = {servers} leaves no worker among {ranks} ranks; start more ranks or fewer servers"
            )

    def start(self, world: World) -> Engine:
        train = self.config.train
        return SideBySide(
            [
                BlockEngine(task, world)
                if self.engine_for(world.size) == "blocks"
                else ColumnEngine(task, world, self.config.cluster.servers, train.column_batch)
                for task in self.tasks
            ]
        )

    def warm_start(self, pieces: list[Piece]) -> None:
        if source := self.config.model.init_from:
            match = self.inputs.on_root(lambda: match_rows(Path(source), self.ids, self.tasks, self.inputs.cache))
            copy_rows(match, pieces)

    def course(self, header: dict[str, Any]) -> Course:
        return Course(header, self.unit, self.units_per_step, [whole("ids", self.ids)])

    @classmethod
    def load(cls, checkpoint: Checkpoint, config: Any) -> Embeddings:
        return Embeddings(checkpoint)

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        self._check_roles(ranks)
        forecast = Forecast.empty(ranks, self.ids.nbytes)
        forecast.mapped = [self.mapped_bytes] * ranks
        forecast.memory = [size + self.extra_bytes for size in forecast.memory]
        for task in self.tasks:
            forecast.checkpoint_bytes += len({task.source, task.target}) * task.rows * task.dim * 4
            if self.engine_for(ranks) == "blocks":
                add_blocks(forecast, task, choose_layout(task, ranks))
            else:
                add_columns(forecast, task, self.config.cluster.servers, self.config.train.column_batch)
        return forecast
