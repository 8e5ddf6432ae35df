"""What models on the parameter server share: training control, fine-tuning, the forecast, export and replay."""

import logging
import math
import tracemalloc
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array
from mpi_ps.base.draft import Draft
from mpi_ps.base.pieces import Piece
from mpi_ps.base.plugins import load_object
from mpi_ps.base.settings import Count, NonNegative, Settings
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, open_run, step_of
from mpi_ps.cluster.mpi.team import find_nodes
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Batches, Dataset, Subset
from mpi_ps.data.files.paths import Patterns
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Engine, Forecast
from mpi_ps.engines.ps.compiled import compiled_stack
from mpi_ps.engines.ps.consistency import consistency_for
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.forecast import forecast
from mpi_ps.engines.ps.optimizers import OptimizerSettings, layers_for
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.engines.ps.shard import Shard
from mpi_ps.engines.ps.topology import arrange
from mpi_ps.engines.ps.update_log import replay
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Job, Kind, Request
from mpi_ps.kinds.families.validation import Validating
from mpi_ps.models.contract import Model, Step, Supplement, Weights
from mpi_ps.models.linear import Linear
from mpi_ps.models.params import ParamSettings, settle_params
from mpi_ps.results.weights import Trained, export_weights
from mpi_ps.training.config import Config
from mpi_ps.training.trainer import Course

if TYPE_CHECKING:
    from mpi_ps.engines.ps.engine import ServedEngine

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 38
EPOCHS = 10
DATA_IDENTITY = "the data (data.path and how it is read)"
Width = Annotated[Count, Field(le=1 << 20)]
Widths = Annotated[list[Width], Field(max_length=256)]


class ModelSettings(Settings):
    kind: str
    """Which model."""
    init_from: str | None = None
    """A run to fine-tune: parameters of the same name and shape start from its values."""
    params: dict[str, ParamSettings] = {}
    """Changes to single parameters, as `[model.params.NAME]`; a name may hold `*`."""


class Training(Validating):
    epochs: Count | None = None
    """Passes over the training data. Unset, 10, or more for regression and `fm` on a small table."""
    batch: Annotated[Count, Field(le=1 << 24)] = 128
    """Examples in a step, over all the workers of a group."""
    test_every: Count | None = None
    """Steps between scores on the test data. Unset, only at the end."""
    min_lr: NonNegative = 0.0
    """Ends the run when the rate has fallen below this."""
    callbacks: list[str] = []
    """`"module:function"` names. Each gets every record of the metrics on rank 0; returning true ends the run."""


class ServedConfig(Config):
    optimizer: OptimizerSettings = OptimizerSettings()
    cluster: ServerSettings = ServerSettings()
    model: ModelSettings
    train: Training


C = TypeVar("C", bound=ServedConfig)


