"""A word as the mean of its members: a row for the word, and one for each character n-gram (Bojanowski et al. 2017).

In each step, the words that it uses are composed once, and a word engine trains them. Each word's change is then
added to all of its members. Every node has one table of members, in shared memory. Between nodes the engine is one of
several replicas, unless its word engine is the column engine.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice, even_part, starts_of
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.cluster.mpi.team import Team
from mpi_ps.engines.contract import Engine, Rate, Stats
from mpi_ps.engines.embedding.samples.windows import WindowSamples
from mpi_ps.engines.embedding.side_by_side import SideBySide
from mpi_ps.engines.embedding.sizes import padded
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.replicated import CopiedTable
from mpi_ps.kernels import native

# The names of the two parts of the table of members, in a checkpoint.
WORD_MEMBERS = "own"
NGRAM_MEMBERS = "ngram"

# All of an n-gram's changes in a step come from one value, so together they can overshoot. They are scaled down where
# their lengths add up to more than so many times the rate. The main direction, which all contexts share, overshoots
# far sooner than those across it, and so has a lower limit.
LIMIT_ALONG = 40
LIMIT_ACROSS = 600
LEAST_LIMIT = 1e-30  # The kernel divides by a limit, and the rate may be zero.

# A member of at most so many words gets only this share of each change. Otherwise such members would learn what the
# limits keep from the common ones.
FEW_WORDS = 4
FEW_WORDS_PACE = 0.35


@dataclass
class Ngrams:
    """The members of each word. Only the buckets that the vocabulary uses have rows, which follow the words' rows."""

    buckets: Array  # The hash bucket of each n-gram row.
    starts: Array  # Word w has members[starts[w] : starts[w + 1]].
    members: Array

    @classmethod
    def of(cls, ids: Array, shortest: int, longest: int, count: int) -> "Ngrams":
        """Hashes the n-grams of these lengths into `count` buckets."""
        hashed, ngram_starts = native.hash_ngrams(ids, shortest, longest, count)
        buckets, bucket_places = np.unique(hashed, return_inverse=True)
        words = np.arange(len(ngram_starts) - 1)
        ngram_rows = len(words) + bucket_places
        # Each word's row goes before those of its n-grams, which moves every later start by one.
        members = np.insert(ngram_rows, ngram_starts[:-1], words).astype(np.int32)
        starts = ngram_starts + np.arange(len(ngram_starts))
        return cls(buckets, starts, members)

    def updated_by(self, team: Team) -> tuple[Array, Array]:
        """The starts and members, with only the rows that this rank updates. No two ranks of a team write to one."""
        is_updated = self.members % team.size == team.index
        return starts_of(is_updated)[self.starts], self.members[is_updated]


@dataclass
class _HeldWords:
    """Those of a list of words that lie in one piece of the word engine's source table."""

    piece: Piece
    in_list: Array  # Their places in the list,
    in_piece: Array  # and in the piece.

    @property
    def columns(self) -> slice:
        first = self.piece.first_column
        return slice(first, first + self.piece.data.shape[1])


def _first_ranks_of_nodes(team: Team) -> Team | None:
    """Collective. The first ranks of all nodes form a team, and any other rank is alone. None on a single node."""
    is_first = team.index == 0
    first_ranks = [rank for rank, first in enumerate(team.world.allgather(is_first)) if first]
    if len(first_ranks) == 1:
        return None
    return Team(team.world, first_ranks if is_first else [])


