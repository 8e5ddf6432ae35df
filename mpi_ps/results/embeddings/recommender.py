"""The vectors of users and items. The items that a user has not seen are ranked by cosine and popularity."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from mpi_ps.base.arrays import Array, runs_from
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.data.graph.arcs import pack, unpack
from mpi_ps.data.graph.settings import LinkSettings, PairSettings
from mpi_ps.results.embeddings.linked import Recommending
from mpi_ps.results.embeddings.lists import RankedLists
from mpi_ps.results.embeddings.model import Embeddings, ModelSource
from mpi_ps.results.embeddings.search import Exclusions, Ranker, arcs_from, exclude_by_key
from mpi_ps.results.embeddings.tables import RowNumbers
from mpi_ps.results.embeddings.vectors import NamedVectors, dots
from mpi_ps.results.parts import collect_parts

ITEM_BITS = 32  # A pair's key has the item in this many low bits, and the user above them.


def _pair_keys(pairs: Array) -> Array:
    return pack(pairs[:, 0], pairs[:, 1])


def _runs_of_users(sorted_keys: Array, users: Array) -> tuple[Array, Array]:
    """Where each user's pairs start among the keys, and how many they are."""
    users = users.astype(np.int64)
    starts = np.searchsorted(sorted_keys, users << ITEM_BITS)
    stops = np.searchsorted(sorted_keys, (users + 1) << ITEM_BITS)
    return starts, stops - starts


def _sum_recall_and_ndcg(ranker: Ranker, wanted_keys: Array, k: int, users: Array) -> Array:
    """The two scores of each user's best k items, summed over the users. The keys are sorted."""
    items, _ = ranker.best(users, k)
    listed_keys = pack(users[:, None], items)
    nearest_keys = wanted_keys.take(np.searchsorted(wanted_keys, listed_keys), mode="clip")
    hits = nearest_keys == listed_keys  # [user, position]
    _, wanted_counts = _runs_of_users(wanted_keys, users)
    recall = hits.sum(axis=1) / wanted_counts

    positions = np.arange(1, k + 1)
    discounts = 1 / np.log2(positions + 1)
    gains = hits @ discounts[: hits.shape[1]]  # There may be fewer than k items.
    ideal_gains = discounts.cumsum()[np.minimum(wanted_counts, k) - 1]
    ndcg = gains / ideal_gains
    return np.array([recall.sum(), ndcg.sum()])


