"""Local steps: each replica trains a whole model on its own steps, and their changes are merged behind the next ones.

A round gives each replica some steps in a row. At its end the changed rows go to their masters, which merge them
(kernels/replicas.pxi) and send them to all. That happens during the next round, at fixed points, so timing changes no
bit. A cycle is some rounds. Its last merge is waited for, and leaves the replicas equal. Only there can a job pause.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.cluster.mpi.posts import WirePost
from mpi_ps.cluster.mpi.world import World
from mpi_ps.engines.active import release, split_off
from mpi_ps.engines.contract import Engine, Forecast, Rate, Stats
from mpi_ps.kernels import native

LEAST_MESSAGE_BYTES = 1 << 16  # More ranks of a replica share the merging only while their messages stay so long.
ROUND_PARTS = 4  # MPI moves data only when it is called, which is between these.
MERGING_PART = 2  # Masters merge before this part of the next round.
SHARE_STEP = 4  # A merge that comes twice as often takes so many times fewer rows.
CHANGE_BYTES = 2  # Of a value.
MERGE_SECONDS = 3e-9  # Of a core, to find a value's change, merge it and apply it.


@dataclass
class CopiedTable:
    """Rows that every replica holds, in memory that all its ranks see."""

    values: Array
    order: Array | None = None  # Its rows, the commonest first. None if that is their order.


class LocalModel(Protocol):
    """What an engine offers in order to be a replica."""

    def copied_tables(self) -> list[CopiedTable]: ...

    def before_merge(self, share: float) -> None:
        """Collective over the replica. Brings this share of each table's rows up to date."""

    def after_merge(self, share: float) -> None:
        """Collective over the replica. Takes those rows back."""


@dataclass(frozen=True)
class Cycle:
    """When replicas merge. No MPI here."""

    replicas: int
    local_steps: int  # Of one replica, in a round.
    rounds: int
    favours_common_rows: bool = False  # Then `rounds` is a power of two.
    most_gain: float = math.inf  # A merged change is at most so many times the mean of the replicas' changes.
    most_rate_factor: float = 1.0

    @property
    def rate_factor(self) -> float:
        """Rows that all replicas train get the mean of their changes, as in a larger batch, and so a higher rate."""
        return min(self.most_rate_factor, math.sqrt(self.replicas))

    @property
    def round_steps(self) -> int:
        return self.replicas * self.local_steps

    @property
    def steps(self) -> int:
        return self.rounds * self.round_steps

    def share_after(self, round_: int) -> float:
        """The share of each table's rows that is merged after a round, counted from the run's start."""
        if not self.favours_common_rows:
            return 1.0
        number = round_ % self.rounds + 1
        times_in_cycle = self.rounds // (number & -number)
        return float(SHARE_STEP ** -(times_in_cycle.bit_length() - 1))

    @property
    def merges_per_step(self) -> float:
        """Of whole tables."""
        return sum(self.share_after(round_) for round_ in range(self.rounds)) / self.steps


def lane_count(values: int, teams: Sequence[Sequence[int]]) -> int:
    """How many ranks of each replica share the merging. With one, there is one message for each pair of replicas."""
    by_bytes = CHANGE_BYTES * values // (len(teams) * LEAST_MESSAGE_BYTES)
    return max(1, min(by_bytes, *map(len, teams)))


def add_merges(forecast: Forecast, cycle: Cycle, teams: list[list[int]], nodes: list[int], values: int) -> None:
    """As if every row changed in every round."""
    lanes = lane_count(values, teams)
    others = 1 - 1 / len(teams)
    for team in teams:
        neighbours = sum(nodes[other[0]] == nodes[team[0]] for other in teams) - 1
        for rank in team[:lanes]:
            forecast.memory[rank] += (4 + 3 * CHANGE_BYTES) * values // lanes  # The agreed values, and the messages.
            sent = 2 * others * CHANGE_BYTES * values / lanes * cycle.merges_per_step
            forecast.send(rank, sent, 1 - neighbours / (len(teams) - 1))
    forecast.messages_per_step += 2 / cycle.steps
    forecast.overlap = (1 - 1 / cycle.rounds) / 2
    forecast.extra_seconds += MERGE_SECONDS * values / lanes * cycle.merges_per_step


