"""The run folder of a script: its claim, its resume, and the trainer that reports, saves and stops between batches."""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from mpi_ps.base.settings import Settings, seconds
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import Stops
from mpi_ps.cluster.supervision.watch import claiming
from mpi_ps.engines.contract import Stats
from mpi_ps.engines.ps.script.engine import ScriptEngine
from mpi_ps.errors import ConfigError
from mpi_ps.training.config import Config
from mpi_ps.training.options import TrainerOptions
from mpi_ps.training.report.status import mark
from mpi_ps.training.state import State
from mpi_ps.training.trainer import Trainer
from mpi_ps.workflows.resume import changes_of

log = logging.getLogger(__name__)

KIND = {"model.kind": "the state of a PyTorch script"}


class ScriptCluster(ClusterSettings):
    wire: Literal["float32", "bfloat16"] = "float32"


class ScriptConfig(Config):
    """The script itself has the data, the model, the optimiser and the schedule."""

    cluster: ScriptCluster = ScriptCluster()
    data: Settings = Settings()
    model: Settings = Settings()
    train: Settings = Settings()
    optimizer: Settings = Settings()  # type: ignore[assignment]


class ScriptRun:
    """Its methods are collective over workers and servers. A step is a batch of the loader."""

    def __init__(self, config: ScriptConfig, world: World, contexts: ExitStack) -> None:
        self.config = config
        self.world = world
        self.dir = Path(config.run.dir)
        deadline = time.monotonic() + seconds(config.run.max_time) if config.run.max_time else math.inf
        self.supervision = contexts.enter_context(ExitStack())
        self.supervision.enter_context(signals.noted())
        self.supervision.enter_context(claiming(self.dir, config.cluster, world))
        self.stops = Stops(world, self.dir, deadline, seconds(config.run.time_margin))
        self.store = Store(self.dir, config.checkpoint, world)
        world.activity = "verifying the checkpoints"
        self.saved = self.store.newest()
        self.header: dict[str, Any] = {"config": {}, "identity": {}, "facts": {}}
        self.require_alike(KIND)
        self.state = State(**self.saved.state) if self.saved else State()
        self.store.clear_after(self.state.step)

        self.trainer: Trainer | None = None
        self.engine: ScriptEngine | None = None
        self.pause_at = 0  # The step from which on the loop should end its span.
        self.span_start = 0.0
        self.is_over = False
        self.is_stopped = False

    def require_alike(self, identity: dict[str, Any]) -> None:
        """Adds to what a resume cannot change."""
        self.header["identity"] = self.header["identity"] | identity
        with self.world.alike():
            if self.saved and (changes := changes_of(identity, self.saved)):
                raise ConfigError(f"cannot resume {self.dir}: {'; '.join(changes)}. Undo that, or choose a new folder")

    def begin(self, engine: ScriptEngine, nodes: list[int], total_steps: int, batch_size: float) -> None:
        step = self.state.step
        if step >= total_steps or self.state.ended_by:
            log.info(f"{self.dir} is already finished at step {step}; nothing to train")
            self.world.on_root(lambda: mark(self.world.job_folder, "finished"))
            self._release()
            return
        log.info(f"training {self.dir} from step {step:,} of {total_steps:,}")
        engine.total_steps = total_steps
        first_group = engine.optimizers[0].optimizer.param_groups[0]
        options = TrainerOptions(
            self.header,
            "examples",
            batch_size,
            fixed_pieces=engine.fixed.pieces(),
            learning_rate=lambda: float(first_group.get("lr") or 0),
        )
        self.engine = engine
        self.trainer = Trainer(engine, options, self.config, self.store, self.state, self.stops, nodes)
        self.supervision.enter_context(self.trainer.running())
        self._plan_span(self.trainer)

    def _plan_span(self, trainer: Trainer) -> None:
        if not trainer.is_finished:
            first_stretch, *_ = trainer.spans.cut_at_records(trainer.spans.starting_at(self.state.step))
            self.pause_at = first_stretch.stop
        self.span_start = time.perf_counter()

    def pause(self, step: int, stats: Stats, scores: Mapping[str, float], is_last: bool) -> None:
        """Reports on the steps up to this one, saves if that is due, and may end the job."""
        trainer = self.trainer
        assert trainer and self.engine
        if is_last and step < trainer.total_steps:
            self.state.ended_by = "the script"
        stop_reason = None
        if span := range(self.state.step, step):
            has_record = bool(scores) or is_last or trainer.spans.ends_with_record(span)
            trainer.reporter.note(span, stats + self.engine.sums.stats, has_record)
            self.engine.sums.stats = Stats()
            stop_reason = trainer.end_span(span, time.perf_counter() - self.span_start, scores)
        if not (is_last or stop_reason):
            self._plan_span(trainer)
            return
        self.is_stopped = bool(trainer.end(stop_reason))
        if self.is_stopped:
            log.info(f"stopped by {stop_reason} and saved at step {step}; run the same command to go on")
        else:
            log.info(f"finished at step {step}")
        self._release()

    def _release(self) -> None:
        self.supervision.close()
        self.world.claimed_folder = None
        self.is_over = True
