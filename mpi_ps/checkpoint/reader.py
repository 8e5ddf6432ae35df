"""Finds, verifies and reads checkpoints, on any number of ranks or with no MPI at all."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import file_checksum, refresh
from mpi_ps.base.pieces import ZEROS, Piece, places_in
from mpi_ps.checkpoint.index import INDEX, INDEX_CHECKSUM, read_index
from mpi_ps.checkpoint.shard import Box
from mpi_ps.errors import DataError, StorageError

log = logging.getLogger(__name__)

LAST_COMMITTED = "last-checkpoint"  # In the run folder: proof that there was progress, even if all of it is gone.


class Damaged(StorageError):
    """One checkpoint cannot be trusted; an older one may be."""


def checkpoint_folders(run_dir: Path) -> list[Path]:
    """Committed checkpoints, newest first."""
    refresh(run_dir / "checkpoints")
    folders = [path for path in (run_dir / "checkpoints").glob("step-*") if re.fullmatch(r"step-\d+", path.name)]
    return sorted(folders, key=step_of, reverse=True)


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def checkpoint_folder(run_dir: Path, step: int) -> Path:
    return run_dir / "checkpoints" / f"step-{step}"


def _mismatch(path: Path, checksum: str) -> str | None:
    try:
        return None if file_checksum(path) == checksum else f"{path.name} does not match its checksum"
    except FileNotFoundError:
        return f"{path.name} is missing"


def common_rows(a: range, b: range) -> range:
    step = math.lcm(a.step, b.step)
    skip = max(0, -((a.start - b.start) // a.step))
    first = next((row for row in a[skip : skip + step // a.step] if row in b), None)
    return range(0) if first is None else range(first, min(a.stop, b.stop), step)


def _positions(rows: range, within: range, offset: int = 0) -> slice:
    return slice(offset + within.index(rows[0]), offset + within.index(rows[-1]) + 1, rows.step // within.step)


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.seal = (folder / INDEX_CHECKSUM).read_bytes()
            problem = _mismatch(folder / INDEX, self.seal.decode("latin-1").rstrip("\n"))
            if problem:
                raise Damaged(f"{folder}: {problem}")
            meta, shards = read_index(folder)
        except FileNotFoundError:
            raise Damaged(f"{folder}: {INDEX} or {INDEX_CHECKSUM} is missing") from None
        self.config: dict[str, Any] = meta["config"]
        self.identity: dict[str, Any] = meta["identity"]
        self.facts: dict[str, Any] = meta["facts"]
        self.state: dict[str, Any] = meta["state"]
        self.step: int = self.state["step"]
        self.checksums = {shard.name: shard.checksum for shard in shards}
        self.arrays: dict[str, dict[str, Any]] = {}
        self.boxes: dict[str, list[Box]] = defaultdict(list)
        self.layouts: dict[tuple[str, str], tuple[int, tuple[int, ...]]] = {}
        for shard in shards:
            self.arrays.update(shard.arrays)
            for box in shard.boxes:
                self.boxes[box.name].append(box)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.arrays[name]["shape"])

    def verify(self, part: int = 0, parts: int = 1) -> None:
        """Checks every `parts`-th shard."""
        for name, checksum in list(self.checksums.items())[part::parts]:
            if problem := _mismatch(self.folder / name, checksum):
                raise Damaged(f"{self.folder}: {problem}")

    def fill(self, pieces: Iterable[Piece]) -> None:
        """One shard is open at a time."""
        bounds = cache(lambda name: np.array([(box.start, box.stop) for box in self.boxes[name]]).T)
        by_shard = defaultdict(list)
        for piece in pieces:
            name = piece.name if piece.name in self.arrays or piece.otherwise is None else piece.otherwise
            if name == ZEROS:
                piece.data[...] = 0
            elif piece.data.size:
                starts, stops = bounds(name)
                for i in np.flatnonzero((starts < piece.rows.stop) & (stops > piece.rows.start)):
                    if rows := common_rows(piece.rows, (box := self.boxes[name][i]).rows):
                        by_shard[box.shard].append((box, rows, piece))
        for shard, copies in by_shard.items():
            with h5py.File(self.folder / shard, locking=False) as file:
                for box, rows, piece in copies:
                    _copy(file[box.name], box, rows, piece)
        self._require_same()

    def _require_same(self) -> None:
        if (self.folder / INDEX_CHECKSUM).read_bytes() != self.seal:
            raise Damaged(f"{self.folder}: another job replaced it while it was read; try again")

    def _stored(self, shard: str, name: str) -> tuple[int, tuple[int, ...]]:
        """Where a shard's part of an array starts in the file, and its shape."""
        if (shard, name) not in self.layouts:
            with h5py.File(self.folder / shard, locking=False) as file:
                self.layouts[shard, name] = file[name].id.get_offset(), file[name].shape
        return self.layouts[shard, name]

    def take(self, name: str, rows: Array) -> Array:
        """Any rows. Only the pages that hold them are read, and only a few are mapped at a time."""
        data, order = np.empty((len(rows), *self.shape(name)[1:]), self.arrays[name]["dtype"]), np.argsort(rows)
        boxes, rows, by_shard = self.boxes[name], rows[order], defaultdict(list)
        for box, (low, high) in zip(
            boxes, np.searchsorted(rows, [(box.start, box.stop) for box in boxes]), strict=True
        ):
            if low < high:
                found, places = places_in(box.rows, rows[low:high])
                by_shard[box.shard, box.first_column].append((order[low + found], box.offset + places))
        for (shard, first), parts in by_shard.items():
            (offset, shape), (found, places) = self._stored(shard, name), map(np.concatenate, zip(*parts, strict=True))
            row_bytes, columns = (
                math.prod(shape[1:]) * data.itemsize,
                [slice(first, first + size) for size in shape[1:2]],
            )
            for part in chunks(shape[0], row_bytes // 4):
                if len(own := np.flatnonzero((places >= part.start) & (places < part.stop))):
                    size = part.stop - part.start, *shape[1:]
                    window = np.memmap(self.folder / shard, data.dtype, "r", offset + part.start * row_bytes, size)
                    data[:, *columns][found[own]] = window[places[own] - part.start]
        self._require_same()
        return data

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        shape = self.shape(name)
        wanted = range(shape[0])[rows]
        data = np.empty((len(wanted), *shape[1:]), self.arrays[name]["dtype"])
        self.fill([Piece(name, shape, wanted, data)])
        return data


def _copy(dataset: h5py.Dataset, box: Box, rows: range, piece: Piece) -> None:
    stored: tuple[slice, ...] = ()
    held: tuple[slice, ...] = ()
    if dataset.ndim > 1:
        first = max(box.first_column, piece.first_column)
        last = min(box.first_column + dataset.shape[1], piece.first_column + piece.data.shape[1])
        if first >= last:
            return
        stored = (slice(first - box.first_column, last - box.first_column),)
        held = (slice(first - piece.first_column, last - piece.first_column),)
    for part in chunks(len(rows), piece.data[:1].nbytes):
        values = dataset[_positions(rows[part], box.rows, box.offset), *stored]
        piece.data[_positions(rows[part], piece.rows), *held] = values


def open_verified(folder: Path) -> Checkpoint:
    checkpoint = Checkpoint(folder)
    checkpoint.verify()
    return checkpoint


def newest_good(run_dir: Path, folders: list[Path], opener: Callable[[Path], Checkpoint] = open_verified) -> Checkpoint:
    """The first of the folders that verifies. Passing over one is reported, and finding none is an error."""
    problems = []
    for folder in folders:
        try:
            checkpoint = opener(folder)
        except Damaged as error:
            problems.append(str(error))
            continue
        for problem in problems:
            log.warning(f"damaged checkpoint {problem}; falling back to {folder.name}")
        return checkpoint
    cause = "; ".join(problems) or "its checkpoints are gone"
    failure = Damaged(f"{run_dir}: no good checkpoint ({cause}); restore one, or choose a new run.dir to start again")
    failure.agreed = True
    raise failure


def open_run(run_dir: Path, best: bool = True) -> Checkpoint:
    """A run's best model by validation or else its newest, or the checkpoint whose folder this is."""
    if (run_dir / INDEX).exists():
        return open_verified(run_dir)
    while True:
        folders = checkpoint_folders(run_dir)
        if not folders and not (run_dir / LAST_COMMITTED).exists():
            raise DataError(f"{run_dir}: no checkpoint here; give the run.dir of a job that has saved one")
        try:
            checkpoint = newest_good(run_dir, folders)
            best_step = checkpoint.state["best_step"]
            if best and best_step not in (None, checkpoint.step):
                return newest_good(run_dir, [checkpoint_folder(run_dir, best_step), checkpoint.folder])
            return checkpoint
        except (Damaged, OSError):
            if checkpoint_folders(run_dir) == folders:  # Otherwise a running job pruned them while they were read.
                raise
