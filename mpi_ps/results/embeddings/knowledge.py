"""Entities' and relations' vectors: the missing head or tail of a triple."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.data.graph.settings import LinkSettings, TripleSettings
from mpi_ps.errors import ConfigError
from mpi_ps.results.embeddings.linked import Linked
from mpi_ps.results.embeddings.lists import Scored, scored
from mpi_ps.results.embeddings.model import Embeddings, ModelSource
from mpi_ps.results.embeddings.search import Excluded, Ranker, arcs_from, leaving_out
from mpi_ps.results.embeddings.tables import RowNumbers
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.parts import collect_parts

HITS = 1, 3, 10


def _both_ways(triples: Array) -> Array:
    """Rows of (entity, relation, answer), where relation r is 2r and its reverse 2r + 1."""
    head, tail, relation = triples.astype(np.int64).T
    return np.concatenate(
        [np.column_stack([head, 2 * relation, tail]), np.column_stack([tail, 2 * relation + 1, head])]
    )


def _keys(queries: Array) -> Array:
    return queries[:, 0] << 32 | queries[:, 1]


class KnowledgeGraph(Linked):
    """Its own ids and vectors are the entities'."""

    _columns = "head", "relation", "tail"
    _examples_are = "triples"

    def __init__(self, origin: ModelSource) -> None:
        super().__init__(origin)
        self.entities, self.relations = self, Embeddings(origin, ["relation"], "relation_ids")
        self._score = origin.config["model"]["score"]
        self._by_distance = self._score in ("transe", "rotate")

    @cached_property
    def tables(self) -> dict[str, Embeddings]:
        reverse = Embeddings(self.origin, ["reverse_relation"], "relation_ids")
        return {"entities": self, "relations": self.relations, "reverse-relations": reverse}

    def _sides(self) -> Sequence[NamedVectors]:
        return self, self.relations, self

    def _reading(self, overrides: Overrides) -> LinkSettings:
        return data_settings(TripleSettings, self.origin.config["data"], overrides)

    def _points(self, queries: Array) -> Array:
        """Where each (entity, relation) expects its answer."""
        used, places = np.unique(queries[:, 1] // 2, return_inverse=True)
        relations = np.stack([self._tables.take(name, used) for name in ("relation", "reverse_relation")])
        entity, relation = self._rows(queries[:, 0]), relations[queries[:, 1] % 2, places]
        if self._score in ("transe", "distmult"):
            return entity + relation if self._by_distance else entity * relation
        turn = relation.view(np.complex64)
        turn = turn / (np.abs(turn) + np.float32(1e-12)) if self._by_distance else turn
        return (entity.view(np.complex64) * turn).view(np.float32)

    # A distance ranks as the dot product of (q, 1) and (t, -|t|² / 2) does.
    def _queries(self, queries: Array) -> Array:
        return np.pad(self._points(queries), [(0, 0), (0, int(self._by_distance))], constant_values=1)

    def _targets(self, rows: RowNumbers) -> Array:
        vectors = self._rows(rows)
        return np.column_stack([vectors, dots(vectors, vectors) / -2]) if self._by_distance else vectors

    def _score_answers(self, queries: Array, answers: Array) -> Array:
        points, vectors = self._points(queries), self._rows(answers)
        return -np.linalg.norm(points - vectors, axis=1) if self._by_distance else dots(points, vectors)

    def _score_rows(self, rows: Array) -> Array:
        return self._score_answers(rows[:, :2] * [1, 2], rows[:, 2])

    def _true_answers(self, others: Array, queries: Array) -> Excluded:
        """Those of training, and those among other rows of (entity, relation, answer)."""
        (owners, arcs), keys = arcs_from(self._graph, queries[:, 0]), _keys(queries)
        owners = np.append(owners << 32 | self._graph["relations"][arcs], _keys(others))
        asked = np.isin(owners, keys)
        return leaving_out(keys, owners[asked], np.append(self._graph["targets"][arcs], others[:, 2])[asked])

    def _ranker(self, others: Array) -> Ranker:
        known = partial(self._true_answers, _both_ways(others))
        return Ranker(self._tables, "entity", self._queries, self._targets, known, self._ranks)

    @cached_property
    def _rankers(self) -> dict[bool, Ranker]:
        """By whether they leave out the triples of training."""
        new = self._ranker(np.empty((0, 3)))
        return {True: new, False: replace(new, known=lambda queries: leaving_out(_keys(queries), *np.empty((2, 0))))}

    def complete(self, head: object, relation: object, tail: object, count: int = 10, *, new: bool = False) -> Scored:
        """The best entities for the head or the tail, whichever is None. `new` leaves out the trained ones."""
        if (head is None) == (tail is None) or relation is None:
            raise ConfigError("give a relation, and either its head or its tail")
        entity = self.require(tail if head is None else head, "vector as an entity")
        query = np.array([[entity, 2 * self.relations.require(relation, "vector as a relation") + (head is None)]])
        rows = self._rankers[new].best(query, count)[0][0]
        rows = rows[rows >= 0]
        return scored(self.ids, rows, self._score_answers(query.repeat(len(rows), axis=0), rows))

    @staticmethod
    def score_names(k: int) -> list[str]:
        return ["mrr", *(f"hits_at_{most}" for most in HITS)]

    def _filtered_ranker(self, examples: Array) -> Ranker:
        return self._ranker(np.concatenate([examples, self.held(), self._split("test")]))

    def _rank(self, ranker: Ranker, examples: Array) -> dict[str, float]:
        """Filtered ranks of heads and tails. A triple with an id that training never saw is a miss."""
        parts = ranker.parts(_both_ways(examples[self._are_known(examples)]))
        positions = np.concatenate(
            collect_parts(self._ranks, lambda part: ranker.positions(part, part[:, 2]), parts, "ranking")
        )
        sums = {"mrr": (1 / positions).sum()} | {f"hits_at_{most}": (positions <= most).sum() for most in HITS}
        return {name: float(total) / (2 * len(examples)) for name, total in sums.items()}

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        return self._rank(self._filtered_ranker(examples), examples)

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        scores = self._rank(self._by_popularity(self._filtered_ranker(examples)), examples)
        return {f"trivial_{name}": score for name, score in scores.items()}

    def _details(self, examples: Array) -> dict[str, float]:
        return {"triples": len(examples), "triples_unknown": int((~self._are_known(examples)).sum())}
