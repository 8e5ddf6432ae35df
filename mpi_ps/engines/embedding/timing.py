"""How long the block engine computes for a step, from a moment of one rank's real work. No MPI here."""

import time

from mpi_ps.base import rng
from mpi_ps.base.arrays import aligned_zeros
from mpi_ps.engines.embedding.blocks import SLICE, choose_layout, trainer_for
from mpi_ps.engines.embedding.rotation import Block
from mpi_ps.engines.embedding.samples.windows import MOST_SCANNING
from mpi_ps.engines.embedding.task import Task, padded

SECONDS = 0.5
MOST_BYTES = 1 << 30  # Of a block, since this may run on a login node.


def _block(task: Task, table: str, number: int, blocks: int) -> Block:
    rows, columns, layers = range(number, task.rows_of(table), blocks), padded(task.dim), 1 + len(task.state)
    block = Block(rows, aligned_zeros((len(rows) * (layers * columns + 2),)), len(rows), columns, layers)
    rng.fill_uniform(block.vectors, number, rows, -0.1, 0.1)
    return block


def compute_seconds(task: Task, ranks: int, apart: bool) -> float:
    """A few ranks stand in for many, whose work for a sample is much the same."""
    few = max(min(ranks, MOST_SCANNING), task.rows * padded(task.dim) * 4 // MOST_BYTES + 1)
    layout = choose_layout(task, few, apart)
    feed, cell = task.samples.for_trial(layout), layout.cells(0, 0)[0]
    target = _block(task, task.target, cell[1], layout.target_blocks)
    source = (
        target
        if task.source == task.target and layout.ranks == 1
        else _block(task, task.source, cell[0], layout.source_blocks)
    )
    trainer = trainer_for(task)(task, [source, target], layout, None)
    steps = max(1, round(task.total_steps / feed.passes / layout.rounds))  # That a cell takes.
    opening = training = 0.0
    opened = trained = step = 0
    while opening + training < SECONDS and step < task.total_steps:
        start = time.perf_counter()
        if step % steps == 0:
            feed.open(opened % feed.passes)
            opened += 1
        drawn = time.perf_counter()
        samples = feed.draw(opened, cell, step % steps / steps, (step % steps + 1) / steps)
        for at in range(0, len(samples), SLICE):
            trainer.train(source, target, samples[at : at + SLICE], 1e-3, step)
        opening, training = opening + drawn - start, training + time.perf_counter() - drawn
        step, trained = step + 1, trained + len(samples)
    all_ranks = opening / opened * feed.passes / task.total_steps * layout.ranks
    all_ranks += training / max(1, trained) * task.samples.cost(layout).per_step
    return all_ranks / ranks
