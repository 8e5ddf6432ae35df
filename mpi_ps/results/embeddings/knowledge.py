"""The vectors of entities and relations, which find the missing head or tail of a triple.

A query is a row of (entity, directed relation), and its answer is an entity.
Directed relation 2r asks for a tail of relation r, and 2r + 1 asks for a head.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.data.graph.arcs import pack, unpack
from mpi_ps.data.graph.settings import LinkSettings, TripleSettings
from mpi_ps.errors import ConfigError
from mpi_ps.results.embeddings.linked import Linked
from mpi_ps.results.embeddings.lists import ScoredIds, scored_ids
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.search import (
    NO_ROW,
    Exclusions,
    Ranker,
    arcs_from,
    exclude_by_key,
    exclude_nothing,
)
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.tables import RowNumbers
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.parts import collect_parts

HITS_AT = (1, 3, 10)
MODULUS_EPSILON = np.float32(1e-12)  # Keeps RotatE from dividing by zero.

# The columns of a query. Only one whose answer is known has the third.
ENTITY = 0
RELATION = 1
ANSWER = 2


def _answered_queries(triples: Array) -> Array:
    """For examples of (head, tail, relation): the queries for all the tails, and then those for all the heads."""
    heads, tails, relations = triples.astype(np.int64).T
    for_tails = np.column_stack([heads, 2 * relations, tails])
    for_heads = np.column_stack([tails, 2 * relations + 1, heads])
    return np.concatenate([for_tails, for_heads])


def _query_keys(queries: Array) -> Array:
    return pack(queries[:, ENTITY], queries[:, RELATION])


class KnowledgeGraph(Linked):
    """A model of triples. Its `ids` and `vectors` are those of the entities."""

    _column_names = ("head", "relation", "tail")
    _example_columns = (0, 2, 1)
    _examples_noun = "triples"
    _switches = ("typed",)

    def __init__(self, origin: ModelSource) -> None:
        super().__init__(origin)
        self.entities = self
        self.relations = Embeddings(origin, ["relation"], "relation_ids")
        self._score_function = origin.config["model"]["score"]
        self._scores_by_distance = self._score_function in ("transe", "rotate")

    @cached_property
    def tables(self) -> dict[str, Embeddings]:
        reverse = Embeddings(self.origin, ["reverse_relation"], "relation_ids")
        return {"entities": self, "relations": self.relations, "reverse-relations": reverse}

    def _column_vectors(self) -> Sequence[NamedVectors]:
        return self, self.relations, self

    def _file_settings(self, overrides: Overrides) -> LinkSettings:
        return data_settings(TripleSettings, self.origin.config["data"], overrides)

    # The score of an answer

    def _relation_vectors(self, directed_relations: Array) -> Array:
        relations, directions = np.divmod(directed_relations, 2)
        distinct, inverse = np.unique(relations, return_inverse=True)
        forward = self._tables.take("relation", distinct)
        reverse = self._tables.take("reverse_relation", distinct)
        return np.stack([forward, reverse])[directions, inverse]

    def _expected_answers(self, queries: Array) -> Array:
        """The vector that each query's ideal answer would have."""
        relations = self._relation_vectors(queries[:, RELATION])
        entities = self._take(queries[:, ENTITY])
        if self._score_function == "transe":
            return entities + relations
        if self._score_function == "distmult":
            return entities * relations
        # ComplEx and RotatE read each two numbers as a complex one.
        factors = relations.view(np.complex64)
        if self._score_function == "rotate":
            factors = factors / (np.abs(factors) + MODULUS_EPSILON)
        products = entities.view(np.complex64) * factors
        return products.view(np.float32)

    def _score_answers(self, queries: Array, answers: Array) -> Array:
        expected = self._expected_answers(queries)
        vectors = self._take(answers)
        if self._scores_by_distance:
            return -np.linalg.norm(expected - vectors, axis=1)
        return dots(expected, vectors)

    def _score_rows(self, rows: Array) -> Array:
        heads, relations, tails = rows.T
        return self._score_answers(np.column_stack([heads, 2 * relations]), tails)

    # The search. The target t that is nearest to q has the highest dot product of (q, 1) and (t, -|t|² / 2).

    def _query_vectors(self, queries: Array) -> Array:
        expected = self._expected_answers(queries)
        if self._scores_by_distance:
            return np.column_stack([expected, np.ones(len(expected), np.float32)])
        return expected

    def _target_vectors(self, rows: RowNumbers) -> Array:
        vectors = self._take(rows)
        if self._scores_by_distance:
            return np.column_stack([vectors, dots(vectors, vectors) / -2])
        return vectors

    def _exclude_true_answers(self, answered: Array, queries: Array) -> Exclusions:
        """Each query leaves out its answers in the training graph, and those that `answered` has."""
        graph = self._graph
        arc_sources, arcs = arcs_from(graph["offsets"], queries[:, ENTITY])
        arc_keys = pack(arc_sources, graph["relations"][arcs])
        answer_keys = np.append(arc_keys, _query_keys(answered))
        answers = np.append(graph["targets"][arcs], answered[:, ANSWER])
        query_keys = _query_keys(queries)
        asked = np.isin(answer_keys, query_keys)
        return exclude_by_key(query_keys, answer_keys[asked], answers[asked])

    def _ranker(self, exclusions: Callable[[Array], Exclusions]) -> Ranker:
        return Ranker(
            tables=self._tables,
            table="entity",
            query_vectors=self._query_vectors,
            target_vectors=self._target_vectors,
            exclusions=exclusions,
            ranks=self._ranks,
            allowed=self._allowed,
        )

    @cached_property
    def _seen_answers(self) -> Array:
        """Each directed relation with each entity that answers it in training, packed and sorted."""
        graph = self._graph
        parts = [
            np.unique(pack(graph["relations"][part], graph["targets"][part])) for part in chunks(graph.facts["arcs"], 8)
        ]
        return np.unique(np.concatenate(parts))

    def _for_relation(self, ranker: Ranker, directed_relation: int) -> Ranker:
        """With `typed`, it keeps to the entities that have been answers to this relation."""
        if not self._list_rules.typed:
            return ranker
        start, stop = np.searchsorted(self._seen_answers, [directed_relation << 32, directed_relation + 1 << 32])
        fits = np.zeros(len(self), bool)
        fits[unpack(self._seen_answers[start:stop])[:, 1]] = True
        typed = ranker.asked_by(ranker.query_vectors, ranker.exclusions)
        typed.allowed = self._list_rules.narrowed(fits).allowed
        return typed

    @cached_property
    def _ranker_of_all(self) -> Ranker:
        return self._ranker(exclude_nothing)

    @cached_property
    def _ranker_of_new(self) -> Ranker:
        none_answered = np.empty((0, 3), np.int64)
        return self._ranker(partial(self._exclude_true_answers, none_answered))

    def complete(
        self,
        head: object,
        relation: object,
        tail: object,
        count: int = 10,
        *,
        new: bool = False,
    ) -> ScoredIds:
        """The best entities for the head or the tail, whichever is None. `new` leaves out the trained ones."""
        if (head is None) == (tail is None) or relation is None:
            raise ConfigError("give a relation, and either its head or its tail")
        entity = self.require(tail if head is None else head, "vector as an entity")
        directed_relation = 2 * self.relations.require(relation, "vector as a relation")
        if head is None:
            directed_relation += 1
        query = np.array([[entity, directed_relation]])

        ranker = self._ranker_of_new if new else self._ranker_of_all
        rows, _ = self._for_relation(ranker, directed_relation).best(query, count)
        answers = rows[rows != NO_ROW]
        # The ranker's dot products have the order of the distances, but not their values.
        scores = self._score_answers(query.repeat(len(answers), axis=0), answers)
        return scored_ids(self.ids, answers, scores)

    # The scores of the whole model

    @staticmethod
    def score_names(k: int) -> list[str]:
        return ["mrr", *(f"hits_at_{limit}" for limit in HITS_AT)]

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        return self._measure_with(self._filtered_ranker(examples), examples)

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        ranker = self._by_popularity(self._filtered_ranker(examples))
        scores = self._measure_with(ranker, examples)
        return {f"trivial_{name}": score for name, score in scores.items()}

    def _details(self, examples: Array) -> dict[str, float]:
        unknown = ~self._are_known(examples)
        return {"triples": len(examples), "triples_unknown": int(unknown.sum())}

    def _filtered_ranker(self, examples: Array) -> Ranker:
        """It leaves out every answer that is known to be true, so that none counts against another."""
        true_triples = np.concatenate([examples, self.validation_examples(), self._split("test")])
        return self._ranker(partial(self._exclude_true_answers, _answered_queries(true_triples)))

    def _measure_with(self, ranker: Ranker, examples: Array) -> dict[str, float]:
        """Means over the heads and the tails. A triple with an id that training never saw is a miss."""

        def find_positions(part: Array) -> Array:
            return self._for_relation(ranker, int(part[0, RELATION])).positions(part, part[:, ANSWER])

        queries = _answered_queries(examples[self._are_known(examples)])
        groups = [queries]
        if self._list_rules.typed:
            groups = [queries[queries[:, RELATION] == relation] for relation in np.unique(queries[:, RELATION])]
        parts = [part for group in groups for part in ranker.parts(group)]
        positions = np.concatenate(collect_parts(self._ranks, find_positions, parts, "ranking"))
        sums = {"mrr": (1 / positions).sum()}
        for limit in HITS_AT:
            sums[f"hits_at_{limit}"] = (positions <= limit).sum()
        query_count = 2 * len(examples)
        return {name: float(total) / query_count for name, total in sums.items()}
