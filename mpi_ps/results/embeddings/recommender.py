"""Users' and items' vectors: the items that each user has not seen, ranked by cosine and popularity."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from mpi_ps.base.arrays import Array, runs_from
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.data.graph.arcs import pack, unpack
from mpi_ps.data.graph.settings import LinkSettings, PairSettings
from mpi_ps.results.embeddings.linked import Recommending
from mpi_ps.results.embeddings.lists import Lists
from mpi_ps.results.embeddings.model import Embeddings, ModelSource
from mpi_ps.results.embeddings.search import Excluded, Ranker, arcs_from, leaving_out
from mpi_ps.results.embeddings.tables import RowNumbers
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.parts import collect_parts


def _codes(pairs: Array) -> Array:
    return pack(pairs[:, 0], pairs[:, 1])


class Recommender(Recommending):
    """Its own ids and vectors are the items'."""

    _columns = "user", "item"
    _examples_are = "pairs"

    def __init__(self, origin: ModelSource) -> None:
        super().__init__(origin, ["item"])
        self.users, self.items = Embeddings(origin, ["user"], "user_ids"), self

    @cached_property
    def tables(self) -> dict[str, Embeddings]:
        return {"items": self, "users": self.users}

    def _sides(self) -> Sequence[NamedVectors]:
        return self.users, self

    def _reading(self, overrides: Overrides) -> LinkSettings:
        return data_settings(PairSettings, self.origin.config["data"], overrides).like(self.origin.facts)

    @cached_property
    def _popularity(self) -> Array:
        if not (factor := self.origin.config["model"]["popularity"]):
            return np.zeros(len(self), np.float32)
        degrees = self._degrees()
        least = degrees[degrees > 0].min()
        return (factor * np.log(np.maximum(degrees, least) / least)).astype(np.float32)

    def _disliked_by(self, users: Array) -> Array:
        """Their pairs with a low rating."""
        if self.origin.graph is None or "disliked" not in self.origin.graph:
            return np.empty((0, 2), np.int32)
        codes = self._graph["disliked"]
        users = np.unique(users).astype(np.int64)
        starts = np.searchsorted(codes, users << 32)
        stops = np.searchsorted(codes, (users + 1) << 32)
        return unpack(codes[runs_from(starts, stops - starts)])

    def _queries(self, users: Array) -> Array:
        vectors = self.users.unit_rows(users)
        if len(disliked := self._disliked_by(users)):
            # A user who likes nothing has an untrained vector, and is better served by popularity alone.
            offsets = self._graph["offsets"]
            has_no_pair = offsets.take(users, mode="clip") == offsets.take(users + 1, mode="clip")
            vectors[has_no_pair & np.isin(users, disliked[:, 0])] = 0
        return np.column_stack([vectors, np.ones(len(users), np.float32)])

    def _targets(self, items: RowNumbers) -> Array:
        return np.column_stack([self.unit_rows(items), self._popularity[items]])

    def _score_rows(self, rows: Array) -> Array:
        return dots(self._queries(rows[:, 0]), self._targets(rows[:, 1]))

    def _are_seen(self, examples: Array) -> Array:
        """The pairs that no list holds. That includes those of validation, unless they alone are being scored."""
        disliked = self._disliked_by(examples[:, 0])
        seen = super()._are_seen(examples) | np.isin(_codes(examples), _codes(disliked))
        known = self._are_known(examples)
        held = known & np.isin(_codes(examples), _codes(self.held()))
        is_validation = (seen | held)[known].all()
        return seen if is_validation else seen | held

    def _ranker(self, scored: Array) -> Ranker:
        """A user has seen the pairs of training and of validation, but for those that are being scored."""
        graph = self._graph
        held = self.held()
        held = held[~np.isin(_codes(held), scored)]

        def seen(users: Array) -> Excluded:
            owners, arcs = arcs_from(graph, users)
            trained = np.column_stack([owners, graph["targets"][arcs]])
            pairs = np.concatenate([trained, self._disliked_by(users), held[np.isin(held[:, 0], users)]])
            return leaving_out(users, pairs[:, 0], pairs[:, 1])

        return Ranker(self._tables, "item", self._queries, self._targets, seen, self._ranks)

    def recommendation_lists(self) -> Lists:
        return Lists(self._ranker(np.empty(0)), ("user", "item", "score"), self.users.ids, self.ids)

    def _gains(self, ranker: Ranker, wanted: Array, k: int, users: Array) -> Array:
        """The sums of the users' recall and NDCG."""
        found = users[:, None] << 32 | ranker.best(users, k)[0]
        hits = wanted.take(np.searchsorted(wanted, found), mode="clip") == found
        sizes = np.searchsorted(wanted, (users + 1) << 32) - np.searchsorted(wanted, users << 32)
        gains = 1 / np.log2(np.arange(2, k + 2))
        ndcg = hits @ gains[: hits.shape[1]] / gains.cumsum()[np.minimum(sizes, k) - 1]
        return np.array([(hits.sum(axis=1) / sizes).sum(), ndcg.sum()])

    @staticmethod
    def score_names(k: int) -> list[str]:
        return [f"recall_at_{k}", f"ndcg_at_{k}"]

    def _rank(self, ranker: Ranker, wanted: Array, k: int) -> dict[str, float]:
        """Means over the users of the wanted pairs. A user or an item that training never saw is a miss."""
        users = np.unique(wanted >> 32)
        parts = ranker.parts(users[users < len(self.users)], k)
        sums = np.sum(collect_parts(self._ranks, partial(self._gains, ranker, wanted, k), parts, "ranking"), axis=0)
        return dict(zip(self.score_names(k), (sums / len(users)).tolist(), strict=True))

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        wanted = np.unique(_codes(examples))
        return self._rank(self._ranker(wanted), wanted, k)

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        wanted = np.unique(_codes(examples))
        scores = self._rank(self._by_popularity(self._ranker(wanted)), wanted, k)
        return {f"trivial_{name}": score for name, score in scores.items()}

    def _details(self, examples: Array) -> dict[str, float]:
        unknown = examples[~self._are_known(examples)]
        return {
            "users": len(np.unique(examples[:, 0])),
            "pairs": len(np.unique(_codes(examples))),
            "pairs_unknown": len(np.unique(_codes(unknown))),
        }
