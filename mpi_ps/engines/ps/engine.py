"""Trains a `Model`: each worker takes its part of a batch, computes a gradient and hands it to the exchange."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Batch, Batches, Dataset
from mpi_ps.engines.contract import Rate, Stats
from mpi_ps.engines.ps.dense_steps import DenseSteps
from mpi_ps.engines.ps.exchange import Exchange, RowGradients, Rows, Setup
from mpi_ps.engines.ps.scoring import ScoringEngine, shares_to_score
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.engines.ps.stub import Stub
from mpi_ps.engines.ps.update_log import UpdateLog, rule_of
from mpi_ps.errors import TrainingError
from mpi_ps.kernels import native
from mpi_ps.models.contract import Model, Step
from mpi_ps.models.kernel_forms import DenseForm
from mpi_ps.models.params import tied_views
from mpi_ps.models.scores import Sums, add_sums

STEPS_PER_GROUP = 4  # In the shortest span of groups that take the next free step.


@dataclass
class _Share:
    """This worker's part of a batch, whose sparse rows have been requested."""

    batch: Batch | None  # None if it has no examples.
    rows: Rows  # In the shapes that `Model.lookups` gave.
    first_row: int = 0  # Its place in the whole batch.


class ServedEngine(ScoringEngine):
    def __init__(self, model: Model, batches: Batches, setup: Setup, world: World, form: DenseForm | None) -> None:
        """With `form`, a kernel takes the steps in place of the model's own gradient."""
        self.model = model
        self.batches = batches
        self.setup = setup
        self.world = world
        self.total_steps = batches.total_steps
        self.exchange: Exchange = (SharedMemory if setup.topology.in_memory else Stub)(setup, world)
        exchange = self.exchange
        exchange.has_distinct_rows = model.works_on_bags

        self.sharers = exchange.group  # The ranks that split a batch.
        groups = sum(len(replica.groups) for replica in setup.topology.replicas)
        if setup.cluster.rule == "averaging":
            self.stride = setup.cluster.sync_every
            self.sharers = setup.topology.workers
        elif groups > 1:
            self.least_span = STEPS_PER_GROUP * groups
        self.place = self.sharers.index(world.rank) if self.sharers else 0
        self.clipping_group = Team(world, exchange.group) if setup.optimizer.clip_norm else None

        self.log = UpdateLog(setup.cluster.update_log, world, rule_of(setup.slices, setup.optimizer))
        self.recent_updates = self.log.updates
        if exchange.shard and setup.cluster.update_log != "none":
            exchange.shard.record = self.log.record

        self.ties = {name: param for name, param in model.params.items() if param.tied_to}
        # A gradient that is still to be added to or scaled cannot leave early.
        self.held_back = set(model.params) if self.clipping_group else {param.tied_to for param in self.ties.values()}
        # A tie or a limit on the norm needs each worker's own whole gradient.
        self.divides_layers = not (self.ties or self.clipping_group)
        if exchange.group:
            self.weights = exchange.views(exchange.weights)
            self.weights |= tied_views(self.ties, self.weights)
            self.grads = exchange.views(exchange.gradient)
            self.grads |= {name: np.zeros(param.shape, np.float32) for name, param in self.ties.items()}

        self.stats = Stats()
        self.drained = True
        self.next_share: _Share | None = None
        self.compiled: DenseSteps | None = None
        if form:
            assert isinstance(exchange, SharedMemory)
            self.compiled = DenseSteps(form, batches, exchange)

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
        if self.clipping_group:
            self.clipping_group.close()

    def run(self, steps: range, rate: Rate) -> Stats:
        self.stats = Stats()
        self.drained = False
        if self.exchange.shard:
            self.exchange.shard.rate = rate(steps.stop - 1)
        served = self.exchange.session(steps, partial(self._work, rate))
        self.world.barrier()  # Else a server could get the next session's messages in this one.
        if self.log.durable:
            with self.world.together():
                self.log.flush(steps)
        return self.stats + served

    def _work(self, rate: Rate, turns: Iterator[int]) -> None:
        if self.compiled:
            steps = list(turns)
            self.stats = self.compiled.run(range(steps[0], steps[-1] + 1), rate)
        elif self.exchange.asks_ahead:
            steps = list(turns)
            for step, next_step in zip_longest(steps, steps[1:]):
                self._step(step, rate(step), next_step)
        else:
            for step in turns:
                self._step(step, rate(step), None)

    def _request(self, data: Dataset, examples: Array, micro_size: int | None = None) -> _Share:
        batch = data.take_in_parts(examples, micro_size) if len(examples) else None
        wanted = self.model.lookups(batch) if batch else {}
        rows = {}
        for name in self.setup.slices.sparse_names:
            rows[name] = np.asarray(wanted.get(name, ()), np.int64)
            length = self.setup.slices.params[name].shape[0]
            if rows[name].size and not 0 <= rows[name].min() <= rows[name].max() < length:
                raise TrainingError(f"lookups asks for a row of {name} outside 0 to {length - 1}")
        if rows:
            self.exchange.request_rows({name: numbers.ravel() for name, numbers in rows.items()})
        return _Share(batch, rows)

    def _request_step(self, step: int) -> _Share:
        examples, first_row = self.batches.share(step, self.place, len(self.sharers))
        share = self._request(self.batches.data, examples, self.batches.micro_size)
        share.first_row = first_row
        return share

    def _request_ahead(self, step: int | None) -> None:
        if step is not None:
            self.next_share = self._request_step(step)

    def _pull(self, share: _Share) -> None:
        """Puts each sparse table's rows in `weights`."""
        if share.rows:
            for name, values in self.exchange.pull_rows().items():
                self.weights[name] = values.reshape(*share.rows[name].shape, *self.setup.slices.params[name].shape[1:])

    def _ready(self, name: str) -> None:
        if name not in self.held_back:
            self.exchange.ready(name)

    def _step(self, step: int, rate: float, next_step: int | None) -> None:
        share = self.next_share or self._request_step(step)
        self.next_share = None
        self._pull(share)
        allocate = np.empty_like if self.model.works_on_bags else np.zeros_like
        self.grads |= {name: allocate(self.weights[name]) for name in share.rows}
        self.exchange.begin(step, share.batch.size if share.batch else 0, rate)
        if share.batch:
            self._compute_gradient(step, share, share.batch)
        else:
            self.exchange.gradient[:] = 0

        params = self.setup.slices.params
        by_rows = {
            name: (rows.ravel(), self.grads[name].reshape(-1, params[name].width))
            for name, rows in share.rows.items()
            if not params[name].frozen
        }
        if self.clipping_group:
            by_rows = {name: native.merge_rows([gradient]) for name, gradient in by_rows.items()}
            self._clip(self.clipping_group, by_rows)
        self.exchange.push(by_rows, partial(self._request_ahead, next_step))

    def _compute_gradient(self, step: int, share: _Share, batch: Batch) -> None:
        context = Step(step, self.total_steps, self.setup.seed, share.first_row, self._ready)
        if self.divides_layers:
            context.team = self.exchange.teammates(self.batches.count(step))
        with np.errstate(all="ignore"):  # The update names the parameter that stopped being finite.
            self.stats.loss += float(self.model.gradient(self.weights, batch, self.grads, context))
        self.stats.samples += batch.size
        if context.skipped:
            self._skip(context.skipped, share.rows)
        for name, view in tied_views(self.ties, self.grads).items():
            view += self.grads[name]

    def _skip(self, names: set[str], rows: Rows) -> None:
        """Leaves zeros for the other workers' gradients to be added to, and of a sparse table no rows."""
        params = self.model.params
        for name in names:
            if name not in params or not params[name].optional:
                raise TrainingError(f"Step.skip was given {name!r}; it takes a parameter that has optional=True")
            if name in rows:
                rows[name] = np.empty(0, np.int64)
                self.grads[name] = np.empty((0, params[name].width), np.float32)
            elif not params[name].frozen:
                self.grads[name].fill(0)
        reached_by_ties = {param.tied_to for name, param in self.ties.items() if name not in names}
        self.exchange.skip(names - reached_by_ties)

    def _clip(self, group: Team, by_rows: RowGradients) -> None:
        """Scales this worker's gradient so that the group's mean is no longer than optimizer.clip_norm."""
        group.meanwhile = self.exchange.team.meanwhile
        examples = np.array([self.exchange.count], np.float32)
        group.add_up(examples)

        params = self.setup.slices.params
        dense = [self.grads[name] for name, p in params.items() if not (p.sparse or p.frozen or p.statistic)]
        totals = [gradient.copy() if group.size > 1 else gradient for gradient in dense]
        for total in totals:
            group.add_up(total)
        for rows, gradient in by_rows.values():
            everyones = zip(group.gather(rows), group.gather(gradient), strict=True)
            totals.append(native.merge_rows(list(everyones))[1])

        norm = math.sqrt(sum(float(np.vdot(total, total)) for total in totals)) / max(1, examples[0])
        limit = self.setup.optimizer.clip_norm or 0
        if norm > limit:
            for gradient in dense + [values for _, values in by_rows.values()]:
                gradient *= np.float32(limit / norm)

    def score(self, data: Dataset) -> Sums:
        workers = self.setup.topology.workers
        return self.score_as(data, workers.index(self.world.rank) if self.exchange.group else 0, len(workers))

    def score_as(self, data: Dataset, worker: int, workers: int) -> Sums:
        """As one of so many workers, which may belong to other engines too."""
        sums: Sums = {}

        def work(_: Iterator[int]) -> None:
            for examples in shares_to_score(data, worker, workers):
                share = self._request(data, examples)
                self._pull(share)
                if share.batch:
                    add_sums(sums, {**self.model.evaluate(self.weights, share.batch), "size": share.batch.size})

        self.drain()
        self.exchange.session(range(0), work)
        return sums
