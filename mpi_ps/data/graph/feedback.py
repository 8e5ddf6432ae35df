"""What the number beside a user and an item means: a count of how often, or a rating that may be low."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import plain
from mpi_ps.data.graph.arcs import pack
from mpi_ps.data.graph.edge_list import EdgeList
from mpi_ps.data.graph.edge_parts import EdgePart
from mpi_ps.data.graph.settings import PairSettings
from mpi_ps.data.questions import Reading
from mpi_ps.data.schema import names
from mpi_ps.data.spill.names import Ordering, Places
from mpi_ps.data.spill.runs import KEYS, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import Stored

LONGEST_SCALE = 100
RECORD_BYTES = 32  # Of a disliked pair, at the worst moment.


@dataclass
class Tally:
    """What the values of some rows are like. A row without one has 1."""

    # The rows at each half point from 0, rounded up. The last place has all beyond the longest scale.
    rows: Array = field(default_factory=lambda: np.zeros(2 * LONGEST_SCALE + 2, np.int64))
    highest: float = 0.0
    has_values: bool = False
    only_halves: bool = True

    def add(self, part: EdgePart) -> None:
        if part.weights is None:
            self.rows[2] += part.edge_count
            return
        halves = np.ceil(2 * part.weights)
        self.rows += np.bincount(np.minimum(halves, len(self.rows) - 1).astype(int), minlength=len(self.rows))
        self.highest = max(self.highest, float(part.weights.max(initial=0)))
        self.has_values = True
        self.only_halves &= bool((halves == 2 * part.weights).all())

    @classmethod
    def of_all(cls, tallies: list["Tally"]) -> "Tally":
        return cls(
            np.sum([tally.rows for tally in tallies], axis=0),
            max(tally.highest for tally in tallies),
            any(tally.has_values for tally in tallies),
            all(tally.only_halves for tally in tallies),
        )

    @property
    def looks_like_labels(self) -> bool:
        """Zeros and ones, and nothing else."""
        return self.only_halves and np.flatnonzero(self.rows).tolist() == [0, 2]

    @property
    def looks_like_ratings(self) -> bool:
        """Counts thin out towards their highest, but ratings fill the upper half of a usual scale."""
        if not self.only_halves or self.highest not in (5, 10):
            return False
        in_upper_half = self.rows[int(self.highest) + 1 :].sum()
        return bool(3 * in_upper_half >= self.rows.sum())

    @property
    def has_many_zeros(self) -> bool:
        """On a scale that goes beyond 1."""
        return self.highest > 1 and bool(4 * self.rows[0] >= self.rows.sum())

    @property
    def top_of_scale(self) -> float:
        """The highest rating, but for the 1% that may be stray values."""
        up_to = self.rows[1:].cumsum()
        top = (1 + int(np.searchsorted(up_to, 0.99 * up_to[-1]))) / 2
        return top if top <= LONGEST_SCALE else self.highest


@dataclass(frozen=True)
class Feedback:
    """How the values of some pairs are read."""

    liked_above: float | None  # None for counts.
    reason: str | None  # None where the rows have no values.

    @classmethod
    def of(cls, tally: Tally, reader: EdgeList, settings: PairSettings) -> "Feedback":
        """The first rule that applies decides."""
        middle = tally.top_of_scale / 2
        if not tally.has_values:
            return cls(None, None)
        if settings.liked_above is not None:
            return cls(settings.liked_above, "by the run's settings")
        if settings.values != "auto":
            return cls(middle if settings.values == "ratings" else None, "by the run's settings")
        name = plain(reader.weight_name)
        if names.RATING.fullmatch(name) and tally.has_many_zeros:
            readings = [
                Reading("0 is no rating, and every row is an item that the user chose", {"weighted": False}),
                Reading("0 is the lowest rating", {"values": "ratings"}),
            ]
            raise reader.head.ask(f"{tally.rows[0] / tally.rows.sum():.0%} of the ratings are 0", readings)
        if names.RATING.fullmatch(name):
            return cls(middle, "by the column's name")
        if any(pattern.fullmatch(name) for pattern in (names.COUNT, names.COST, names.UNRATED)):
            return cls(None, "by the column's name")
        if tally.looks_like_labels:
            return cls(middle, "as all are 0 or 1")
        if tally.looks_like_ratings:
            return cls(tally.highest / 2, f"as they fill a scale up to {tally.highest:g}")
        return cls(None, "as they fill no scale up to 5 or 10")

    @property
    def facts(self) -> dict[str, Any]:
        """The settings that read other files in the same way."""
        if self.reason is None:
            return {}
        return {"values": "counts" if self.liked_above is None else "ratings", "liked_above": self.liked_above}

    def __str__(self) -> str:
        if self.liked_above is None:
            return f"the values are read as counts, {self.reason}; all pairs above 0 are liked alike (data.values)"
        return (
            f"the values are read as ratings, {self.reason}; a pair with {self.liked_above:g} or less is seen "
            "and not liked (data.values, data.liked_above)"
        )


class Dislikes:
    """The pairs with a low rating. They are not trained on, and never recommended."""

    def __init__(self, staging: Staging, places: Places) -> None:
        self.staging = staging
        self.places = places
        self.pairs: dict[int, list[Stored]] = {}  # By segment, in its own numbers.

    def split_off(self, liked_above: float) -> int:
        """Collective. The pairs that stay lose their ratings, as all are liked. Returns how many stay."""
        put = self.staging.put

        def split() -> int:
            liked_count = 0
            for segment in self.places.own:
                blocks: list[tuple[Stored, Stored | None]] = []
                self.pairs[segment.index] = []
                for block, (pairs, ratings) in enumerate(segment.read()):
                    liked = (np.ones(len(pairs)) if ratings is None else ratings) > liked_above
                    blocks.append((put(pairs[liked], "blocks"), None))
                    self.pairs[segment.index].append(put(pairs[~liked], "low-ratings"))
                    liked_count += int(liked.sum())
                    if segment.times:
                        segment.times[block] = put(segment.times[block].read()[liked], "blocks")
                segment.blocks = blocks
            return liked_count

        return sum(self.staging.ranks.on_all(split))

    def write(self, nodes: Ordering) -> None:
        """Collective. Contributes `disliked`: the pairs, packed and sorted."""
        staging = self.staging

        def runs() -> Iterator[SortedRun]:
            for segment in self.places.own:
                rows = nodes.rows_of(segment)
                for pairs in self.pairs[segment.index]:
                    yield store_run(staging, "disliked", pack(*rows[pairs.read()].T))

        def merge() -> None:
            parts = (np.unique(share.read(bounds)[KEYS]) for bounds in share.ranges(RECORD_BYTES))
            staging.contribute_rows("disliked", np.int64, parts)
            share.drop()

        share = sort_together(staging, "disliked", runs)
        staging.ranks.on_all(merge)
