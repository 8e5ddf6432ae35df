"""Exact synchronous steps of a linear model or a factorisation machine, on any layout of workers and servers.

Each worker reads its share of a batch, and sends every entry to the server of its feature. The servers answer with
sums, the workers with the loss's slopes, and the servers update their features. No weight ever travels.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mpi_ps.base.arrays import Array, runs_from, starts_of
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.posts import NO_WORDS
from mpi_ps.cluster.mpi.sums import sum_pairwise
from mpi_ps.cluster.mpi.team import node_team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Batches, Dataset
from mpi_ps.engines.contract import Rate, Stats
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.scoring import ScoringEngine, shares_to_score
from mpi_ps.engines.ps.shard import Tick, diverged, kernel_updates
from mpi_ps.engines.ps.sparse.examples import ExampleReader, Examples
from mpi_ps.engines.ps.sparse.hops import Crossing, Roads, build_hops
from mpi_ps.engines.ps.sparse.weights import StripeShard
from mpi_ps.engines.ps.update_log import drop_updates_after
from mpi_ps.errors import TrainingError
from mpi_ps.kernels import native
from mpi_ps.models import losses
from mpi_ps.models.contract import Param
from mpi_ps.models.kernel_forms import SparseForm
from mpi_ps.models.scores import Sums, add_sums

EXAMPLES_AT_ONCE = 1 << 15  # That a worker looks up for the next steps.


@dataclass
class _Flight:
    """A batch whose entries are under way."""

    examples: Examples | None  # This rank's share. None on a rank that only serves.
    crossings: list[Crossing]  # For each hop that the entries have entered.


class SparseEngine(ScoringEngine):
    def __init__(self, form: SparseForm, batches: Batches, setup: Setup, roads: Roads, world: World) -> None:
        self.form = form
        self.batches = batches
        self.setup = setup
        self.world = world
        self.total_steps = batches.total_steps
        self.workers = len(roads.workers)
        self.worker = roads.workers.index(world.rank) if world.rank in roads.workers else None
        server = roads.servers.index(world.rank) if world.rank in roads.servers else None

        self.reader = ExampleReader(batches.data)
        self.shard = StripeShard(form, setup, roads.stripes, server)
        self.team = node_team(world, setup.topology.nodes)
        self.hops = build_hops(roads, self.team, self.shard.kernel.record_floats)
        self.params = [setup.slices.params[name] for name in form.names]
        if form.head:
            self.params.append(Param((form.outputs,), frozen=True))  # The kernel's bias stays zero.
        self.trained = np.array([not param.frozen for param in self.params], np.uint8)
        self.loss_name = losses.loss_name(form.info, form.outputs)
        self.version = 0  # The updates so far.
        self.ahead: tuple[int, _Flight] | None = None  # The step after the last span, which is under way.
        self.shares: Iterator[Examples | None] = iter(())  # Of the steps after that.

    def pieces(self) -> list[Piece]:
        return self.shard.pieces()

    def restored(self, step: int) -> None:
        self.version = int(self.shard.versions.max())
        drop_updates_after(step, self.world)

    def close(self) -> None:
        self.drain()
        self.team.close()

    # The way of a batch.

    def _gather(self, examples: Examples | None) -> Array:
        return NO_WORDS if examples is None else examples.bags(self.form.info.features)

    def _launch(self, examples: Examples | None, entries: Array, stride: int) -> _Flight:
        bags = 0 if examples is None else 1 + len(examples)  # The bias has the first.
        return _Flight(examples, [self.hops[0].send_entries(entries, stride, bags)])

    def _relay(self, flight: _Flight) -> None:
        """Takes the entries as far as the last hop."""
        for hop, next_hop in pairwise(self.hops[len(flight.crossings) - 1 :]):
            crossing = flight.crossings[-1]
            entries, bags = hop.receive_entries(crossing)
            flight.crossings.append(next_hop.send_entries(entries, crossing.stride, bags))

    def _land(self, flight: _Flight) -> tuple[Array, int]:
        """The entries of this server's features, and the number of their bags."""
        self._relay(flight)
        return self.hops[-1].receive_entries(flight.crossings[-1])

    def _send_sums(self, flight: _Flight) -> None:
        entries, bags = self._land(flight)
        crossing = flight.crossings[-1]
        sums = self.shard.kernel.add_up(entries, crossing.stride, bags)
        if sums is None:
            raise TrainingError(
                f"a batch has over {native.SPARSE_MOST_ROWS:,} distinct features on one server; lower train.batch"
            )
        self.hops[-1].send_sums(crossing, sums)

    def _receive_sums(self, flight: _Flight) -> Array:
        """A record for the bias, and one for each of this worker's examples."""
        sums = self.hops[-1].receive_sums(flight.crossings[-1])
        for hop, crossing in zip(self.hops[-2::-1], flight.crossings[-2::-1], strict=True):
            hop.send_sums(crossing, sums)
            sums = hop.receive_sums(crossing)
        return sums

    def _to_slopes(self, examples: Examples, records: Array, step: int) -> float:
        """Turns this worker's records of sums into records of slopes. Returns its loss."""
        return native.sparse_slopes(records, self.form.outputs, self.loss_name, examples.targets(), examples.weight)

    def _send_slopes(self, flight: _Flight, records: Array, step: int) -> float:
        """Takes the records of sums, and returns this worker's loss."""
        loss = 0.0 if flight.examples is None else self._to_slopes(flight.examples, records, step)
        self.hops[0].send_slopes(flight.crossings[0], records)
        return loss

    def _update_head(self, tick: Tick) -> None:
        """For a model that has one."""

    def _receive_slopes(self, flight: _Flight) -> Array:
        """A record for each bag of this server."""
        slopes = self.hops[0].receive_slopes()
        for hop, crossing in zip(self.hops[1:], flight.crossings[1:], strict=True):
            hop.send_slopes(crossing, slopes)
            slopes = hop.receive_slopes()
        return slopes

    # Training.

    def _shares_from(self, step: int) -> Iterator[Examples | None]:
        """This rank's examples for each step from this one on. Many steps are looked up at once."""
        batches = self.batches
        at_once = max(1, EXAMPLES_AT_ONCE * self.workers // batches.size) if self.reader.table else 1
        while self.worker is None:
            yield None
        while True:
            epoch, first = divmod(step, batches.steps_per_epoch)
            stop = min(first + at_once, batches.steps_per_epoch)
            bounds = np.minimum(np.arange(first, stop + 1) * batches.size, batches.data.epoch_size)
            sizes = np.diff(bounds)
            starts = sizes * self.worker // self.workers
            counts = sizes * (self.worker + 1) // self.workers - starts
            places = runs_from(bounds[:-1] + starts, counts)
            examples = self.reader.read(batches.data.in_epoch(places, batches.seed, epoch))
            for start, end in pairwise(starts_of(counts).tolist()):
                yield examples.part(slice(start, end))
            step += stop - first

    def _first_flight(self, step: int) -> _Flight:
        if self.ahead and self.ahead[0] == step:
            return self.ahead[1]
        self.drain()
        self.shares = self._shares_from(step)
        examples = next(self.shares)
        return self._launch(examples, self._gather(examples), self.reader.stride)

    def drain(self) -> None:
        """Drops the batch that was sent ahead."""
        if self.ahead:
            self._land(self.ahead[1])
            self.ahead = None

    def run(self, steps: range, rate: Rate) -> Stats:
        stats = Stats(staleness=Counter({0: len(steps)}))
        sizes = np.array([self.batches.count(step) for step in steps])
        rates = np.array([rate(step) for step in steps])
        layers = self.shard.table.shape[1]
        updates = kernel_updates(self.params, self.setup.optimizer, (layers, 0), sizes, rates, self.version)

        flight = self._first_flight(steps.start)
        for i, size in enumerate(sizes.tolist()):
            self._send_sums(flight)
            # Work on the next batch hides each of the two waits.
            next_examples = next(self.shares)
            next_entries = self._gather(next_examples)
            stats.loss += self._send_slopes(flight, self._receive_sums(flight), steps[i])
            stats.samples += len(flight.examples or ())
            next_flight = self._launch(next_examples, next_entries, self.reader.stride)
            self.shard.kernel.find_gradient(self._receive_slopes(flight))
            self._relay(next_flight)
            if limit := self.setup.optimizer.clip_norm:
                self._clip(limit * size)
            self.shard.kernel.update(updates, i, self.trained)
            self._update_head(Tick(steps[i], 1 / size, rates[i], self.version + i + 1))
            flight = next_flight
        self.ahead = (steps.stop, flight)

        if updates.bad_step >= 0:
            raise diverged(self.form.names[updates.bad_param], steps[updates.bad_step])
        self.version += len(steps)
        self.shard.versions[:] = self.version
        stats.loss = losses.reported(stats.loss, self.form.info)
        stats.bytes_sent = sum(hop.take_bytes_sent() for hop in self.hops)
        return stats

    def _clip(self, limit: float) -> None:
        """Scales the summed gradient so that it is no longer than the limit."""
        gradients = self.shard.kernel.gradients()
        squares = [np.vdot(gradient, gradient) for gradient in gradients]
        length = math.sqrt(sum_pairwise(self.world, np.array([self.trained @ squares], np.float64))[0])
        if length > limit:
            for gradient in gradients:
                gradient *= np.float32(limit / length)

    # Scoring.

    def _scores(self, outputs: Array, examples: Examples) -> Sums:
        return losses.scores(outputs, examples.labels(), self.form.info)

    def score(self, data: Dataset) -> Sums:
        self.drain()
        sums: Sums = {}
        reader = ExampleReader(data)
        for numbers in shares_to_score(data, self.worker or 0, self.workers):
            examples = None if self.worker is None else reader.read(numbers)
            flight = self._launch(examples, self._gather(examples), reader.stride)
            self._send_sums(flight)
            self.shard.kernel.release()
            records = self._receive_sums(flight)
            if examples:
                outputs = native.sparse_outputs(records, self.form.outputs)
                add_sums(sums, {**self._scores(outputs, examples), "size": len(examples)})
        return sums
