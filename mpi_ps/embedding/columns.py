"""The column engine: each server holds some columns of every vector; only ids, dot products and coefficients travel."""

import numpy as np

from mpi_ps import rng
from mpi_ps.cluster.world import Requests, World
from mpi_ps.core import Array, Engine, Piece, Rate, Stats, aligned_zeros, as_slice, even_part, starts_of
from mpi_ps.embedding.task import TOUCH_LIMIT, Task, groups_of, padded
from mpi_ps.kernels import native

_SAMPLES, _DOTS, _COEFFICIENTS = 2, 3, 4


def column_roles(ranks: int, dedicated: int, dim: int) -> tuple[range, range]:
    """The workers and the servers that hold at least one column."""
    workers = range(ranks - dedicated)
    return workers, (range(len(workers), ranks) if dedicated else workers)[:dim]


class ColumnEngine(Engine):
    def __init__(self, task: Task, world: World, dedicated: int, batch: int) -> None:
        self.task, self.world, self.total_steps = task, world, task.total_steps
        self.workers, self.servers = column_roles(world.size, dedicated, task.dim)
        batch = min(batch, 8 * task.rows)  # Beyond that, every row of a small table would count as a hub.
        self.batch = groups_of(batch) * native.GROUP_SIZE
        self.stats = Stats()
        self.draw = task.samples.for_worker(world.rank, len(self.workers)) if world.rank in self.workers else None
        self.tables: dict[str, Array] = {}
        shape = (groups_of(batch), task.negatives + 1, native.GROUP_SIZE)
        # Two of each, so that one batch's dot products travel while the next is scored.
        self.scores = [np.zeros(shape, np.float32) for _ in range(2)]
        self.coefficients = np.zeros(shape, np.float32)
        self.partials = np.zeros((2, len(self.servers), -(-shape[0] // len(self.workers)), *shape[1:]), np.float32)
        if world.rank in self.servers:
            self.columns = even_part(task.dim, self.servers.index(world.rank), len(self.servers))
            width = padded(len(self.columns))
            self.tables = {name: aligned_zeros((task.rows, width)) for name in (task.source, task.target)}
            limit = min(TOUCH_LIMIT, 2 * task.rows)  # With few rows, all changes point the same way.
            self.kernels = [native.Batch(width, task.negatives, self.batch, limit) for _ in range(2)]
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
            starts = range(0, count, self.batch)
            in_flight: Requests = []
            lag = self.world.size > 1
            for i in range(len(starts) + lag):
                travelling = in_flight
                if i < len(starts):
                    in_flight = self._score(i % 2, samples, negatives, range(count)[starts[i] :][: self.batch])
                if i >= lag:
                    self.world.wait(*travelling)
                    start = starts[i - lag]
                    self._adjust((i - lag) % 2, min(self.batch, count - start), rate(step + start / count))
        return self.stats

    def _post(self, outgoing: list[tuple[int, Array]], incoming: list[tuple[int, Array]], tag: int) -> Requests:
        """Starts the messages between ranks; the one from a rank to itself is a copy."""
        rank = self.world.rank
        sends, receives = dict(outgoing), dict(incoming)
        if rank in sends:
            receives.pop(rank)[...] = sends.pop(rank)
        self.stats.bytes_sent += sum(array.nbytes for array in sends.values())
        return self.world.exchange(list(sends.items()), list(receives.items()), tag)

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
        self.world.wait(*self._post(outgoing, incoming, _SAMPLES))
        if samples.shape[1] == 2:  # A batch should mix workers and contexts. Bags come interleaved.
            native.shuffle_pairs(samples, rng.key(self.task.seed, "order", step))
        return int(starts[-1]), samples

    def _groups(self, count: int, worker: int) -> range:
        """The groups of a batch whose dot products this worker sums."""
        return even_part(groups_of(count), worker, len(self.workers))

    def _score(self, slot: int, samples: Array, negatives: Array, batch: range) -> Requests:
        outgoing, incoming = [], []
        if self.tables:
            tables = self.tables[self.task.source], self.tables[self.task.target]
            first = groups_of(batch.start) * self.task.negatives
            self.kernels[slot].score(*tables, samples[as_slice(batch)], negatives[first:], self.scores[slot])
            outgoing = [(w, self.scores[slot][as_slice(self._groups(len(batch), w))]) for w in self.workers]
        if self.draw:
            groups = len(self._groups(len(batch), self.world.rank))
            incoming = [(server, self.partials[slot, i, :groups]) for i, server in enumerate(self.servers)]
        return self._post(outgoing, incoming, _DOTS)

    def _adjust(self, slot: int, count: int, rate: float) -> None:
        outgoing, incoming = [], []
        if self.draw:
            groups = self._groups(count, self.world.rank)
            total = self.partials[slot, :, : len(groups)].sum(axis=0)
            mine = len(range(count)[groups.start * native.GROUP_SIZE : groups.stop * native.GROUP_SIZE])
            self.stats.loss += native.to_coefficients(total, mine, rate, self.task.offset)
            self.stats.samples += mine
            outgoing = [(server, total) for server in self.servers]
        if self.tables:
            incoming = [(w, self.coefficients[as_slice(self._groups(count, w))]) for w in self.workers]
        self.world.wait(*self._post(outgoing, incoming, _COEFFICIENTS))
        if self.tables:
            self.kernels[slot].apply(self.coefficients)
