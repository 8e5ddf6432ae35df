"""The one loop: train a span, report, validate, save, and decide whether to stop. Every rank runs it."""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mpi_ps.base.console import surviving_closure
from mpi_ps.base.pieces import share_of
from mpi_ps.base.settings import seconds
from mpi_ps.checkpoint.loading import load_pieces
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folder, newest_good
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster.supervision.stops import SAVE_MARGIN, Stops
from mpi_ps.engines.contract import Engine
from mpi_ps.errors import ConfigError, Error, TrainingError
from mpi_ps.training.best import BestModel
from mpi_ps.training.config import Config
from mpi_ps.training.options import TrainerOptions
from mpi_ps.training.report import trivial
from mpi_ps.training.report.layout import LayoutWatch
from mpi_ps.training.report.meter import Meter
from mpi_ps.training.report.metrics import MODEL_STEP, MetricsLog
from mpi_ps.training.report.progress import Progress
from mpi_ps.training.report.reporter import Reporter, SpanReport, Stretch
from mpi_ps.training.spans import Spans
from mpi_ps.training.state import State

log = logging.getLogger(__name__)

CLOSING_SPLITS = ("test", "train")  # Their last scores are those of the model that is kept.

Record = dict[str, Any]  # A line of metrics.jsonl.


class Trainer:
    def __init__(
        self,
        engine: Engine,
        options: TrainerOptions,
        config: Config,
        store: Store,
        state: State,
        stops: Stops,
        nodes: list[int],
    ) -> None:
        """`nodes` has the node of each rank."""
        self.engine = engine
        self.options = options
        self.config = config
        self.store = store
        self.state = state
        self.stops = stops
        self.world = stops.world
        self.run_dir = Path(config.run.dir)
        self.total_steps = engine.total_steps

        hosts = self.world.gather(self.world.host)
        self.meter = Meter(hosts, state.step, self.total_steps, options.unit, options.units_per_step)
        self.reporter = Reporter(self.world, store, self.meter)
        self.layout_watch = LayoutWatch(self.meter, nodes)
        self.spans = Spans(engine, options, config)
        self.best = BestModel(state, options.monitor)
        self.saved_step = store.committed
        self.saved_at = 0.0  # By rank 0's clock.
        # Only rank 0 has these.
        self.metrics: MetricsLog | None = None
        self.progress: Progress | None = None

    def train(self) -> str | None:
        """Returns why it stopped early, or None if the run is finished."""
        with self.running():
            stop_reason = None
            while not self.is_finished and not stop_reason:
                span = self.spans.starting_at(self.state.step)
                stop_reason = self.end_span(span, self._train(span))
            return self.end(stop_reason)

    # A loop that takes the steps itself calls these, and `reporter.note`, in place of `train`.

    @contextmanager
    def running(self) -> Iterator[None]:
        self.world.attempt(self._open_logs if self.world.is_root else None)
        self.state.total_steps = self.total_steps
        self._rescore_best()
        self.reporter.start_clocks()
        try:
            yield
        except Error as error:
            self._keep_last_checkpoint(error)
            raise
        finally:
            self._close_logs()

    def end_span(self, span: range, span_seconds: float, scores: Mapping[str, float] | None = None) -> str | None:
        """Returns the reason to stop, if there is one. `scores` go into the span's last record."""
        report = self._add_up(span, span_seconds)
        records = self._record(report)
        if scores:
            records[-1].update(scores)
        self._validate(span, records)
        self._publish(records)
        self._save_if_due(span, report)
        self._show("running")
        return "run.stop_at_step" if self.spans.reaches_stop(span) else report.stop_reason

    def end(self, stop_reason: str | None) -> str | None:
        """Saves. Returns the reason again, or None if the run is finished."""
        self._save()
        self.store.advance(wait=True)
        if self._lacks_closing_scores():
            self._score_kept_model()
        if self.is_finished:
            self._show("finished")
            return None
        self._show("stopped", stop_reason)
        return stop_reason

    @property
    def is_finished(self) -> bool:
        return self.state.step >= self.total_steps or bool(self.state.ended_by)

    # Train.

    def _learning_rate(self, step: float) -> float:
        if self.options.learning_rate:
            return self.options.learning_rate()
        base = self.config.optimizer.lr * self.state.rate_scale
        return self.config.schedule.rate(base, step, self.total_steps, self.options.units_per_step)

    def _train(self, span: range) -> float:
        """Returns the seconds that it took."""
        self.world.activity = f"training steps {span.start + 1} to {span.stop}"
        began = time.perf_counter()
        for steps in self.spans.cut_at_records(span):
            stats = self.engine.run(steps, self._learning_rate)
            self.reporter.note(steps, stats, self.spans.ends_with_record(steps))
        return time.perf_counter() - began

    # Report.

    def _add_up(self, span: range, span_seconds: float) -> SpanReport:
        seconds_to_go_on = span_seconds + SAVE_MARGIN * self.store.longest_save
        report = self.reporter.add_up(span_seconds, self.stops.reason(seconds_to_go_on))
        self.spans.adapt(span, report.longest_seconds)
        if self.world.is_root:
            self.layout_watch.look()
        return report

    def _record(self, report: SpanReport) -> list[Record]:
        """Moves the state to the end of the span. Returns the span's records of the metrics."""
        records = []
        for stretch in report.stretches:
            with self.world.alike():
                self._require_sound(stretch)
            totals = stretch.totals
            self.state.advance(stretch.steps.stop, totals.loss, totals.samples, stretch.seconds, totals.bytes_sent)
            if stretch.details is not None:
                last_rate = self._learning_rate(self.state.step - 1)
                record = self.state.take_record(last_rate, self.options.units_per_step)
                records.append(record | stretch.details)
        return records

    def _require_sound(self, stretch: Stretch) -> None:
        step = stretch.steps.stop
        loss = stretch.totals.loss
        if not math.isfinite(loss):
            raise TrainingError(f"the loss is {loss} by step {step}; lower optimizer.lr and run again")
        samples = self.state.samples + stretch.totals.samples
        if step == self.total_steps and not samples:
            raise ConfigError(
                "the run reached its end without training on one sample; make it longer, or give more data"
            )

    def _publish(self, records: list[Record]) -> None:
        if not records:
            return
        asked_to_end = self.world.on_root(lambda: self._write_and_call_back(records))
        if asked_to_end:
            self.state.ended_by = "a callback"

    def _write_and_call_back(self, records: list[Record]) -> bool:
        assert self.metrics
        self.world.require_run_dir()
        self.metrics.append(*records)
        answers = []
        for record in records:
            for callback in self.options.callbacks:
                with surviving_closure(1):
                    answers.append(callback(dict(record)))
        return any(answers)

    def _show(self, state: str, stopped_by: str | None = None) -> None:
        if not self.progress:
            return
        status = self.meter.progress(state, self.state.step)
        status["last_checkpoint"] = self.store.committed
        status["checkpoint_stall"] = self.store.copy_seconds
        if stopped_by:
            status["stopped_by"] = stopped_by
        self.progress.show(status, self.meter.by_rank)

    def _open_logs(self) -> None:
        folder = self.world.job_folder
        self.metrics = MetricsLog(folder, self.state.step, self.config.run.tensorboard)
        self.progress = Progress(folder, self.state.step, self.total_steps)

    def _close_logs(self) -> None:
        if self.metrics:
            self.metrics.close()
        if self.progress:
            self.progress.close()

    # Validate.

    def _validate(self, span: range, records: list[Record]) -> None:
        """Adds the scores that are due to the last record, and applies the rules that may end the run."""
        if not records:  # Every evaluation ends a span, with a record.
            return
        evaluations = self.options.evaluations
        due = [split for split in evaluations if self.spans.is_due(span, evaluations[split].every)]
        scores = self._score(due, f"step {self.state.step}")
        records[-1].update(scores)

        monitor = self.options.monitor
        if monitor and f"valid_{monitor.name}" in scores:
            improved = self.best.consider(scores[f"valid_{monitor.name}"])
            if not improved:
                self._handle_no_improvement()

        warmed_up = self.state.step >= self.config.schedule.warmup
        if warmed_up and self._learning_rate(self.state.step) < self.options.min_learning_rate:
            self.state.ended_by = "train.min_lr"

    def _score(self, splits: list[str], model_name: str) -> dict[str, float]:
        scores = {}
        for split in splits:
            self.world.activity = f"evaluating the {split} data at step {self.state.step}"
            for name, value in self.options.evaluations[split].score().items():
                scores[f"{split}_{name}"] = value
        shown = [f"{name} {value:.4f}" for name, value in scores.items() if trivial.PREFIX not in name]
        if shown:
            log.info(f"{model_name}: {', '.join(shown)}")
        return scores

    def _handle_no_improvement(self) -> None:
        schedule = self.config.schedule
        if self.best.is_out_of_patience:
            self.state.ended_by = "train.patience"
        if schedule.kind in ("divide", "recover"):
            self.state.rate_scale *= schedule.gamma
        if schedule.kind == "recover" and self.best.step is not None:
            log.info(f"no improvement; going back to the model of step {self.best.step}")
            self.store.advance(wait=True)
            self._load_step(self.best.step)

    def _rescore_best(self) -> None:
        """A score by another measure, or on other data, cannot be compared with this job's."""
        if self.best.has_stale_score:
            self.best.replace_score(self._score_best_anew())
        self.best.note_measure()

    def _score_best_anew(self) -> float | None:
        """None if this job does not validate, or if the best model is gone."""
        monitor = self.options.monitor
        step = self.best.step
        if not monitor or step is None:
            return None
        if not self.world.on_root(checkpoint_folder(self.run_dir, step).exists):
            return None
        self.world.activity = f"scoring the best model, of step {step}, anew"
        self._load_step(step)
        score = self.options.evaluations["valid"].score()[monitor.name]
        log.info(f"the best model so far, of step {step}, has {monitor.name} {score:.4f}")
        self._load_step(self.state.step)
        return score

    # Save.

    def _save_if_due(self, span: range, report: SpanReport) -> None:
        every = self.config.checkpoint.every
        if isinstance(every, int):
            is_due = self.spans.is_due(span, every)
        else:
            is_due = report.clock - self.saved_at >= seconds(every)
        if is_due or self.best.step == self.state.step:
            self._save()
            self.saved_at = report.clock
        else:
            self.store.advance(wait=False)

    def _save(self) -> None:
        if self.saved_step == self.state.step:
            return
        self.world.activity = f"saving the checkpoint of step {self.state.step}"
        self.saved_step = self.state.step
        self.state.scores_after_save = self._lacks_closing_scores()
        self.engine.drain()
        pieces = [*self.engine.pieces(), *self.options.fixed_pieces]
        for name, values in self.options.constants.items():
            pieces.append(share_of(name, values, self.world.rank, self.world.size))
        header = self.options.header | {"state": asdict(self.state)}
        self.store.save(pieces, header)

    def _load_step(self, step: int) -> None:
        self._load(self.store.open(checkpoint_folder(self.run_dir, step)))

    def _load(self, checkpoint: Checkpoint) -> None:
        """Replaces the engine's arrays. The run stays at its step."""
        self.engine.drain()
        load_pieces(checkpoint, self.engine.pieces(), self.world)
        self.engine.restored(self.state.step)

    # Stop.

    @property
    def _closing_splits(self) -> list[str]:
        return [split for split in CLOSING_SPLITS if split in self.options.evaluations]

    def _lacks_closing_scores(self) -> bool:
        """The last step scores the last model. That is not enough if the run ended early, or keeps an earlier one."""
        if not self._closing_splits:
            return False
        if self.state.step >= self.total_steps:
            return self.best.step not in (None, self.state.step)
        return bool(self.state.ended_by)

    def _score_kept_model(self) -> None:
        """Comes after the last save, as it may replace the arrays with those of the best model."""
        step = self.state.step
        if self.best.step is not None and self.best.step != step:
            folders = [checkpoint_folder(self.run_dir, self.best.step), checkpoint_folder(self.run_dir, step)]
            checkpoint = newest_good(self.run_dir, folders, self.store.open)
            self._load(checkpoint)
            step = checkpoint.step
        scores = self._score(self._closing_splits, f"the model of step {step}")
        with self.world.together():
            if self.metrics:
                self.metrics.amend(scores | {MODEL_STEP: step})

    def _keep_last_checkpoint(self, error: Error) -> None:
        """If all ranks fail together, a checkpoint that is being written can still be completed."""
        if not error.agreed:
            return
        self.engine.drain()
        if isinstance(error, TrainingError) and self.world.broadcast(self.world.owns_run_dir()):
            self.store.advance(wait=True)
