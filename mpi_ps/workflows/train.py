"""From a config to a finished or saved run: the one place that wires data, engine, checkpoints and trainer."""

import logging
import math
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mpi_ps.base.console import log_to_console
from mpi_ps.base.raw_config import ConfigSource, Overrides, RawConfig
from mpi_ps.base.settings import seconds
from mpi_ps.base.threads import computing_threads
from mpi_ps.checkpoint.loading import load_pieces
from mpi_ps.checkpoint.reader import Checkpoint, newest_step
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.session import session, start_limit
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import StoppableRanks, Stopped, Stops
from mpi_ps.cluster.supervision.watch import claiming
from mpi_ps.data.inputs import Inputs
from mpi_ps.engines.contract import Allocation, Engine, Strategy
from mpi_ps.engines.fixed import FixedArrays
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for
from mpi_ps.kinds.contract import Job
from mpi_ps.training.options import Callback
from mpi_ps.training.report.metrics import MODEL_STEP, last_record
from mpi_ps.training.report.outcome import outcome_of
from mpi_ps.training.report.status import mark
from mpi_ps.training.state import State
from mpi_ps.training.trainer import Trainer
from mpi_ps.workflows.allocation import allocation_of, require_memory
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
    """`started` is when run.max_time began to count, by time.monotonic."""
    started = started or time.monotonic()
    log_to_console()
    with session() as world, signals.noted(), ExitStack() as stack:
        with start_limit():
            with world.together():
                raw_config = RawConfig(source, overrides)
                config = kind_for(raw_config).config
                if config.run.tensorboard and not find_spec("tensorboardX"):
                    raise ConfigError("run.tensorboard needs tensorboardX; run: pip install tensorboardX")
            run_dir = Path(config.run.dir)
            stack.enter_context(claiming(run_dir, config.cluster, world))
        deadline = started + seconds(config.run.max_time) if config.run.max_time else math.inf
        stops = Stops(world, run_dir, deadline, seconds(config.run.time_margin))
        store = Store(run_dir, config.checkpoint, world)
        try:
            return _start_or_resume(raw_config, store, stops, callbacks)
        except Stopped as reason:
            log.info(f"stopped by {reason} while {world.activity}; run the same command to go on")
            world.on_root(lambda: mark(world.job_folder, "stopped"))
            step = world.on_root(lambda: newest_step(run_dir) or 0)
            return _result(world, run_dir, finished=False, step=step)


def _result(world: World, run_dir: Path, finished: bool, step: int, updates: Iterable[Any] = ()) -> Result:
    metrics = world.on_root(lambda: last_record(run_dir))
    return Result(run_dir, finished, step, metrics, list(updates))


def _start_or_resume(raw_config: RawConfig, store: Store, stops: Stops, callbacks: Sequence[Callback]) -> Result:
    world = stops.world
    run_dir = store.run_dir
    world.activity = "verifying the checkpoints"
    saved = store.newest()

    world.activity = "preparing the data"
    with world.alike():
        kind = resumed_kind(raw_config, saved)
        world.on_root(kind.require_outputs)
        job = kind.job(Inputs(run_dir, StoppableRanks(stops), job_folder=world.claimed_folder))
        job.inherit(saved)
        state, is_finished = resumed_state(job, saved) if saved else (State(), False)
    store.clear_after(state.step)
    if is_finished and not world.on_root(lambda: _owes_scores(state, run_dir)):
        log.info(f"{run_dir} is already finished at step {state.step}; nothing to train")
        world.on_root(lambda: mark(world.job_folder, "finished"))
        _finish(job, world)
        return _result(world, run_dir, finished=True, step=state.step)

    world.activity = "building the model"
    world.share_cores()
    allocation = allocation_of(world, job.config.cluster)
    strategy = _choose_strategy(job, allocation, world)
    with computing_threads(job.config.cluster.threads or world.threads):
        engine = strategy.start(world)
        fixed = FixedArrays(job.fixed_arrays(), world, allocation.nodes)
        job.started(fixed.arrays)
        _fill_arrays(job, engine, fixed, saved, world)
        with world.alike():
            options = job.trainer_options(engine, world)
        options = replace(options, callbacks=[*options.callbacks, *callbacks], fixed_pieces=fixed.pieces())
        nodes.keep_freed_memory()  # Only now, so that the large temporaries of the start are given back.
        stop_reason = Trainer(engine, options, job.config, store, state, stops, allocation.nodes).train()
        engine.close()
        fixed.close()

    if stop_reason:
        log.info(f"stopped by {stop_reason} and saved at step {state.step}; run the same command to go on")
    else:
        _finish(job, world)
        ending = f", ended by {state.ended_by}" if state.ended_by else ""
        log.info(f"finished at step {state.step}{ending}")
    return _result(world, run_dir, not stop_reason, state.step, engine.recent_updates)


def _choose_strategy(job: Job, allocation: Allocation, world: World) -> Strategy:
    """Refuses a job that cannot run on these ranks, and says in the log how any other will."""
    cluster = job.config.cluster
    with world.alike():
        strategy = job.strategy(allocation)
    if cluster.check_memory:
        hosts = world.allgather(world.host)
        with world.together():
            require_memory(strategy.forecast(), world, hosts, job.smaller_model())
    job.inputs.ranks.on_root(job.require_samples)

    log.info(f"running on {strategy.path}")
    for note in (strategy.why_slower, strategy.why_idle):
        if note:
            log.info(note)
    return strategy


def _fill_arrays(job: Job, engine: Engine, fixed: FixedArrays, saved: Checkpoint | None, world: World) -> None:
    """From the run's checkpoint, or else from `model.init_from`. Any others keep their first values."""
    ranks = "1 rank" if world.size == 1 else f"{world.size} ranks"
    pieces = [*engine.pieces(), *fixed.pieces()]
    if saved:
        log.info(f"resuming from {saved.folder} on {ranks}")
        world.activity = f"loading the checkpoint of step {saved.step}"
        load_pieces(saved, pieces, world)
        engine.restored(saved.step)
    else:
        log.info(f"starting {Path(job.config.run.dir)}: {job.total_steps:,} steps on {ranks}")
        job.warm_start(pieces)
        world.barrier()  # What it reads from is about to be dropped.
        engine.restored(0)
    world.on_root(job.inputs.drop_unused)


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
