"""Finds, verifies and reads checkpoints, on any number of ranks or with no MPI at all."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import file_checksum, refresh
from mpi_ps.base.pieces import ZEROS, Piece, common_rows, places_in, positions_in
from mpi_ps.checkpoint.index import INDEX, INDEX_CHECKSUM, read_index
from mpi_ps.checkpoint.overlap import Overlap, column_range
from mpi_ps.checkpoint.shard import Box
from mpi_ps.errors import DataError, StorageError

log = logging.getLogger(__name__)

# A file in the run folder. It proves that there was progress, even if every checkpoint is gone.
LAST_COMMITTED = "last-checkpoint"
CHUNKS_PER_WINDOW = 4  # `take` maps this much of a shard at a time.


class Damaged(StorageError):
    """One checkpoint cannot be trusted. An older one may still be good."""


def checkpoint_folders(run_dir: Path) -> list[Path]:
    """Committed checkpoints, newest first."""
    parent = run_dir / "checkpoints"
    refresh(parent)
    folders = [path for path in parent.glob("step-*") if re.fullmatch(r"step-\d+", path.name)]
    return sorted(folders, key=step_of, reverse=True)


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def checkpoint_folder(run_dir: Path, step: int) -> Path:
    return run_dir / "checkpoints" / f"step-{step}"


def _verify_file(folder: Path, name: str, checksum: str) -> None:
    try:
        actual = file_checksum(folder / name)
    except FileNotFoundError:
        raise Damaged(f"{folder}: {name} is missing") from None
    if actual != checksum:
        raise Damaged(f"{folder}: {name} does not match its checksum")


@dataclass
class _RowsInShard:
    """Those of the rows wanted by `Checkpoint.take` that one shard has."""

    shard: str
    first_column: int
    stored_rows: Array  # Where they are in the shard's dataset.
    result_rows: Array  # Where they go in the result.


class Checkpoint:
    """One saved step. Opening it checks only the index, and `verify` checks the shards."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            # The index has the shards' checksums, so its checksum identifies the whole checkpoint.
            self.index_checksum = (folder / INDEX_CHECKSUM).read_bytes()
            _verify_file(folder, INDEX, self.index_checksum.decode("latin-1").rstrip("\n"))
            header, shards = read_index(folder)
        except FileNotFoundError:
            raise Damaged(f"{folder}: {INDEX} or {INDEX_CHECKSUM} is missing") from None
        self.config: dict[str, Any] = header["config"]
        self.identity: dict[str, Any] = header["identity"]
        self.facts: dict[str, Any] = header["facts"]
        self.state: dict[str, Any] = header["state"]
        self.step: int = self.state["step"]
        self.checksums = {shard.name: shard.checksum for shard in shards}
        self.arrays: dict[str, dict[str, Any]] = {}
        self.boxes: dict[str, list[Box]] = defaultdict(list)  # By array.
        # By shard and array, the first byte and the shape of what is stored.
        self.layouts: dict[tuple[str, str], tuple[int, tuple[int, ...]]] = {}
        for shard in shards:
            self.arrays.update(shard.arrays)
            for name, array in shard.arrays.items():
                self.layouts[shard.name, name] = (array["at"], tuple(array["stored"]))
            for box in shard.boxes:
                self.boxes[box.name].append(box)

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.arrays[name]["shape"])

    def dtype(self, name: str) -> np.dtype[Any]:
        return np.dtype(self.arrays[name]["dtype"])

    def verify(self, part: int = 0, parts: int = 1) -> None:
        """Checks every `parts`-th shard, starting at number `part`."""
        shards = list(self.checksums)
        for shard in shards[part::parts]:
            _verify_file(self.folder, shard, self.checksums[shard])

    def require_same(self) -> None:
        """Call it after reading from the shards."""
        if (self.folder / INDEX_CHECKSUM).read_bytes() != self.index_checksum:
            raise Damaged(f"{self.folder}: another job replaced it while it was read; try again")

    # Reading ranges of rows.

    def read(self, name: str, rows: slice = slice(None)) -> Array:
        shape = self.shape(name)
        wanted = range(shape[0])[rows]
        data = np.empty((len(wanted), *shape[1:]), self.dtype(name))
        self.fill([Piece(name, shape, wanted, data)])
        return data

    def fill(self, pieces: Iterable[Piece]) -> None:
        """Loads the pieces in this process alone. One shard is open at a time."""
        pieces = list(pieces)
        self.clear_missing(pieces)
        for shard, overlaps in self.overlaps(pieces).items():
            with h5py.File(self.folder / shard, locking=False) as file:
                for overlap in overlaps:
                    _copy_overlap(file[overlap.box.name], overlap, pieces)
        self.require_same()

    def _array_for(self, piece: Piece) -> str:
        """The name of the array to load a piece from, or ZEROS."""
        if piece.name in self.arrays or piece.otherwise is None:
            return piece.name
        return piece.otherwise

    def clear_missing(self, pieces: Iterable[Piece]) -> None:
        """Zeroes each piece whose array is not in this checkpoint, if it falls back to ZEROS."""
        for piece in pieces:
            if self._array_for(piece) == ZEROS:
                piece.data[...] = 0

    def overlaps(self, pieces: Sequence[Piece]) -> dict[str, list[Overlap]]:
        """What the pieces need, by shard."""
        bounds_by_array = {}
        by_shard: dict[str, list[Overlap]] = {}
        for piece_index, piece in enumerate(pieces):
            name = self._array_for(piece)
            if name == ZEROS or not piece.data.size:
                continue
            boxes = self.boxes[name]
            if name not in bounds_by_array:
                bounds_by_array[name] = _row_bounds(boxes)
            starts, stops = bounds_by_array[name].T
            may_overlap = (starts < piece.rows.stop) & (stops > piece.rows.start)
            piece_columns = column_range(piece.first_column, piece.data.shape)
            for box_index in np.flatnonzero(may_overlap):
                box = boxes[box_index]
                _, stored_shape = self.layouts[box.shard, name]
                rows = common_rows(piece.rows, box.rows)
                columns = common_rows(piece_columns, column_range(box.first_column, stored_shape))
                if rows and columns:
                    overlap = Overlap(box, piece_index, rows, columns)
                    by_shard.setdefault(box.shard, []).append(overlap)
        return by_shard

    # Reading scattered rows.

    def take(self, name: str, rows: Array) -> Array:
        """Any rows, in any order. Only the pages that hold them are read."""
        result = np.empty((len(rows), *self.shape(name)[1:]), self.dtype(name))
        for located in self._locate(name, rows):
            self._copy_rows(name, located, result)
        self.require_same()
        return result

    def _locate(self, name: str, rows: Array) -> Iterator[_RowsInShard]:
        order = np.argsort(rows)
        sorted_rows = rows[order]
        boxes = self.boxes[name]
        # For each box, the part of the sorted rows that lies between its start and its stop.
        candidates = np.searchsorted(sorted_rows, _row_bounds(boxes))
        stored_rows = defaultdict(list)
        result_rows = defaultdict(list)
        for box, (low, high) in zip(boxes, candidates, strict=True):
            if low < high:
                found, places = places_in(box.rows, sorted_rows[low:high])
                key = (box.shard, box.first_column)
                stored_rows[key].append(box.offset + places)
                result_rows[key].append(order[low + found])
        for key in stored_rows:
            shard, first_column = key
            yield _RowsInShard(
                shard,
                first_column,
                stored_rows=np.concatenate(stored_rows[key]),
                result_rows=np.concatenate(result_rows[key]),
            )

    def _copy_rows(self, name: str, located: _RowsInShard, result: Array) -> None:
        """Maps one window of the shard at a time, so that few of its pages stay in memory."""
        first_byte, stored_shape = self.layouts[located.shard, name]
        row_shape = stored_shape[1:]
        row_bytes = math.prod(row_shape) * result.itemsize
        target = result
        if row_shape:  # The shard may hold only some of the columns.
            target = result[:, located.first_column : located.first_column + row_shape[0]]
        stored_rows = located.stored_rows
        for window in chunks(stored_shape[0], row_bytes // CHUNKS_PER_WINDOW):
            inside = np.flatnonzero((stored_rows >= window.start) & (stored_rows < window.stop))
            if not len(inside):
                continue
            mapped = np.memmap(
                self.folder / located.shard,
                dtype=result.dtype,
                mode="r",
                offset=first_byte + window.start * row_bytes,
                shape=(window.stop - window.start, *row_shape),
            )
            target[located.result_rows[inside]] = mapped[stored_rows[inside] - window.start]


def _row_bounds(boxes: list[Box]) -> Array:
    """A row for each box, with its start and its stop."""
    return np.array([(box.start, box.stop) for box in boxes])


def _copy_overlap(dataset: h5py.Dataset, overlap: Overlap, pieces: Sequence[Piece]) -> None:
    box = overlap.box
    columns = overlap.columns_in(box.first_column, dataset.shape)
    row_bytes = pieces[overlap.piece_index].data[:1].nbytes
    for chunk in chunks(len(overlap.rows), row_bytes):
        rows = overlap.rows[chunk]
        stored_rows = positions_in(box.rows, rows, box.offset)
        overlap.place(pieces, rows, dataset[stored_rows, *columns])


def open_verified(folder: Path) -> Checkpoint:
    checkpoint = Checkpoint(folder)
    checkpoint.verify()
    return checkpoint


def newest_step(run_dir: Path) -> int | None:
    """That of the newest checkpoint, which is not verified. None for a run without one."""
    folders = checkpoint_folders(run_dir)
    return step_of(folders[0]) if folders else None


def newest_good(
    run_dir: Path,
    folders: list[Path],
    opener: Callable[[Path], Checkpoint] = open_verified,
) -> Checkpoint:
    """The first of the folders that is not damaged. Each one that is skipped gets a warning."""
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
    """A run's best checkpoint by validation, or else its newest.

    `run_dir` may also be the folder of one checkpoint.
    """
    if (run_dir / INDEX).exists():
        return open_verified(run_dir)
    while True:
        folders = checkpoint_folders(run_dir)
        if not folders and not (run_dir / LAST_COMMITTED).exists():
            raise DataError(f"{run_dir}: no checkpoint here; give the run.dir of a job that has saved one")
        try:
            newest = newest_good(run_dir, folders)
            best_step = newest.state["best_step"]
            if not best or best_step is None or best_step == newest.step:
                return newest
            return newest_good(run_dir, [checkpoint_folder(run_dir, best_step), newest.folder])
        except (Damaged, OSError):
            if checkpoint_folders(run_dir) == folders:
                raise
            # A running job pruned the checkpoints while they were read, so try again.


def newest_readable(run_dir: Path) -> Checkpoint | None:
    """For a look at a run's settings. Its shards are not verified."""
    for folder in checkpoint_folders(run_dir):
        with suppress(Damaged):
            return Checkpoint(folder)
    return None
