"""Runs the user's own algorithm on the servers' tables, with the checkpoints, stops and watch that a job has."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from mpi_ps.base.console import log_to_console
from mpi_ps.base.raw_config import RawConfig
from mpi_ps.base.settings import Settings, seconds
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.checkpoint.shard import Box, ShardRecord
from mpi_ps.checkpoint.store import CheckpointSettings, Store
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import Pause, World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import SAVE_MARGIN, STOP, Stops
from mpi_ps.cluster.supervision.watch import claiming, watching
from mpi_ps.engines.ps.service import threads_allowed
from mpi_ps.engines.ps.tables.client import Client
from mpi_ps.engines.ps.tables.connection import Connection
from mpi_ps.engines.ps.tables.server import Function, TableServer
from mpi_ps.errors import EXIT_RESUMABLE, ConfigError
from mpi_ps.training.report.status import mark

log = logging.getLogger(__name__)

T = TypeVar("T")

IDENTITY = {"model.kind": "the tables of mpi_ps.serve"}
MAX_STATE_BYTES = 1 << 20


class _Options(Settings):
    cluster: ClusterSettings
    checkpoint: CheckpointSettings


class _Leave(BaseException):
    """Ends the user's work after the checkpoint of a stop. No `except Exception` of theirs holds it up."""


class _Saver:
    """What `Client.checkpoint` does. A step is one call of it."""

    def __init__(self, store: Store, stops: Stops, connection: Connection, team: Team, step: int) -> None:
        self.store = store
        self.stops = stops
        self.connection = connection
        self.team = team
        self.step = step
        self.saved_at = time.monotonic()
        self.called_at = self.saved_at
        self.longest_save = 0.0

    def __call__(self, state: dict[str, Any]) -> None:
        now = time.monotonic()
        seconds_to_go_on = now - self.called_at + SAVE_MARGIN * self.longest_save
        reason = self._first_reason(self.stops.reason(seconds_to_go_on))
        self.step += 1
        if self.team.index == 0 and (reason or self._is_due(now)):
            self._save(state)
            self.saved_at = now
            self.longest_save = max(self.longest_save, time.monotonic() - now)
        self.team.barrier()
        self.called_at = time.monotonic()
        if reason:
            log.info(f"stopped by {reason} and saved at step {self.step}; run the same command to go on")
            raise _Leave

    def _is_due(self, now: float) -> bool:
        every = self.store.settings.every
        if isinstance(every, int):
            return self.step % every == 0
        return now - self.saved_at >= seconds(every)

    def _first_reason(self, reason: str | None) -> str | None:
        """That of the lowest worker. This is also the barrier after which no push is under way."""
        stopping_workers = np.array([bool(reason)], np.int64)
        self.team.add_up(stopping_workers)
        if not stopping_workers[0]:
            return None
        encoded = np.frombuffer((reason or "").encode(), np.uint8)
        return next(theirs.tobytes().decode() for theirs in self.team.gather(encoded) if len(theirs))

    def _save(self, state: dict[str, Any]) -> None:
        try:
            if len(json.dumps(state)) > MAX_STATE_BYTES:
                raise ValueError(f"it is over {MAX_STATE_BYTES:,} bytes")
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(
                f"the state cannot be saved ({error}); give what JSON can hold, and keep arrays in tables"
            ) from None
        answers = self.connection.ask_all("save", folder=str(self.store.begin(self.step)))
        shards = []
        for answer in answers:
            record = answer.fields["record"]
            boxes = [Box(**box) for box in record["boxes"]]
            shards.append(ShardRecord(**record | {"boxes": boxes}))
        facts = {"tables": answers[0].fields["tables"], "state": state}
        header = {"config": {}, "identity": IDENTITY, "facts": facts, "state": {"step": self.step, "best_step": None}}
        self.store.commit(shards, header)


@contextmanager
def _supervised(world: World, run_dir: Path | None, settings: ClusterSettings) -> Iterator[None]:
    if run_dir:
        with signals.noted(), claiming(run_dir, settings, world):
            yield
        return
    with watching(settings, world):
        yield


def _keep_in_touch(server: TableServer) -> None:
    """On a rank that only serves. A signal to it reaches the workers through the run folder."""
    world = server.world
    world.activity = f"serving, after {server.handled} requests"
    if signals.received and world.claimed_folder:
        with suppress(OSError):  # The folder is lost, and the watch ends the job.
            world.claimed_folder.write_text(world.claimed_folder.run_dir / STOP, "")
        signals.received.clear()


