"""Finds, verifies and reads checkpoints, on any number of ranks or with no MPI at all."""

import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import file_checksum
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.format import FORMAT_VERSION, INDEX, INDEX_CHECKSUM, Box
from mpi_ps.errors import DataError, StorageError

log = logging.getLogger(__name__)

LAST_COMMITTED = "last-checkpoint"  # In the run folder: proof that there was progress, even if all of it is gone.


class Damaged(StorageError):
    """One checkpoint cannot be trusted; an older one may be."""


def checkpoint_folders(run_dir: Path) -> list[Path]:
    """Committed checkpoints, newest first."""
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
            problem = _mismatch(folder / INDEX, (folder / INDEX_CHECKSUM).read_bytes().decode("latin-1").rstrip("\n"))
            if problem:
                raise Damaged(f"{folder}: {problem}")
            with h5py.File(folder / INDEX, locking=False) as file:
                if file.attrs["format_version"] > FORMAT_VERSION:
                    raise DataError(f"{folder}: written by a newer mpi_ps; upgrade to read it")
                meta = {name: json.loads(value[()]) for name, value in file["meta"].items()}
        except FileNotFoundError:
            raise Damaged(f"{folder}: {INDEX} or {INDEX_CHECKSUM} is missing") from None
        self.config: dict[str, Any] = meta["config"]
        self.identity: dict[str, Any] = meta["identity"]
        self.facts: dict[str, Any] = meta["facts"]
        self.state: dict[str, Any] = meta["state"]
        self.step: int = self.state["step"]
        self.checksums: dict[str, str] = {shard["name"]: shard["checksum"] for shard in meta["manifest"]}
        self.arrays: dict[str, dict[str, Any]] = {}
        self.boxes: dict[str, list[Box]] = defaultdict(list)
        for shard in meta["manifest"]:
            self.arrays.update(shard["arrays"])
            for box in shard["boxes"]:
                self.boxes[box["name"]].append(Box(**box))

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.arrays[name]["shape"])

    def verify(self, part: int = 0, parts: int = 1) -> None:
        """Checks every `parts`-th shard. HDF5 would read a missing one as zeros."""
        for name, checksum in list(self.checksums.items())[part::parts]:
            if problem := _mismatch(self.folder / name, checksum):
                raise Damaged(f"{self.folder}: {problem}")

    def fill(self, pieces: Iterable[Piece]) -> None:
        bounds = {name: np.array([(box.start, box.stop) for box in boxes]).T for name, boxes in self.boxes.items()}
        with ExitStack() as stack:
            files: dict[str, h5py.File] = {}
            for piece in pieces:
                if not piece.data.size:
                    continue
                starts, stops = bounds[piece.name]
                for i in np.flatnonzero((starts < piece.rows.stop) & (stops > piece.rows.start)):
                    box = self.boxes[piece.name][i]
                    if rows := common_rows(piece.rows, box.rows):
                        if box.shard not in files:
                            files[box.shard] = stack.enter_context(h5py.File(self.folder / box.shard, locking=False))
                        _copy(files[box.shard][box.name], box, rows, piece)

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
