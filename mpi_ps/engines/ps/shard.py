"""Slices of parameters with their optimiser state, and the updates to them. No MPI here."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros, starts_of
from mpi_ps.base.pieces import ZEROS, Piece
from mpi_ps.engines.ps.optimizers import OptimizerSettings, layers_for
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.errors import TrainingError
from mpi_ps.kernels import native
from mpi_ps.models.contract import Param, Supplement


@dataclass(frozen=True)
class Tick:
    """What an update needs besides its gradient."""

    step: int
    scale: float  # Turns the summed gradient into the mean.
    rate: float
    version: int  # The updates that these slices have had, with this one.


# An optional parameter counts its own updates. By name, that count with this update, or None if it is skipped.
OwnVersions = Mapping[str, int | None]


@dataclass(frozen=True)
class Update:
    """One parameter's change as it was applied: `gradient[i]`, summed over the batch, to row `rows[i]`."""

    name: str
    rows: Array
    gradient: Array
    tick: Tick


@dataclass(frozen=True)
class RowRuns:
    """Rows that are updated together. A run is (offset in the shard, offset in the gradient, length)."""

    rows: list[tuple[str, range]]
    runs: Array
    scales: Array

    def only(self, chosen: list[int]) -> "RowRuns":
        return RowRuns([self.rows[i] for i in chosen], self.runs[chosen], self.scales[chosen])


def scales_of(param: Param) -> tuple[float, float]:
    decay = float(len(param.shape) > 1 and not param.sparse) if param.decay_scale is None else param.decay_scale
    return -1.0 if param.statistic else param.lr_scale, decay


def layer_piece(name: str, param: Param, state: str | None, rows: range, values: Array, copy: bool) -> Piece:
    """Some rows of a parameter's weights, or of one of its optimiser's states."""
    may_be_absent = isinstance(param, Supplement) or (state and param.optimizer)
    array = f"optimizer/{name}/{state}" if state else f"weights/{name}"
    return Piece(array, param.shape, rows, values, copy=copy, otherwise=ZEROS if may_be_absent else None)


def version_piece(slices: Slices, name: str, numbers: range, versions: Array, copy: bool) -> Piece:
    """The counts of updates of some slices of a parameter. `versions` has those of all slices."""
    all_numbers = slices.of[name]
    rows = range(numbers.start - all_numbers.start, numbers.stop - all_numbers.start)
    otherwise = ZEROS if isinstance(slices.params[name], Supplement) else None
    counts = versions[numbers.start : numbers.stop]
    return Piece(f"versions/{name}", (len(all_numbers),), rows, counts, copy=copy, otherwise=otherwise)


def kernel_updates(
    params: list[Param], optimizer: OptimizerSettings, shape: tuple[int, ...], sizes: Array, rates: Array, version: int
) -> native.Updates:
    """For a kernel that updates these parameters itself, in memory of this shape, for steps of these sizes and rates.

    `version` counts the updates before them.
    """
    scales = np.array([scales_of(param) for param in params], np.float32)
    optimizers = [optimizer.for_param(param) for param in params]
    rules = [(str(chosen.kind), *chosen.constants) for chosen in optimizers]
    return native.Updates(np.broadcast_to(0, shape), sizes, rates, scales, rules, version)


