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
from mpi_ps.base.draft import Draft
from mpi_ps.base.settings import Settings, seconds
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.checkpoint.shard import Box, ShardRecord
from mpi_ps.checkpoint.store import CheckpointSettings, Store
from mpi_ps.cluster.mpi.session import session
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import Pause, World
from mpi_ps.cluster.settings import ClusterSettings
from mpi_ps.cluster.supervision import signals
from mpi_ps.cluster.supervision.stops import STOP, Stops
from mpi_ps.cluster.supervision.watch import occupying, watching
from mpi_ps.engines.ps.service import threads_allowed
from mpi_ps.engines.ps.tables.client import Client, Connection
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
        self.store, self.stops, self.connection, self.team, self.step = store, stops, connection, team, step
        self.saved_at = self.called_at = time.monotonic()
        self.longest_save = 0.0

    def __call__(self, state: dict[str, Any]) -> None:
        now, every = time.monotonic(), self.store.settings.every
        reason = self.stops.reason(now - self.called_at + 1.5 * self.longest_save)
        self.step += 1
        reason = self._first_reason(reason)
        due = self.step % every == 0 if isinstance(every, int) else now - self.saved_at >= seconds(every)
        if self.team.index == 0 and (due or reason):
            self._save(state)
            self.saved_at, self.longest_save = now, max(self.longest_save, time.monotonic() - now)
        self.team.barrier()
        self.called_at = time.monotonic()
        if reason:
            log.info(f"stopped by {reason} and saved at step {self.step}; run the same command to go on")
            raise _Leave

    def _first_reason(self, own: str | None) -> str | None:
        """That of the lowest worker. This is also the barrier after which no push is under way."""
        stopping = np.array([bool(own)], np.int64)
        self.team.add_up(stopping)
        if not stopping[0]:
            return None
        reasons = self.team.gather(np.frombuffer((own or "").encode(), np.uint8))
        return next(reason.tobytes().decode() for reason in reasons if len(reason))

    def _save(self, state: dict[str, Any]) -> None:
        try:
            if len(json.dumps(state)) > MAX_STATE_BYTES:
                raise ValueError(f"it is over {MAX_STATE_BYTES:,} bytes")
        except (TypeError, ValueError, RecursionError) as error:
            raise ConfigError(
                f"the state cannot be saved ({error}); give what JSON can hold, and keep arrays in tables"
            ) from None
        answers = self.connection.ask_all("save", folder=str(self.store.begin(self.step)))
        records = [answer.fields["record"] for answer in answers]
        shards = [ShardRecord(**record | {"boxes": [Box(**box) for box in record["boxes"]]}) for record in records]
        facts = {"tables": answers[0].fields["tables"], "state": state}
        header = {"config": {}, "identity": IDENTITY, "facts": facts, "state": {"step": self.step, "best_step": None}}
        self.store.commit(shards, header)


@contextmanager
def _supervised(world: World, run_dir: Path | None, settings: ClusterSettings) -> Iterator[None]:
    if run_dir:
        with signals.noted(), occupying(run_dir, settings, world):
            yield
        return
    with watching(settings, world):
        yield


def _keep_in_touch(server: TableServer) -> None:
    """On a rank that only serves. A signal to it reaches the workers through the run folder."""
    world = server.world
    world.activity = f"serving, after {server.handled} requests"
    if signals.received and world.job:
        with suppress(OSError):  # The folder is lost, and the watch ends the job.
            world.job.write_text(world.job.run_dir / STOP, "")
        signals.received.clear()


def _resume(store: Store) -> Checkpoint | None:
    saved = store.newest()
    if saved and saved.identity != IDENTITY:
        with store.world.alike():
            raise ConfigError(f"{store.run_dir} holds a run of mpi-ps train; choose another run_dir")
    store.clear_after(saved.step if saved else 0)
    if saved:
        log.info(f"resuming from {saved.folder}")
    return saved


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
    folder, results, stopped = Path(run_dir) if run_dir else None, list[T](), False
    limits = {"timeout": timeout, "busy_timeout": busy_timeout or ("2h" if folder else "9999d")}
    log_to_console()
    with session() as world:
        with world.alike():
            options = Draft({"cluster": limits, "checkpoint": {"every": every, "keep": keep}}).check(_Options)
            if not 0 <= servers < world.size:
                raise ConfigError(f"servers = {servers} leaves no worker among {world.size} ranks; start more ranks")
        workers = range(world.size - servers)
        hosts = range(len(workers), world.size) if servers else workers
        team, connection = Team(world, list(workers) if world.rank in workers else []), Connection(world, hosts)
        server = TableServer(world, hosts, len(workers), functions or {}) if world.rank in hosts else None

        def as_worker() -> None:
            nonlocal stopped
            try:
                results.append(work(Client(connection, team, saved.facts["state"] if saved else {}, save)))
            except _Leave:
                stopped = True
            connection.close()

        with _supervised(world, folder, options.cluster):
            saved, save = None, cast(Callable[[dict[str, Any]], None], _nowhere_to_save)
            if folder:
                saved = _resume(store := Store(folder, options.checkpoint, world))
                save = _Saver(store, Stops(world, folder), connection, team, saved.step if saved else 0)
                with world.together():
                    if saved and server:
                        server.restore(saved)
            world.activity = "running the client's work"
            if not server:
                as_worker()
            elif servers:
                server.serve(Pause(), partial(_keep_in_touch, server))
            elif threads_allowed():
                server.serve_during(as_worker)
            else:
                team.meanwhile = connection.meanwhile = server.poll
                as_worker()
                server.serve(Pause())
            stopped = world.first_where(stopped) is not None
            if folder:
                world.on_root(lambda: mark(world.job_folder, "stopped" if stopped else "finished"))
        team.close()
    if stopped:
        raise SystemExit(EXIT_RESUMABLE)
    return results[0] if results else None


def _nowhere_to_save(state: dict[str, Any]) -> None:
    raise ConfigError("Client.checkpoint needs a folder; pass run_dir to mpi_ps.serve")
