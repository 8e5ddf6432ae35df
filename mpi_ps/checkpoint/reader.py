"""Finds, verifies and reads checkpoints, on any number of ranks or with no MPI at all."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import file_checksum, refresh
from mpi_ps.base.pieces import ZEROS, Piece, common_rows, places_in, positions_in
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


@dataclass(frozen=True)
class Overlap:
    """The rows and columns that a stored box has in common with a piece."""

    box: Box
    piece: int  # Its place in the list of pieces.
    rows: range
    columns: range

    def columns_in(self, first_column: int, shape: Sequence[int]) -> tuple[slice, ...]:
        """An index for the columns, in an array of this shape that starts at `first_column`."""
        if len(shape) < 2:
            return ()
        return (slice(self.columns.start - first_column, self.columns.stop - first_column),)

    def place(self, pieces: Sequence[Piece], rows: range, values: Array) -> None:
        """Puts some of the rows into the piece."""
        piece = pieces[self.piece]
        piece.data[positions_in(piece.rows, rows), *self.columns_in(piece.first_column, piece.data.shape)] = values


def _columns(first: int, shape: Sequence[int]) -> range:
    return range(first, first + shape[1]) if len(shape) > 1 else range(1)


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
        self.layouts: dict[tuple[str, str], tuple[int, tuple[int, ...]]] = {}  # By shard and array: offset, shape.
        for shard in shards:
            self.arrays.update(shard.arrays)
            for name, array in shard.arrays.items():
                self.layouts[shard.name, name] = array["at"], tuple(array["stored"])
            for box in shard.boxes:
                self.boxes[box.name].append(box)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.arrays[name]["shape"])

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self.arrays[name]["dtype"])

    def verify(self, part: int = 0, parts: int = 1) -> None:
        """Checks every `parts`-th shard."""
        for name, checksum in list(self.checksums.items())[part::parts]:
            if problem := _mismatch(self.folder / name, checksum):
                raise Damaged(f"{self.folder}: {problem}")

    def _source(self, piece: Piece) -> str:
        return piece.name if piece.name in self.arrays or piece.otherwise is None else piece.otherwise

    def clear_missing(self, pieces: Iterable[Piece]) -> None:
        """Zeroes the pieces that start so where a checkpoint lacks their array."""
        for piece in pieces:
            if self._source(piece) == ZEROS:
                piece.data[...] = 0

    def overlaps(self, pieces: Sequence[Piece]) -> dict[str, list[Overlap]]:
        """What the pieces need, by shard."""
        bounds = cache(lambda name: np.array([(box.start, box.stop) for box in self.boxes[name]]).T)
        by_shard: dict[str, list[Overlap]] = {}
        for number, piece in enumerate(pieces):
            name = self._source(piece)
            if name == ZEROS or not piece.data.size:
                continue
            starts, stops = bounds(name)
            held_columns = _columns(piece.first_column, piece.data.shape)
            for i in np.flatnonzero((starts < piece.rows.stop) & (stops > piece.rows.start)):
                box = self.boxes[name][i]
                _, stored_shape = self.layouts[box.shard, name]
                rows = common_rows(piece.rows, box.rows)
                columns = common_rows(held_columns, _columns(box.first_column, stored_shape))
                if rows and columns:
                    by_shard.setdefault(box.shard, []).append(Overlap(box, number, rows, columns))
        return by_shard

    def fill(self, pieces: Iterable[Piece]) -> None:
        """In this process alone. One shard is open at a time."""
        pieces = list(pieces)
        self.clear_missing(pieces)
        for shard, overlaps in self.overlaps(pieces).items():
            with h5py.File(self.folder / shard, locking=False) as file:
                for overlap in overlaps:
                    _copy(file[overlap.box.name], overlap, pieces)
        self.require_same()

    def require_same(self) -> None:
        if (self.folder / INDEX_CHECKSUM).read_bytes() != self.seal:
            raise Damaged(f"{self.folder}: another job replaced it while it was read; try again")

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
            (offset, shape), (found, places) = self.layouts[shard, name], map(np.concatenate, zip(*parts, strict=True))
            row_bytes, columns = (
                math.prod(shape[1:]) * data.itemsize,
                [slice(first, first + size) for size in shape[1:2]],
            )
            for part in chunks(shape[0], row_bytes // 4):
                if len(own := np.flatnonzero((places >= part.start) & (places < part.stop))):
                    size = part.stop - part.start, *shape[1:]
                    window = np.memmap(self.folder / shard, data.dtype, "r", offset + part.start * row_bytes, size)
                    data[:, *columns][found[own]] = window[places[own] - part.start]
        self.require_same()
        return data

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        shape = self.shape(name)
        wanted = range(shape[0])[rows]
        data = np.empty((len(wanted), *shape[1:]), self.arrays[name]["dtype"])
        self.fill([Piece(name, shape, wanted, data)])
        return data


def _copy(dataset: h5py.Dataset, overlap: Overlap, pieces: Sequence[Piece]) -> None:
    box = overlap.box
    columns = overlap.columns_in(box.first_column, dataset.shape)
    for part in chunks(len(overlap.rows), pieces[overlap.piece].data[:1].nbytes):
        rows = overlap.rows[part]
        overlap.place(pieces, rows, dataset[positions_in(box.rows, rows, box.offset), *columns])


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
