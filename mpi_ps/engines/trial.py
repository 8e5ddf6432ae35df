"""How long one rank computes for a step, from a short trial of the real engine. It needs no MPI."""

import time
from collections.abc import Callable

import psutil

from mpi_ps.base.threads import computing_threads
from mpi_ps.cluster import nodes
from mpi_ps.cluster.mpi.lone import lone_world
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.contract import Engine

WARM_UP_SECONDS = 0.2  # The first steps touch new memory.
TRIAL_SECONDS = 0.5
TRIAL_RATE = 1e-4
CALL_SECONDS = 0.02  # A call of the engine should take at least so long.
MOST_MEMORY_SHARE = 0.5  # Of what is free. The trial may run on a login node.


def _seconds_per_step(engine: Engine, first_step: int, seconds: float) -> tuple[float, int]:
    """It also returns the step reached. It goes round again at the run's end."""
    step = first_step
    length = 1
    steps_taken = 0
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        steps = range(step, min(step + length, engine.total_steps))
        engine.run(steps, lambda _: TRIAL_RATE)
        steps_taken += len(steps)
        step = steps.stop % engine.total_steps
        if time.perf_counter() - started - elapsed < CALL_SECONDS:
            length *= 2
    return elapsed / steps_taken, step


def lone_step_seconds(start: Callable[[World], Engine], model_bytes: int, threads: int = 1) -> float | None:
    """None for a model that is too large to try on this machine."""
    free = min(psutil.virtual_memory().available, nodes.memory_limit(), nodes.address_space_left())
    if model_bytes > MOST_MEMORY_SHARE * free:
        return None
    with computing_threads(threads):
        engine = start(lone_world())
        engine.restored(0)
        nodes.keep_freed_memory()
        _, step = _seconds_per_step(engine, 0, WARM_UP_SECONDS)
        seconds, _ = _seconds_per_step(engine, step, TRIAL_SECONDS)
        engine.close()
    return seconds
