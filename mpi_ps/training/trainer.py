"""The one loop: run a span, report, validate, checkpoint, decide whether to stop."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mpi_ps.base.arrays import Array
from mpi_ps.base.console import surviving_closure
from mpi_ps.base.pieces import share_of
from mpi_ps.base.settings import seconds
from mpi_ps.checkpoint.reader import checkpoint_folder
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster import nodes
from mpi_ps.cluster.supervision.stops import Stops
from mpi_ps.engines.contract import Engine, Stats
from mpi_ps.errors import ConfigError, TrainingError
from mpi_ps.training.config import Config
from mpi_ps.training.report.meter import Meter, RankReport, staleness_summary
from mpi_ps.training.report.metrics import MetricsLog
from mpi_ps.training.report.progress import Progress

log = logging.getLogger(__name__)

SPAN_SECONDS = 0.25  # Short enough that a checkpoint can start before a launcher follows TERM with KILL.

Evaluation = tuple[int, Callable[[], dict[str, float]]]  # Steps between two, and the collective that scores.
Callback = Callable[[dict[str, Any]], bool | None]


@dataclass
class State:
    """All that a checkpoint needs to hold besides the engine's arrays."""

    step: int = 0
    total_steps: int | None = None
    samples: int = 0
    rate_scale: float = 1.0
    best: float | None = None
    best_step: int | None = None
    best_by: str | None = None  # The score, its direction and the data by which `best` was measured.
    bad_validations: int = 0
    ended_by: str | None = None
    # Sums since the last record of the metrics.
    logged_step: int = 0
    loss_sum: float = 0.0
    loss_samples: int = 0
    seconds: float = 0.0
    bytes_sent: int = 0


@dataclass
class Course:
    """What a job tells the trainer, besides the engine."""

    header: dict[str, Any]
    unit: str
    units_per_step: float
    constants: Mapping[str, Array] = field(default_factory=dict)  # Saved and never restored, such as the ids.
    evaluations: Mapping[str, Evaluation] = field(default_factory=dict)  # By split.
    monitor: str = "loss"
    rising: bool = False
    best_by: str | None = None
    patience: int | None = None
    rate_floor: float = 0.0
    callbacks: Sequence[Callback] = ()


