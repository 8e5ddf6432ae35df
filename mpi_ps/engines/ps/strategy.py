"""The one place that chooses how a model runs on the parameter server: its topology, and its kind of step."""

import math

import numpy as np

from mpi_ps.base.arrays import chunks
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batches
from mpi_ps.engines.contract import Allocation, Strategy
from mpi_ps.engines.ps.exchange import Setup
from mpi_ps.engines.ps.local_strategy import LocalStrategy, nodes_that_pay
from mpi_ps.engines.ps.served_strategy import ServedStrategy
from mpi_ps.engines.ps.sparse.examples import ExampleReader
from mpi_ps.engines.ps.sparse.strategy import SparseStrategy
from mpi_ps.engines.ps.workload import ServedWorkload
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native
from mpi_ps.models.contract import Model
from mpi_ps.models.kernel_forms import DenseForm, SparseForm

MOST_THREADS = 2  # The dense kernel uses one core. A rank with more than this does better with BLAS on all of them.
SMALL_VALUES = 1 << 22
MOST_FEATURES = 2**31 - 2**20  # The sparse kernel numbers them, with some spare rows, in 31 bits.
SPARSE_PER_DENSE = 4  # A merge looks at every row, which pays only while sparse tables are no larger than this.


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
    if len(replicas) > 1 or len(replicas[0].groups) > 1:
        is_averaging = setup.cluster.rule == "averaging"
        return "the consistency rule is averaging" if is_averaging else "the workers form several groups"
    if setup.cluster.rule != "sync" and not (setup.topology.in_memory and setup.cluster.rule == "async"):
        return f"the consistency rule is {setup.cluster.rule}"
    if setup.cluster.update_log != "none":
        return "cluster.update_log is set"
    if any(param.tied_to for param in model.params.values()):
        return "model.params ties a parameter"
    return None


def _why_no_dense_kernel(form: DenseForm, workload: ServedWorkload, setup: Setup) -> str | None:
    params = workload.model.params.values()
    batches = workload.batches
    if setup.optimizer.clip_norm:
        return "optimizer.clip_norm is set"
    if any(param.frozen for param in params):
        return "model.params freezes a parameter"
    if batches.data.source().weighted:
        return "the examples have weights"
    # Every rank holds outputs for the whole batch, which pays only while they are few beside the weights.
    outputs = len(setup.topology.workers) * batches.largest * sum(form.widths[1:])
    weights = sum(math.prod(param.shape) for param in params)
    if outputs > max(SMALL_VALUES, 4 * weights):
        return "the batch is large beside the model"
    return None


def _most_entries(batches: Batches) -> float:
    """In any batch. Infinite where only making the batches would tell."""
    table = ExampleReader(batches.data).table
    if not table:
        return math.inf
    offsets = table.arrays["offsets"]
    longest = np.zeros(0, np.int64)
    for part in chunks(len(offsets) - 1, offsets.itemsize):
        lengths = np.diff(offsets[part.start : part.stop + 1])
        longest = np.sort(np.append(longest, lengths))[-batches.largest :]
    return int(longest.sum())


def _why_no_sparse_kernel(form: SparseForm, batches: Batches, setup: Setup, ranks: Ranks) -> str | None:
    if form.head and setup.optimizer.clip_norm:
        return "optimizer.clip_norm is set"
    features = form.info.features
    if features > MOST_FEATURES:
        return f"there are over {MOST_FEATURES:,} features"
    most = native.SPARSE_MOST_ROWS
    if features > most and ranks.on_root(lambda: _most_entries(batches)) > most:
        return f"a batch may have over {most:,} entries"
    return None


def _slower_steps(cause: str) -> str:
    return f"general steps are slower than this model's compiled ones; they are needed because {cause}"


def _served_strategy(workload: ServedWorkload, setup: Setup) -> ServedStrategy:
    if cause := _why_messages(setup):
        why_slower = f"messages are slower than shared memory; they are needed because {cause}"
        return ServedStrategy(workload, setup, None, why_slower)
    form = workload.form
    if not isinstance(form, DenseForm) or setup.threads > MOST_THREADS:
        return ServedStrategy(workload, setup, None, None)
    if cause := _why_no_kernel(workload.model, setup) or _why_no_dense_kernel(form, workload, setup):
        return ServedStrategy(workload, setup, None, _slower_steps(cause))
    return ServedStrategy(workload, setup, form, None)


def _why_no_local_steps(setup: Setup) -> str | None:
    if setup.cluster.asks_for_servers:
        return "has no servers, groups, wire format or update log; unset those keys of [cluster]"
    if any(setup.optimizer.for_param(param).kind == "ftrl" for param in setup.slices.params.values()):
        return "merges weights, which ftrl derives from its state; use another optimiser"
    return None


def _defaults_to_local_steps(workload: ServedWorkload, setup: Setup, allocation: Allocation) -> bool:
    if setup.cluster.consistency or not workload.suits_local_steps or len(allocation.teams) == 1:
        return False
    dense = int(setup.slices.sizes[setup.slices.dense].sum())
    sparse = int(setup.slices.sizes.sum()) - dense
    is_mostly_dense = sparse <= max(SMALL_VALUES, SPARSE_PER_DENSE * dense)
    return is_mostly_dense and not isinstance(workload.form, SparseForm) and not _why_no_local_steps(setup)


def _local_strategy(workload: ServedWorkload, setup: Setup, allocation: Allocation, nodes: int) -> Strategy:
    def on_one_node(ranks: int) -> ServedStrategy:
        return _served_strategy(workload, setup.on_one_node(ranks))

    return LocalStrategy(allocation, nodes, setup.cluster.local_steps, on_one_node)


def choose_strategy(workload: ServedWorkload, setup: Setup, allocation: Allocation, ranks: Ranks) -> Strategy:
    """Collective."""
    if setup.cluster.rule == "local":
        if obstacle := _why_no_local_steps(setup):
            raise ConfigError(f'cluster.consistency = "local" {obstacle}')
        return _local_strategy(workload, setup, allocation, len(allocation.teams))
    if _defaults_to_local_steps(workload, setup, allocation):
        nodes = nodes_that_pay(workload.batches.total_steps)
        return _local_strategy(workload, setup, allocation, nodes)

    form = workload.form
    if not isinstance(form, SparseForm):
        return _served_strategy(workload, setup)
    if cause := _why_no_kernel(workload.model, setup) or _why_no_sparse_kernel(form, workload.batches, setup, ranks):
        return ServedStrategy(workload, setup, None, _slower_steps(cause))
    return SparseStrategy(workload, form, setup, ranks)
