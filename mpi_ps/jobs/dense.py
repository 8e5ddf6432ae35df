"""What all jobs on the parameter server share: training control, fine-tuning and the forecast."""

import logging
import math
import tracemalloc
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field

from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.cluster.world import World
from mpi_ps.config import Config
from mpi_ps.core import Engine, Forecast, Piece
from mpi_ps.data.batches import Batches, Dataset
from mpi_ps.dense.consistency import consistency_for
from mpi_ps.dense.forecast import forecast
from mpi_ps.dense.settings import ServerSettings
from mpi_ps.dense.topology import arrange
from mpi_ps.errors import ConfigError
from mpi_ps.jobs.base import Job
from mpi_ps.model import Batch, Model, Step
from mpi_ps.optim import OptimizerSettings
from mpi_ps.params import settle_params
from mpi_ps.placement import Slices
from mpi_ps.plugins import load_object
from mpi_ps.settings import Count, NonNegative, Settings
from mpi_ps.trainer import Course

if TYPE_CHECKING:
    from mpi_ps.dense.engine import DenseEngine

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 38


class Training(Settings):
    epochs: Count = 10
    """Passes over the training data."""
    batch: Annotated[Count, Field(le=1 << 24)] = 128
    """Examples in a step, over all the workers of a group."""
    validate_every: Count | None = None
    """Steps between validations. Unset, one epoch. The best model by validation is kept."""
    test_every: Count | None = None
    """Steps between scores on the test data. Unset, only at the end."""
    monitor: str = "loss"
    """The validation score that picks the best model. `loss`, `error` and `perplexity` should fall, others rise."""
    patience: Count | None = None
    """Ends the run after this many validations in a row without a better score."""
    min_lr: NonNegative = 0.0
    """Ends the run when the rate has fallen below this."""
    callbacks: list[str] = []
    """`"module:function"` names. Each gets every record of the metrics on rank 0; returning true ends the run."""


class DenseConfig(Config):
    optimizer: OptimizerSettings = OptimizerSettings()
    cluster: ServerSettings = ServerSettings()


class DenseJob(Job):
    unit = "examples"
    engine: "DenseEngine"
    probed_bytes: tuple[int, int] | None = None  # Working memory of a whole batch, and of an evaluation.

    def settle(self, model: Model, splits: dict[str, Dataset], fingerprint: str, *keys: str) -> None:
        """Called by a kind once it has its model and data, with the keys of its own that a resume cannot change."""
        config, train = self.config, self.config.train
        self.model, self.splits = model, splits
        own = settle_params(model, config.model.params)
        if (values := sum(math.prod(param.shape) for param in own.values())) > MAX_VALUES:
            raise ConfigError(f"the model has {values:,} parameters, and the limit is {MAX_VALUES:,}; make it smaller")
        self.slices = Slices(own)
        if "valid" not in splits and (train.patience or config.schedule.kind in ("divide", "recover")):
            raise ConfigError(
                "train.patience and the divide and recover schedules need validation data; set data.valid"
            )
        if config.schedule.kind == "recover" and config.cluster.update_log == "disk":
            raise ConfigError(
                "the recover schedule goes back to an earlier model, which a log cannot replay; use divide"
            )
        self.callbacks = [load_object(name, "train.callbacks") for name in train.callbacks]
        if ":" in config.cluster.rule:
            consistency_for(config.cluster)
        self.batches = Batches(splits["train"], train.batch, train.epochs, config.run.seed)
        self.total_steps = self.batches.total_steps
        self.identity = self.settings("model.kind", "optimizer.kind", "train.batch", *keys) | {
            "the data (data.path and how it is read)": fingerprint,
            "the size of an epoch": splits["train"].epoch_size,
            "the list of parameters": ", ".join(own),
            **{f"the shape of {name}": list(param.shape) for name, param in own.items()},
        }

    def start(self, world: World) -> Engine:
        from mpi_ps.cluster.team import find_nodes
        from mpi_ps.dense.engine import DenseEngine
        from mpi_ps.dense.exchange import Setup

        config = self.config
        nodes = find_nodes(world, config.cluster.ranks_per_node)
        with world.alike():
            topology = arrange(config.cluster, nodes)
        setup = Setup(self.slices, topology, config.cluster, config.optimizer, config.run.seed)
        self.engine = DenseEngine(self.model, self.batches, setup, world, Path(config.run.dir))
        self.updates = self.engine.log.updates
        return self.engine

    def warm_start(self, pieces: list[Piece]) -> None:
        if self.config.model.init_from:
            source, names = self.inputs.on_root(self._matching_weights)
            source.fill(piece for piece in pieces if piece.name in names)

    def _matching_weights(self) -> tuple[Checkpoint, set[str]]:
        source, params = open_run(Path(self.config.model.init_from)), self.slices.params
        same = {
            name
            for name in params
            if f"weights/{name}" in source.arrays and source.shape(f"weights/{name}") == params[name].shape
        }
        if not same:
            raise ConfigError(
                f"model.init_from: {source.folder} has no parameter with a name and shape of this model; check it"
            )
        fresh = ", ".join(name for name in params if name not in same)
        log.info(f"fine-tuning {source.folder}; starting fresh: {fresh or 'nothing'}")
        return source, {f"weights/{name}" for name in same}

    def course(self, header: dict[str, Any]) -> Course:
        train = self.config.train
        periods = {
            "valid": train.validate_every or self.batches.steps_per_epoch,
            "test": train.test_every or self.total_steps,
        }
        evaluations = {
            split: (every, partial(self.engine.evaluate, self.splits[split]))
            for split, every in periods.items()
            if split in self.splits
        }
        control = {"monitor": train.monitor, "patience": train.patience, "rate_floor": train.min_lr}
        return Course(
            header, self.unit, self.units_per_step, evaluations=evaluations, callbacks=self.callbacks, **control
        )

    @property
    def units_per_step(self) -> float:
        return self.splits["train"].epoch_size / self.batches.steps_per_epoch

    def probe(self) -> None:
        def peak(batch: Batch, training: bool) -> int:
            rows, params = self.model.lookups(batch), self.model.params
            shapes = {name: (*rows[name].shape, *p.shape[1:]) if p.sparse else p.shape for name, p in params.items()}
            weights, grads = ({name: np.zeros(shape, np.float32) for name, shape in shapes.items()} for _ in range(2))
            tracemalloc.start()
            self.model.gradient(weights, batch, grads, Step()) if training else self.model.evaluate(weights, batch)
            used = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return used + 4 * sum(weights[name].nbytes for name in rows)

        checked = [
            data.take(np.arange(min(len(data), data.evaluation_batch))) for data in list(self.splits.values())[1:]
        ]
        first = self.splits["train"].take(self.batches.examples(0))
        self.probed_bytes = peak(first, True), max((peak(batch, False) for batch in checked), default=0)

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        topology = arrange(self.config.cluster, [rank // ranks_per_node for rank in range(ranks)])
        batch = self.splits["train"].take(self.batches.examples(0))
        params = self.slices.params
        rows = sum(
            len(np.unique(ids)) * (4 * params[name].width + 8) for name, ids in self.model.lookups(batch).items()
        )
        # About two values for each unit of each layer, forward and back.
        work = 8 * batch.size * sum(param.shape[-1] for param in params.values() if len(param.shape) > 1)
        layers = 1 + len(self.config.optimizer.state_names)
        result = forecast(self.slices, topology, self.config.cluster, layers, self.probed_bytes or (work, 0), rows)
        for rank in topology.workers:
            result.mapped[rank] += sum(data.mapped_bytes for data in self.splits.values())
        return result
