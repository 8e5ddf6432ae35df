"""How many replicas of a word model pay, and how often they merge. No MPI here.

CBOW's bags and a word's n-grams lie in many blocks, so these models cannot be divided among nodes. Each node trains a
whole copy on its own stretches of the text.
"""

import math
from dataclasses import dataclass

from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.replicated import Cycle

MOST_ROUNDS = 16  # In a cycle.
LEAST_CYCLES = 6  # In a run.
MOST_RANK_TOKENS = 1 << 23  # In a cycle, since a job can stop only after one.
MOST_RATE_FACTOR = math.sqrt(2)  # More would learn rare words too fast, since their changes add up.
LEAST_SHARE = 1 / 2  # Of the tokens that a cycle should have. With fewer, another replica adds more work than it takes.


@dataclass(frozen=True)
class WordReplicas:
    task: Task
    rows: int  # Of all the tables that are merged.
    tokens_per_row: int  # With so many in a replica's cycle, merging takes about a twentieth of the time.

    @property
    def _wanted_tokens(self) -> int:
        return self.rows * self.tokens_per_row

    def most(self) -> int:
        samples = self.task.samples
        least_tokens = max(samples.batch, LEAST_SHARE * self._wanted_tokens)
        return max(1, int(samples.length / (LEAST_CYCLES * least_tokens)))

    def cycle(self, teams: list[list[int]]) -> Cycle:
        samples = self.task.samples
        tokens = min(
            self._wanted_tokens,
            MOST_RANK_TOKENS * min(map(len, teams)),
            samples.length / (LEAST_CYCLES * len(teams)),
        )
        steps = max(1, round(tokens / samples.batch))
        rounds = min(MOST_ROUNDS, 1 << (steps.bit_length() - 1))
        return Cycle(
            len(teams), round(steps / rounds), rounds, favours_common_rows=True, most_rate_factor=MOST_RATE_FACTOR
        )
