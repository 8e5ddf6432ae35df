"""What a model has been trained on through all its updates: an earlier run's graph and the new data, as one graph.

It has the arrays of a prepared graph, in the new run's numbers, and `held`: what earlier runs validated on.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks, even_part
from mpi_ps.data.graph.adjacency import arcs_in
from mpi_ps.data.graph.arcs import ARC_BYTES, distinct_triples, pack, unpack, write_adjacency
from mpi_ps.data.graph.degrees import DegreeSums
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.spill.runs import KEYS, Records, SortedRun, store_run
from mpi_ps.data.spill.shuffle import sort_together
from mpi_ps.data.spill.staging import Staging
from mpi_ps.data.spill.stored import ArrayWriter

DEGREE_UNITS = 1 << 24  # The heaviest arc adds so many to a degree.
RUN_ARCS = 1 << 20


@dataclass
class Earlier:
    """The run that an update starts from."""

    graph: Prepared  # Its history, or its data if it was the first.
    held: Array  # Its examples for validation, and those that it carried.
    new_rows: Mapping[str, Array]  # By list of ids: each old row's new number, or -1 if the id is dropped.

    def _rows_for_sources(self) -> Array:
        return self.new_rows["user_ids" if "user_ids" in self.new_rows else "ids"]

    def renumbered(self, rows: Array) -> tuple[Array, Array]:
        """Rows of (source, target) or (head, tail, relation) in new numbers, and whether each still has all its ids."""
        lists = [self._rows_for_sources(), self.new_rows["ids"]]
        if rows.shape[1] == 3:
            lists.append(self.new_rows["relation_ids"])
        result = np.empty(rows.shape, np.int32)
        for column, new_rows in enumerate(lists):
            old = rows[:, column]
            # An example for validation may have an id that the old run lacked.
            result[:, column] = np.where(old < len(new_rows), new_rows.take(old, mode="clip"), -1)
        return result, result.min(axis=1) >= 0


@dataclass
class _HistoryMerger:
    staging: Staging
    data: Prepared
    earlier: Earlier
    weighted: bool
    degrees: DegreeSums
    heaviest: float = 1.0
    disliked: ArrayWriter = field(init=False)

    def _own_parts(self, count: int) -> Iterator[range]:
        own = even_part(count, self.staging.ranks.rank, self.staging.ranks.size)
        size = max(1, min(RUN_ARCS, self.staging.memory // (2 * ARC_BYTES)))
        return (own[start : start + size] for start in range(0, len(own), size))

    def _arcs(self, graph: Prepared) -> Iterator[tuple[Array, Array | None]]:
        """This rank's share of the pairs, with their weights or relations."""
        return (arcs_in(graph, part) for part in self._own_parts(graph.facts["arcs"]))

    def triple_runs(self) -> Iterator[SortedRun]:
        for graph in (self.earlier.graph, self.data):
            for pairs, values in self._arcs(graph):
                assert values is not None
                relations, reverse = np.divmod(values.astype(np.int32), 2)
                rows = np.column_stack([pairs, relations])
                if graph is not self.data:
                    rows, kept = self.earlier.renumbered(rows)
                    rows = rows[kept]
                    reverse = reverse[kept]
                yield store_run(self.staging, "arcs", pack(rows[:, 0], rows[:, 1]), relations=2 * rows[:, 2] + reverse)

    def _weighted_pairs(self, graph: Prepared) -> Iterator[tuple[Array, Array]]:
        """A disliked pair has the weight 0."""
        for pairs, weights in self._arcs(graph):
            yield pairs, weights if self.weighted and weights is not None else np.ones(len(pairs), np.float32)
        if "disliked" in graph:
            for part in self._own_parts(len(graph["disliked"])):
                yield unpack(graph["disliked"][as_slice(part)]), np.zeros(len(part), np.float32)

    def pair_runs(self) -> Iterator[SortedRun]:
        for graph in (self.earlier.graph, self.data):
            for pairs, weights in self._weighted_pairs(graph):
                if graph is not self.data:
                    pairs, kept = self.earlier.renumbered(pairs)
                    pairs = pairs[kept]
                    weights = weights[kept]
                if graph.facts["directed"] and not self.data.facts["directed"]:
                    pairs = np.concatenate([pairs, pairs[:, ::-1]])
                    weights = np.tile(weights, 2)
                is_new = np.full(len(pairs), graph is self.data, np.uint8)
                yield store_run(self.staging, "arcs", pack(pairs[:, 0], pairs[:, 1]), weights=weights, is_new=is_new)

    def heaviest_own(self) -> float:
        graphs = (self.earlier.graph, self.data)
        heaviest = [weights.max(initial=0) for graph in graphs for _, weights in self._weighted_pairs(graph)]
        return float(max(heaviest, default=0))

    def combine_triples(self, records: Records) -> tuple[Array, Array]:
        keys, relations = distinct_triples(records)
        self.degrees.add(unpack(keys)[:, 1])
        return keys, relations

    def combine_pairs(self, records: Records) -> tuple[Array, Array]:
        """The new data has the last word on a pair. So a log that repeats its past counts nothing twice."""
        order = np.lexsort([records["weights"], records["is_new"], records[KEYS]])
        keys = records[KEYS][order]
        is_last = np.diff(keys, append=-1) != 0
        keys = keys[is_last]
        weights = records["weights"][order][is_last]
        liked = weights > 0
        self.disliked.append(keys[~liked])
        self._add_degrees(unpack(keys[liked]), weights[liked])
        return keys[liked], weights[liked]

    def _add_degrees(self, pairs: Array, weights: Array) -> None:
        amounts = np.ceil(weights.astype(float) / self.heaviest * DEGREE_UNITS).astype(np.int64)
        self.degrees.add(pairs[:, 1], amounts)
        if self.data.facts["directed"] and "users" not in self.data.facts:
            no_loop = pairs[:, 0] != pairs[:, 1]
            self.degrees.add(pairs[no_loop, 0], amounts[no_loop])

    def write_pairs(self, source_count: int) -> int:
        staging = self.staging

        def begin() -> None:
            self.disliked = staging.writer("disliked", np.int64)

        staging.ranks.on_all(begin)
        if self.weighted:
            self.heaviest = max(staging.ranks.on_all(self.heaviest_own))
        arcs = sort_together(staging, "arcs", self.pair_runs)
        count = write_adjacency(staging, arcs, source_count, self.combine_pairs, typed=False).count
        if any(staging.ranks.on_all(lambda: self.disliked.rows)):
            staging.ranks.on_all(lambda: staging.contribute("disliked", self.disliked.stored))
        return count

    def write_triples(self, source_count: int) -> int:
        arcs = sort_together(self.staging, "arcs", self.triple_runs)
        return write_adjacency(self.staging, arcs, source_count, self.combine_triples, typed=True).count


