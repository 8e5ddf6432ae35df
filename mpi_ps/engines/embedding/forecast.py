"""Memory and traffic of the embedding engines, from the sizes alone."""

import numpy as np

from mpi_ps.base.arrays import Array, even_part
from mpi_ps.engines.contract import Forecast
from mpi_ps.engines.embedding.blocks import SAMPLES_PER_CALL, trainer_type_for
from mpi_ps.engines.embedding.columns import BUFFERS, batch_for, column_roles
from mpi_ps.engines.embedding.handover import next_seats
from mpi_ps.engines.embedding.ranking import RELATIONS, RankingTask, hub_count
from mpi_ps.engines.embedding.rotation import PART_BYTES
from mpi_ps.engines.embedding.rounds import Layout, Ring, Stripes
from mpi_ps.engines.embedding.sizes import (
    ALIAS_BYTES,
    FLOAT_BYTES,
    PAIR_BYTES,
    ROW_NUMBER_BYTES,
    batch_bytes,
    ceil_div,
    groups_of,
    padded,
)
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.embedding.transfers import PARTS_IN_FLIGHT
from mpi_ps.kernels import native

BYTES_PER_CELL = 256  # What a rank keeps about each of its cells.
BYTES_PER_BAG_TOKEN = 40  # What a rank needs to make the bags of a step, for each of its tokens.
COPY_ARRAYS = 6  # The rows that every rank copies, their baseline, and the temporaries of a merge.
DOT_ARRAYS = 5  # Of the column engine, each with a number for each dot product of a batch.
SAMPLE_MESSAGES = 2  # In each step the column engine sends the numbers of samples, and then the samples.


def _share_off_node(rank: int, peers: range, ranks_per_node: int) -> float:
    """The share of a rank's peers that are on other nodes. The rank itself is no peer."""
    node_start = rank - rank % ranks_per_node
    node_stop = node_start + ranks_per_node
    on_node = range(max(peers.start, node_start), min(peers.stop, node_stop))
    off_node = len(peers) - len(on_node)
    return off_node / max(1, _count_others(rank, peers))


def _count_others(rank: int, peers: range) -> int:
    return len(peers) - 1 if rank in peers else len(peers)


def _departures(layout: Layout, ranks_per_node: int) -> Array:
    """The number of blocks that each rank sends to another node in a pass."""
    seats_later = next_seats(layout, 0, layout.block_sets)
    seats_per_rank = len(seats_later) // layout.ranks
    node_of_seat = np.arange(len(seats_later)) // (seats_per_rank * ranks_per_node)
    leaves_node = node_of_seat != node_of_seat[seats_later]
    per_round = leaves_node.reshape(layout.ranks, seats_per_rank).sum(axis=1)
    if isinstance(layout, Ring):  # The blocks of a pass's last two rounds stay where they are.
        return per_round * (layout.rounds - 2)
    return per_round * layout.rounds


def _copied_bytes(task: Task, layout: Layout) -> int:
    """The size of the rows that every rank has a copy of: relations, their reverses, and hubs."""
    rows = len(RELATIONS) * task.sizes.get(RELATIONS[0], 0)
    if isinstance(task, RankingTask):
        rows += hub_count(task, layout.target_blocks)
    return rows * task.row_bytes