class SubwordEngine(Engine):
    def __init__(self, word_engine: SideBySide, task: Task, ngrams: Ngrams) -> None:
        team = word_engine.team
        self.word_engine = word_engine
        self.task = task
        self.ngrams = ngrams
        self.team = team
        self.total_steps = word_engine.total_steps
        self.samples = cast(WindowSamples, task.samples)

        columns = padded(task.dim)
        most_words = min(task.rows, self.samples.batch + 2 * self.samples.margin)  # In a step.
        self.table = team.zeros((task.rows + len(ngrams.buckets), columns))
        self.changes = team.zeros((most_words, columns))
        self.all_members = native.Members(self.table, ngrams.starts, ngrams.members)
        self.updated_members = native.Members(self.table, *ngrams.updated_by(team))
        words_per_member = np.bincount(ngrams.members)
        self.paces = np.where(words_per_member > FEW_WORDS, 1, FEW_WORDS_PACE).astype(np.float32)
        self.across_nodes = _first_ranks_of_nodes(team)

        bound = task.spread / task.dim
        for piece in self._member_pieces():
            rng.fill_uniform(piece.data, rng.key(task.seed, piece.name), piece.rows, -bound, bound)

    def pieces(self) -> list[Piece]:
        return self.word_engine.pieces() + self._member_pieces()

    def _member_pieces(self) -> list[Piece]:
        """The ranks of the first node each save a part of the table."""
        task = self.task
        tables = {WORD_MEMBERS: self.table[: task.rows], NGRAM_MEMBERS: self.table[task.rows :]}
        is_copy = 0 not in self.team.ranks
        pieces = []
        for name, table in tables.items():
            rows = even_part(len(table), self.team.index, self.team.size)
            values = table[as_slice(rows), : task.dim]
            pieces.append(Piece(name, (len(table), task.dim), rows, values, copy=is_copy))
        return pieces

    def _find_held(self, words: Array) -> list[_HeldWords]:
        held = []
        for piece in self.word_engine.pieces():
            if piece.name == self.task.source:
                in_list, in_piece = places_in(piece.rows, words)
                held.append(_HeldWords(piece, in_list, in_piece))
        return held

    def _compose(self, words: Array, held: _HeldWords) -> None:
        """Writes the mean of each held word's members into the word engine's table."""
        piece = held.piece
        self.all_members.compose(words[held.in_list], piece.data, held.in_piece, piece.first_column)

    def run(self, steps: range, rate: Rate) -> Stats:
        stats = Stats()
        for step in steps:
            stats += self._train_step(step, rate)
        return stats

    def _train_step(self, step: int, rate: Rate) -> Stats:
        team = self.team
        words = self.samples.words_between(*self.task.units(step))
        changes = self.changes[: len(words)]
        held_words = self._find_held(words)
        team.barrier()  # Other ranks may still be adding the last step's changes to the members.
        if self.across_nodes:  # Each change comes from one node and is zero on the others, so their sum is exact.
            part = even_part(len(words), team.index, team.size)
            changes[as_slice(part)] = 0
            team.barrier()

        # `changes` takes the words' values before training, and then the difference to those after it.
        for held in held_words:
            self._compose(words, held)
            changes[held.in_list, held.columns] = held.piece.data[held.in_piece]
        stats = self.word_engine.run(range(step, step + 1), rate)
        for held in held_words:
            native.subtract_from_rows(held.piece.data, held.in_piece, changes[:, held.columns], held.in_list)
        team.barrier()

        if self.across_nodes:
            self.across_nodes.add_up(changes)
            nodes = self.across_nodes.size
            stats.bytes_sent += 2 * changes.nbytes * (nodes - 1) // nodes
            team.barrier()

        step_rate = rate(step)
        limit_along = LIMIT_ALONG * step_rate + LEAST_LIMIT
        limit_across = LIMIT_ACROSS * step_rate + LEAST_LIMIT
        self.updated_members.spread(words, changes, self.paces, limit_along, limit_across)
        return stats

    def drain(self) -> None:
        """Composes every word, so that a checkpoint has the vectors as they are used."""
        self.word_engine.drain()
        self.team.barrier()
        words = np.arange(self.task.rows)
        for held in self._find_held(words):
            self._compose(words, held)

    def restored(self, step: int) -> None:
        self.word_engine.restored(step)

    def close(self) -> None:
        if self.across_nodes:
            self.across_nodes.close()
        self.word_engine.close()


class SubwordReplica:
    """The tables that replicas merge. The contexts move about in the word engine, so they pass through a copy."""

    def __init__(self, engine: SubwordEngine) -> None:
        """Collective over the engine's team."""
        self.engine = engine
        self.task = engine.task
        self.team = engine.team
        self.contexts = self.team.zeros((self.task.rows, self.task.dim))

    def copied_tables(self) -> list[CopiedTable]:
        task = self.task
        ngrams = self.engine.ngrams
        word_weights = task.noise(range(task.rows))
        member_weights = np.bincount(ngrams.members, word_weights.repeat(np.diff(ngrams.starts)))
        commonest_first = np.argsort(-member_weights, kind="stable")
        return [CopiedTable(self.engine.table[:, : task.dim], commonest_first), CopiedTable(self.contexts)]

    def _held_contexts(self, share: float) -> Iterator[tuple[Array, Array]]:
        """Those of this rank among the commonest: in the word engine, and in the copy."""
        stop = int(share * self.task.rows) + self.team.size + 1  # Each merging rank rounds its own share.
        for piece in self.engine.word_engine.pieces():
            if piece.name == self.task.target:
                rows = range(piece.rows.start, min(stop, piece.rows.stop), piece.rows.step)
                yield piece.data[: len(rows)], self.contexts[as_slice(rows)]

    def before_merge(self, share: float) -> None:
        self.engine.word_engine.drain()
        self.team.barrier()
        for held, copy in self._held_contexts(share):
            copy[...] = held
        self.team.barrier()

    def after_merge(self, share: float) -> None:
        self.team.barrier()
        for held, copy in self._held_contexts(share):
            held[...] = copy
        self.team.barrier()