class Recommender(Recommending):
    """A model of (user, item) pairs. Its `ids` and `vectors` are those of the items."""

    _column_names = ("user", "item")
    _examples_noun = "pairs"

    def __init__(self, origin: ModelSource) -> None:
        super().__init__(origin, ["item"])
        self.users = Embeddings(origin, ["user"], "user_ids")
        self.items = self

    @cached_property
    def tables(self) -> dict[str, Embeddings]:
        return {"items": self, "users": self.users}

    def _column_vectors(self) -> Sequence[NamedVectors]:
        return self.users, self

    def _file_settings(self, overrides: Overrides) -> LinkSettings:
        settings = data_settings(PairSettings, self.origin.config["data"], overrides)
        return settings.like(self.origin.facts)

    # The score as one dot product, of (unit user, 1) and (unit item, popularity)

    @cached_property
    def _popularity(self) -> Array:
        """What each item's degree adds to its scores."""
        factor = self.origin.config["model"]["popularity"]
        if not factor:
            return np.zeros(len(self), np.float32)
        degrees = self._degrees()
        least = degrees[degrees > 0].min()
        log_degrees = np.log(np.maximum(degrees, least) / least)
        return (factor * log_degrees).astype(np.float32)

    def _user_vectors(self, users: Array) -> Array:
        vectors = self.users.unit_rows(users)
        disliked = self._disliked_by(users)
        if len(disliked):
            # A user who likes nothing has an untrained vector, and is better served by popularity alone.
            offsets = self._graph["offsets"]
            likes_nothing = offsets.take(users, mode="clip") == offsets.take(users + 1, mode="clip")
            vectors[likes_nothing & np.isin(users, disliked[:, 0])] = 0
        return np.column_stack([vectors, np.ones(len(users), np.float32)])

    def _item_vectors(self, items: RowNumbers) -> Array:
        return np.column_stack([self.unit_rows(items), self._popularity[items]])

    def _score_rows(self, rows: Array) -> Array:
        return dots(self._user_vectors(rows[:, 0]), self._item_vectors(rows[:, 1]))

    # What a user has seen

    def _disliked_by(self, users: Array) -> Array:
        """The pairs that these users gave a low rating."""
        graph = self.origin.graph
        if graph is None or "disliked" not in graph:
            return np.empty((0, 2), np.int32)
        keys = graph["disliked"]
        starts, counts = _runs_of_users(keys, np.unique(users))
        return unpack(keys[runs_from(starts, counts)])

    def _are_seen(self, examples: Array) -> Array:
        """Marks the pairs that no list holds. Those of validation count, unless they alone are being scored."""
        keys = _pair_keys(examples)
        disliked = self._disliked_by(examples[:, 0])
        seen = super()._are_seen(examples) | np.isin(keys, _pair_keys(disliked))
        known = self._are_known(examples)
        held = known & np.isin(keys, _pair_keys(self.validation_examples()))
        is_validation = (seen | held)[known].all()
        if is_validation:
            return seen
        return seen | held

    def _ranker(self, wanted_keys: Array) -> Ranker:
        """It leaves out the pairs of training and the disliked ones, and those of validation that are not wanted."""
        graph = self._graph
        held = self.validation_examples()
        held = held[~np.isin(_pair_keys(held), wanted_keys)]

        def exclusions(users: Array) -> Exclusions:
            arc_users, arcs = arcs_from(graph, users)
            trained_pairs = np.column_stack([arc_users, graph["targets"][arcs]])
            held_pairs = held[np.isin(held[:, 0], users)]
            pairs = np.concatenate([trained_pairs, self._disliked_by(users), held_pairs])
            return exclude_by_key(users, pairs[:, 0], pairs[:, 1])

        return Ranker(
            tables=self._tables,
            table="item",
            query_vectors=self._user_vectors,
            target_vectors=self._item_vectors,
            exclusions=exclusions,
            ranks=self._ranks,
        )

    def recommendation_lists(self) -> RankedLists:
        ranker = self._ranker(wanted_keys=np.empty(0, np.int64))
        return RankedLists(ranker, ("user", "item", "score"), self.users.ids, self.ids)

    # The scores of the whole model

    @staticmethod
    def score_names(k: int) -> list[str]:
        return [f"recall_at_{k}", f"ndcg_at_{k}"]

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        wanted_keys = np.unique(_pair_keys(examples))
        return self._measure_with(self._ranker(wanted_keys), wanted_keys, k)

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        wanted_keys = np.unique(_pair_keys(examples))
        ranker = self._by_popularity(self._ranker(wanted_keys))
        scores = self._measure_with(ranker, wanted_keys, k)
        return {f"trivial_{name}": score for name, score in scores.items()}

    def _details(self, examples: Array) -> dict[str, float]:
        unknown = examples[~self._are_known(examples)]
        return {
            "users": len(np.unique(examples[:, 0])),
            "pairs": len(np.unique(_pair_keys(examples))),
            "pairs_unknown": len(np.unique(_pair_keys(unknown))),
        }

    def _measure_with(self, ranker: Ranker, wanted_keys: Array, k: int) -> dict[str, float]:
        """Means over the users of the wanted pairs. A user or an item that training never saw is a miss."""
        users = np.unique(wanted_keys >> ITEM_BITS)
        known_users = users[users < len(self.users)]
        parts = ranker.parts(known_users, k)
        score_part = partial(_sum_recall_and_ndcg, ranker, wanted_keys, k)
        sums = np.sum(collect_parts(self._ranks, score_part, parts, "ranking"), axis=0)
        means = sums / len(users)
        return dict(zip(self.score_names(k), means.tolist(), strict=True))
