"""Runs many steps of a sparse linear model in one call of the kernel, for a synchronous team in shared memory."""

import heapq
from collections import Counter

import numpy as np

from mpi_ps.base.arrays import Array, chunks, runs_from
from mpi_ps.data.batches import Batches
from mpi_ps.data.table.examples import Table
from mpi_ps.engines.contract import Rate, Stats
from mpi_ps.engines.ps.exchange import Exchange
from mpi_ps.engines.ps.shard import diverged, scales_of
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.kernels import native
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import Linear

EXAMPLES_AT_ONCE = 1 << 16
SAMPLED_EXAMPLES = 4096


def compiled_steps(model: Model, batches: Batches, exchange: Exchange) -> "SparseSteps | None":
    """None where the job needs what only the general step offers."""
    setup, table = exchange.setup, batches.data.stored(np.zeros(1, np.int64))[0]
    if not (type(model) is Linear and isinstance(table, Table) and isinstance(exchange, SharedMemory)):
        return None
    one_team = len(setup.topology.replicas) == 1 and not exchange.lock_free and not exchange.everyone
    plain = not (
        setup.optimizer.clip_norm or setup.cluster.update_log != "none" or any(p.frozen for p in model.params.values())
    )
    narrow = "columns" in table.arrays and table.arrays["columns"].dtype == np.int32 and model.info.features < 2**31
    return SparseSteps(model, batches, table, exchange) if one_team and plain and narrow else None


def _owners(table: Table, members: int) -> Array:
    """Deals groups of features to the members by how often a sample of the examples has them, commonest first."""
    sample = table.take(np.unique(np.linspace(0, len(table) - 1, SAMPLED_EXAMPLES).astype(np.int64)))
    counts = 1 + np.bincount(sample.x.indices // 16 % native.SPARSE_OWNER_SLOTS, minlength=native.SPARSE_OWNER_SLOTS)
    owners, loads = np.zeros(len(counts), np.int32), [(0, member) for member in range(members)]
    for group in np.argsort(-counts, kind="stable").tolist():
        load, owners[group] = loads[0]
        heapq.heapreplace(loads, (load + int(counts[group]), loads[0][1]))
    return owners


def _most_entries(offsets: Array, examples: int) -> int:
    """In any so many examples."""
    longest = np.zeros(0, np.int64)
    for part in chunks(len(offsets) - 1, 8):
        longest = np.sort(np.append(longest, np.diff(offsets[part.start : part.stop + 1])))[-examples:]
    return int(longest.sum())


class SparseSteps:
    def __init__(self, model: Linear, batches: Batches, table: Table, exchange: SharedMemory) -> None:
        self.batches, self.table, self.exchange, team = batches, table, exchange, exchange.team
        (rows, width), batch = model.params["weight"].shape, min(batches.size, batches.data.epoch_size)
        owners, capacity = exchange.world.on_root(
            lambda: (_owners(table, team.size), _most_entries(table.arrays["offsets"], -(-batch // team.size)))
        )
        outputs = -(-batch * width // 16) * 16
        shared = (
            team.zeros((3, team.size, team.size, 48 * (capacity // 16 + 1)), np.int32),
            team.zeros((3, team.size, -(-team.size // 16) * 16), np.int64),
            team.zeros((3, outputs)),
            team.zeros((2, team.size, outputs)),
        )
        starts = [int(exchange.shard.offsets[exchange.slices.of[name].start]) for name in ("weight", "bias")]
        self.kernel = native.SparseSteps(
            team.gate, exchange.shard.memory, starts[0], starts[1], rows, width, model.loss, owners, *shared
        )
        self.scales = np.array([scales_of(model.params[name]) for name in ("weight", "bias")], np.float32)

    def run(self, steps: range, rate: Rate) -> Stats:
        stats, per_epoch = Stats(staleness=Counter({0: len(steps)})), self.batches.steps_per_epoch
        most, start = max(1, EXAMPLES_AT_ONCE * self.exchange.team.size // self.batches.size), steps.start
        while start < steps.stop:
            stop = min(steps.stop, start + most, (start // per_epoch + 1) * per_epoch)
            stats += self._within_epoch(range(start, stop), rate, self.exchange.version + start - steps.start)
            start = stop
        return stats

    def _within_epoch(self, steps: range, rate: Rate, version: int) -> Stats:
        batches, team, optimizer = self.batches, self.exchange.team, self.exchange.setup.optimizer
        epoch, first = divmod(steps.start, batches.steps_per_epoch)
        bounds = np.minimum(np.arange(first, first + len(steps) + 1) * batches.size, batches.data.epoch_size)
        sizes = np.diff(bounds)
        own_starts, own_stops = (sizes * member // team.size for member in (team.index, team.index + 1))
        places = runs_from(bounds[:-1] + own_starts, own_stops - own_starts)
        examples, arrays = batches.data.stored(batches.data.in_epoch(places, batches.seed, epoch))[1], self.table.arrays
        targets = self.table.targets(examples).astype(np.float32)
        loss, *bad = self.kernel.run(
            arrays["columns"],
            arrays["values"],
            arrays["offsets"].take(examples),
            arrays["offsets"][1:].take(examples),
            targets if targets.ndim > 1 else targets[:, None],
            sizes,
            np.array([rate(step) for step in steps]),
            self.scales,
            optimizer.kind,
            *optimizer.constants,
            version,
        )
        if failures := [(at, name) for at, name in zip(bad, ("weight", "bias"), strict=True) if at >= 0]:
            raise diverged(min(failures)[1], steps[min(failures)[0]])
        return Stats(loss if team.index == 0 else 0.0, len(examples))
