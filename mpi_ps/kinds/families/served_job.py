"""What the jobs on the parameter server share: their parameters, fine-tuning, and scores while they train."""

import logging
import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, cast

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.base.plugins import load_object
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import ENDLESS, Batches, Dataset, random_sample
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Allocation, Engine, Strategy
from mpi_ps.engines.ps.consistency import consistency_for
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.engines.ps.scoring import ScoringEngine
from mpi_ps.engines.ps.topology import arrange
from mpi_ps.engines.ps.workload import ServedWorkload
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.contract import Job
from mpi_ps.kinds.families.fine_tuning import FineTuning, Succession
from mpi_ps.kinds.families.served_config import EPOCHS, ServedConfig
from mpi_ps.models.contract import Model, Param, Supplement
from mpi_ps.models.kernel_forms import KernelForm
from mpi_ps.models.params import resolve_params, served
from mpi_ps.training.options import Evaluation, Monitor, TrainerOptions
from mpi_ps.training.report.trivial import SPLIT_NAMES

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 38
DATA_IDENTITY = "the data (data.path and how it is read)"


def _require_trainable(params: dict[str, Param]) -> None:
    values = sum(math.prod(param.shape) for param in params.values())
    if values > MAX_VALUES:
        raise ConfigError(f"the model has {values:,} parameters, and the limit is {MAX_VALUES:,}; make it smaller")
    if all(param.frozen or not param.lr_scale for param in params.values()):
        raise ConfigError("the run would train nothing, as every parameter is frozen; change model.params")


def _require_compatible(config: ServedConfig, optimizers: set[str]) -> None:
    """Refuses settings that cannot work together."""
    cluster = config.cluster
    if config.schedule.kind == "recover" and cluster.update_log == "disk":
        raise ConfigError("the recover schedule goes back to an earlier model, which a log cannot replay; use divide")
    if ":" in cluster.rule:
        consistency_for(cluster)  # It refuses a class that cannot be loaded.
    has_replicas = cluster.server_groups > 1 or cluster.topology == "hogwild"
    if has_replicas and "ftrl" in optimizers and optimizers - {"ftrl", "adagrad", "sgd"}:
        raise ConfigError("replicas add up their optimiser state for ftrl; use only ftrl, adagrad and sgd beside it")


