"""One server's stripes of a sparse model, with their optimiser state. No MPI here."""

from collections.abc import Iterator

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.optimizers import layers_for
from mpi_ps.engines.ps.shard import layer_piece, version_piece
from mpi_ps.engines.ps.sparse.stripes import FeatureStripes
from mpi_ps.kernels import native
from mpi_ps.models.kernel_forms import SparseForm

READ_PAST_ROWS = 4  # The kernel reads factors by whole vectors of 8.


class StripeShard:
    """A feature's weights, factors and states lie side by side, so that one fetch from memory brings them all."""

    def __init__(self, form: SparseForm, setup: Setup, stripes: FeatureStripes, server: int | None) -> None:
        """A rank that is no server holds no stripes."""
        self.form = form
        self.setup = setup
        self.stripes = stripes
        self.params = setup.slices.params
        self.server = -1 if server is None else server
        self.held = stripes.held_by(self.server).tolist()
        self.versions = np.zeros(len(setup.slices), np.int64)

        first_spare = len(self.held) * stripes.length
        layers = layers_for(setup.optimizer, self.params.values())
        rows = first_spare + native.SPARSE_SPECIAL_ROWS
        self.table = aligned_zeros((rows + READ_PAST_ROWS, layers, form.outputs + form.factors))[:rows]
        self.bias_row = stripes.special_row(native.SPARSE_BIAS_ROW, self.server)
        empty_row = stripes.special_row(native.SPARSE_EMPTY_ROW, self.server)
        self.kernel = native.SparseRows(
            self.table,
            form.outputs,
            first_spare + native.SPARSE_EMPTY_ROW if empty_row is None else empty_row,
            first_spare + native.SPARSE_BIAS_ROW if self.bias_row is None else self.bias_row,
            aligned_zeros,
        )
        self._initialise()

    def _views(self) -> Iterator[tuple[str, range, Array]]:
        """Of each parameter some rows, and an array with an axis for their layers first."""
        weight, *others = self.form.names
        outputs = self.form.outputs
        by_layer = self.table.swapaxes(0, 1)
        for stripe in self.held:
            features = self.stripes.features_in(stripe)
            first = self.stripes.first_row(stripe)
            rows = by_layer[:, first : first + len(features)]
            yield weight, features, rows[:, :, :outputs]
            for name in others[1:]:
                yield name, features, rows[:, :, outputs:]
        if others and self.bias_row is not None:
            yield others[0], range(outputs), by_layer[:, self.bias_row, :outputs]

    def _initialise(self) -> None:
        """It writes to every page, so that a job too large fails at its start."""
        for name, rows, layers in self._views():
            param = self.params[name]
            stream = rng.key(self.setup.seed, "init", name)
            for part in chunks(len(rows), self.table[0].nbytes):
                values = np.empty((len(rows[part]), param.width), np.float32)
                param.first_values(values, rows[part], stream)
                layers[0, part] = values.reshape(-1, *param.shape[1:])

    def pieces(self) -> list[Piece]:
        """Every rank counts the updates, and the first server saves the count."""
        pieces = []
        for name, rows, layers in self._views():
            param = self.params[name]
            states = self.setup.optimizer.for_param(param).state_names
            for state, values in zip([None, *states], layers, strict=False):
                pieces.append(layer_piece(name, param, state, rows, values, copy=False))
        for name, numbers in self.setup.slices.of.items():
            pieces.append(version_piece(self.setup.slices, name, numbers, self.versions, copy=self.server != 0))
        return pieces
