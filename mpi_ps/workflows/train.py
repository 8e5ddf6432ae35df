"""From a config to a finished or saved run: the one place that wires data, engine, checkpoints and trainer."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from mpi_ps.base.console import log_to_console
from mpi_ps.base.draft import ConfigSource, Draft, Overrides
from mpi_ps.base.settings import seconds
from mpi_ps.checkpoint.loading import load_pieces
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, step_of
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.session import session, start_limit
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import Stopped, Stops
from mpi_ps.cluster.supervision.watch import occupying
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import INTERPRETER_BYTES
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for
from mpi_ps.kinds.contract import Job
from mpi_ps.training.report.metrics import MODEL_STEP, last_record
from mpi_ps.training.report.outcome import outcome_of
from mpi_ps.training.report.status import mark
from mpi_ps.training.trainer import Callback, State, Trainer
from mpi_ps.workflows.resume import resumed_kind, resumed_state

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    run_dir: Path
    finished: bool  # False if the run was saved and stopped, and training again will go on.
    step: int
    metrics: dict[str, Any]  # The last record of metrics.jsonl.
    updates: Sequence[Any] = ()  # With cluster.update_log = "memory", the last ones that this rank applied.


def run_job(
    source: ConfigSource, overrides: Overrides = (), callbacks: Sequence[Callback] = (), started: float | None = None
) -> Result:
    started = started or time.monotonic()
    log_to_console()
    with session() as world, signals.noted(), ExitStack() as stack:
        with start_limit():
            with world.together():
                draft = Draft(source, overrides)
                config = kind_for(draft).config
                if config.run.tensorboard and not find_spec("tensorboardX"):
                    raise ConfigError("run.tensorboard needs tensorboardX; run: pip install tensorboardX")
            run_dir = Path(config.run.dir)
            stack.enter_context(occupying(run_dir, config.cluster, world))
        deadline = started + seconds(config.run.max_time) if config.run.max_time else math.inf
        stops = Stops(world, run_dir, deadline, seconds(config.run.time_margin))
        try:
            world.activity = "verifying the checkpoints"
            store = Store(run_dir, config.checkpoint, world)
            saved = store.newest()
            world.activity = "preparing the data"
            with world.alike():
                kind = resumed_kind(draft, saved)
                world.on_root(kind.require_outputs)
                job = kind.job(Inputs(run_dir, stops, job=world.job))
            finished, step = _train(job, store, saved, stops, callbacks)
            updates = list(job.updates)
        except Stopped as reason:
            log.info(f"stopped by {reason} while {world.activity}; run the same command to go on")
            world.on_root(lambda: mark(world.job_folder, "stopped"))
            finished = False
            step = world.on_root(lambda: next(map(step_of, checkpoint_folders(run_dir)), 0))
            updates = []
        return Result(run_dir, finished, step, world.on_root(lambda: last_record(run_dir)), updates)


def _train(
    job: Job, store: Store, saved: Checkpoint | None, stops: Stops, callbacks: Sequence[Callback]
) -> tuple[bool, int]:
    config, world, run_dir = job.config, stops.world, Path(job.config.run.dir)
    with world.alike():
        job.settle(saved)
        state, finished = resumed_state(job, saved) if saved else (State(), False)
    store.clear_after(state.step)
    if finished and not world.on_root(lambda: _owes_scores(state, run_dir)):
        log.info(f"{run_dir} is already finished at step {state.step}; nothing to train")
        world.on_root(lambda: mark(world.job_folder, "finished"))
        _finish(job, world)
        return True, state.step
    places, ranks = world.allgather((world.host, nodes.usable_cores())), f"{world.size} rank{'s' * (world.size > 1)}"
    with world.together():
        _check_fits(job, [rank for rank, (host, _) in enumerate(places) if host == world.host], world)
    world.activity, world.crowded = "building the model", nodes.is_crowded(world.rank, places)
    stops.on_root(job.require_samples)
    threads = config.cluster.threads or nodes.own_cores(world.rank, places)
    world.threads = world.largest(threads)
    with threadpool_limits(threads):
        engine = job.start(world)
        if saved:
            log.info(f"resuming from {saved.folder} on {ranks}")
            world.activity = f"loading the checkpoint of step {state.step}"
            load_pieces(saved, engine.pieces(), world)
        else:
            log.info(f"starting {run_dir}: {job.total_steps:,} steps on {ranks}")
            job.warm_start(engine.pieces())
            world.barrier()  # What it reads from is about to be dropped.
        engine.restored(state.step)
        world.on_root(job.inputs.drop_unused)
        with world.alike():
            course = job.course(
                {"config": config.model_dump(mode="json"), "identity": job.identity, "facts": job.facts}
            )
        course.callbacks = [*course.callbacks, *callbacks]
        nodes.keep_freed_memory()  # Only now, so that the large temporaries of the start are given back.
        stop_reason = Trainer(engine, course, config, store, state, stops).train()
        engine.close()
    if stop_reason:
        log.info(f"stopped by {stop_reason} and saved at step {state.step}; run the same command to go on")
    else:
        _finish(job, world)
        log.info(f"finished at step {state.step}" + (f", ended by {state.ended_by}" if state.ended_by else ""))
    return not stop_reason, state.step


def _owes_scores(state: State, run_dir: Path) -> bool:
    """Whether a job was killed between the run's last save and its closing scores."""
    return state.scores_after_save and MODEL_STEP not in last_record(run_dir)


def _show_verdict(run_dir: Path) -> None:
    if verdict := outcome_of(run_dir).verdict:
        verdict.log()


def _finish(job: Job, world: World) -> None:
    world.activity = "writing the outputs"
    world.on_root(world.require_run_dir)
    world.on_root(job.finish)
    world.on_root(lambda: _show_verdict(Path(job.config.run.dir)))


def _check_fits(job: Job, local_ranks: list[int], world: World) -> None:
    forecast = job.forecast(world.size, job.config.cluster.ranks_per_node or len(local_ranks))
    own = forecast.memory[world.rank] + forecast.mapped[world.rank] - INTERPRETER_BYTES
    for needed, limit, place in [
        (sum(forecast.memory[rank] for rank in local_ranks), nodes.memory_limit(), f"on {world.host}, which allows"),
        (own, nodes.address_space_left(), f"more on rank {world.rank}, where ulimit leaves"),
    ]:
        if job.config.cluster.check_memory and needed > limit:
            raise ConfigError(
                f"the job needs about {needed / 1e9:.2f} GB of memory {place} {limit / 1e9:.2f} GB; use more nodes "
                f"or {job.smaller} (mpi-ps plan shows the sizes), or set cluster.check_memory = false"
            )
