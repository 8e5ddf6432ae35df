"""How long the block engine computes for a step, from a short trial of one rank's real work. No MPI here."""

import time

from mpi_ps.base import rng
from mpi_ps.base.arrays import aligned_zeros
from mpi_ps.engines.embedding.block_memory import Block, block_floats
from mpi_ps.engines.embedding.blocks import SAMPLES_PER_CALL, choose_layout, trainer_type_for
from mpi_ps.engines.embedding.rounds import Cell, Layout
from mpi_ps.engines.embedding.samples.windows import MOST_SCANNING
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES, padded
from mpi_ps.engines.embedding.task import Task

TRIAL_SECONDS = 0.5
TRIAL_RATE = 1e-3
TRIAL_BOUND = 0.1  # Of the random values in the trial's vectors.
MOST_BLOCK_BYTES = 1 << 30  # The trial may run on a login node.


def _trial_layout(task: Task, ranks: int, spans_nodes: bool) -> Layout:
    """A few ranks stand in for many, whose work for a sample is much the same."""
    table_bytes = task.rows * padded(task.dim) * FLOAT_BYTES
    for_small_blocks = table_bytes // MOST_BLOCK_BYTES + 1
    trial_ranks = max(min(ranks, MOST_SCANNING), for_small_blocks)
    return choose_layout(task, trial_ranks, spans_nodes)


def _random_block(task: Task, table: str, number: int, blocks: int) -> Block:
    rows = range(number, task.rows_of(table), blocks)
    memory = aligned_zeros((block_floats(task, len(rows)),))
    block = Block(task, rows, memory)
    rng.fill_uniform(block.vectors, number, rows, -TRIAL_BOUND, TRIAL_BOUND)
    return block


def _random_blocks(task: Task, layout: Layout, cell: Cell) -> tuple[Block, Block]:
    source_number, target_number = cell
    target = _random_block(task, task.target, target_number, layout.target_blocks)
    if task.has_one_table and layout.ranks == 1:
        return target, target
    source = _random_block(task, task.source, source_number, layout.source_blocks)
    return source, target


def compute_seconds(task: Task, ranks: int, spans_nodes: bool) -> float:
    """Trains rank 0's first cell again and again, and scales the time to one step of all ranks."""
    layout = _trial_layout(task, ranks, spans_nodes)
    feed = task.samples.for_trial(layout)
    cell = layout.cells(0, 0)[0]
    source, target = _random_blocks(task, layout, cell)
    trainer = trainer_type_for(task)(task, [source, target], layout, None)
    steps_per_cell = max(1, round(task.total_steps / feed.passes / layout.rounds))

    feed.open(0)  # The first pass touches new memory.
    trainer.train(source, target, feed.draw(0, cell, 0, 1 / steps_per_cell)[:SAMPLES_PER_CALL], TRIAL_RATE, 0)
    opening_seconds = 0.0
    training_seconds = 0.0
    passes_opened = 0
    samples_trained = 0
    for step in range(task.total_steps):
        step_in_cell = step % steps_per_cell
        started = time.perf_counter()
        if step_in_cell == 0:
            feed.open(passes_opened % feed.passes)
            passes_opened += 1
        opened = time.perf_counter()

        start = step_in_cell / steps_per_cell
        stop = (step_in_cell + 1) / steps_per_cell
        samples = feed.draw(passes_opened, cell, start, stop)
        for first in range(0, len(samples), SAMPLES_PER_CALL):
            trainer.train(source, target, samples[first : first + SAMPLES_PER_CALL], TRIAL_RATE, step)

        training_seconds += time.perf_counter() - opened
        opening_seconds += opened - started
        samples_trained += len(samples)
        if opening_seconds + training_seconds >= TRIAL_SECONDS:
            break

    seconds_per_opening = opening_seconds / passes_opened
    seconds_per_sample = training_seconds / max(1, samples_trained)
    opening_on_all_ranks = seconds_per_opening * feed.passes / task.total_steps * layout.ranks
    training_on_all_ranks = seconds_per_sample * task.samples.cost(layout).per_step
    return (opening_on_all_ranks + training_on_all_ranks) / ranks
