"""The one place that chooses how a model runs on the parameter server: its topology, and its kind of step."""

import math
import tracemalloc
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.world import World
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batches, Dataset
from mpi_ps.data.table.examples import TableDataset
from mpi_ps.engines.contract import Engine, Forecast, Strategy
from mpi_ps.engines.ps.compiled.sparse import fits_kernel
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.forecast import forecast
from mpi_ps.engines.ps.optimizers import layers_for
from mpi_ps.models.contract import Model, Step
from mpi_ps.models.kernel_forms import DenseForm, KernelForm, SparseForm

MOST_THREADS = 2  # The dense kernel uses one core. A rank with more than this does better with BLAS on all of them.
SMALL_VALUES = 1 << 22


@dataclass(frozen=True)
class ServedWorkload:
    """What a job on the parameter server asks for, whatever ranks it gets."""

    model: Model
    form: KernelForm | None  # If a kernel can take the model's whole steps.
    batches: Batches
    scored_data: Sequence[Dataset]  # The splits besides the one that is trained on.


def _why_messages(setup: Setup) -> str | None:
    """Why workers and servers cannot meet in shared memory."""
    topology = setup.topology
    if topology.in_memory:
        return None
    if len(topology.workers) < len(topology.nodes):
        return "some ranks only serve"
    if len(set(topology.nodes)) > 1:
        return "the ranks are on several nodes"
    return f"the consistency rule is {setup.cluster.rule}"


def _why_no_kernel(model: Model, setup: Setup) -> str | None:
    """What the config asks for that only the general step offers."""
    replicas = setup.topology.replicas
    if setup.cluster.rule == "averaging":
        return "the consistency rule is averaging"
    if len(replicas) > 1 or len(replicas[0].groups) > 1:
        return "the workers form several groups"
    if setup.optimizer.clip_norm:
        return "optimizer.clip_norm is set"
    if setup.cluster.update_log != "none":
        return "cluster.update_log is set"
    if any(param.frozen or param.tied_to for param in model.params.values()):
        return "model.params freezes or ties a parameter"
    return None


def _why_no_dense_kernel(form: DenseForm, workload: ServedWorkload, setup: Setup) -> str | None:
    batches = workload.batches
    if batches.data.source().weighted:
        return "the examples have weights"
    # Every rank holds outputs for the whole batch, which pays only while they are few beside the weights.
    outputs = len(setup.topology.workers) * batches.largest * sum(form.widths[1:])
    weights = sum(math.prod(param.shape) for param in workload.model.params.values())
    if outputs > max(SMALL_VALUES, 4 * weights):
        return "the batch is large beside the model"
    return None


def _why_no_sparse_kernel(form: SparseForm, batches: Batches, ranks: Ranks) -> str | None:
    table = batches.data.source()
    if not isinstance(table, TableDataset):
        return "the data comes from Python"
    if not fits_kernel(table, form.info.features, batches, ranks):
        return "the rows are stored densely, or the features or a batch's entries are too many"
    return None


def choose_strategy(workload: ServedWorkload, setup: Setup, ranks: Ranks) -> Strategy:
    """Collective."""
    form = workload.form
    if cause := _why_messages(setup):
        why_slower = f"messages are slower than shared memory; they are needed because {cause}"
        return ServedStrategy(workload, setup, None, why_slower)
    if form is None or (isinstance(form, DenseForm) and setup.threads > MOST_THREADS):
        return ServedStrategy(workload, setup, None, None)

    cause = _why_no_kernel(workload.model, setup)
    if not cause and isinstance(form, DenseForm):
        cause = _why_no_dense_kernel(form, workload, setup)
    if not cause and isinstance(form, SparseForm):
        cause = _why_no_sparse_kernel(form, workload.batches, ranks)
    if cause:
        why_slower = f"general steps are slower than this model's compiled ones; they are needed because {cause}"
        return ServedStrategy(workload, setup, None, why_slower)
    return ServedStrategy(workload, setup, form, None)


class ServedStrategy(Strategy):
    def __init__(
        self, workload: ServedWorkload, setup: Setup, compiled: KernelForm | None, why_slower: str | None
    ) -> None:
        """With `compiled`, a kernel takes the steps."""
        self.workload = workload
        self.model = workload.model
        self.batches = workload.batches
        self.setup = setup
        self.compiled = compiled
        self.why_slower = why_slower
        steps = "compiled steps" if compiled else "general steps"
        exchange = "in shared memory" if setup.topology.in_memory else "with messages between workers and servers"
        self.path = f"the parameter server: {steps} {exchange}"

    def start(self, world: World) -> Engine:
        from mpi_ps.engines.ps.engine import ServedEngine

        return ServedEngine(self.model, self.batches, self.setup, world, self.compiled)

    def forecast(self, measure: bool = False) -> Forecast:
        setup = self.setup
        params = setup.slices.params
        batch_size, row_bytes = self._first_batch()
        if measure:
            work_bytes = self._measure_work_bytes()
        else:  # About two values for each unit of each layer, forward and back.
            units = sum(param.shape[-1] for param in params.values() if len(param.shape) > 1)
            work_bytes = (8 * batch_size * units, 0)
        fused_bytes = 4 * int(setup.slices.sizes.sum()) if isinstance(self.compiled, DenseForm) else 0
        layers = layers_for(setup.optimizer, params.values())

        result = forecast(setup.slices, setup.topology, setup.cluster, layers, work_bytes, row_bytes, fused_bytes)
        mapped_bytes = sum(data.mapped_bytes for data in [self.batches.data, *self.workload.scored_data])
        for rank in setup.topology.workers:
            result.mapped[rank] += mapped_bytes
        return result

    def _first_batch(self) -> tuple[int, int]:
        """Its size, and the bytes of the sparse rows that travel for it."""
        topology = self.setup.topology
        examples = self.batches.examples(0)
        all_work_on_one_node = len(set(topology.nodes)) == 1 and len(topology.workers) == len(topology.nodes)
        if isinstance(self.workload.form, SparseForm) and all_work_on_one_node:
            return len(examples), 0  # No row travels, and making a sparse batch would import SciPy.
        batch = self.batches.data.take(examples)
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
    for name, param in model.params.items():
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