class Shard:
    changes_weights = True  # Whether `apply` does, so that workers need them anew.

    def __init__(
        self,
        slices: Slices,
        held: Array,
        optimizer: OptimizerSettings,
        allocate: Callable[[tuple[int, ...]], Array] = aligned_zeros,
    ) -> None:
        self.slices, self.held, self.rate = slices, held, 0.0
        self.use(optimizer)
        self.offsets, size = slices.offsets(held)
        self.memory = allocate((layers_for(optimizer, slices.params.values()), size))
        self.weights = self.memory[0]
        self.versions = np.zeros(len(slices), np.int64)
        self.changed: Array | None = None  # For replicas: a flag for each 16 weights, set by updates of rows.
        self.record: Callable[[Update], None] | None = None

    def use(self, optimizer: OptimizerSettings) -> None:
        self.optimizer = optimizer
        self.optimizers = {name: optimizer.for_param(param) for name, param in self.slices.params.items()}
        self.kinds = {own.kind for own in self.optimizers.values()}

    def view(self, numbers: range, layer: int = 0) -> tuple[range, Array]:
        """The rows of some neighbouring slices, and their weights (layer 0) or state."""
        param = self.slices.params[self.slices.names[numbers.start]]
        rows = range(self.slices.rows[numbers.start].start, self.slices.rows[numbers[-1]].stop)
        start = self.offsets[numbers.start]
        return rows, self.memory[layer, start : start + len(rows) * param.width].reshape(len(rows), *param.shape[1:])

    def initialise(self, numbers: Array, seed: int) -> None:
        for number in numbers.tolist():
            name = self.slices.names[number]
            rows, values = self.view(range(number, number + 1))
            states = self.memory[1 : 1 + len(self.optimizers[name].state_names)]
            states[:, self.offsets[number] :][:, : values.size] = 0  # Takes the memory now, not an hour in.
            self.slices.params[name].first_values(values.reshape(len(rows), -1), rows, rng.key(seed, "init", name))

    def pieces(self, numbers: Array, copy: bool = False) -> Iterator[Piece]:
        for run in self.slices.adjacent(numbers):
            name = self.slices.names[run.start]
            param = self.slices.params[name]
            for layer, state in enumerate([None, *self.optimizers[name].state_names]):
                yield layer_piece(name, param, state, *self.view(run, layer), copy)
            yield version_piece(self.slices, name, run, self.versions, copy)

    def part(self, numbers: Array, packed: bool) -> RowRuns:
        """With `packed`, gradients hold only these slices, end to end; else they are laid out like the shard."""
        sizes = self.slices.sizes[numbers]
        runs = np.column_stack(
            [self.offsets[numbers], starts_of(sizes)[:-1] if packed else self.offsets[numbers], sizes]
        )
        return self._part([(self.slices.names[number], self.slices.rows[number]) for number in numbers], runs)

    def part_of_rows(self, rows: list[tuple[str, range]]) -> RowRuns:
        """For a shard of the whole model, and gradients that are laid out like it."""
        runs = np.empty((len(rows), 3), np.int64)
        for run, (name, own) in zip(runs, rows, strict=True):
            width = self.slices.params[name].width
            run[:2], run[2] = self.offsets[self.slices.of[name].start] + own.start * width, len(own) * width
        return self._part(rows, runs)

    def _part(self, rows: list[tuple[str, range]], runs: Array) -> RowRuns:
        scales = [scales_of(self.slices.params[name]) for name, _ in rows]
        return RowRuns(rows, runs, np.array(scales, np.float32).reshape(-1, 2))

    def read(self, part: RowRuns) -> Array:
        packed = np.empty(part.runs[:, 2].sum(), np.float32)
        native.sum_runs(packed, [self.weights], part.runs[:, [1, 0, 2]].copy())
        return packed

    def _update(self, name: str, gradients: list[Array], runs: Array, scales: Array, tick: Tick) -> int:
        return self.optimizers[name].update(self.memory, gradients, runs, scales, tick.scale, tick.rate, tick.version)

    def apply(self, part: RowRuns, gradients: list[Array], tick: Tick, own_versions: OwnVersions | None = None) -> None:
        own_versions = own_versions or {}
        alike = defaultdict(list)  # The runs that one call of the kernel can update.
        for i, (name, _) in enumerate(part.rows):
            version = own_versions.get(name, tick.version)
            if version is not None:
                optimizer = self.optimizers[name]
                alike[optimizer.kind, optimizer.epsilon, version].append(i)
        for (_, _, version), chosen in alike.items():
            own_tick = tick if version == tick.version else replace(tick, version=version)
            self._apply_alike(part if len(chosen) == len(part.rows) else part.only(chosen), gradients, own_tick)

    def _apply_alike(self, part: RowRuns, gradients: list[Array], tick: Tick) -> None:
        bad = self._update(part.rows[0][0], gradients, part.runs, part.scales, tick)
        if bad >= 0:
            raise diverged(part.rows[bad][0], tick.step)
        if self.record:
            for (name, rows), (_, start, size) in zip(part.rows, part.runs, strict=True):
                total = sum(gradient[start : start + size] for gradient in gradients)
                self.record(Update(name, np.array(rows), np.reshape(total, (len(rows), -1)), tick))

    @contextmanager
    def updating(
        self, names: list[str], steps: range, sizes: Array, rates: Array, version: int
    ) -> Iterator[native.Updates]:
        """For a kernel that updates these parameters itself. `version` counts the updates before these steps."""
        params = [self.slices.params[name] for name in names]
        updates = kernel_updates(params, self.optimizer, self.memory.shape, sizes, rates, version)
        yield updates
        if updates.bad_step >= 0:
            raise diverged(names[updates.bad_param], steps[updates.bad_step])

    def _row_runs(self, name: str, rows: Array, reading: bool) -> Array:
        numbers = self.slices.of[name]
        offsets = self.offsets[numbers.start : numbers.stop]
        return native.row_runs(rows, self.slices.rows_per_slice[name], offsets, self.slices.params[name].width, reading)

    def read_rows(self, name: str, rows: Array) -> Array:
        values = np.empty((len(rows), self.slices.params[name].width), np.float32)
        native.sum_runs(values.reshape(-1), [self.weights], self._row_runs(name, rows, reading=True))
        return values

    def _update_narrow_rows(self, name: str, rows: Array, gradient: Array, scales: Array, tick: Tick) -> int:
        """Rows that do not fill vectors are put end to end for their update."""
        optimizer = self.optimizers[name]
        packed = np.empty((1 + len(optimizer.state_names), gradient.size), np.float32)
        reading = self._row_runs(name, rows, reading=True)
        for layer, values in enumerate(packed):
            native.sum_runs(values, [self.memory[layer]], reading)
        whole = np.array([[0, 0, gradient.size]])
        bad = optimizer.update(packed, [gradient], whole, scales, tick.scale, tick.rate, tick.version)
        writing = self._row_runs(name, rows, reading=False)
        for layer, values in enumerate(packed):
            native.sum_runs(self.memory[layer], [values], writing)
        return bad

    def apply_rows(
        self, name: str, rows: Array, gradient: Array, tick: Tick, own_versions: OwnVersions | None = None
    ) -> None:
        """`rows` must be distinct."""
        if own_versions and name in own_versions:
            version = own_versions[name]
            if version is None:
                return
            tick = replace(tick, version=version)
        param = self.slices.params[name]
        runs = self._row_runs(name, rows, reading=False)
        scales = np.array([scales_of(param)], np.float32)
        if param.width < native.ROW_MULTIPLE and len(rows):
            bad = self._update_narrow_rows(name, rows, gradient.reshape(-1), scales, tick)
        else:
            bad = self._update(name, [gradient.reshape(-1)], runs, scales, tick)
        if bad >= 0:
            raise diverged(name, tick.step)
        if self.changed is not None:
            native.mark_lines(self.changed, runs)
        self._note(Update(name, rows, gradient, tick))

    def derive(self, places: Array) -> None:
        """Makes FTRL's weights at these places follow from their state again, at `rate`."""
        starts = self.offsets[self.held]
        for name, own in self.optimizers.items():
            held = starts[(self.held >= self.slices.of[name].start) & (self.held < self.slices.of[name].stop)]
            (rate_scale, decay_scale), later = scales_of(self.slices.params[name]), starts[starts > held.max(initial=0)]
            if own.kind == "ftrl" and len(held) and self.rate * rate_scale > 0:
                mine = places[(places >= held[0]) & (places < later.min(initial=len(self.weights)))]
                z, n = self.memory[1:, mine := mine[self.memory[2, mine] > 0]]
                divisor = (own.beta + np.sqrt(n)) / (self.rate * rate_scale) + own.weight_decay * decay_scale
                self.weights[mine] = (np.clip(z, -own.l1, own.l1) - z) / divisor

    def _note(self, update: Update) -> None:
        if self.record:
            self.record(update)


def diverged(name: str, step: int) -> TrainingError:
    return TrainingError(
        f"parameter {name} or its gradient became NaN or infinite at step {step + 1}; nothing of it was saved. "
        "Lower optimizer.lr or set optimizer.clip_norm, and run again to go on from the last checkpoint"
    )
