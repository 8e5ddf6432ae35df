"""The vectors of users and items. The items that a user has not seen are ranked by cosine and popularity."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from mpi_ps.base.arrays import Array, runs_from, starts_of, unit_length
from mpi_ps.base.raw_config import Overrides, data_settings
from mpi_ps.data.attributes.store import ATTRIBUTES
from mpi_ps.data.bags import Bags, distinct_rows
from mpi_ps.data.batches import shuffled
from mpi_ps.data.files.rows import name_spans, shown
from mpi_ps.data.graph.arcs import unpack
from mpi_ps.data.graph.examples import rows_among
from mpi_ps.data.graph.settings import DescribedPairs, LinkSettings, PairSettings
from mpi_ps.data.prepared import join_names, split_names
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.linked import Recommending
from mpi_ps.results.embeddings.list_scores import pair_keys, recall_and_ndcg, runs_of_users
from mpi_ps.results.embeddings.lists import RankedLists
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.search import Exclusions, Ranker, arcs_from, exclude_by_key
from mpi_ps.results.embeddings.source import Baskets, ModelSource
from mpi_ps.results.embeddings.tables import Derived, DerivedTables, RowNumbers
from mpi_ps.results.embeddings.vectors import NamedVectors, dots

log = logging.getLogger(__name__)

USER_IDS = "user_ids"
NO_PAIRS = np.empty((0, 2), np.int32)
SAMPLED_USERS = 2048  # They show which tastes are usual.
USUAL_TASTE = 0.7  # The weight of their mean beside the direction of a basket.


class Recommender(Recommending):
    """A model of (user, item) pairs. Its `ids` and `vectors` are those of the items."""

    _column_names = ("user", "item")
    _examples_noun = "pairs"
    _side = "item"
    _extensions: Sequence[str] = ("items", "users")
    _settings_type: type[PairSettings] = DescribedPairs

    def __init__(self, origin: ModelSource) -> None:
        super().__init__(origin, ["item"])
        self.items = self

    @cached_property
    def users(self) -> Embeddings:
        return Embeddings(self.origin, ["user"], USER_IDS)

    @cached_property
    def tables(self) -> dict[str, Embeddings]:
        return {"items": self, "users": self.users}

    def _column_vectors(self) -> Sequence[NamedVectors]:
        return self.users, self

    def _file_settings(self, overrides: Overrides) -> LinkSettings:
        settings = data_settings(self._settings_type, self.origin.config["data"], overrides)
        return settings.like(self.origin.facts)

    def _extended(self, given: Mapping[str, Any], overrides: Overrides) -> Self:
        (key, source), *others = given.items()
        vectors = self.tables[key]
        table, ids, directions = self._described(vectors, source, key, overrides)
        extended = self._with_rows(vectors.ids_name, ids, {key.removesuffix("s"): directions}, table)
        return extended.extended(**dict(others), overrides=overrides)

    # The score as one dot product, of (unit user, weight of popularity) and (unit item, log of its degree)

    @cached_property
    def _log_degrees(self) -> Array:
        if self.origin.graph is None and not self.origin.config["model"]["popularity"]:
            return np.zeros(len(self), np.float32)
        degrees = self._degrees()
        least = degrees[degrees > 0].min()
        return np.log(np.maximum(degrees, least) / least).astype(np.float32)

    def _tastes(self, users: Array) -> Array:
        """Unit vectors, or zeros for a user of whom the model knows nothing."""
        vectors = self.users.unit_rows(users)
        disliked = self._disliked_by(users)
        if len(disliked) and USER_IDS not in self.origin.facts.get(ATTRIBUTES, {}):
            offsets = self._graph["offsets"]
            likes_nothing = offsets.take(users, mode="clip") == offsets.take(users + 1, mode="clip")
            vectors[likes_nothing & np.isin(users, disliked[:, 0])] = 0
        return vectors

    def _user_vectors(self, users: Array) -> Array:
        """A user without a taste gets the popular items, whatever weight popularity has for the others."""
        tastes = self._tastes(users)
        weight = self.origin.config["model"]["popularity"]
        weights = np.where(tastes.any(axis=1) | (weight > 0), weight, 1)
        return np.column_stack([tastes, weights.astype(np.float32)])

    def _item_vectors(self, items: RowNumbers) -> Array:
        return np.column_stack([self.unit_rows(items), self._log_degrees[items]])

    def _score_rows(self, rows: Array) -> Array:
        return dots(self._user_vectors(rows[:, 0]), self._item_vectors(rows[:, 1]))

    # Visitors that training never saw

    @cached_property
    def _usual_tastes(self) -> tuple[Array, Array]:
        """The users' mean, and a matrix that damps the directions in which most users lie."""
        count = len(self.users)
        sample = shuffled(count, np.arange(min(count, SAMPLED_USERS)), "usual taste")
        tastes = self.users.unit_rows(np.sort(sample)).astype(float)
        spreads, directions = np.linalg.eigh(tastes.T @ tastes)
        damping = directions / np.sqrt(spreads + spreads.mean()) @ directions.T
        return tastes.mean(axis=0), damping

    def _basket_vectors(self, baskets: Baskets, numbers: Array) -> Array:
        """The usual taste, plus the direction in which a basket's items differ from what everyone likes."""
        starts = baskets.offsets[numbers]
        counts = baskets.offsets[numbers + 1] - starts
        items, places = distinct_rows(baskets.items[runs_from(starts, counts)])
        bags = Bags.of_one_field(starts_of(counts), places, np.ones(len(places), np.float32))
        sums = native.sum_bags(np.ascontiguousarray(self.unit_rows(items)), bags)
        usual, damping = self._usual_tastes
        return unit_length(sums @ damping) + USUAL_TASTE * usual * (counts[:, None] > 0)

    def _for_visitors(self, ids: Array, owners: Array, item_names: Array) -> Self:
        """`owners` has each item's visitor, as a place among `ids`."""
        if self.origin.baskets:
            raise ConfigError("this model already has baskets for its users; ask the one that it came from")
        items = rows_among(self.joined_ids, item_names)
        if len(unknown := np.flatnonzero(items < 0)):
            example = shown(split_names(item_names)[unknown[0]])
            log.warning(f"left out {len(unknown):,} of {len(items):,} items that the run lacks, such as {example}")
        owners = owners[items >= 0]
        count = len(name_spans(ids))
        offsets = starts_of(np.bincount(owners, minlength=count))
        baskets = Baskets(offsets, items[items >= 0][np.argsort(owners, kind="stable")])
        users = Derived(count, self.dim, partial(self._basket_vectors, baskets))
        tables = DerivedTables(self._tables, {USER_IDS: ids}, {"user": users})
        rules = {self.ids_name: self._list_rules}
        return self._from(self.origin.changed(tables=tables, baskets=baskets, rules=rules))

    def for_baskets(self, baskets: Any, overrides: Overrides = ()) -> Self:
        """The same model, with these baskets in place of its users.

        They are a file or rows like the training data, or a dict from a basket's name to its items.
        """
        if isinstance(baskets, Mapping):
            contents = [list(items) for items in baskets.values()]
            owners = np.arange(len(contents)).repeat(list(map(len, contents)))
            items = [item for items in contents for item in items]
            return self._for_visitors(_joined(baskets), owners, _joined(items))
        names = self._names_in(baskets, overrides)
        if not len(names):
            place = baskets if isinstance(baskets, str | os.PathLike) else "the baskets"
            raise DataError(f"{place}: no row has a count above zero, or a rating that is liked; add some")
        spans = name_spans(names)
        ids = native.NameTable()
        owners = ids.number(names, spans[::2].copy(), True)
        item_names, _ = native.join_spans(names, spans[1::2].copy())
        return self._for_visitors(ids.joined(np.arange(len(ids))), owners, item_names)

    def _bases(self, users: Array) -> list[str]:
        basis = "basket" if self.origin.baskets else "user"
        return [basis if taste.any() else "popular" for taste in self._tastes(users)]

    def lists_for(self, user: object, basket: Iterable[object] | None) -> tuple[RankedLists, Array, str]:
        if basket is None and user in self.users:
            rows = self.users.rows_of([user])
            return self._lists, rows, self._bases(rows)[0]
        if isinstance(basket, str):
            basket = [basket]
        visitor = self.for_baskets({"basket" if user is None else user: [] if basket is None else basket})
        ranker = self._lists.ranker.asked_by(visitor._user_vectors, partial(visitor._exclusions, NO_PAIRS))  # noqa: SLF001
        headings = ("user" if basket is None else "basket", "item", "score")
        lists = RankedLists(ranker, headings, visitor.users.ids, self.ids, visitor._bases)  # noqa: SLF001
        rows = np.zeros(1, np.int64)
        return lists, rows, visitor._bases(rows)[0]  # noqa: SLF001

    # What a user has seen

    def _liked_by(self, users: Array) -> Array:
        """The pairs of training, or those of the baskets."""
        baskets = self.origin.baskets
        rows = {"offsets": baskets.offsets, "targets": baskets.items} if baskets else self._graph
        owners, arcs = arcs_from(rows["offsets"], users)
        return np.column_stack([owners, rows["targets"][arcs]])

    def _disliked_by(self, users: Array) -> Array:
        """The pairs that these users gave a low rating."""
        graph = self.origin.graph
        if graph is None or "disliked" not in graph or self.origin.baskets:
            return NO_PAIRS
        keys = graph["disliked"]
        starts, counts = runs_of_users(keys, np.unique(users))
        return unpack(keys[runs_from(starts, counts)])

    def _held(self) -> Array:
        """The pairs of validation that no list holds."""
        if self.origin.baskets:
            return NO_PAIRS
        return self._split("valid_disliked") if self._list_rules.seen else self.validation_examples()

    def _exclusions(self, held: Array, users: Array) -> Exclusions:
        parts = [self._disliked_by(users), held[np.isin(held[:, 0], users), :2]]
        if not self._list_rules.seen:
            parts.append(self._liked_by(users))
        pairs = np.concatenate(parts)
        return exclude_by_key(users, pairs[:, 0], pairs[:, 1])

    def _are_liked(self, examples: Array) -> Array:
        if self.origin.baskets:
            return np.isin(pair_keys(examples), pair_keys(self._liked_by(examples[:, 0])))
        return super()._are_seen(examples)

    def _are_seen(self, examples: Array) -> Array:
        """Marks the pairs that no list holds. Those of validation count, unless they alone are being scored."""
        keys = pair_keys(examples)
        seen = np.isin(keys, pair_keys(self._disliked_by(examples[:, 0])))
        if not self._list_rules.seen:
            seen |= self._are_liked(examples)
        known = self._are_known(examples)
        held = known & np.isin(keys, pair_keys(self._held()))
        is_validation = (seen | held)[known].all()
        if is_validation:
            return seen
        return seen | held

    def _ranker(self, wanted_keys: Array) -> Ranker:
        """It leaves out the pairs of training and the disliked ones, and those of validation that are not wanted."""
        held = self._held()
        held = held[~np.isin(pair_keys(held), wanted_keys)]
        return Ranker(
            tables=self._tables,
            table="item",
            query_vectors=self._user_vectors,
            target_vectors=self._item_vectors,
            exclusions=partial(self._exclusions, held),
            ranks=self._ranks,
            allowed=self._allowed,
        )

    def recommendation_lists(self) -> RankedLists:
        ranker = self._ranker(wanted_keys=np.empty(0, np.int64))
        lists = RankedLists(ranker, ("user", "item", "score"), self.users.ids, self.ids)
        if self.origin.baskets:
            return replace(lists, headings=("basket", "item", "score"), bases=self._bases)
        return lists

    # The scores of the whole model

    @staticmethod
    def score_names(k: int) -> list[str]:
        return [f"recall_at_{k}", f"ndcg_at_{k}"]

    def _default_examples(self) -> Array:
        if self.origin.baskets:
            raise ConfigError("baskets are scored against the items that followed them; give those as --data")
        return super()._default_examples()

    def _task(self, examples: Array) -> tuple[Ranker, Array]:
        """What makes the lists for some examples, and the sorted keys of the pairs that they should hold."""
        wanted_keys = np.unique(pair_keys(examples))
        return self._ranker(wanted_keys), wanted_keys

    def measure(self, examples: Array, k: int = 20) -> dict[str, float]:
        ranker, wanted_keys = self._task(examples)
        scores = recall_and_ndcg(ranker, wanted_keys, k, len(self.users))
        return dict(zip(self.score_names(k), scores, strict=True))

    def measure_trivial(self, examples: Array, k: int = 20) -> dict[str, float]:
        ranker, wanted_keys = self._task(examples)
        scores = recall_and_ndcg(self._by_popularity(ranker), wanted_keys, k, len(self.users))
        return {f"trivial_{name}": score for name, score in zip(self.score_names(k), scores, strict=True)}

    def _details(self, examples: Array) -> dict[str, float]:
        _, wanted_keys = self._task(examples)
        pairs = unpack(wanted_keys)
        known = self._are_known(pairs)
        details: dict[str, float] = {
            "users": len(np.unique(pairs[:, 0])),
            "pairs": len(pairs),
            "pairs_unknown": int((~known).sum()),
        }
        if self._allowed is not None:
            details["pairs_filtered"] = int((~self._allowed[pairs[known, 1]]).sum())
        return details


def _joined(names: Iterable[object]) -> Array:
    """A line end would split a name."""
    return join_names(str(name).replace("\n", " ") for name in names)
