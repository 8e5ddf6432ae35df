"""How many ranks the data can keep busy without a loss of quality. No MPI here.

R ranks cut the samples into 2R² cells, or 4R² with one table. Every cell must be visited often, or the model follows
the cells that came last. A visit must have enough samples, or it is all overhead. So the samples must grow as R².
"""

import math

from mpi_ps.engines.embedding.ranking import RankingTask
from mpi_ps.engines.embedding.task import Task

# So few ranks lose no quality on small data, as long as each has `LEAST_ROWS`.
FEW_RANKS = 4
LEAST_ROWS = 64
# More ranks each need this many rows. Negatives come from the blocks in hand, and a small block is a poor sample of
# the table. CBOW has no blocks, but in a small table its ranks would all want the same rows.
ROWS_PER_RANK = 256
STEP_SAMPLES_PER_RANK = 4096  # With fewer, a step's fixed costs outweigh a rank's training.
LARGEST_STEP = 1 << 26
# The same for a softmax, which suffers more from a poor sample, and which merges its hubs after every step.
RANKING_ROWS_PER_RANK = 4096
RANKING_STEP_SAMPLES_PER_RANK = 16384
ONE_TABLE_RANKING_ROWS_PER_RANK = 8192  # Heads and tails are both cut into blocks, and the loss is larger.


def _rows_per_rank(task: Task) -> int:
    if not isinstance(task, RankingTask):
        return ROWS_PER_RANK
    return ONE_TABLE_RANKING_ROWS_PER_RANK if task.has_one_table else RANKING_ROWS_PER_RANK


def most_ranks(task: Task) -> int:
    by_rows = task.rows // _rows_per_rank(task)
    if task.samples.bags:
        return max(FEW_RANKS, by_rows)
    cells_per_pair_of_ranks = 4 if task.has_one_table else 2
    by_samples = math.isqrt(task.samples.most_cells() // cells_per_pair_of_ranks)
    few = min(FEW_RANKS, task.rows // LEAST_ROWS)
    return max(1, few, min(by_rows, by_samples))


def largest_default_step(task: Task, usual: int, samples_per_unit: float = 1.0) -> int:
    """`usual` units, or more for data so large that a step must keep hundreds of ranks busy."""
    per_rank = RANKING_STEP_SAMPLES_PER_RANK if isinstance(task, RankingTask) else STEP_SAMPLES_PER_RANK
    samples = per_rank * most_ranks(task)
    units = int(samples / samples_per_unit)
    return max(usual, min(LARGEST_STEP, units))
