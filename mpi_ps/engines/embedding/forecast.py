"""Memory and traffic of the embedding engines, from the sizes alone."""

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.engines.contract import Forecast
from mpi_ps.engines.embedding.blocks import SLICE, trainer_for
from mpi_ps.engines.embedding.columns import batch_for, column_roles
from mpi_ps.engines.embedding.ranking import RELATIONS, RankingTask, hub_rows
from mpi_ps.engines.embedding.rotation import PARTS_IN_FLIGHT, STAGING_BYTES
from mpi_ps.engines.embedding.rounds import Layout, Ring, Stripes, next_seats
from mpi_ps.engines.embedding.task import Task, batch_bytes, groups_of, padded
from mpi_ps.kernels import native

BYTES_PER_CELL = 256  # What a rank keeps about each of its own cells.


def _share_off_node(rank: int, peers: range, ranks_per_node: int) -> float:
    """Of the peers other than the rank itself."""
    first = rank - rank % ranks_per_node
    near = len(range(max(peers.start, first), min(peers.stop, first + ranks_per_node)))
    return (len(peers) - near) / max(1, len(peers) - (rank in peers))


def _departures(layout: Layout, ranks_per_node: int) -> Array:
    """The blocks that each rank sends to another node in a pass. The ring rests in a pass's last two rounds."""
    seats_later = next_seats(layout, 0, layout.rest)
    per_rank = len(seats_later) // layout.ranks
    node_of_seat = np.arange(len(seats_later)) // (per_rank * ranks_per_node)
    leaving = node_of_seat != node_of_seat[seats_later]
    moving_rounds = layout.rounds - 2 if isinstance(layout, Ring) else layout.rounds
    return leaving.reshape(layout.ranks, per_rank).sum(axis=1) * moving_rounds


def add_blocks(forecast: Forecast, task: Task, layout: Layout, ranks_per_node: int, halved: bool) -> None:
    row_bytes, ranks = padded(task.dim) * 4 * (1 + len(task.state)), layout.ranks
    hubs = hub_rows(task, layout.target_blocks) * isinstance(task, RankingTask)
    copies = (2 * task.sizes.get(RELATIONS[0], 0) + hubs) * row_bytes
    cost, rows = task.samples.cost(layout), -(-task.rows // layout.target_blocks)
    block_bytes = rows * ((row_bytes >> halved) + 8)
    swaps = _departures(layout, ranks_per_node) * cost.passes / task.total_steps
    working = trainer_for(task).working_bytes(task, min(SLICE, int(cost.per_step / ranks) + 1))
    working += BYTES_PER_CELL * layout.cells_per_rank
    for rank in range(ranks):
        forecast.roles[rank], forecast.holdings[rank] = "worker and server", f"1 row in {ranks} of {task.rows:,}"
        forecast.memory[rank] += (task.table_bytes + 8 * task.rows) // ranks + cost.block_memory + 6 * copies + working
        forecast.send(rank, 2 * copies * (ranks - 1) / ranks, _share_off_node(rank, range(ranks), ranks_per_node))
        forecast.mapped[rank] += 2 * rows * (row_bytes + 8) * (min(ranks, ranks_per_node) - 1)
        forecast.send(rank, float(swaps[rank]) * block_bytes, 1)
        forecast.send(
            rank, cost.routed_share * cost.per_step * 8 / ranks, _share_off_node(rank, range(ranks), ranks_per_node)
        )
    forecast.overlap = 1 - 1 / ranks if isinstance(layout, Ring) else 0
    forecast.messages_per_step += float(swaps.max()) * -(-block_bytes // (STAGING_BYTES * PARTS_IN_FLIGHT))


def add_bags(forecast: Forecast, task: Task, ranks: int) -> None:
    tables = 2 * task.rows * (padded(task.dim) * 4 + 4)
    for rank in range(ranks):
        forecast.roles[rank], forecast.holdings[rank] = "worker and server", f"{task.rows:,} rows, shared"
        forecast.memory[rank] += tables // ranks + 8 * task.rows + 40 * task.samples.batch // ranks
        forecast.memory[rank] += batch_bytes(task.dim, task.negatives, native.GROUP_SIZE)
        forecast.mapped[rank] += tables - tables // ranks


def add_columns(forecast: Forecast, task: Task, dedicated: int, batch: int, ranks_per_node: int) -> None:
    workers, servers = column_roles(len(forecast.roles), dedicated, task.dim)
    cost, dots = task.samples.cost(Stripes(len(workers))), 4 * (task.negatives + 1)
    share = cost.per_step / len(workers)
    batch = batch_for(task, batch)
    for rank in workers:
        forecast.roles[rank] = "worker"
        forecast.memory[rank] += cost.worker_memory
        sent = share * (cost.sample_bytes + dots) * (len(servers) - (rank in servers))
        forecast.send(rank, sent, _share_off_node(rank, servers, ranks_per_node))
    for i, rank in enumerate(servers):
        columns = even_part(task.dim, i, len(servers))
        forecast.roles[rank] = "worker and server" if rank in workers else "server"
        forecast.holdings[rank] = f"columns {columns.start} to {columns.stop - 1}"
        forecast.memory[rank] += task.rows * (padded(len(columns)) * 4 * len({task.source, task.target}) + 8)
        forecast.memory[rank] += int(cost.per_step * cost.sample_bytes)
        forecast.memory[rank] += 4 * groups_of(int(cost.per_step)) * task.negatives  # Those of a step.
        forecast.memory[rank] += 2 * batch_bytes(len(columns), task.negatives, batch) + 5 * dots * batch
        sent = share * dots * (len(workers) - (rank in workers))
        forecast.send(rank, sent, _share_off_node(rank, workers, ranks_per_node))
    forecast.messages_per_step += (len(forecast.roles) > 1) * (2 + cost.per_step / batch)
