"""A linear model or a factorisation machine of sparse rows."""

import numpy as np

from mpi_ps.base.arrays import Array, chunks, runs_from
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batches
from mpi_ps.data.table.examples import TableDataset
from mpi_ps.engines.ps.compiled.steps import CompiledSteps
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.kernels import native
from mpi_ps.models.kernel_forms import SparseForm
from mpi_ps.models.losses import loss_name, reported

EXAMPLES_AT_ONCE = 1 << 16
SAMPLED_EXAMPLES = 4096


def _owners(table: TableDataset, members: int) -> Array:
    """Deals groups of features to the members by how often a sample of the examples has them.

    The commonest go one by one, and the rest in stretches, so that a member's rows lie on few pages.
    """
    examples = np.unique(np.linspace(0, len(table) - 1, SAMPLED_EXAMPLES).astype(np.int64))
    starts, stops = (table.arrays["offsets"][examples + i] for i in (0, 1))
    groups = table.arrays["columns"][runs_from(starts, stops - starts)] // 16 % native.SPARSE_OWNER_SLOTS
    counts = 1 + np.bincount(groups, minlength=native.SPARSE_OWNER_SLOTS)
    owners, loads, share = np.zeros(len(counts), np.int32), np.zeros(members), counts.sum() / members
    common = counts > share / 100
    for group in np.argsort(-counts, kind="stable")[: common.sum()]:
        owners[group] = loads.argmin()
        loads[owners[group]] += counts[group]
    room = np.maximum(0, share - loads).cumsum()
    owners[~common] = np.searchsorted(room[:-1] * counts[~common].sum(), counts[~common].cumsum() * room[-1])
    return owners


def _most_entries(offsets: Array, examples: int) -> int:
    """In any so many examples."""
    longest = np.zeros(0, np.int64)
    for part in chunks(len(offsets) - 1, 8):
        longest = np.sort(np.append(longest, np.diff(offsets[part.start : part.stop + 1])))[-examples:]
    return int(longest.sum())


def fits_kernel(table: TableDataset, features: int, batches: Batches, ranks: Ranks) -> bool:
    if "columns" not in table.arrays or table.arrays["columns"].dtype != np.int32 or features >= 2**31:
        return False
    most = native.SPARSE_MOST_ROWS
    return features <= most or ranks.on_root(lambda: _most_entries(table.arrays["offsets"], batches.largest)) <= most


def _scaling_by_feature(table: TableDataset) -> Array | None:
    """The kernel's form. Only the pages that hold a scaled feature take memory."""
    if not (scaling := table.preprocessing.sparse_scaling):
        return None
    by_feature = np.zeros((scaling.features[-1] + 1, 2), np.float32)
    by_feature[scaling.features] = np.column_stack([scaling.shift, scaling.factor])
    return by_feature


class SparseSteps(CompiledSteps):
    def __init__(self, form: SparseForm, batches: Batches, exchange: SharedMemory) -> None:
        super().__init__(form.names, batches, exchange, EXAMPLES_AT_ONCE * exchange.team.size)
        table = batches.data.source()
        assert isinstance(table, TableDataset)
        self.table = table
        rows, width, batch, team = form.info.features, form.outputs, batches.largest, self.team
        owners, capacity = exchange.world.on_root(
            lambda: (_owners(table, team.size), _most_entries(table.arrays["offsets"], -(-batch // team.size)))
        )
        outputs, turns = -(-batch * width // 16) * 16, native.SPARSE_TURNS
        shared = (
            team.zeros((turns, team.size, team.size, 48 * (capacity // 16 + 1)), np.int32),
            team.zeros((turns, team.size, -(-team.size // 16) * 16), np.int64),
            team.zeros((turns, 2 * outputs)),
            team.zeros((2, team.size, outputs)),
        )
        (weight, bias, *paired), memory, factors = self.starts, exchange.shard.memory, None
        if paired:
            rank, most = form.factors, min(rows, team.size * shared[0].shape[3] // 3 + 1)
            factors = native.Factors(
                memory, paired[0], rank, most, team.zeros((2, team.size, outputs * -(-rank // 8) * 8))
            )
        loss = loss_name(form.info, width)
        self.kernel = native.SparseKernel(
            team.gate, memory, weight, bias, rows, width, loss, owners, *shared, factors, _scaling_by_feature(table)
        )

    def train(self, steps: range, epoch: int, bounds: Array, updates: native.Updates) -> float:
        data, team, arrays, sizes = self.batches.data, self.team, self.table.arrays, bounds[1:] - bounds[:-1]
        own_starts, own_stops = (sizes * member // team.size for member in (team.index, team.index + 1))
        places = runs_from(bounds[:-1] + own_starts, own_stops - own_starts)
        examples = data.stored(data.in_epoch(places, self.batches.seed, epoch))[1]
        targets = self.table.targets(examples).astype(np.float32)
        starts, stops = arrays["offsets"].take(examples), arrays["offsets"][1:].take(examples)
        targets = targets if targets.ndim > 1 else targets[:, None]
        loss = self.kernel.run(
            arrays["columns"], arrays.get("values"), starts, stops, targets, self.table.weights(examples), updates
        )
        return reported(loss, self.table.preprocessing.info)