class ServedJob(Job):
    config: ServedConfig
    unit: ClassVar[str] = "examples"  # What the reported rate counts.
    suits_local_steps = False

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
        self.config = config
        self.inputs = inputs
        self.model = model
        self.splits = splits
        train = config.train

        all_params = resolve_params(model, config.model.params)
        _require_trainable(all_params)
        self.params = all_params
        self.slices = Slices(served(all_params))
        params = {name: param for name, param in all_params.items() if not isinstance(param, Supplement)}
        optimizers = {name: config.optimizer.for_param(param).kind for name, param in params.items()}
        if "valid" not in splits:
            train.refuse_without_data(config.schedule)
        _require_compatible(config, set(optimizers.values()))
        self.callbacks = [load_object(name, "train.callbacks") for name in train.callbacks]

        if train.epochs is None:
            train.epochs = EPOCHS
        assert train.batch, "the kind chooses one"
        if config.optimizer.epsilon and config.optimizer.summed_epsilon:  # Then it has no say, and so is no change.
            config.optimizer = config.optimizer.model_copy(update={"summed_epsilon": None})
        self.batches = Batches(splits["train"], train.batch, train.epochs, config.run.seed)
        self.identity = {
            "model.kind": config.model.kind,
            "optimizer.kind": config.optimizer.kind,
            "train.batch": train.batch,
            **fixed,
            DATA_IDENTITY: fingerprint,
            "the size of an epoch": splits["train"].epoch_size,
            "the list of parameters": ", ".join(params),
        }
        for name, param in params.items():
            self.identity[f"the shape of {name}"] = list(param.shape)
            if param.optimizer:
                self.identity[f"the optimiser of {name}"] = optimizers[name]

    @property
    def total_steps(self) -> int:
        return self.batches.total_steps

    def kernel_form(self) -> KernelForm | None:
        """None if no kernel takes the model's whole steps."""
        return None

    def strategy(self, allocation: Allocation) -> Strategy:
        from mpi_ps.engines.ps.strategy import choose_strategy  # Only a job that starts needs the engines.

        config = self.config
        topology = arrange(config.cluster, allocation.nodes)
        optimizer = config.optimizer.for_batch(self.batches.size)
        setup = Setup(self.slices, topology, config.cluster, optimizer, config.run.seed, allocation.threads)
        scored_data = [data for split, data in self.splits.items() if split != "train"]
        workload = ServedWorkload(self.model, self.kernel_form(), self.batches, scored_data, self.suits_local_steps)
        return choose_strategy(workload, setup, allocation, self.inputs.ranks)

    def fixed_arrays(self) -> dict[str, Array]:
        return {name: cast(Array, param.init) for name, param in self.params.items() if param.is_local}

    def started(self, fixed_arrays: dict[str, Array]) -> None:
        self.model.hold(fixed_arrays)
        for name, param in self.params.items():
            param.init = fixed_arrays.get(name)  # Else every rank would keep all the first values.

    def warm_start(self, pieces: list[Piece]) -> None:
        if run := self.config.model.init_from:
            self.inputs.ranks.on_root(partial(self._fine_tuning, Path(run))).fill(pieces)

    def _fine_tuning(self, run: Path) -> FineTuning:
        source = open_run(run)
        params = {name: replace(param, init=None) for name, param in self.params.items()}  # They go to every rank.
        tuning = FineTuning(source, params, self.succession(source))
        tuning.take_state_too(self.config.optimizer, self.batches.size)
        return tuning

    def succession(self, source: Checkpoint) -> Succession:
        """Called on rank 0. By default, parameters of the same name and shape are copied."""
        return Succession()

    @property
    def units_per_step(self) -> float:
        return self.splits["train"].epoch_size / self.batches.steps_per_epoch

    def data_sizes(self) -> dict[str, int]:
        sizes = {f"examples in the {SPLIT_NAMES[split]}": len(data) for split, data in self.splits.items()}
        sizes = {name: count for name, count in sizes.items() if count != ENDLESS}
        return sizes | {"weights of the model": int(self.slices.sizes.sum())}

    def constants(self) -> dict[str, Array]:
        """What each checkpoint holds besides the parameters."""
        return {}

    def training_sample(self) -> Dataset | None:
        """A few training examples, for a run to score that has no others. None if it cannot be scored."""
        return None

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        """Of the trivial model, for those of the named scores that it has."""
        return {}

    def before_scoring(self, engine: ScoringEngine) -> None:
        """Collective."""

    def trainer_options(self, engine: Engine, world: World) -> TrainerOptions:
        served = cast(ScoringEngine, engine)
        return TrainerOptions(
            header=self.header(),
            unit=self.unit,
            units_per_step=self.units_per_step,
            constants=self.constants(),
            evaluations=self._evaluations(served),
            monitor=self._monitor(served),
            min_learning_rate=self.config.train.min_lr,
            callbacks=self.callbacks,
        )

    def _evaluations(self, engine: ScoringEngine) -> dict[str, Evaluation]:
        train = self.config.train
        periods = {
            "valid": train.validate_every or self.batches.steps_per_epoch,
            "test": train.test_every or self.total_steps,
        }
        evaluations = {}
        for split, every in periods.items():
            if split in self.splits:
                evaluations[split] = self._evaluation(engine, self.splits[split], every)
        if not evaluations and (sample := self.training_sample()):
            evaluations["train"] = self._evaluation(engine, sample, self.total_steps)
        return evaluations

    def _evaluation(self, engine: ScoringEngine, data: Dataset, every: int) -> Evaluation:
        @cache
        def trivial_scores(names: tuple[str, ...]) -> dict[str, float]:
            return engine.world.on_root(partial(self.trivial_scores, data, names))

        def score() -> dict[str, float]:
            self.before_scoring(engine)
            scores = engine.evaluate(data)
            return scores | trivial_scores(tuple(scores))

        return Evaluation(every, score)

    def _monitor(self, engine: ScoringEngine) -> Monitor | None:
        train = self.config.train
        valid = self.splits.get("valid")
        if not valid:
            if train.monitor != "loss":
                log.warning("train.monitor has no effect without validation data; set data.valid")
            return None
        # Only an evaluation tells which scores a model has.
        two_examples = random_sample(valid, 2)
        names = list(engine.evaluate(two_examples, undefined_too=True))
        return train.monitor_for(names, valid.fingerprint, self.model.directions.get(train.monitor))
