"""The column engine: each server holds some columns of every vector, and no vector ever travels.

The workers draw a step's samples and send them to all servers. Then, for each batch of the step:

1. Each server computes the dot products over its columns, and sends each worker a part of them.
2. Each worker adds up its part, turns the sums into coefficients of the gradient, and sends those to all servers.
3. Each server updates its columns with the coefficients.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, aligned_zeros, as_slice, even_part, starts_of
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.world import Requests, World, message_parts
from mpi_ps.engines.active import release, split_off
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.sizes import ceil_div, groups_of, padded
from mpi_ps.engines.embedding.task import TOUCH_LIMIT, Task
from mpi_ps.kernels import native

_SAMPLES_TAG = 2
_DOTS_TAG = 3
_COEFFICIENTS_TAG = 4

BUFFERS = 2  # Batches use them in turn, so that one can be scored while the one before it waits for its update.
MOST_SAMPLES_PER_ROW = 8  # In a batch. With more, the change of every row of a small table would be damped.


def column_roles(ranks: int, dedicated_servers: int, dim: int) -> tuple[range, range]:
    """The workers, and the servers that hold at least one column. Without dedicated servers, the workers serve."""
    workers = range(ranks - dedicated_servers)
    servers = range(len(workers), ranks) if dedicated_servers else workers
    return workers, servers[:dim]


def batch_for(task: Task, wanted: int) -> int:
    return min(wanted, MOST_SAMPLES_PER_ROW * task.rows)


def _as_messages(arrays: dict[int, Array], this_rank: int) -> list[tuple[int, Array]]:
    """The arrays of the other ranks, as (rank, bytes) that are short enough for MPI."""
    messages = []
    for rank, array in arrays.items():
        if rank != this_rank:
            messages += [(rank, part) for part in message_parts(array)]
    return messages


class _MessageSet:
    """What this rank sends and receives at one time. It can be started again and again."""

    def __init__(self, world: World, tag: int, outgoing: dict[int, Array], incoming: dict[int, Array]) -> None:
        """`outgoing` and `incoming` have an array for each rank that this one deals with."""
        self.comm = world.comm
        self.tag = tag
        self.sends = _as_messages(outgoing, world.rank)
        self.receives = _as_messages(incoming, world.rank)
        self.bytes_sent = sum(part.nbytes for _, part in self.sends)
        self.to_itself: tuple[Array, Array] | None = None  # It is copied, and not sent.
        if world.rank in outgoing:
            self.to_itself = (outgoing[world.rank], incoming[world.rank])

    def start(self, stats: Stats) -> Requests:
        if self.to_itself:
            sent, received = self.to_itself
            received[...] = sent
        stats.bytes_sent += self.bytes_sent
        receives = [self.comm.Irecv(part, rank, self.tag) for rank, part in self.receives]
        sends = [self.comm.Isend(part, rank, self.tag) for rank, part in self.sends]
        return receives + sends


@dataclass
class _BatchPlan:
    """The messages of a batch, and the part of the batch whose dot products this worker adds up."""

    dots: _MessageSet
    coefficients: _MessageSet
    partial_dots: Array  # From each server.
    sums: Array  # Of the partial dot products. They become the coefficients in place.
    samples: int  # In the part.


class ColumnEngine(Engine):
    def __init__(self, task: Task, world: World, dedicated_servers: int, batch: int) -> None:
        self.task = task
        self.world = world
        self.total_steps = task.total_steps
        self.workers, self.servers = column_roles(world.size, dedicated_servers, task.dim)
        self.is_worker = world.rank in self.workers
        self.is_server = world.rank in self.servers
        groups = groups_of(batch_for(task, batch))
        self.batch = groups * native.GROUP_SIZE
        self.stats = Stats()

        self.draw: Callable[[int, int], Array] | None = None  # Gives a worker its samples.
        workers = split_off(world, self.workers)
        if workers:
            self.draw = task.samples.for_worker(workers)
            release(workers, world)

        # Each sample of a group has a dot product with its target, and with each negative.
        per_group = (task.negatives + 1, native.GROUP_SIZE)
        groups_per_worker = ceil_div(groups, len(self.workers))
        self.dots = [np.zeros((groups, *per_group), np.float32) for _ in range(BUFFERS)]
        self.coefficients = np.zeros((groups, *per_group), np.float32)
        self.partial_dots = np.zeros((BUFFERS, len(self.servers), groups_per_worker, *per_group), np.float32)
        self.sums = np.zeros((groups_per_worker, *per_group), np.float32)
        self.plans: dict[tuple[int, int], _BatchPlan] = {}  # By buffer and number of samples.

        self.tables: dict[str, Array] = {}
        if self.is_server:
            self._set_up_server()
        for piece in self.pieces():
            task.initialise(piece)

    def _set_up_server(self) -> None:
        task = self.task
        self.columns = even_part(task.dim, self.servers.index(self.world.rank), len(self.servers))
        width = padded(len(self.columns))
        self.tables = {name: aligned_zeros((task.rows, width)) for name in (task.source, task.target)}
        touch_limit = min(TOUCH_LIMIT, 2 * task.rows)  # With few rows, all changes point the same way.
        self.kernels = [native.SampleKernel(width, task.negatives, self.batch, touch_limit) for _ in range(BUFFERS)]
        for kernel in self.kernels:
            kernel.freeze(task.frozen.get(task.source), task.frozen.get(task.target))
        self.alias = rng.alias_table(task.noise(range(task.rows)))

    def pieces(self) -> list[Piece]:
        shape = (self.task.rows, self.task.dim)
        rows = range(self.task.rows)
        pieces = []
        for name, table in self.tables.items():
            pieces.append(Piece(name, shape, rows, table[:, : len(self.columns)], self.columns.start))
        return pieces

    def run(self, steps: range, rate: Rate) -> Stats:
        self.stats = Stats()
        for step in steps:
            self._train_step(step, rate)
        return self.stats

    def _train_step(self, step: int, rate: Rate) -> None:
        count, samples = self._share_samples(step)
        negatives = np.empty(0, np.int32)
        if self.is_server:  # All servers draw the same ones from the seed, so negatives are never sent.
            negatives = self.task.draw_negatives(self.alias, count, step)
        batches = [range(first, min(first + self.batch, count)) for first in range(0, count, self.batch)]

        # Several ranks score one batch ahead. Then a batch's coefficients travel while the next batch is scored,
        # and the next batch's dot products travel during the update.
        scores_ahead = self.world.size > 1
        for i, batch in enumerate(batches):
            buffer = i % BUFFERS
            if i == 0 or not scores_ahead:
                dot_requests = self._score(buffer, samples, negatives, batch)
            self.world.transfer(*dot_requests)

            batch_rate = rate(step + batch.start / count)
            coefficient_requests = self._compute_coefficients(buffer, len(batch), batch_rate)
            if scores_ahead and i + 1 < len(batches):
                dot_requests = self._score((i + 1) % BUFFERS, samples, negatives, batches[i + 1])
            self.world.transfer(*coefficient_requests)

            if self.is_server:
                self._update(buffer, samples[as_slice(batch)], batch_rate)

    def _share_samples(self, step: int) -> tuple[int, Array]:
        """Returns the number of samples in a step and, on a server, the samples."""
        world = self.world
        drawn = np.empty((0, 0), np.int32)
        if self.draw:
            drawn = self.draw(*self.task.units(step))
        shape = np.array(drawn.shape)
        shapes = np.empty((world.size, 2), np.int64)
        world.wait(world.comm.Iallgather(shape, shapes))
        starts = starts_of(shapes[:, 0])
        count = int(starts[-1])
        width = shapes[0, 1]  # Rank 0 is always a worker.

        samples = np.empty((count if self.is_server else 0, width), np.int32)
        outgoing = {}
        incoming = {}
        if self.is_worker:
            outgoing = dict.fromkeys(self.servers, drawn)
        if self.is_server:
            incoming = {worker: samples[starts[worker] : starts[worker + 1]] for worker in self.workers}
        messages = _MessageSet(world, _SAMPLES_TAG, outgoing, incoming)
        world.transfer(*messages.start(self.stats))

        # A batch should mix the workers' pairs, and pairs from different windows. Bags are interleaved already.
        are_pairs = width == 2
        if are_pairs:
            native.shuffle_pairs(samples, rng.key(self.task.seed, "order", step))
        return count, samples

    def _score(self, buffer: int, samples: Array, negatives: Array, batch: range) -> Requests:
        """Computes a server's dot products, and starts their transfer to the workers."""
        if self.is_server:
            task = self.task
            sources = self.tables[task.source]
            targets = self.tables[task.target]
            batch_samples = samples[as_slice(batch)]
            batch_negatives = negatives[groups_of(batch.start) * task.negatives :]
            self.kernels[buffer].score(sources, targets, batch_samples, batch_negatives, self.dots[buffer])
        return self._plan(buffer, len(batch)).dots.start(self.stats)

    def _compute_coefficients(self, buffer: int, count: int, rate: float) -> Requests:
        """Computes a worker's coefficients, and starts their transfer to the servers."""
        plan = self._plan(buffer, count)
        np.add.reduce(plan.partial_dots, out=plan.sums)
        self.stats.loss += native.to_coefficients(plan.sums, plan.samples, rate, self.task.offset)
        self.stats.samples += plan.samples
        return plan.coefficients.start(self.stats)

    def _update(self, buffer: int, samples: Array, rate: float) -> None:
        task = self.task
        rows = range(task.rows)
        self.kernels[buffer].apply(self.coefficients)
        task.shrink(task.source, rows, self.tables[task.source], samples[:, 0], rate)
        task.shrink(task.target, rows, self.tables[task.target], samples[:, -1], rate)

    def _plan(self, buffer: int, count: int) -> _BatchPlan:
        """All batches of a step but its last have one size, so the plan for that size is kept."""
        if (buffer, count) in self.plans:
            return self.plans[buffer, count]
        plan = self._make_plan(buffer, count)
        if count == self.batch:
            self.plans[buffer, count] = plan
        return plan

    def _make_plan(self, buffer: int, count: int) -> _BatchPlan:
        groups = range(0)
        if self.is_worker:
            groups = self._groups_of_worker(count, self.world.rank)
        partial_dots = self.partial_dots[buffer, :, : len(groups)]
        sums = self.sums[: len(groups)]
        samples = range(count)[groups.start * native.GROUP_SIZE : groups.stop * native.GROUP_SIZE]

        dots_out = {}
        coefficients_in = {}
        if self.is_server:
            for worker in self.workers:
                part = as_slice(self._groups_of_worker(count, worker))
                dots_out[worker] = self.dots[buffer][part]
                coefficients_in[worker] = self.coefficients[part]

        dots_in = {}
        coefficients_out = {}
        if self.is_worker:
            for i, server in enumerate(self.servers):
                dots_in[server] = partial_dots[i]
                coefficients_out[server] = sums

        dots = _MessageSet(self.world, _DOTS_TAG, dots_out, dots_in)
        coefficients = _MessageSet(self.world, _COEFFICIENTS_TAG, coefficients_out, coefficients_in)
        return _BatchPlan(dots, coefficients, partial_dots, sums, len(samples))

    def _groups_of_worker(self, count: int, worker: int) -> range:
        """The groups of a batch of `count` samples whose dot products this worker adds up."""
        return even_part(groups_of(count), worker, len(self.workers))
