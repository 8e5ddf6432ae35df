"""Built-in models that take many steps in one call of a kernel, for a synchronous team in shared memory."""

import math

import numpy as np

from mpi_ps.data.batches import Batches
from mpi_ps.data.table.examples import Table
from mpi_ps.engines.ps.compiled.dense import DenseSteps, Stack, stack_of
from mpi_ps.engines.ps.compiled.sparse import SparseSteps, fits_kernel
from mpi_ps.engines.ps.compiled.steps import CompiledSteps
from mpi_ps.engines.ps.exchange import Exchange, Setup
from mpi_ps.engines.ps.shared_memory import SharedMemory
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import FactorisationMachine, Linear

MOST_THREADS = 2  # A kernel uses one core. A rank with more than this does better with BLAS on all of them.
SMALL_VALUES = 1 << 22


def _is_plain(model: Model, setup: Setup) -> bool:
    topology = setup.topology
    one_team = topology.in_memory and len(topology.replicas) == len(topology.replicas[0].groups) == 1
    special = setup.optimizer.clip_norm or setup.cluster.update_log != "none" or setup.cluster.rule == "averaging"
    return one_team and not (special or any(param.frozen or param.tied_to for param in model.params.values()))


def compiled_stack(model: Model, batches: Batches, setup: Setup) -> Stack | None:
    stack = stack_of(model) if _is_plain(model, setup) and setup.threads <= MOST_THREADS else None
    if not stack or batches.data.stored(np.zeros(1, np.int64))[0].weighted:
        return None
    # Every rank holds outputs for the whole batch, which pays only while they are few beside the weights.
    outputs = len(setup.topology.workers) * batches.largest * sum(stack.widths[1:])
    weights = sum(math.prod(param.shape) for param in model.params.values())
    return stack if outputs <= max(SMALL_VALUES, 4 * weights) else None


def compiled_steps(model: Model, batches: Batches, exchange: Exchange) -> CompiledSteps | None:
    """None where the job needs what only the general step offers."""
    if not (isinstance(exchange, SharedMemory) and _is_plain(model, exchange.setup)):
        return None
    if stack := compiled_stack(model, batches, exchange.setup):
        return DenseSteps(stack, batches, exchange)
    table = batches.data.stored(np.zeros(1, np.int64))[0]
    if not (type(model) in (Linear, FactorisationMachine) and isinstance(model, Linear)) or not (
        isinstance(table, Table) and model.info.sparse
    ):
        return None
    fits = fits_kernel(table, model.info.features, batches, exchange.world)
    return SparseSteps(model, batches, table, exchange) if fits else None
