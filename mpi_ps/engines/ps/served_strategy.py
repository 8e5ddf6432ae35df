"""Workers and servers in a topology, with general steps or the dense kernel's: their memory, traffic and time."""

import math
import tracemalloc

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World
from mpi_ps.data.batches import Dataset
from mpi_ps.engines.contract import Forecast, Strategy, divided_share
from mpi_ps.engines.ps.engine import ServedEngine
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.forecast import forecast
from mpi_ps.engines.ps.optimizers import layers_for
from mpi_ps.engines.ps.workload import ServedWorkload
from mpi_ps.engines.trial import lone_step_seconds
from mpi_ps.models.contract import Model, Step
from mpi_ps.models.kernel_forms import DenseForm
from mpi_ps.models.params import served

# Of a step, the share that each rank of a worker group repeats.
REPEATED_IN_KERNEL = 0.15
REPEATED_IN_PYTHON = 0.25
# Of a core.
MESSAGE_SECONDS = 60e-6
MESSAGE_BYTE_SECONDS = 0.7e-9  # To pack a byte, copy it and unpack it.


class ServedStrategy(Strategy):
    def __init__(self, workload: ServedWorkload, setup: Setup, form: DenseForm | None, why_slower: str | None) -> None:
        """With `form`, a kernel takes the steps."""
        self.workload = workload
        self.model = workload.model
        self.batches = workload.batches
        self.setup = setup
        self.form = form
        self.why_slower = why_slower
        steps = "compiled steps" if form else "general steps"
        if self.model.works_on_bags and not workload.form:
            steps = "compiled steps on bags of rows,"
        exchange = "in shared memory" if setup.topology.in_memory else "with messages between workers and servers"
        self.path = f"the parameter server: {steps} {exchange}"

    def start(self, world: World) -> ServedEngine:
        return ServedEngine(self.model, self.batches, self.setup, world, self.form)

    def work_seconds(self) -> float | None:
        setup = self.setup
        alone = ServedStrategy(self.workload, setup.on_one_node(1), self.form, None)
        copies = 1 + layers_for(setup.optimizer, setup.slices.params.values())  # With the gradient.
        return lone_step_seconds(alone.start, 4 * copies * int(setup.slices.sizes.sum()), setup.threads)

    def forecast(self, measure: bool = False) -> Forecast:
        setup = self.setup
        params = setup.slices.params
        batch_size, row_bytes = self._first_batch()
        if measure:
            work_bytes = self._measure_work_bytes()
        else:  # About two values for each unit of each layer, forward and back.
            units = sum(param.shape[-1] for param in params.values() if len(param.shape) > 1)
            work_bytes = (8 * batch_size * units, 0)
        fused_bytes = 4 * int(setup.slices.sizes.sum()) if self.form else 0
        sizes = [math.prod(param.shape) for param in params.values()]
        layers = float(np.average([layers_for(setup.optimizer, [param]) for param in params.values()], weights=sizes))

        result = forecast(setup.slices, setup.topology, setup.cluster, layers, work_bytes, row_bytes, fused_bytes)
        for rank in setup.topology.workers:
            result.mapped[rank] += self.workload.mapped_bytes
        self._add_time(result)
        return result

    def _add_time(self, result: Forecast) -> None:
        topology = self.setup.topology
        groups = [group for replica in topology.replicas for group in replica.groups]
        if self.setup.cluster.rule == "averaging":
            groups = [topology.workers]
        repeated = REPEATED_IN_KERNEL if self.form or self.model.works_on_bags else REPEATED_IN_PYTHON
        result.busiest_share = divided_share(min(map(len, groups)), repeated) / len(groups)
        result.extra_seconds = MESSAGE_BYTE_SECONDS * 2 * max(result.bytes_per_step)
        if not topology.in_memory:
            replica = topology.replicas[0]
            holders = min(len(replica.servers), len(self.setup.slices))
            teams = topology.teams(replica.groups[0])
            messages = max(len(teams), holders / len(teams[0]))  # That a server answers, or a member sends.
            result.extra_seconds += MESSAGE_SECONDS * result.messages_per_step * messages / len(topology.replicas)

    def _first_batch(self) -> tuple[int, int]:
        """Its size, and the bytes of the sparse rows that travel for it."""
        if not (self.setup.slices.sparse_names or self.batches.data.uneven):  # Making it could open many shards.
            return self.batches.count(0), 0
        batch = self.batches.data.take(self.batches.examples(0))
        row_bytes = 0
        for name, rows in self.model.lookups(batch).items():
            row_bytes += len(np.unique(rows)) * (4 * self.setup.slices.params[name].width + 8)
        return batch.size, row_bytes

    def _measure_work_bytes(self) -> tuple[int, int]:
        """The working memory of a whole batch, and of an evaluation."""
        of_evaluation = 0
        for data in self.workload.scored_data:
            examples = np.arange(min(len(data), data.evaluation_batch))
            of_evaluation = max(of_evaluation, _peak_bytes(self.model, data, examples, training=False))
        of_step = _peak_bytes(self.model, self.batches.data, self.batches.examples(0), training=True)
        return of_step, of_evaluation


def _peak_bytes(model: Model, data: Dataset, examples: Array, training: bool) -> int:
    rows = model.lookups(data.take(examples))
    weights = {}
    grads = {}
    for name, param in served(model.params).items():
        shape = (*rows[name].shape, *param.shape[1:]) if param.sparse else param.shape
        weights[name] = np.zeros(shape, np.float32)
        grads[name] = np.zeros(shape, np.float32)

    tracemalloc.start()
    batch = data.take(examples)  # With many columns, making the batch takes the most.
    if training:
        model.gradient(weights, batch, grads, Step())
    else:
        model.evaluate(weights, batch)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak + 4 * sum(weights[name].nbytes for name in rows)