class Trainer:
    def __init__(
        self, engine: Engine, course: Course, config: Config, store: Store, state: State, stops: Stops
    ) -> None:
        self.engine, self.course, self.config, self.store, self.state = engine, course, config, store, state
        self.stops, self.world = stops, stops.world
        self.run_dir, self.total = Path(config.run.dir), engine.total_steps
        self.log_every = config.run.log_every or max(1, self.total // 100)
        self.meter = Meter(self.world.size, state.step, self.total, course.unit, course.units_per_step)
        self.staleness: Counter[int] = Counter()
        self.saved_step = store.committed
        self.metrics: MetricsLog | None = None
        self.progress: Progress | None = None

    def rate(self, step: float) -> float:
        base = self.config.optimizer.lr * self.state.rate_scale
        return self.config.schedule.rate(base, step, self.total, self.course.units_per_step)

    def train(self) -> str | None:
        """Returns why it stopped early, or None if the run is finished."""
        with self.world.together():
            if self.world.is_root:
                self.world.require_run_dir()
                self.metrics = MetricsLog(self.run_dir, self.state.step, self.config.run.tensorboard)
                self.progress = Progress(self.run_dir, self.state.step, self.total)
        self.state.total_steps = self.total
        self._rescore_best()
        try:
            return self._loop()
        except TrainingError as error:
            if error.agreed:
                self.store.advance(wait=True)
            raise
        finally:
            if self.metrics and self.progress:
                self.metrics.close()
                self.progress.close()

    def _go_to(self, step: int) -> None:
        """Loads the arrays of a checkpoint, and stays at this step of the run."""
        checkpoint = self.store.open(checkpoint_folder(self.run_dir, step))
        with self.world.together():
            checkpoint.fill(self.engine.pieces())
        self.engine.restored(self.state.step)

    def _rescore_best(self) -> None:
        """Scores by another measure, or on other data, cannot be compared with the one that was saved."""
        state, course = self.state, self.course
        if state.best_step is not None and state.best_by != course.best_by:
            if course.best_by and self.world.on_root(checkpoint_folder(self.run_dir, state.best_step).exists):
                self.world.activity = f"scoring the best model, of step {state.best_step}, anew"
                self._go_to(state.best_step)
                state.best = course.evaluations["valid"][1]()[course.monitor]
                log.info(f"the best model so far, of step {state.best_step}, has {course.monitor} {state.best:.4f}")
                self._go_to(state.step)
            else:
                state.best = state.best_step = None
            if state.best_by:
                state.bad_validations = 0
        state.best_by = course.best_by

    def _loop(self) -> str | None:
        state, world, every = self.state, self.world, self.config.checkpoint.every
        started, world.waited = time.perf_counter(), 0.0
        span, clock, saved_at, stop_reason = 1, 0.0, 0.0, None
        while state.step < self.total and not state.ended_by and not stop_reason:
            steps = range(state.step, self._span_end(span))
            world.activity = f"training steps {steps.start + 1} to {steps.stop}"
            span_start = time.perf_counter() - started
            stats = self.engine.run(steps, self.rate)
            now = time.perf_counter() - started
            # Every rank decides from rank 0's clock, so all decide alike.
            reports = world.allgather(self._report(stats, now, now - span_start))
            self._account(steps, self.meter.add(reports), reports[0].seconds - clock)
            clock = reports[0].seconds
            span = max(
                1, min(8 * span, int(SPAN_SECONDS * len(steps) / max(report.span_seconds for report in reports)))
            )
            stop_reason = next((report.stop_reason for report in reports if report.stop_reason), None)
            if steps.start < (self.config.run.stop_at_step or 0) <= steps.stop:
                stop_reason = "run.stop_at_step"
            self._review(steps)
            due = self._crossed(steps, every) if isinstance(every, int) else clock - saved_at >= seconds(every)
            if due or state.best_step == state.step:
                self._save()
                saved_at = clock
            else:
                self.store.advance(wait=False)
            self._show("running")
        finished = state.step >= self.total or bool(state.ended_by)
        self._save()
        self.store.advance(wait=True)
        self._show("finished" if finished else "stopped")
        return None if finished else stop_reason

    def _span_end(self, span: int) -> int:
        step, stride = self.state.step, self.engine.stride
        periods = [
            self.log_every,
            self.config.checkpoint.every,
            *(every for every, _ in self.course.evaluations.values()),
        ]
        ends = [
            step + max(span, self.engine.least_span),
            *((step // every + 1) * every for every in periods if isinstance(every, int)),
        ]
        if (self.config.run.stop_at_step or 0) > step:
            ends.append(self.config.run.stop_at_step or 0)
        return min(self.total, -(-min(ends) // stride) * stride)

    def _crossed(self, steps: range, every: int) -> bool:
        return steps.stop // every > steps.start // every or steps.stop == self.total

    def _report(self, stats: Stats, now: float, span_seconds: float) -> RankReport:
        reason = self.stops.reason(span_seconds + 1.5 * self.store.longest_save)
        peak = nodes.peak_memory()
        return RankReport(
            stats, self.world.host, span_seconds, now, self.world.waited, self.store.stalled, peak, reason
        )

    def _account(self, steps: range, stats: Stats, elapsed: float) -> None:
        if not math.isfinite(stats.loss):
            with self.world.alike():
                raise TrainingError(f"the loss is {stats.loss} by step {steps.stop}; lower optimizer.lr and run again")
        state = self.state
        if steps.stop == self.total and not state.samples + stats.samples:
            with self.world.alike():
                raise ConfigError(
                    "the run reached its end without training on one sample; make it longer, or give more data"
                )
        state.step = steps.stop
        state.samples += stats.samples
        state.loss_sum += stats.loss
        state.loss_samples += stats.samples
        state.seconds += elapsed
        state.bytes_sent += stats.bytes_sent
        self.staleness += stats.staleness

    def _review(self, steps: range) -> None:
        """Evaluates and writes a record of the metrics, where either is due."""
        state, scores, rate = self.state, dict[str, float](), self.rate(steps.stop - 1)
        for split, (every, evaluate) in self.course.evaluations.items():
            if self._crossed(steps, every):
                self.world.activity = f"evaluating the {split} data at step {state.step}"
                scores |= {f"{split}_{name}": value for name, value in evaluate().items()}
        if scores:
            log.info(f"step {state.step}: " + ", ".join(f"{name} {value:.4f}" for name, value in scores.items()))
        if (score := scores.get(f"valid_{self.course.monitor}")) is not None:
            self._judge(score)
        if not scores and not self._crossed(steps, self.log_every):
            return
        if state.step >= self.config.schedule.warmup and self.rate(state.step) < self.course.rate_floor:
            state.ended_by = "train.min_lr"
        record = {
            "step": state.step,
            "from_step": state.logged_step,
            "samples": state.samples,
            "loss": state.loss_sum / state.loss_samples if state.loss_samples else None,
            "lr": rate,
            "seconds": state.seconds,
            "rate": (state.step - state.logged_step) * self.course.units_per_step / state.seconds,
            "bytes_sent": state.bytes_sent,
            **({"staleness": staleness_summary(self.staleness)} if self.staleness else {}),
            **scores,
        }
        state.logged_step, self.staleness = state.step, Counter()
        state.loss_sum, state.loss_samples, state.seconds, state.bytes_sent = 0.0, 0, 0.0, 0
        if self.world.on_root(lambda: self._publish(record)):
            state.ended_by = "a callback"

    def _publish(self, record: dict[str, Any]) -> bool:
        assert self.metrics
        self.world.require_run_dir()
        self.metrics.append(record)
        answers = []
        for callback in self.course.callbacks:
            with surviving_closure(1):
                answers.append(callback(dict(record)))
        return any(answers)

    def _judge(self, score: float) -> None:
        state, schedule = self.state, self.config.schedule
        sign = 1 if self.course.rising else -1
        if math.isfinite(score) and (state.best is None or sign * score > sign * state.best):
            state.best, state.best_step, state.bad_validations = score, state.step, 0
            return
        state.bad_validations += 1
        if self.course.patience is not None and state.bad_validations >= self.course.patience:
            state.ended_by = "train.patience"
        if schedule.kind in ("divide", "recover"):
            state.rate_scale *= schedule.gamma
        if schedule.kind == "recover" and state.best_step is not None:
            log.info(f"no improvement; going back to the model of step {state.best_step}")
            self.store.advance(wait=True)
            self._go_to(state.best_step)

    def _save(self) -> None:
        if self.saved_step != self.state.step:
            self.world.activity = f"saving the checkpoint of step {self.state.step}"
            self.saved_step = self.state.step
            rank, ranks = self.world.rank, self.world.size
            constants = [share_of(name, values, rank, ranks) for name, values in self.course.constants.items()]
            self.store.save(self.engine.pieces() + constants, {**self.course.header, "state": asdict(self.state)})

    def _show(self, state: str) -> None:
        if self.progress and self.world.owns_run_dir():
            saves = {"last_checkpoint": self.store.committed, "checkpoint_stall": self.store.copy_seconds}
            self.progress.show(self.meter.status(state, self.state.step) | saves)
