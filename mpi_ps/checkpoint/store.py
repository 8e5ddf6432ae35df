"""A run's checkpoints as a job sees them: saved behind training, committed by a rename, then pruned."""

import logging
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import Field

from mpi_ps.base.files import refresh, sync
from mpi_ps.base.pieces import Piece
from mpi_ps.base.settings import Count, Settings, StepsOrDuration
from mpi_ps.checkpoint.index import write_index
from mpi_ps.checkpoint.reader import (
    LAST_COMMITTED,
    Checkpoint,
    Damaged,
    checkpoint_folder,
    checkpoint_folders,
    newest_good,
    step_of,
)
from mpi_ps.checkpoint.shard import ShardRecord, seal_shard, write_shard
from mpi_ps.cluster.mpi.world import World
from mpi_ps.errors import Error

log = logging.getLogger(__name__)


class CheckpointSettings(Settings):
    every: StepsOrDuration = "10m"
    """Steps, or a time such as `"10m"`, between checkpoints. One is also saved at the end and at a stop."""
    keep: Count = Field(default=2, ge=2)
    """How many to keep, besides the best by validation. At least 2, so that a damaged one has a fallback."""


class Store:
    """Methods are collective unless they say otherwise."""

    def __init__(self, run_dir: Path, settings: CheckpointSettings, world: World) -> None:
        self.run_dir, self.settings, self.world = run_dir, settings, world
        self.background = ThreadPoolExecutor(1, "checkpoint")
        self.sealing: Future[ShardRecord] | None = None
        self.committing: Future[None] | None = None
        self.header: dict[str, Any] = {}
        self.committed: int | None = None
        self.started = self.longest_save = 0.0  # From the start of a save to its commit.
        self.copy_seconds = 0.0  # How long the last save held up training.
        self.stalled = 0.0  # Seconds that training has waited for checkpoints.

    def open(self, folder: Path) -> Checkpoint:
        checkpoint = self.world.on_root(lambda: Checkpoint(folder))
        with self.world.together():
            refresh(folder)
            checkpoint.verify(self.world.rank, self.world.size)
        return checkpoint

    def newest(self) -> Checkpoint | None:
        """The checkpoint to resume from, or None for a run that never saved one."""
        marker = self.run_dir / LAST_COMMITTED
        folders, recorded = self.world.on_root(
            lambda: (checkpoint_folders(self.run_dir), marker.read_text().strip() if marker.exists() else None)
        )
        if not folders and recorded is None:
            return None
        checkpoint = newest_good(self.run_dir, folders, self.open)
        if recorded and recorded.isdigit() and int(recorded) > step_of(folders[0]):
            log.warning(f"checkpoint step-{recorded} is missing; falling back to {checkpoint.folder.name}")
        self.committed = checkpoint.step
        return checkpoint

    def clear_after(self, step: int) -> None:
        """Sets aside damaged checkpoints that this run is about to redo."""

        def clear() -> None:
            job = self.world.job_folder
            for folder in (self.run_dir / "checkpoints").glob("step-*.tmp"):  # Format 2 and before left them there.
                job.remove(folder)
            for folder in checkpoint_folders(self.run_dir):
                if step_of(folder) > step:
                    aside = folder.with_name(f"damaged-{folder.name}")
                    job.remove(aside)
                    job.move(folder, aside)

        self.world.on_root(clear)

    @property
    def _temporary(self) -> Path:
        return self._unfinished(self.header["state"]["step"])

    def _unfinished(self, step: int) -> Path:
        return self.world.job_folder.path / f"step-{step}.tmp"

    def save(self, pieces: list[Piece], header: dict[str, Any]) -> None:
        """Returns once the pieces are copied out; `advance` completes the checkpoint."""
        self.advance(wait=True)
        self.started, self.header = time.perf_counter(), header
        waited = self.world.waited
        with self._guarded():
            if self.world.is_root:
                self.begin(header["state"]["step"])
        with self._guarded():
            record = write_shard(self._temporary / f"shard-{self.world.rank}.h5", pieces)
        self.sealing = self.background.submit(seal_shard, self._temporary, record)
        self._count_stall(self.started, waited)
        self.copy_seconds = time.perf_counter() - self.started

    def advance(self, wait: bool) -> None:
        """Commits the checkpoint in progress if every shard is on disk; with `wait`, sees it through."""
        start, waited = time.perf_counter(), self.world.waited
        if self.sealing and self._finished(self.sealing, wait):
            with self._guarded():
                record = self.sealing.result()
            records = self.world.gather(record)
            self.sealing, self.committing = None, self.background.submit(self._commit, records)
        if self.committing and self._finished(self.committing, wait):
            with self._guarded():
                self.committing.result()
            self.committing, self.committed = None, self.header["state"]["step"]
            self.longest_save = max(self.longest_save, time.perf_counter() - self.started)
        self._count_stall(start, waited)

    def _count_stall(self, start: float, waited: float) -> None:
        self.stalled += time.perf_counter() - start
        self.world.waited = waited  # All of it counts as I/O, also the wait for other ranks' writes.

    def _finished(self, future: Future[Any], wait: bool) -> bool:
        if wait:
            self.world.until(future.done)
        return wait or self.world.first_where(not future.done()) is None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self.world.together():
                yield
        except Error as error:
            self.background.shutdown()
            self.world.barrier()
            if not self.world.owns_run_dir():
                cause = self.world.dispossessed()
                error.args, error.exit_code = cause.args, cause.exit_code
                raise
            if self.world.is_root:
                shutil.rmtree(self._temporary, ignore_errors=True)
            kept = "none was saved before" if self.committed is None else f"step-{self.committed} is intact"
            error.args = (f"cannot save {self._temporary.stem} ({kept}): {error}",)
            raise

    def _commit(self, records: list[ShardRecord]) -> None:
        if self.world.is_root:
            self.commit(records, self.header)

    def begin(self, step: int) -> Path:
        """Rank 0 alone. Makes the folder that the shards go into."""
        self.world.require_run_dir()
        folder = self._unfinished(step)
        folder.mkdir(exist_ok=True)
        return folder

    def commit(self, records: list[ShardRecord], header: dict[str, Any]) -> None:
        """Rank 0 alone, once every shard is sealed."""
        job = self.world.job_folder
        step = header["state"]["step"]
        folder = checkpoint_folder(self.run_dir, step)
        write_index(self._unfinished(step), records, header)
        for path in self.run_dir.glob("*.jsonl"):  # No crash may leave a checkpoint whose metrics are missing.
            sync(path)
        if job.make_folder(folder.parent):
            sync(self.run_dir)
        # Rename last: a reader must never see a partial checkpoint.
        self._unfinished(step).rename(folder)
        sync(folder.parent)
        job.write_text(self.run_dir / LAST_COMMITTED, f"{step}\n")
        self._prune()

    def _prune(self) -> None:
        folders = checkpoint_folders(self.run_dir)
        best_steps = set()
        for folder in folders[: self.settings.keep]:
            with suppress(Damaged):
                best_steps.add(Checkpoint(folder).state["best_step"])
        for folder in folders[self.settings.keep :]:
            if step_of(folder) not in best_steps:
                self.world.job_folder.remove(folder)
