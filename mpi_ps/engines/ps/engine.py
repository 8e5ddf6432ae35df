"""Trains a `Model`: each worker takes its part of a batch, computes a gradient and hands it to the exchange."""

import math
from collections.abc import Iterator

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Batch, Batches, Dataset
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.ps.compiled.dense import DenseSteps
from mpi_ps.engines.ps.compiled.sparse import SparseSteps
from mpi_ps.engines.ps.compiled.steps import CompiledSteps
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Setup
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.engines.ps.stub import Stub
from mpi_ps.engines.ps.update_log import UpdateLog, rule_of
from mpi_ps.errors import TrainingError
from mpi_ps.kernels import native
from mpi_ps.models.contract import Model, Step
from mpi_ps.models.kernel_forms import DenseForm, KernelForm
from mpi_ps.models.params import tied_views
from mpi_ps.models.scores import Sums, add_sums, means


class ServedEngine(Engine):
    def __init__(self, model: Model, batches: Batches, setup: Setup, world: World, compiled: KernelForm | None) -> None:
        """With `compiled`, a kernel takes the steps in place of the model's own gradient."""
        self.model, self.batches, self.setup, self.world = model, batches, setup, world
        self.total_steps = batches.total_steps
        self.exchange: Exchange = (SharedMemory if setup.topology.in_memory else Stub)(setup, world)
        averaging = setup.cluster.rule == "averaging"
        self.stride = setup.cluster.sync_every if averaging else 1
        groups = sum(len(replica.groups) for replica in setup.topology.replicas)
        self.least_span = 4 * groups if groups > 1 and not averaging else 1
        self.sharers = setup.topology.workers if averaging else self.exchange.group  # The ranks that split a batch.
        self.place = self.sharers.index(world.rank) if self.sharers else 0
        self.group = Team(world, self.exchange.group) if setup.optimizer.clip_norm else None
        self.log = UpdateLog(setup.cluster.update_log, world, rule_of(setup.slices, setup.optimizer))
        if self.exchange.shard and setup.cluster.update_log != "none":
            self.exchange.shard.record = self.log.record
        self.ties = {name: param for name, param in model.params.items() if param.tied_to}
        # A gradient that is still to be added to or scaled cannot leave early.
        self.held_back = set(model.params) if self.group else {param.tied_to for param in self.ties.values()}
        if self.exchange.group:
            self.weights, self.grads = self._views(self.exchange.weights), self._views(self.exchange.gradient)
            self.weights |= tied_views(self.ties, self.weights)
            self.grads |= {name: np.zeros(param.shape, np.float32) for name, param in self.ties.items()}
        self.stats, self.drained = Stats(), True
        # A tie or a limit on the norm needs each worker's own whole gradient.
        self.divides_layers = not (self.ties or self.group)
        self.compiled = self._compiled_steps(compiled) if compiled else None
        self.recent_updates = self.log.updates

    def _compiled_steps(self, form: KernelForm) -> CompiledSteps:
        assert isinstance(self.exchange, SharedMemory)
        if isinstance(form, DenseForm):
            return DenseSteps(form, self.batches, self.exchange)
        return SparseSteps(form, self.batches, self.exchange)

    def _views(self, flat: Array) -> dict[str, Array]:
        slices = self.setup.slices
        return {
            name: flat[self.exchange.offsets[slices.of[name].start] :][: math.prod(param.shape)].reshape(param.shape)
            for name, param in slices.params.items()
            if not param.sparse
        }

    def pieces(self) -> list[Piece]:
        return self.exchange.pieces()

    def drain(self) -> None:
        if not self.drained:
            self.exchange.drain()
        self.drained = True

    def restored(self, step: int) -> None:
        self.exchange.restored()
        self.log.start_from(step)

    def close(self) -> None:
        self.exchange.close()
        if self.group:
            self.group.close()

    def run(self, steps: range, rate: Rate) -> Stats:
        def work(own_steps: Iterator[int]) -> None:
            if self.compiled:
                self.stats = self.compiled.run(steps, rate)
                return
            for step in own_steps:
                self._step(step, rate(step))

        self.stats, self.drained = Stats(), False
        if self.exchange.shard:
            self.exchange.shard.rate = rate(steps.stop - 1)
        served = self.exchange.session(steps, work)
        self.world.barrier()  # Else a server could get the next session's messages in this one.
        if self.log.durable:
            with self.world.together():
                self.log.flush(steps)
        return self.stats + served

    def _pull(self, batch: Batch | None) -> dict[str, Array]:
        """Puts each sparse table's rows for this batch in `weights`, and returns their numbers."""
        wanted, found = self.model.lookups(batch) if batch else {}, {}
        for name, param in self.setup.slices.params.items():
            if param.sparse:
                rows = np.asarray(wanted.get(name, ()), np.int64)
                if rows.size and not 0 <= rows.min() <= rows.max() < param.shape[0]:
                    raise TrainingError(f"lookups asks for a row of {name} outside 0 to {param.shape[0] - 1}")
                found[name] = rows.ravel()
                self.weights[name] = self.exchange.pull_rows(name, found[name]).reshape(*rows.shape, *param.shape[1:])
        return found

    def _ready(self, name: str) -> None:
        if name not in self.held_back:
            self.exchange.ready(name)

    def _step(self, step: int, rate: float) -> None:
        examples, first_row = self.batches.share(step, self.place, len(self.sharers))
        batch = self.batches.data.take(examples) if len(examples) else None
        rows = self._pull(batch)
        self.grads |= {name: np.zeros_like(self.weights[name]) for name in rows}
        self.exchange.begin(step, batch.size if batch else 0, rate)
        if batch:
            context = Step(step, self.total_steps, self.setup.seed, first_row, self._ready)
            context.team = self.exchange.teammates(self.batches.count(step)) if self.divides_layers else None
            with np.errstate(all="ignore"):  # The update names the parameter that stopped being finite.
                self.stats.loss += float(self.model.gradient(self.weights, batch, self.grads, context))
            self.stats.samples += batch.size
            if context.skipped:
                self._skip(context.skipped, rows)
            for name, view in tied_views(self.ties, self.grads).items():
                view += self.grads[name]
        else:
            self.exchange.gradient[:] = 0
        params = self.setup.slices.params
        by_rows = {
            name: native.merge_rows([(numbers, self.grads[name].reshape(-1, params[name].width))])
            for name, numbers in rows.items()
            if not params[name].frozen
        }
        if self.group:
            self._clip(self.group, by_rows)
        self.exchange.push(by_rows)

    def _skip(self, names: set[str], rows: dict[str, Array]) -> None:
        """Leaves zeros for the other workers' gradients to be added to, and of a sparse table no rows."""
        params = self.model.params
        for name in names:
            if name not in params or not params[name].optional:
                raise TrainingError(f"Step.skip was given {name!r}; it takes a parameter that has optional=True")
            if name in rows:
                rows[name] = rows[name][:0]
                self.grads[name] = np.empty((0, params[name].width), np.float32)
            elif not params[name].frozen:
                self.grads[name].fill(0)
        reached_by_ties = {param.tied_to for name, param in self.ties.items() if name not in names}
        self.exchange.skip(names - reached_by_ties)

    def _clip(self, group: Team, by_rows: RowGradients) -> None:
        """Scales this worker's gradient so that the group's mean is no longer than optimizer.clip_norm."""
        group.meanwhile = self.exchange.team.meanwhile
        params = self.setup.slices.params
        dense = [self.grads[name] for name, p in params.items() if not (p.sparse or p.frozen or p.statistic)]
        totals = [np.array([self.exchange.count], np.float32), *(g.copy() if group.size > 1 else g for g in dense)]
        for total in totals:
            group.add_up(total)
        totals += [native.merge_rows(list(zip(*map(group.gather, own), strict=True)))[1] for own in by_rows.values()]
        norm = math.sqrt(sum(float(np.vdot(total, total)) for total in totals[1:])) / max(1, totals[0][0])
        if norm > (limit := self.setup.optimizer.clip_norm or 0):
            for gradient in dense + [values for _, values in by_rows.values()]:
                gradient *= np.float32(limit / norm)

    def evaluate(self, data: Dataset, undefined_too: bool = False) -> dict[str, float]:
        """Collective. Every example counts once, however the workers divide them."""
        sums: Sums = {}
        workers, size = self.setup.topology.workers, data.evaluation_batch

        def work(_: Iterator[int]) -> None:
            place = workers.index(self.world.rank)
            for start in range(0, len(data), size * len(workers)):
                examples = np.arange(start, min(len(data), start + size * len(workers)))
                examples = examples[as_slice(even_part(len(examples), place, len(workers)))]
                batch = data.take(examples) if len(examples) else None
                self._pull(batch)
                if batch:
                    add_sums(sums, {**self.model.evaluate(self.weights, batch), "size": batch.size})

        self.drain()
        self.exchange.session(range(0), work)
        everyones = self.world.gather(sums)
        return self.world.broadcast(means(everyones, undefined_too) if everyones else {})
