"""Memory and traffic of the embedding engines, from the sizes alone."""

from mpi_ps.base.arrays import even_part
from mpi_ps.engines.contract import Forecast
from mpi_ps.engines.embedding.columns import column_roles
from mpi_ps.engines.embedding.rotation import STAGING_BYTES
from mpi_ps.engines.embedding.rounds import Layout, Ring
from mpi_ps.engines.embedding.task import Task, padded


def add_blocks(forecast: Forecast, task: Task, layout: Layout) -> None:
    row_bytes, ranks = padded(task.dim) * 4, layout.ranks
    cost = task.samples.cost(ranks)
    block_bytes = -(-task.rows // layout.target_blocks) * (row_bytes + 8)
    swaps = 0.0
    if ranks > 1:  # In the tournament, rank 0 keeps one block, and the last rank keeps one each round.
        swaps = 2 * (ranks - 1) if isinstance(layout, Ring) else layout.rounds * (2 - 2 / ranks)
    swaps *= cost.passes / task.total_steps
    for rank in range(ranks):
        forecast.roles[rank], forecast.holdings[rank] = "worker and server", f"1 row in {ranks} of {task.rows:,}"
        forecast.memory[rank] += (
            task.rows // ranks * (row_bytes * len({task.source, task.target}) + 8) + cost.block_memory
        )
        forecast.bytes_per_step[rank] += swaps * block_bytes + cost.routed_share * cost.per_step * 8 / ranks
    forecast.messages_per_step += swaps * -(-block_bytes // STAGING_BYTES)


def add_columns(forecast: Forecast, task: Task, dedicated: int, batch: int) -> None:
    workers, servers = column_roles(len(forecast.roles), dedicated, task.dim)
    cost, dots = task.samples.cost(len(workers)), 4 * (task.negatives + 1)
    share = cost.per_step / len(workers)
    for rank in workers:
        forecast.roles[rank] = "worker"
        forecast.memory[rank] += cost.worker_memory
        forecast.bytes_per_step[rank] += share * (cost.sample_bytes + dots) * (len(servers) - (rank in servers))
    for i, rank in enumerate(servers):
        columns = even_part(task.dim, i, len(servers))
        forecast.roles[rank] = "worker and server" if rank in workers else "server"
        forecast.holdings[rank] = f"columns {columns.start} to {columns.stop - 1}"
        forecast.memory[rank] += task.rows * (padded(len(columns)) * 4 * len({task.source, task.target}) + 8)
        forecast.memory[rank] += int(cost.per_step * cost.sample_bytes)
        forecast.bytes_per_step[rank] += share * dots * (len(workers) - (rank in workers))
    forecast.messages_per_step += (len(forecast.roles) > 1) * (2 + cost.per_step / batch)
