"""Words as the mean of their own row and the rows of their character n-grams (Bojanowski et al. 2017).

For each step, the words that it uses are composed once, any word engine trains them, and each word's change is then
added to all of its rows. Those rows lie once on every node.
"""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part, starts_of
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.task import SideBySide, Task, padded
from mpi_ps.kernels import native

OWN, NGRAMS = "own", "ngram"
# All of an n-gram's changes in a step come from one value, so together they can overshoot. They are scaled down where
# their lengths add up to more than so many times the rate. One direction, which all contexts share, swings far sooner
# than the others, and has a limit of its own.
LONGEST_ALONG, LONGEST_ACROSS = 40, 600
FEW_WORDS, FEW_WORDS_PACE = 4, 0.35  # Else the rows of few words would learn what the limits keep from the common ones.


@dataclass
class Ngrams:
    """Only the buckets that the vocabulary uses have rows. They follow those of the words."""

    buckets: Array
    starts: Array
    members: Array

    @classmethod
    def of(cls, ids: Array, shortest: int, longest: int, count: int) -> "Ngrams":
        hashed, starts = native.hash_ngrams(ids, shortest, longest, count)
        (buckets, rows), words = np.unique(hashed, return_inverse=True), np.arange(len(starts) - 1)
        members = np.insert(len(words) + rows, starts[:-1], words).astype(np.int32)
        return cls(buckets, starts + np.arange(len(starts)), members)

    def owned_by(self, team: Team) -> tuple[Array, Array]:
        own = self.members % team.size == team.index
        return starts_of(own)[self.starts], self.members[own]


class SubwordEngine(Engine):
    def __init__(self, words: SideBySide, task: Task, ngrams: Ngrams) -> None:
        self.words, self.task, self.team, self.total_steps = words, task, words.team, words.total_steps
        team, world, self.samples = self.team, self.team.world, cast(WindowSamples, task.samples)
        self.sizes = {OWN: task.rows, NGRAMS: len(ngrams.buckets)}
        self.table = team.zeros((task.rows + len(ngrams.buckets), padded(task.dim)))
        self.changes = team.zeros((min(task.rows, self.samples.batch + 2 * self.samples.margin), padded(task.dim)))
        self.all, self.own = (
            native.Members(self.table, *own) for own in [(ngrams.starts, ngrams.members), ngrams.owned_by(team)]
        )
        self.paces = np.where(np.bincount(ngrams.members) > FEW_WORDS, 1, FEW_WORDS_PACE).astype(np.float32)
        firsts = [rank for rank, first in enumerate(world.allgather(team.index == 0)) if first]
        self.nodes = Team(world, firsts * (team.index == 0)) if len(firsts) > 1 else None
        for piece in self._own_pieces():
            bound = task.spread / task.dim
            rng.fill_uniform(piece.data, rng.key(task.seed, piece.name), piece.rows, -bound, bound)

    def _own_pieces(self) -> list[Piece]:
        pieces, dim = [], self.task.dim
        for (name, size), table in zip(self.sizes.items(), np.split(self.table, [self.task.rows]), strict=True):
            rows = even_part(size, self.team.index, self.team.size)
            pieces.append(Piece(name, (size, dim), rows, table[as_slice(rows), :dim], copy=0 not in self.team.ranks))
        return pieces

    def pieces(self) -> list[Piece]:
        return self.words.pieces() + self._own_pieces()

    def _held(self, words: Array) -> list[tuple[Piece, Array, Array]]:
        return [
            (piece, *places_in(piece.rows, words)) for piece in self.words.pieces() if piece.name == self.task.source
        ]

    def run(self, steps: range, rate: Rate) -> Stats:
        return sum((self._step(step, rate) for step in steps), Stats())

    def _step(self, step: int, rate: Rate) -> Stats:
        words = self.samples.words_between(*self.task.units(step))
        team, changes, held = self.team, self.changes[: len(words)], self._held(words)
        team.barrier()
        if self.nodes:  # Each word's change comes from one node, so their sum is exact.
            changes[as_slice(even_part(len(words), team.index, team.size))] = 0
            team.barrier()
        own = [changes[:, piece.first_column :][:, : piece.data.shape[1]] for piece, _, _ in held]
        for (piece, slots, places), before in zip(held, own, strict=True):
            self.all.compose(words[slots], piece.data, places, piece.first_column)
            before[slots] = piece.data[places]
        stats = self.words.run(range(step, step + 1), rate)
        for (piece, slots, places), before in zip(held, own, strict=True):
            native.subtract_from_rows(piece.data, places, before, slots)
        team.barrier()
        if self.nodes:
            self.nodes.add_up(changes)
            stats.bytes_sent += 2 * changes.nbytes * (self.nodes.size - 1) // self.nodes.size
            team.barrier()
        limits = (longest * rate(step) + 1e-30 for longest in (LONGEST_ALONG, LONGEST_ACROSS))
        self.own.spread(words, changes, self.paces, *limits)
        return stats

    def drain(self) -> None:
        """Composes every word, so that a checkpoint has the vectors as they are used."""
        self.words.drain()
        self.team.barrier()
        for piece, words, places in self._held(np.arange(self.task.rows)):
            self.all.compose(words, piece.data, places, piece.first_column)

    def restored(self, step: int) -> None:
        self.words.restored(step)

    def close(self) -> None:
        if self.nodes:
            self.nodes.close()
        self.words.close()