class ServedJob(Job):
    config: ServedConfig
    unit = "examples"
    engine: "ServedEngine"
    probed_bytes: tuple[int, int] | None = None  # Working memory of a whole batch, and of an evaluation.

    def __init__(
        self,
        config: ServedConfig,
        inputs: Inputs,
        model: Model,
        splits: dict[str, Dataset],
        fingerprint: str,
        fixed: dict[str, Any],
    ) -> None:
        """`fixed` has the kind's own settings that a resume cannot change."""
        self.config, self.inputs, self.model, self.splits, train = config, inputs, model, splits, config.train
        own = settle_params(model, config.model.params)
        if (values := sum(math.prod(param.shape) for param in own.values())) > MAX_VALUES:
            raise ConfigError(f"the model has {values:,} parameters, and the limit is {MAX_VALUES:,}; make it smaller")
        if all(param.frozen or not param.lr_scale for param in own.values()):
            raise ConfigError("the run would train nothing, as every parameter is frozen; change model.params")
        self.slices = Slices(own)
        own = {name: param for name, param in own.items() if not isinstance(param, Supplement)}
        if "valid" not in splits:
            train.refuse_without_data(config.schedule)
        if config.schedule.kind == "recover" and config.cluster.update_log == "disk":
            raise ConfigError(
                "the recover schedule goes back to an earlier model, which a log cannot replay; use divide"
            )
        self.callbacks = [load_object(name, "train.callbacks") for name in train.callbacks]
        if ":" in config.cluster.rule:
            consistency_for(config.cluster)
        kinds = {name: config.optimizer.for_param(param).kind for name, param in own.items()}
        replicas = config.cluster.server_groups > 1 or config.cluster.topology == "hogwild"
        if replicas and "ftrl" in kinds.values() and set(kinds.values()) - {"ftrl", "adagrad", "sgd"}:
            raise ConfigError(
                "replicas add up their optimiser state for ftrl; use only ftrl, adagrad and sgd beside it"
            )
        train.epochs = train.epochs or EPOCHS
        self.batches = Batches(splits["train"], train.batch, train.epochs, config.run.seed)
        self.total_steps = self.batches.total_steps
        self.identity = {
            "model.kind": config.model.kind,
            "optimizer.kind": config.optimizer.kind,
            "train.batch": train.batch,
            **fixed,
            DATA_IDENTITY: fingerprint,
            "the size of an epoch": splits["train"].epoch_size,
            "the list of parameters": ", ".join(own),
            **{f"the shape of {name}": list(param.shape) for name, param in own.items()},
            **{f"the optimiser of {name}": kind for name, kind in kinds.items() if own[name].optimizer},
        }

    def start(self, world: World) -> Engine:
        from mpi_ps.engines.ps.engine import ServedEngine

        config = self.config
        nodes = find_nodes(world, config.cluster.ranks_per_node)
        with world.alike():
            topology = arrange(config.cluster, nodes)
        setup = Setup(self.slices, topology, config.cluster, config.optimizer, config.run.seed, world.threads)
        self.engine = ServedEngine(self.model, self.batches, setup, world)
        self.updates = self.engine.log.updates
        return self.engine

    def warm_start(self, pieces: list[Piece]) -> None:
        if run := self.config.model.init_from:
            source, names = self.inputs.on_root(partial(self._matching_weights, Path(run)))
            self.take_weights(source, [piece for piece in pieces if piece.name in names])

    def take_weights(self, source: Checkpoint, pieces: list[Piece]) -> None:
        source.fill(pieces)

    def _matching_weights(self, run: Path) -> tuple[Checkpoint, set[str]]:
        source, params = open_run(run), self.slices.params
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

    def training_sample(self) -> Dataset | None:
        """A few training examples, for a run to score that has no others. None if it cannot be scored."""
        return None

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        """Of the trivial model, for those of the named scores that it has."""
        return {}

    def _scoring(self, data: Dataset) -> Callable[[], dict[str, float]]:
        @cache
        def trivial(names: tuple[str, ...]) -> dict[str, float]:
            return self.engine.world.on_root(partial(self.trivial_scores, data, names))

        def scores() -> dict[str, float]:
            found = self.engine.evaluate(data)
            return found | trivial(tuple(found))

        return scores

    def course(self, header: dict[str, Any]) -> Course:
        train = self.config.train
        periods = {
            "valid": train.validate_every or self.batches.steps_per_epoch,
            "test": train.test_every or self.total_steps,
        }
        evaluations = {
            split: (every, self._scoring(self.splits[split]))
            for split, every in periods.items()
            if split in self.splits
        }
        if not evaluations and (sample := self.training_sample()):
            evaluations["train"] = (self.total_steps, self._scoring(sample))
        course = Course(header, self.unit, self.units_per_step, evaluations=evaluations, callbacks=self.callbacks)
        course.rate_floor = train.min_lr
        if valid := self.splits.get("valid"):
            names = list(self.engine.evaluate(Subset(valid, range(min(2, len(valid)))), undefined_too=True))
            train.watch(course, names, valid.fingerprint, self.model.directions.get(train.monitor))
        elif train.monitor != "loss":
            log.warning("train.monitor has no effect without validation data; set data.valid")
        return course

    @property
    def units_per_step(self) -> float:
        return self.splits["train"].epoch_size / self.batches.steps_per_epoch

    def probe(self) -> None:
        def peak(data: Dataset, examples: Array, training: bool) -> int:
            rows, params = self.model.lookups(data.take(examples)), self.model.params
            shapes = {name: (*rows[name].shape, *p.shape[1:]) if p.sparse else p.shape for name, p in params.items()}
            weights, grads = ({name: np.zeros(shape, np.float32) for name, shape in shapes.items()} for _ in range(2))
            tracemalloc.start()
            batch = data.take(examples)  # With many columns, making the batch takes the most.
            self.model.gradient(weights, batch, grads, Step()) if training else self.model.evaluate(weights, batch)
            used = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return used + 4 * sum(weights[name].nbytes for name in rows)

        train, *others = self.splits.values()
        checks = [peak(data, np.arange(min(len(data), data.evaluation_batch)), False) for data in others]
        self.probed_bytes = peak(train, self.batches.examples(0), True), max(checks, default=0)

    def forecast(self, ranks: int, ranks_per_node: int) -> Forecast:
        topology = arrange(self.config.cluster, [rank // ranks_per_node for rank in range(ranks)])
        params, examples = self.slices.params, self.batches.examples(0)
        if isinstance(self.model, Linear) and ranks <= ranks_per_node and len(topology.workers) == ranks:
            size, rows = len(examples), 0  # No row travels, and a sparse batch would import SciPy.
        else:
            size = (batch := self.splits["train"].take(examples)).size
            wanted = self.model.lookups(batch).items()
            rows = sum(len(np.unique(ids)) * (4 * params[name].width + 8) for name, ids in wanted)
        # About two values for each unit of each layer, forward and back.
        work = 8 * size * sum(param.shape[-1] for param in params.values() if len(param.shape) > 1)
        layers = layers_for(self.config.optimizer, params.values())
        config, work_bytes = self.config, self.probed_bytes or (work, 0)
        setup = Setup(self.slices, topology, config.cluster, config.optimizer, 0, config.cluster.threads or 1)
        fused = 4 * int(self.slices.sizes.sum()) if compiled_stack(self.model, self.batches, setup) else 0
        result = forecast(self.slices, topology, config.cluster, layers, work_bytes, rows, fused)
        for rank in topology.workers:
            result.mapped[rank] += sum(data.mapped_bytes for data in self.splits.values())
        return result


class ServedKind(Kind[C]):
    description = "a model on the parameter server"

    def other_paths(self) -> list[Path]:
        return [Path(path) for path in [self.config.model.init_from] if path]

    def saved_model(self, checkpoint: Checkpoint) -> Model:
        """The model that a checkpoint's weights belong to."""
        raise NotImplementedError

    def trained(self, checkpoint: Checkpoint, whole: bool = True) -> Trained:
        return Trained(checkpoint, self.saved_model(checkpoint), self.config.model.params, whole)

    def in_data_units(self, checkpoint: Checkpoint, model: Model, weights: Weights) -> Weights:
        """The stored weights as users are given them."""
        return weights

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        if table:
            raise ConfigError("--table picks among an embedding's tables; leave it out to export all the weights")
        trained = self.trained(checkpoint)
        weights = self.in_data_units(checkpoint, trained.model, trained.weights)
        return export_weights(trained.model.exported(weights), path, form)

    def replay(self, checkpoint: Checkpoint, output: Path) -> int:
        """Applies the update log to a checkpoint, and writes the weights. Returns the step reached."""
        if self.config.cluster.update_log != "disk":
            raise ConfigError(
                f'{checkpoint.folder.parents[1]} kept no update log; train with cluster.update_log = "disk"'
            )
        model = self.saved_model(checkpoint)
        slices = Slices(settle_params(model, self.config.model.params))
        shard = Shard(slices, np.arange(len(slices)), self.config.optimizer)
        step = replay(checkpoint, shard, cache(partial(self._require_same_rule, checkpoint)))
        weights = {name: shard.view(numbers)[1] for name, numbers in slices.of.items()}
        export_weights(self.in_data_units(checkpoint, model, weights), output, None)
        return step

    def _require_same_rule(self, first: Checkpoint) -> None:
        """A log of format 1 does not say how its gradients were applied, so the run must not have changed that."""
        for folder in checkpoint_folders(first.folder.parents[1]):
            later = type(self)(Draft(Checkpoint(folder).config).check(self.schema)).config
            rules = [
                (own.optimizer.model_dump(exclude={"lr", "clip_norm"}), own.model.params)
                for own in (self.config, later)
            ]
            if step_of(folder) > first.step and rules[0] != rules[1]:
                raise ConfigError(
                    f"[optimizer] or model.params changed between {first.folder.name} and {folder.name}, and this "
                    f"older log does not record where; replay from {folder} instead"
                )


def refuse_vector_scores(request: Request) -> None:
    if request.edges or request.similarity or request.analogies:
        raise ConfigError(f"--edges, --similarity and --analogies score embeddings; give --data for {request.run}")


def data_to_score(request: Request, held_out: Patterns | None, training: Patterns) -> Patterns:
    """What the user names; else the run's test or validation data; else its folder of splits."""
    if patterns := str(request.data or "") or held_out:
        return patterns
    if not (isinstance(training, str) and Path(training).is_dir()):
        raise ConfigError("the run names no test or validation data; give --data")
    return training