def _write_held(staging: Staging, data: Prepared, earlier: Earlier) -> None:
    rows, kept = earlier.renumbered(earlier.held)
    held = staging.writer("held", np.int32, rows.shape[1:])
    held.append(np.unique(rows[kept], axis=0))
    staging.contribute("held", held.stored)
    if "heldout" in data:
        heldout = staging.writer("heldout", np.int32, rows.shape[1:])
        for part in chunks(len(data["heldout"]), 12):
            heldout.append(data["heldout"][part])
        staging.contribute("heldout", heldout.stored)


def build_history(
    data: Prepared, earlier: Earlier, source_count: int, target_count: int, weighted: bool, staging: Staging
) -> dict[str, Any]:
    """Collective. The counts include the ids that the update keeps though its data lacks them."""
    staging.fit_to([graph.files["targets"] for graph in (data, earlier.graph)])
    merger = _HistoryMerger(staging, data, earlier, weighted, DegreeSums(staging))
    arc_count = merger.write_triples(source_count) if "relations" in data else merger.write_pairs(source_count)
    merger.degrees.write(target_count)
    staging.ranks.on_root(partial(_write_held, staging, data, earlier))
    facts = {"nodes": target_count, "directed": data.facts["directed"], "arcs": arc_count}
    if "users" in data.facts:
        facts |= {"nodes": source_count + target_count, "users": source_count, "items": target_count}
    return facts
