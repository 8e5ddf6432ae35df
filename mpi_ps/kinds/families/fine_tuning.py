"""Starts a model on the parameter server from the checkpoint of another run."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.targets import TargetScaling
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Param
from mpi_ps.models.units import OUTPUT_PARAMS, in_target_units

log = logging.getLogger(__name__)

TAKEN_BYTES = 32 << 20  # Of scattered rows, at a time.


@dataclass
class Succession:
    """How a model follows from an earlier one."""

    source_rows: dict[str, Array] = field(default_factory=dict)  # By parameter, each row's place there, or -1.
    first_row_factors: list[float] = field(default_factory=list)  # On the weights of those, where inputs were rescaled.
    output_change: TargetScaling | None = None  # What turns the earlier outputs into ours.
    keeps_state: bool = False  # Whether the optimiser's state still means what it did.


def _groups(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Of about TAKEN_BYTES. Each read of scattered rows looks at all the checkpoint's boxes."""
    group: list[Piece] = []
    size = 0
    for piece in pieces:
        for part in chunks(len(piece.rows), piece.data[:1].nbytes):
            group.append(replace(piece, rows=piece.rows[part], data=piece.data[part]))
            size += group[-1].data.nbytes
            if size >= TAKEN_BYTES:
                yield group
                group = []
                size = 0
    if group:
        yield group


class FineTuning:
    """Rank 0 makes it, and each rank then fills its pieces."""

    def __init__(self, source: Checkpoint, params: Mapping[str, Param], succession: Succession) -> None:
        self.source = source
        self.succession = succession
        self.params = {name: param for name, param in params.items() if self._matches(name, param)}
        if not self.params:
            raise ConfigError(
                f"model.init_from: {source.folder} has no parameter with a name and shape of this model; check it"
            )
        self.fresh = [name for name in params if name not in self.params]
        self.factors = {f"weights/{name}": 1.0 for name in self.params}  # On each array that is taken.
        self.versions: dict[str, int] = {}
        log.info(f"fine-tuning {source.folder}; starting fresh: {', '.join(self.fresh) or 'nothing'}")

    def _matches(self, name: str, param: Param) -> bool:
        if f"weights/{name}" not in self.source.arrays:
            return False
        first_axis = 1 if name in self.succession.source_rows else 0
        return self.source.shape(f"weights/{name}")[first_axis:] == param.shape[first_axis:]

    def take_state_too(self, optimizer: OptimizerSettings, batch: int) -> None:
        """Where the whole model goes on with the same optimiser."""
        source = self.source
        states = {
            f"optimizer/{name}/{state}": optimizer.for_param(param).kind
            for name, param in self.params.items()
            for state in optimizer.for_param(param).state_names
        }
        is_same = source.identity.get("optimizer.kind") == optimizer.kind and states.keys() <= source.arrays.keys()
        if self.fresh or not (self.succession.keeps_state and is_same):
            return
        for array, kind in states.items():
            # AdaGrad adds up the squares of mean gradients, and an example's share of those falls with the batch.
            self.factors[array] = (source.identity["train.batch"] / batch) ** 2 if kind == "adagrad" else 1.0
        self.versions = {f"versions/{name}": int(source.read(f"versions/{name}").max()) for name in self.params}
        log.info("the optimiser goes on from its state there")

    def _converted(self, array: str, values: Array, first_row: int) -> Array:
        kind, name, *_ = array.split("/")
        if kind == "weights":
            return in_target_units(name, values, self.succession.output_change, first_row)
        return values * np.float32(self.factors[array])

    def _fill_by_name(self, array: str, pieces: list[Piece], source_rows: Array) -> None:
        wanted = [source_rows[piece.rows.start : piece.rows.stop : piece.rows.step] for piece in pieces]
        all_wanted = np.concatenate(wanted)
        factors = np.array(
            [*(self.succession.first_row_factors if array.startswith("weights/") else ()), 1], np.float32
        )
        values = self._converted(array, self.source.take(array, all_wanted[all_wanted >= 0]), 0)
        for piece, rows in zip(pieces, wanted, strict=True):
            found = np.flatnonzero(rows >= 0)
            piece.data[found] = (values[: len(found)].T * factors.take(rows[found], mode="clip")).T
            values = values[len(found) :]

    def _fill_converted(self, array: str, pieces: list[Piece]) -> None:
        """Ranks may share a piece's memory, so each writes only the final values."""
        stored = [replace(piece, name=array, data=np.empty_like(piece.data)) for piece in pieces]
        self.source.fill(stored)
        for piece, read in zip(pieces, stored, strict=True):
            piece.data[:] = self._converted(array, read.data, piece.rows.start)

    def fill(self, pieces: list[Piece]) -> None:
        by_array = defaultdict(list)
        for piece in pieces:
            array = re.sub(r"^replicas/\d+/", "", piece.name)
            if array in self.versions:
                piece.data[:] = self.versions[array]
            elif array in self.factors:
                by_array[array].append(replace(piece, name=array))
        as_stored = []
        for array, own in by_array.items():
            name = array.split("/")[1]
            if name in self.succession.source_rows:
                for group in _groups(own):
                    self._fill_by_name(array, group, self.succession.source_rows[name])
            elif self.factors[array] != 1 or (self.succession.output_change and name in OUTPUT_PARAMS):
                for group in _groups(own):
                    self._fill_converted(array, group)
            else:
                as_stored += own
        self.source.fill(as_stored)