def _newest_checkpoint(store: Store) -> Checkpoint | None:
    saved = store.newest()
    if saved and saved.identity != IDENTITY:
        with store.world.alike():
            raise ConfigError(
                f"{store.run_dir} holds a run of mpi-ps train, or of a PyTorch script; choose another run_dir"
            )
    store.clear_after(saved.step if saved else 0)
    if saved:
        log.info(f"resuming from {saved.folder}")
    return saved


class _Rank:
    """This rank's roles: worker, server, or both."""

    def __init__(self, world: World, dedicated: int, functions: Mapping[str, Function]) -> None:
        """The last `dedicated` ranks only serve. With none, every rank does both."""
        workers = range(world.size - dedicated)
        servers = range(len(workers), world.size) if dedicated else workers
        self.world = world
        self.is_worker = world.rank in workers
        self.team = Team(world, list(workers) if self.is_worker else [])
        self.connection = Connection(world, servers)
        self.server = TableServer(world, servers, len(workers), functions) if world.rank in servers else None
        self.saved_state: dict[str, Any] = {}
        self.save: Callable[[dict[str, Any]], None] = _nowhere_to_save
        self.result: Any = None
        self.stopped = False

    def resume(self, store: Store) -> None:
        """Collective. Takes the tables and the user's state from the newest checkpoint, if there is one."""
        saved = _newest_checkpoint(store)
        step = saved.step if saved else 0
        self.save = _Saver(store, Stops(self.world, store.run_dir), self.connection, self.team, step)
        if saved:
            self.saved_state = saved.facts["state"]
            with self.world.together():
                if self.server:
                    self.server.restore(saved)

    def run(self, work: Callable[[Client], Any]) -> None:
        self.world.activity = "running the client's work"
        server = self.server
        if not server:
            self._work(work)
        elif not self.is_worker:
            server.serve(self.world.pause(), partial(_keep_in_touch, server))
        else:
            self._work_and_serve(work, server)

    def _work_and_serve(self, work: Callable[[Client], Any], server: TableServer) -> None:
        """The server answers whenever its worker waits and, if MPI allows that, from a thread."""
        self.team.meanwhile = server.poll_for_worker
        self.connection.meanwhile = server.poll_for_worker
        if threads_allowed():
            server.serve_during(partial(self._work, work))
        else:
            self._work(work)
            server.serve(Pause())

    def _work(self, work: Callable[[Client], Any]) -> None:
        try:
            self.result = work(Client(self.connection, self.team, self.saved_state, self.save))
        except _Leave:
            self.stopped = True
        self.connection.close()


def serve(
    work: Callable[[Client], T],
    servers: int = 0,
    functions: Mapping[str, Function] | None = None,
    *,
    run_dir: str | os.PathLike[str] | None = None,
    every: int | str = 1,
    keep: int = 2,
    timeout: str = "5m",
    busy_timeout: str | None = None,
) -> T | None:
    """Call it on every rank. Workers run `work` and get its result; the last `servers` ranks only serve, and get None.

    With no dedicated servers, every rank serves too. `functions` are for `Table.call`. With `run_dir`, it resumes from
    there, `Client.checkpoint` saves every so many calls or so much time, and a stop ends the program with exit code 75.
    """
    folder = Path(run_dir) if run_dir else None
    # Without checkpoints there are no steps, and all the work is one activity.
    limits = {"timeout": timeout, "busy_timeout": busy_timeout or ("2h" if folder else "9999d")}
    raw_options = {"cluster": limits, "checkpoint": {"every": every, "keep": keep}}
    log_to_console()
    with session() as world:
        with world.alike():
            options = RawConfig(raw_options).check(_Options)
            if not 0 <= servers < world.size:
                raise ConfigError(f"servers = {servers} leaves no worker among {world.size} ranks; start more ranks")
        world.share_cores()
        rank = _Rank(world, servers, functions or {})
        with _supervised(world, folder, options.cluster):
            if folder:
                rank.resume(Store(folder, options.checkpoint, world))
            rank.run(work)
            stopped = world.first_where(rank.stopped) is not None
            if folder:
                world.on_root(lambda: mark(world.job_folder, "stopped" if stopped else "finished"))
        rank.team.close()
    if stopped:
        raise SystemExit(EXIT_RESUMABLE)
    return cast(T | None, rank.result)


def _nowhere_to_save(state: dict[str, Any]) -> None:
    raise ConfigError("Client.checkpoint needs a folder; pass run_dir to mpi_ps.serve")
