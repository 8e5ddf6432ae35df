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
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.checkpoint.store import Store
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.session import session, start_limit
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.slurm.scheduler import seconds_left
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.watch import occupying
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import drop_cached
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_for
from mpi_ps.kinds.contract import Job
from mpi_ps.training.config import Config
from mpi_ps.training.report.metrics import last_record
from mpi_ps.training.trainer import Callback, State, Trainer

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
                kind = kind_for(Draft(source, overrides))
                config = kind.config
                if config.run.tensorboard and not find_spec("tensorboardX"):
                    raise ConfigError("run.tensorboard needs tensorboardX; run: pip install tensorboardX")
            run_dir = Path(config.run.dir)
            stack.enter_context(occupying(run_dir, config.cluster, world))
        world.activity = "preparing the data"
        with world.alike():
            job = kind.job(Inputs(run_dir, world.on_root))
        finished, step = _train(job, world, callbacks, started)
        metrics = world.on_root(lambda: last_record(run_dir))
        return Result(run_dir, finished, step, metrics, list(job.updates))


def _train(job: Job, world: World, callbacks: Sequence[Callback], started: float) -> tuple[bool, int]:
    config = job.config
    world.activity = "verifying the checkpoints"
    store = Store(Path(config.run.dir), config.checkpoint, world)
    saved = store.newest()
    state = State(**saved.state) if saved else State()
    if saved:
        with world.alike():
            _check_same(job, saved)
        if state.ended_by and _stop_rules(saved.config) != _stop_rules(config.model_dump(mode="json")):
            state.ended_by = None
        if state.step >= job.total_steps or state.ended_by:
            log.info(f"{config.run.dir} is already finished at step {state.step}; nothing to do")
            return True, state.step
    places = world.allgather((world.host, nodes.usable_cores()))
    with world.together():
        _check_fits(job, [rank for rank, (host, _) in enumerate(places) if host == world.host], world)
    store.clear_after(state.step)
    world.activity = "building the model"
    with threadpool_limits(config.cluster.threads or nodes.own_cores(world.rank, places)):
        engine = job.start(world)
        if saved:
            log.info(f"resuming from {saved.folder} on {world.size} rank{'s' * (world.size > 1)}")
            world.activity = f"loading the checkpoint of step {state.step}"
            with world.together():
                saved.fill(engine.pieces())
        else:
            log.info(
                f"starting {config.run.dir}: {job.total_steps:,} steps on {world.size} rank{'s' * (world.size > 1)}"
            )
            job.warm_start(engine.pieces())
        engine.restored(state.step)
        world.on_root(lambda: drop_cached(job.inputs.cache, job.inputs.used))
        course = job.course({"config": config.model_dump(mode="json"), "identity": job.identity, "facts": job.facts})
        course.callbacks = [*course.callbacks, *callbacks]
        deadline = _deadline(config, started) if world.is_root else math.inf
        stop_reason = Trainer(engine, course, config, store, state, world).train(deadline)
        engine.close()
    if not stop_reason:
        world.activity = "writing the outputs"
        world.on_root(job.finish)
    if stop_reason:
        log.info(f"stopped by {stop_reason} and saved at step {state.step}; run the same command to go on")
    else:
        log.info(f"finished at step {state.step}" + (f", ended by {state.ended_by}" if state.ended_by else ""))
    return not stop_reason, state.step


def _check_same(job: Job, saved: Checkpoint) -> None:
    changes = [
        f"{name} has changed"
        if name.startswith("the data")
        else f"{name} was {saved.identity[name]} and is now {value}"
        for name, value in job.identity.items()
        if saved.identity.get(name, value) != value
    ]
    if changes:
        raise ConfigError(
            f"cannot resume {job.config.run.dir}: {'; '.join(changes)}. Undo that, or choose a new run.dir "
            "(model.init_from starts it from this run)"
        )


def _stop_rules(config: dict[str, Any]) -> list[Any]:
    return [config["train"].get(key) for key in ("patience", "min_lr", "callbacks")]


def _check_fits(job: Job, local_ranks: list[int], world: World) -> None:
    forecast = job.forecast(world.size, job.config.cluster.ranks_per_node or len(local_ranks))
    needed, limit = sum(forecast.memory[rank] for rank in local_ranks), nodes.memory_limit()
    if job.config.cluster.check_memory and needed > limit:
        raise ConfigError(
            f"the job needs about {needed / 1e9:.2f} GB of memory on {world.host}, which allows {limit / 1e9:.2f} GB; "
            "use more nodes or a smaller model (mpi-ps plan shows the sizes), or set cluster.check_memory = false"
        )


def _deadline(config: Config, started: float) -> float:
    deadline = started + seconds(config.run.max_time) if config.run.max_time else math.inf
    if (left := seconds_left()) is not None:  # A margin must not swallow a short job.
        deadline = min(deadline, time.monotonic() + max(left / 2, left - seconds(config.run.time_margin)))
    return deadline
