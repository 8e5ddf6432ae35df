"""The one loop: run a span, report, validate, checkpoint, decide whether to stop."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.console import surviving_closure
from mpi_ps.base.pieces import share_of
from mpi_ps.base.settings import seconds
from mpi_ps.checkpoint.loading import load_pieces
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folder, newest_good
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster import nodes
from mpi_ps.cluster.supervision.stops import Stops
from mpi_ps.engines.contract import Engine, Stats
from mpi_ps.errors import ConfigError, Error, TrainingError
from mpi_ps.training.config import Config
from mpi_ps.training.report import trivial
from mpi_ps.training.report.meter import Meter, RankReport, Span
from mpi_ps.training.report.metrics import MODEL_STEP, MetricsLog
from mpi_ps.training.report.progress import Progress

log = logging.getLogger(__name__)

SPAN_SECONDS = 0.25  # Short enough that a checkpoint can start before a launcher follows TERM with KILL.

CLOSING_SPLITS = "test", "train"  # Their last scores are those of the model that is kept.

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
    scores_after_save: bool = False  # The closing scores are recorded after this checkpoint, and a kill may lose them.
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
        self.meter = Meter(
            self.world.gather(self.world.host), state.step, self.total, course.unit, course.units_per_step
        )
        self.saved_step = store.committed
        self.started = self.clock = 0.0
        self.metrics: MetricsLog | None = None
        self.progress: Progress | None = None

    def rate(self, step: float) -> float:
        base = self.config.optimizer.lr * self.state.rate_scale
        return self.config.schedule.rate(base, step, self.total, self.course.units_per_step)

    def train(self) -> str | None:
        """Returns why it stopped early, or None if the run is finished."""
        with self.world.together():
            if self.world.is_root:
                self.metrics = MetricsLog(self.world.job_folder, self.state.step, self.config.run.tensorboard)
                self.progress = Progress(self.world.job_folder, self.state.step, self.total)
        self.state.total_steps = self.total
        self._rescore_best()
        try:
            return self._loop()
        except Error as error:
            if error.agreed:
                self.engine.settle()
            if error.agreed and isinstance(error, TrainingError) and self.world.broadcast(self.world.owns_run_dir()):
                self.store.advance(wait=True)
            raise
        finally:
            if self.metrics and self.progress:
                self.metrics.close()
                self.progress.close()

    def _go_to(self, step: int) -> None:
        """Loads the arrays of a checkpoint, and stays at this step of the run."""
        self._load(self.store.open(checkpoint_folder(self.run_dir, step)))

    def _load(self, checkpoint: Checkpoint) -> None:
        self.engine.settle()
        load_pieces(checkpoint, self.engine.pieces(), self.world)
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
        self.started, world.communicated = time.perf_counter(), 0.0
        world.waited -= world.seconds_waited()
        span, saved_at, stop_reason = 1, 0.0, None
        while state.step < self.total and not state.ended_by and not stop_reason:
            steps = range(state.step, self._span_end(span))
            news, stop_reason = self._span(steps)
            span = max(1, min(8 * span, int(SPAN_SECONDS * len(steps) / news.longest)))
            if steps.start < (self.config.run.stop_at_step or 0) <= steps.stop:
                stop_reason = "run.stop_at_step"
            due = self._crossed(steps, every) if isinstance(every, int) else news.clock - saved_at >= seconds(every)
            if due or state.best_step == state.step:
                self._save()
                saved_at = news.clock
            else:
                self.store.advance(wait=False)
            self._show("running")
        finished = state.step >= self.total or bool(state.ended_by)
        self._save()
        self.store.advance(wait=True)
        if self._lacks_closing_scores():
            self._score_kept_model()
        self._show("finished" if finished else "stopped", None if finished else stop_reason)
        return None if finished else stop_reason

    def _lacks_closing_scores(self) -> bool:
        """The last step scores the last model. That is not enough if the run ended early, or keeps an earlier one."""
        state = self.state
        if not any(split in self.course.evaluations for split in CLOSING_SPLITS):
            return False
        if state.step >= self.total:
            return state.best_step not in (None, state.step)
        return bool(state.ended_by)

    def _score_kept_model(self) -> None:
        """Comes after the last save, as it may replace the arrays with those of the best model."""
        state = self.state
        step = state.step
        if state.best_step is not None and state.best_step != step:
            folders = [checkpoint_folder(self.run_dir, own) for own in (state.best_step, step)]
            checkpoint = newest_good(self.run_dir, folders, self.store.open)
            self._load(checkpoint)
            step = checkpoint.step
        splits = [split for split in CLOSING_SPLITS if split in self.course.evaluations]
        scores = self._score(splits, f"the model of step {step}")
        with self.world.together():
            if self.metrics:
                self.metrics.amend(scores | {MODEL_STEP: step})

    def _score(self, splits: list[str], model: str) -> dict[str, float]:
        scores: dict[str, float] = {}
        for split in splits:
            self.world.activity = f"evaluating the {split} data at step {self.state.step}"
            _, evaluate = self.course.evaluations[split]
            scores |= {f"{split}_{name}": value for name, value in evaluate().items()}
        shown = [f"{name} {value:.4f}" for name, value in scores.items() if trivial.PREFIX not in name]
        if shown:
            log.info(f"{model}: {', '.join(shown)}")
        return scores

    def _span(self, steps: range) -> tuple[Span, str | None]:
        """Trains, and returns the last news and any reason to stop.

        A short run has several records in a span. The ranks report on all of them at once, and so meet less often.
        """
        world, began, parts = self.world, time.perf_counter(), list(self._by_record(steps))
        world.activity = f"training steps {steps.start + 1} to {steps.stop}"
        own = [self._report(self.engine.run(part, self.rate)) for part in parts]
        seconds = time.perf_counter() - began
        reason = self.stops.reason(seconds + 1.5 * self.store.longest_save)
        shared = {
            "span_seconds": seconds,
            "stop_rank": world.rank if reason else math.inf,
            "peak_memory": nodes.peak_memory(),
        }
        reports = world.gather_numbers(np.ravel([report._replace(**shared) for report in own]))
        news, details = [], []
        for part, columns in zip(parts, np.hsplit(reports, len(parts)), strict=True) if world.is_root else ():
            news.append(self.meter.add(columns))
            details += [self.meter.record()] if self._is_recorded(part) else []
        news, records = world.broadcast(news), []
        for part, totals in zip(parts, news, strict=True):
            self._account(part, totals)
            records += [self._review(part)] if self._is_recorded(part) else []
        whole = [record | more for record, more in zip(records, details, strict=False)]
        if any(map(self._is_recorded, parts)) and world.on_root(lambda: self._publish(whole)):
            self.state.ended_by = "a callback"
        return news[-1], None if news[-1].stop_rank is None else world.broadcast(reason, news[-1].stop_rank)

    def _whole(self, step: int) -> int:
        """The first step from this one on at which the engine can pause."""
        return min(self.total, -(-step // self.engine.stride) * self.engine.stride)

    def _span_end(self, span: int) -> int:
        step, course = self.state.step, self.course
        periods = [self.config.checkpoint.every, *(every for every, _ in course.evaluations.values())]
        if course.callbacks or course.rate_floor:  # Any record may end the run.
            periods.append(self.log_every)
        ends = [
            step + max(span, self.engine.least_span),
            *((step // every + 1) * every for every in periods if isinstance(every, int)),
        ]
        if (self.config.run.stop_at_step or 0) > step:
            ends.append(self.config.run.stop_at_step or 0)
        return self._whole(min(ends))

    def _by_record(self, steps: range) -> Iterator[range]:
        start = steps.start
        while start < steps.stop:
            stop = min(steps.stop, self._whole((start // self.log_every + 1) * self.log_every))
            yield range(start, stop)
            start = stop

    def _is_recorded(self, steps: range) -> bool:
        periods = [self.log_every, *(every for every, _ in self.course.evaluations.values())]
        return any(self._crossed(steps, every) for every in periods)

    def _crossed(self, steps: range, every: int) -> bool:
        return steps.stop // every > steps.start // every or steps.stop == self.total

    def _report(self, stats: Stats) -> RankReport:
        world, ages = self.world, stats.staleness
        staleness = ages.total(), sum(age * count for age, count in ages.items()), max(ages, default=0)
        times = time.perf_counter() - self.started, world.seconds_waited(), world.communicated, self.store.stalled
        return RankReport(stats.loss, stats.samples, stats.bytes_sent, *staleness, 0, 0, 0, *times)

    def _account(self, steps: range, stats: Span) -> None:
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
        state.seconds += stats.clock - self.clock
        self.clock = stats.clock
        state.bytes_sent += stats.bytes_sent

    def _review(self, steps: range) -> dict[str, Any]:
        """Evaluates, where that is due, and makes a record of the metrics."""
        state = self.state
        rate = self.rate(steps.stop - 1)
        due = [split for split, (every, _) in self.course.evaluations.items() if self._crossed(steps, every)]
        scores = self._score(due, f"step {state.step}")
        if (score := scores.get(f"valid_{self.course.monitor}")) is not None:
            self._judge(score)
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
            **scores,
        }
        state.logged_step = state.step
        state.loss_sum, state.loss_samples, state.seconds, state.bytes_sent = 0.0, 0, 0.0, 0
        return record

    def _publish(self, records: list[dict[str, Any]]) -> bool:
        assert self.metrics
        self.world.require_run_dir()
        self.metrics.append(*records)
        answers = []
        for record, callback in product(records, self.course.callbacks):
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
            self.state.scores_after_save = self._lacks_closing_scores()
            self.engine.settle()
            rank, ranks = self.world.rank, self.world.size
            constants = [share_of(name, values, rank, ranks) for name, values in self.course.constants.items()]
            self.store.save(self.engine.pieces() + constants, {**self.course.header, "state": asdict(self.state)})

    def _show(self, state: str, stopped_by: str | None = None) -> None:
        if self.progress:
            saves: dict[str, Any] = {
                "last_checkpoint": self.store.committed,
                "checkpoint_stall": self.store.copy_seconds,
            }
            saves |= {"stopped_by": stopped_by} if stopped_by else {}
            self.progress.show(self.meter.progress(state, self.state.step) | saves, self.meter.by_rank)