class Merger:
    """One lane: this rank's rows of every table, and the ranks that have the same rows in the other replicas."""

    def __init__(self, tables: list[CopiedTable], lane: int, lanes: int, posts: tuple[WirePost, WirePost]) -> None:
        self.to_masters, self.from_masters = posts
        self.masters = len(self.to_masters.receivers)
        self.copies = []
        self.row_counts = []
        for table in tables:
            order = np.arange(len(table.values)) if table.order is None else table.order
            rows = np.ascontiguousarray(order[lane::lanes], np.int32)
            self.copies.append(native.TableCopy(table.values, rows))
            self.row_counts.append(len(rows))

        # A message has the length of each table's changes, and then those.
        most_words = len(tables)
        for copy, count in zip(self.copies, self.row_counts, strict=True):
            most_words += -(-count // self.masters) * copy.change_words
        self.sent = np.empty((self.masters, most_words), np.uint32)
        self.merged = np.empty(most_words, np.uint32)

    def agree(self) -> None:
        for copy in self.copies:
            copy.agree()

    def _write(self, message: Array, write_table: Callable[[int, Array], int]) -> Array:
        end = len(self.copies)
        for table in range(len(self.copies)):
            message[table] = write_table(table, message[end:])
            end += int(message[table])
        return message[:end]

    def _by_table(self, message: Array) -> list[Array]:
        changes = []
        start = len(self.copies)
        for length in message[: len(self.copies)].tolist():
            changes.append(message[start : start + length])
            start += length
        return changes

    def _changes_for(self, master: int, share: float) -> Array:
        def write_table(table: int, out: Array) -> int:
            places = int(share * self.row_counts[table])
            return self.copies[table].find_changes(master, self.masters, places, out)

        return self._write(self.sent[master], write_table)

    def send_changes(self, share: float) -> None:
        self.to_masters.send_each([self._changes_for(master, share) for master in range(self.masters)])

    def advance(self) -> None:
        self.to_masters.advance()
        self.from_masters.advance()

    def merge(self, most_gain: float) -> None:
        """Waits for the changes of the rows whose master this is, and sends the result to all."""
        by_replica = [self._by_table(message) for message in self.to_masters.receive_each()]

        def write_table(table: int, out: Array) -> int:
            return self.copies[table].merge([changes[table] for changes in by_replica], most_gain, out)

        self.from_masters.send_each([self._write(self.merged, write_table)] * self.masters)

    def apply(self) -> None:
        for message, sent in zip(self.from_masters.receive_each(), self.sent, strict=True):
            for copy, merged, changes in zip(self.copies, self._by_table(message), self._by_table(sent), strict=True):
                copy.apply(merged, changes)

    def take_bytes_sent(self) -> int:
        return self.to_masters.take_bytes_sent() + self.from_masters.take_bytes_sent()


class ReplicatedEngine(Engine):
    def __init__(
        self,
        world: World,
        teams: list[list[int]],
        cycle: Cycle,
        build: Callable[[World], tuple[Engine, LocalModel]],
    ) -> None:
        """Collective. `teams` has the ranks of each replica, which call `build` with a world of themselves alone."""
        self.world = world
        self.cycle = cycle
        self.stride = cycle.steps
        self.number = next(number for number, ranks in enumerate(teams) if world.rank in ranks)
        local_world = split_off(world, teams[self.number])
        assert local_world
        self.local_world = local_world
        self.engine, self.model = build(local_world)
        self.total_steps = self.engine.total_steps
        self.share_under_way: float | None = None  # Of the rows, in a merge that is not applied yet.

        tables = self.model.copied_tables()
        lanes = lane_count(sum(table.values.size for table in tables), teams)
        lane = local_world.rank
        peers = [ranks[lane] for ranks in teams] if lane < lanes else []
        posts = (WirePost(world, peers, peers), WirePost(world, peers, peers))
        self.merger = Merger(tables, lane, lanes, posts) if peers else None

    def pieces(self) -> list[Piece]:
        """The first replica saves the weights. Each saves its optimiser's state, which is never merged."""
        pieces = self.engine.pieces()
        if self.number == 0:
            return pieces
        return [self._in_later_replica(piece) for piece in pieces]

    def _in_later_replica(self, piece: Piece) -> Piece:
        if not piece.name.startswith(("optimizer/", "versions/")):
            return replace(piece, copy=True)
        return piece.of_replica(self.number)

    def drain(self) -> None:
        self.engine.drain()

    def restored(self, step: int) -> None:
        self.engine.restored(step)
        self.model.before_merge(1.0)
        if self.merger:
            self.merger.agree()
        self.model.after_merge(0.0)

    def close(self) -> None:
        self.engine.close()
        release(self.local_world, self.world)

    def run(self, steps: range, rate: Rate) -> Stats:
        """Only the first steps of a job that resumes, and the last of a run, can be less than a cycle."""
        cycle = self.cycle
        stats = Stats()
        for round_ in range(steps.start // cycle.round_steps, (steps.stop - 1) // cycle.round_steps + 1):
            start = max(steps.start, round_ * cycle.round_steps)
            stop = min(steps.stop, (round_ + 1) * cycle.round_steps)
            turn = range(start, stop)[as_slice(even_part(stop - start, self.number, cycle.replicas))]
            stats += self._train(turn, lambda step: cycle.rate_factor * rate(step))
            ends_cycle = stop == steps.stop or stop % cycle.steps == 0
            self._exchange(1.0 if ends_cycle else cycle.share_after(round_), is_awaited=ends_cycle)
        if self.merger:
            stats.bytes_sent += self.merger.take_bytes_sent()
        return stats

    def _train(self, steps: range, rate: Rate) -> Stats:
        stats = Stats()
        merger = self.merger if self.share_under_way is not None else None
        parts = 1 if self.share_under_way is None else ROUND_PARTS
        for part in range(parts):
            if merger and part == MERGING_PART:
                merger.merge(self.cycle.most_gain)
            if some := steps[as_slice(even_part(len(steps), part, parts))]:
                stats += self.engine.run(some, rate)
            if merger:
                merger.advance()
        return stats

    def _exchange(self, share: float, is_awaited: bool) -> None:
        """Applies the merge that is under way, and starts the next."""
        touched = max(share, self.share_under_way or 0)
        self.model.before_merge(touched)
        if merger := self.merger:
            if self.share_under_way is not None:
                merger.apply()
            merger.send_changes(share)
            if is_awaited:
                merger.merge(self.cycle.most_gain)
                merger.apply()
        self.share_under_way = None if is_awaited else share
        self.model.after_merge(touched)
