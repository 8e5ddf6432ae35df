"""The column engine: each server holds some columns of every vector; only ids, dot products and coefficients travel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros, as_slice, even_part, starts_of
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import Requests, World, message_parts
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.active import release, split_off
from mpi_ps.engines.embedding.task import TOUCH_LIMIT, Task, groups_of, padded
from mpi_ps.kernels import native

_SAMPLES, _DOTS, _COEFFICIENTS = 2, 3, 4


def column_roles(ranks: int, dedicated: int, dim: int) -> tuple[range, range]:
    """The workers and the servers that hold at least one column."""
    workers = range(ranks - dedicated)
    return workers, (range(len(workers), ranks) if dedicated else workers)[:dim]


def batch_for(task: Task, wanted: int) -> int:
    """In a larger batch, every row of a small table would count as a hub."""
    return min(wanted, 8 * task.rows)


class _Route:
    """One round of messages, by rank. That from a rank to itself is a copy."""

    def __init__(self, rank: int, sends: dict[int, Array], receives: dict[int, Array]) -> None:
        self.own = [(sends.pop(rank), receives.pop(rank))] if rank in sends else []
        self.sends, self.receives = (
            [(other, part) for other, array in arrays.items() for part in message_parts(array)]
            for arrays in (sends, receives)
        )
        self.bytes = sum(array.nbytes for array in sends.values())


@dataclass
class _Plan:
    dots: _Route
    coefficients: _Route
    partials: Array  # Each server's dot products, for the samples that this worker sums.
    total: Array
    samples: int


class ColumnEngine(Engine):
    def __init__(self, task: Task, world: World, dedicated: int, batch: int) -> None:
        self.task, self.world, self.total_steps = task, world, task.total_steps
        self.workers, self.servers = column_roles(world.size, dedicated, task.dim)
        batch = batch_for(task, batch)
        self.batch = groups_of(batch) * native.GROUP_SIZE
        self.stats = Stats()
        self.draw: Callable[[int, int], Array] | None = None
        if workers := split_off(world, self.workers):
            self.draw = task.samples.for_worker(workers)
            release(workers, world)
        self.tables: dict[str, Array] = {}
        shape = (groups_of(batch), task.negatives + 1, native.GROUP_SIZE)
        # Two of each, so that one batch's dot products travel while the next is scored.
        self.scores = [np.zeros(shape, np.float32) for _ in range(2)]
        self.coefficients = np.zeros(shape, np.float32)
        self.partials = np.zeros((2, len(self.servers), -(-shape[0] // len(self.workers)), *shape[1:]), np.float32)
        self.totals = np.zeros_like(self.partials[0, 0])
        self.plans: dict[tuple[int, int], _Plan] = {}
        if world.rank in self.servers:
            self.columns = even_part(task.dim, self.servers.index(world.rank), len(self.servers))
            width = padded(len(self.columns))
            self.tables = {name: aligned_zeros((task.rows, width)) for name in (task.source, task.target)}
            limit = min(TOUCH_LIMIT, 2 * task.rows)  # With few rows, all changes point the same way.
            self.kernels = [native.Batch(width, task.negatives, self.batch, limit) for _ in range(2)]
            for kernel in self.kernels:
                kernel.freeze(task.frozen.get(task.source), task.frozen.get(task.target))
            self.alias = rng.alias_table(task.noise(range(task.rows)))
        for piece in self.pieces():
            task.initialise(piece)

    def pieces(self) -> list[Piece]:
        shape = self.task.rows, self.task.dim
        return [
            Piece(name, shape, range(self.task.rows), table[:, : len(self.columns)], self.columns.start)
            for name, table in self.tables.items()
        ]

    def run(self, steps: range, rate: Rate) -> Stats:
        self.stats = Stats()
        for step in steps:
            count, samples = self._share_samples(step)
            negatives = self.task.draw_negatives(self.alias, count, step) if self.tables else samples
            batches = [range(count)[start : start + self.batch] for start in range(0, count, self.batch)]
            # Dot products travel during the last batch's update, and coefficients during the next batch's scoring.
            lag, dots = self.world.size > 1, Requests()
            for i, batch in enumerate(batches):
                dots = dots if lag and i else self._score(i % 2, samples, negatives, batch)
                self.world.transfer(*dots)
                now = rate(step + batch.start / count)
                coefficients = self._reduce(i % 2, len(batch), now)
                if lag and i + 1 < len(batches):
                    dots = self._score((i + 1) % 2, samples, negatives, batches[i + 1])
                self.world.transfer(*coefficients)
                if self.tables:
                    self.kernels[i % 2].apply(self.coefficients)
                    self._shrink(samples[as_slice(batch)], now)
        return self.stats

    def _shrink(self, samples: Array, rate: float) -> None:
        task = self.task
        task.shrink(task.source, range(task.rows), self.tables[task.source], samples[:, 0], rate)
        task.shrink(task.target, range(task.rows), self.tables[task.target], samples[:, -1], rate)

    def _share_samples(self, step: int) -> tuple[int, Array]:
        """Gives every server all workers' samples for a step. Servers replay the negatives from the seed."""
        mine = self.draw(*self.task.units(step)) if self.draw else np.empty((0, 0), np.int32)
        shapes = np.empty((self.world.size, 2), np.int64)
        shape = np.array(mine.shape)
        self.world.wait(self.world.comm.Iallgather(shape, shapes))
        starts = starts_of(shapes[:, 0])
        samples = np.empty((starts[-1] if self.tables else 0, shapes[0, 1]), np.int32)
        outgoing = [(server, mine) for server in self.servers if self.draw]
        incoming = [(worker, samples[starts[worker] : starts[worker + 1]]) for worker in self.workers if self.tables]
        self.world.transfer(*self._post(_Route(self.world.rank, dict(outgoing), dict(incoming)), _SAMPLES))
        if samples.shape[1] == 2:  # A batch should mix workers and contexts. Bags come interleaved.
            native.shuffle_pairs(samples, rng.key(self.task.seed, "order", step))
        return int(starts[-1]), samples

    def _groups(self, count: int, worker: int) -> range:
        """The groups of a batch whose dot products this worker sums."""
        return even_part(groups_of(count), worker, len(self.workers))

    def _plan(self, slot: int, count: int) -> _Plan:
        """All batches of a step but its last have one size, so the messages are worked out once."""
        if (slot, count) in self.plans:
            return self.plans[slot, count]
        rank, groups = self.world.rank, self._groups(count, self.world.rank) if self.draw else range(0)
        partials, total = self.partials[slot, :, : len(groups)], self.totals[: len(groups)]
        parts = {worker: as_slice(self._groups(count, worker)) for worker in self.workers if self.tables}
        servers = list(enumerate(self.servers)) if self.draw else []
        plan = _Plan(
            _Route(
                rank, {w: self.scores[slot][part] for w, part in parts.items()}, {s: partials[i] for i, s in servers}
            ),
            _Route(rank, {s: total for _, s in servers}, {w: self.coefficients[part] for w, part in parts.items()}),
            partials,
            total,
            len(range(count)[groups.start * native.GROUP_SIZE : groups.stop * native.GROUP_SIZE]),
        )
        if count == self.batch:
            self.plans[slot, count] = plan
        return plan

    def _post(self, route: _Route, tag: int) -> Requests:
        for source, target in route.own:
            target[...] = source
        self.stats.bytes_sent += route.bytes
        comm = self.world.comm
        receives = [comm.Irecv(part, rank, tag) for rank, part in route.receives]
        return receives + [comm.Isend(part, rank, tag) for rank, part in route.sends]

    def _score(self, slot: int, samples: Array, negatives: Array, batch: range) -> Requests:
        if self.tables:
            tables = self.tables[self.task.source], self.tables[self.task.target]
            first = groups_of(batch.start) * self.task.negatives
            self.kernels[slot].score(*tables, samples[as_slice(batch)], negatives[first:], self.scores[slot])
        return self._post(self._plan(slot, len(batch)).dots, _DOTS)

    def _reduce(self, slot: int, count: int, rate: float) -> Requests:
        plan = self._plan(slot, count)
        np.add.reduce(plan.partials, out=plan.total)
        self.stats.loss += native.to_coefficients(plan.total, plan.samples, rate, self.task.offset)
        self.stats.samples += plan.samples
        return self._post(plan.coefficients, _COEFFICIENTS)