def add_blocks(forecast: Forecast, task: Task, layout: Layout, ranks_per_node: int, sends_bfloat16: bool) -> None:
    ranks = layout.ranks
    cost = task.samples.cost(layout)
    copied_bytes = _copied_bytes(task, layout)
    block_rows = ceil_div(task.rows, layout.target_blocks)

    samples_per_call = min(SAMPLES_PER_CALL, int(cost.per_step / ranks) + 1)
    memory = (task.table_bytes + ALIAS_BYTES * task.rows) // ranks
    memory += cost.block_memory
    memory += COPY_ARRAYS * copied_bytes
    memory += trainer_type_for(task).working_bytes(task, samples_per_call)
    memory += BYTES_PER_CELL * layout.cells_per_rank

    teammates = min(ranks, ranks_per_node) - 1
    mapped = 2 * teammates * block_rows * (task.row_bytes + ALIAS_BYTES)  # Each of them has two blocks.

    sent_row_bytes = task.row_bytes // 2 if sends_bfloat16 else task.row_bytes
    sent_block_bytes = block_rows * (sent_row_bytes + ALIAS_BYTES)
    blocks_per_step = _departures(layout, ranks_per_node) * cost.passes / task.total_steps
    merge_bytes = 2 * copied_bytes * (ranks - 1) / ranks
    routed_bytes = cost.routed_share * cost.per_step * PAIR_BYTES / ranks

    for rank in range(ranks):
        forecast.roles[rank] = "worker and server"
        forecast.holdings[rank] = f"1 row in {ranks} of {task.rows:,}"
        forecast.memory[rank] += memory
        forecast.mapped[rank] += mapped
        off_node = _share_off_node(rank, range(ranks), ranks_per_node)
        forecast.send(rank, merge_bytes, off_node)
        forecast.send(rank, float(blocks_per_step[rank]) * sent_block_bytes, share_off_node=1)
        forecast.send(rank, routed_bytes, off_node)

    forecast.overlap = 1 - 1 / ranks if isinstance(layout, Ring) else 0
    waits_per_block = ceil_div(sent_block_bytes, PART_BYTES * PARTS_IN_FLIGHT)
    forecast.messages_per_step += float(blocks_per_step.max()) * waits_per_block


def add_bags(forecast: Forecast, task: Task, ranks: int) -> None:
    row_bytes = FLOAT_BYTES * padded(task.dim) + ROW_NUMBER_BYTES  # A vector, and the number of its copy.
    table_bytes = 2 * task.rows * row_bytes
    memory = table_bytes // ranks
    memory += ALIAS_BYTES * task.rows
    memory += BYTES_PER_BAG_TOKEN * task.samples.batch // ranks
    memory += batch_bytes(task.dim, task.negatives, native.GROUP_SIZE)
    for rank in range(ranks):
        forecast.roles[rank] = "worker and server"
        forecast.holdings[rank] = f"{task.rows:,} rows, shared"
        forecast.memory[rank] += memory
        forecast.mapped[rank] += table_bytes - table_bytes // ranks


def add_columns(forecast: Forecast, task: Task, dedicated_servers: int, batch: int, ranks_per_node: int) -> None:
    ranks = len(forecast.roles)
    workers, servers = column_roles(ranks, dedicated_servers, task.dim)
    batch = batch_for(task, batch)
    cost = task.samples.cost(Stripes(len(workers)))
    worker_samples = cost.per_step / len(workers)
    dot_bytes = FLOAT_BYTES * (task.negatives + 1)  # Of one sample. Its coefficients take as many.

    for rank in workers:
        forecast.roles[rank] = "worker"
        forecast.memory[rank] += cost.worker_memory
        sent = worker_samples * (cost.sample_bytes + dot_bytes) * _count_others(rank, servers)
        forecast.send(rank, sent, _share_off_node(rank, servers, ranks_per_node))

    tables = 1 if task.has_one_table else 2
    step_sample_bytes = int(cost.per_step * cost.sample_bytes)
    step_negative_bytes = ROW_NUMBER_BYTES * groups_of(int(cost.per_step)) * task.negatives
    for i, rank in enumerate(servers):
        columns = even_part(task.dim, i, len(servers))
        forecast.roles[rank] = "worker and server" if rank in workers else "server"
        forecast.holdings[rank] = f"columns {columns.start} to {columns.stop - 1}"
        row_bytes = tables * FLOAT_BYTES * padded(len(columns)) + ALIAS_BYTES
        forecast.memory[rank] += task.rows * row_bytes
        forecast.memory[rank] += step_sample_bytes + step_negative_bytes
        forecast.memory[rank] += BUFFERS * batch_bytes(len(columns), task.negatives, batch)
        forecast.memory[rank] += DOT_ARRAYS * dot_bytes * batch
        sent = worker_samples * dot_bytes * _count_others(rank, workers)
        forecast.send(rank, sent, _share_off_node(rank, workers, ranks_per_node))

    if ranks > 1:
        forecast.messages_per_step += SAMPLE_MESSAGES + cost.per_step / batch
