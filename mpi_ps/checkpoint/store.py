"""Saves a job's checkpoints, and finds the one to resume from.

A save has three stages, and training waits only for the first:

1. Each rank writes its pieces to a shard in a temporary folder.
2. Each rank seals its shard: it checks the shard, and forces it to the disk.
3. Rank 0 commits: it writes the index, renames the folder, and prunes older checkpoints.
"""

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
from mpi_ps.checkpoint.fixed import store_fixed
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
        self.run_dir = run_dir
        self.settings = settings
        self.world = world
        self.committed: int | None = None  # The step of the newest checkpoint.
        self.last_used: Path | None = None  # The checkpoint that was last saved or opened.

        # The save in progress.
        self.background = ThreadPoolExecutor(max_workers=1, thread_name_prefix="checkpoint")
        self.sealing: Future[list[ShardRecord]] | None = None
        self.committing: Future[None] | None = None
        self.header: dict[str, Any] = {}
        self.save_start = 0.0

        self.longest_save = 0.0  # Seconds from the start of a save to its commit.
        self.copy_seconds = 0.0  # How long the last save held up training.
        self.stalled = 0.0  # Seconds that training has waited for checkpoints.

    # Resuming.

    def open(self, folder: Path) -> Checkpoint:
        """Rank 0 reads the index, and the ranks share the work of verifying the shards."""
        checkpoint = self.world.on_root(lambda: Checkpoint(folder))
        with self.world.together():
            refresh(folder)
            checkpoint.verify(self.world.rank, self.world.size)
        self.last_used = folder
        return checkpoint

    def newest(self) -> Checkpoint | None:
        """The checkpoint to resume from, or None for a run that never saved one."""
        folders, recorded_step = self.world.on_root(self._look_for_checkpoints)
        if not folders and recorded_step is None:
            return None
        checkpoint = newest_good(self.run_dir, folders, self.open)
        if recorded_step and recorded_step.isdigit() and int(recorded_step) > step_of(folders[0]):
            log.warning(f"checkpoint step-{recorded_step} is missing; falling back to {checkpoint.folder.name}")
        self.committed = checkpoint.step
        return checkpoint

    def _look_for_checkpoints(self) -> tuple[list[Path], str | None]:
        """Rank 0 alone. Their folders, and the step that LAST_COMMITTED records."""
        folders = checkpoint_folders(self.run_dir)
        record = self.run_dir / LAST_COMMITTED
        if not record.exists():
            return folders, None
        return folders, record.read_text().strip()

    def clear_after(self, step: int) -> None:
        """Sets aside the damaged checkpoints after `step`, which this run is about to redo."""
        self.world.on_root(lambda: self._set_aside_after(step))

    def _set_aside_after(self, step: int) -> None:
        """Rank 0 alone."""
        job_folder = self.world.job_folder
        # Runs in format 2 and before may have unfinished checkpoints here.
        for folder in (self.run_dir / "checkpoints").glob("step-*.tmp"):
            job_folder.remove(folder)
        for folder in checkpoint_folders(self.run_dir):
            if step_of(folder) > step:
                aside = folder.with_name(f"damaged-{folder.name}")
                job_folder.remove(aside)
                job_folder.move(folder, aside)

    # Saving.

    @property
    def _saving_step(self) -> int:
        return self.header["state"]["step"]

    def _temporary_folder(self, step: int) -> Path:
        return self.world.job_folder.path / f"step-{step}.tmp"

    def save(self, pieces: list[Piece], header: dict[str, Any]) -> None:
        """Returns once the pieces are copied out. Later calls of `advance` complete the save."""
        self.advance(wait=True)
        self.save_start = time.perf_counter()
        self.header = header
        waited_before = self.world.waited
        folder = self._temporary_folder(self._saving_step)
        with self._abandoning_on_error():
            if self.world.is_root:
                self.begin(self._saving_step)
        changing = [piece for piece in pieces if not piece.fixed]
        fixed = [piece for piece in pieces if piece.fixed and not piece.copy]
        with self._abandoning_on_error():
            record = write_shard(folder / f"shard-{self.world.rank}.h5", changing)
        self.sealing = self.background.submit(self._seal, folder, record, fixed)
        self._count_stall(self.save_start, waited_before)
        self.copy_seconds = time.perf_counter() - self.save_start

    def _seal(self, folder: Path, record: ShardRecord, fixed: list[Piece]) -> list[ShardRecord]:
        """This rank alone. Training need not wait for the fixed pieces, since it leaves them as they are."""
        records = [seal_shard(folder, record)]
        if fixed:
            records.append(store_fixed(folder, fixed, self.last_used))
        return records

    def advance(self, wait: bool) -> None:
        """Moves a save on if all ranks have finished its stage. With `wait`, completes the save."""
        start = time.perf_counter()
        waited_before = self.world.waited
        if self.sealing and self._done_on_all_ranks(self.sealing, wait):
            with self._abandoning_on_error():
                own_records = self.sealing.result()
            records = [record for theirs in self.world.gather(own_records) for record in theirs]
            self.committing = self.background.submit(self._commit_if_root, records)
            self.sealing = None
        if self.committing and self._done_on_all_ranks(self.committing, wait):
            with self._abandoning_on_error():
                self.committing.result()
            self.committing = None
            self.committed = self._saving_step
            self.last_used = checkpoint_folder(self.run_dir, self.committed)
            self.longest_save = max(self.longest_save, time.perf_counter() - self.save_start)
        self._count_stall(start, waited_before)

    def _count_stall(self, start: float, waited_before: float) -> None:
        self.stalled += time.perf_counter() - start
        # The wait for other ranks' writes is part of the stall, and must not be counted twice.
        self.world.waited = waited_before

    def _done_on_all_ranks(self, stage: Future[Any], wait: bool) -> bool:
        if wait:
            self.world.until(stage.done)
            return True  # The collective that follows waits for the other ranks.
        first_busy_rank = self.world.first_where(not stage.done())
        return first_busy_rank is None

    @contextmanager
    def _abandoning_on_error(self) -> Iterator[None]:
        """Like `World.together`. An error also removes the unfinished checkpoint, and says so."""
        try:
            with self.world.together():
                yield
        except Error as error:
            # No rank may still be writing when the folder is removed.
            self.background.shutdown()
            self.world.barrier()
            # Rank 0 gives the folder up as it leaves, so a slower rank must not look for itself.
            if not self.world.on_root(self.world.owns_run_dir):
                cause = self.world.lost_run_dir_error()
                error.args = cause.args
                error.exit_code = cause.exit_code
                raise
            folder = self._temporary_folder(self._saving_step)
            if self.world.is_root:
                shutil.rmtree(folder, ignore_errors=True)
            kept = "none was saved before"
            if self.committed is not None:
                kept = f"step-{self.committed} is intact"
            error.args = (f"cannot save {folder.stem} ({kept}): {error}",)
            raise

    def _commit_if_root(self, records: list[ShardRecord]) -> None:
        if self.world.is_root:
            self.commit(records, self.header)

    def begin(self, step: int) -> Path:
        """Rank 0 alone. Makes the folder that the shards go into."""
        self.world.require_run_dir()
        folder = self._temporary_folder(step)
        folder.mkdir(exist_ok=True)
        return folder

    def commit(self, records: list[ShardRecord], header: dict[str, Any]) -> None:
        """Rank 0 alone, once every shard is sealed. Makes the checkpoint visible and durable."""
        job_folder = self.world.job_folder
        step = header["state"]["step"]
        temporary = self._temporary_folder(step)
        folder = checkpoint_folder(self.run_dir, step)
        write_index(temporary, records, header)
        # No crash may leave a checkpoint whose metrics are missing.
        for path in self.run_dir.glob("*.jsonl"):
            sync(path)
        was_missing = job_folder.make_folder(folder.parent)
        if was_missing:
            sync(self.run_dir)
        # Rename last: a reader must never see a partial checkpoint.
        temporary.rename(folder)
        sync(folder.parent)
        job_folder.write_text(self.run_dir / LAST_COMMITTED, f"{step}\n")
        self._prune()

    def _prune(self) -> None:
        """Rank 0 alone. Keeps the newest checkpoints, and any that they name as the best."""
        folders = checkpoint_folders(self.run_dir)
        newest = folders[: self.settings.keep]
        older = folders[self.settings.keep :]
        best_steps = set()
        for folder in newest:
            with suppress(Damaged):
                best_steps.add(Checkpoint(folder).state["best_step"])
        for folder in older:
            if step_of(folder) not in best_steps:
                self.world.job_folder.remove(folder)
