"""A recommender whose user is its last items, in their order."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mpi_ps.base.arrays import Array, runs_from, starts_of, unit_length
from mpi_ps.data.bags import distinct_rows
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.graph.histories import NO_ITEM, last_items
from mpi_ps.data.graph.sequences import trained_lengths
from mpi_ps.data.graph.settings import SequenceSettings
from mpi_ps.models.next_item import PLACES
from mpi_ps.results.embeddings.list_scores import pair_keys
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.recommender import NO_PAIRS, USER_IDS, Recommender
from mpi_ps.results.embeddings.search import Ranker
from mpi_ps.results.embeddings.source import Baskets, ModelSource
from mpi_ps.results.embeddings.tables import Derived, DerivedTables

# The third column of an example that leave-one-out took from a user's items: how many of the last are not yet known.
HIDDEN = 2
HIDDEN_FROM = {"test": 1, "valid": 2}


def left_out_examples(offsets: Array, items: Array, split: str) -> Array:
    """Rows of a user, an item and the column HIDDEN. A user keeps its first item to be asked from."""
    hidden = HIDDEN_FROM[split]
    users = np.flatnonzero(np.diff(offsets) > hidden)
    return np.column_stack([users, items[offsets[users + 1] - hidden], np.full(len(users), hidden)]).astype(np.int32)


class NextItem(Recommender):
    """A user's items are those of the training data, and then those of `data.valid`."""

    _extensions: Sequence[str] = ("items",)
    _settings_type = SequenceSettings
    list_length = 10

    def __init__(self, origin: ModelSource, hidden: int = 0, knows_valid: bool = True) -> None:
        """The other arguments go back in time, to score items that are in the run's own data."""
        super().__init__(origin)
        self._hidden = hidden
        self._knows_valid = knows_valid

    @cached_property
    def users(self) -> Embeddings:
        if self.origin.baskets:
            return super().users
        count = len(name_spans(self._tables.whole(USER_IDS)))
        tables = DerivedTables(self._tables, {}, {"user": Derived(count, self.dim, self._history_vectors)})
        return Embeddings(self.origin.changed(tables=tables), ["user"], USER_IDS)

    # A user's items

    @cached_property
    def _later_pairs(self) -> Array:
        """Those of `data.valid`, by user and then in their order."""
        pairs = self._split("valid") if self._knows_valid and not self._graph.facts["left_out"] else NO_PAIRS
        pairs = pairs[self._are_known(pairs)]
        return pairs[np.argsort(pairs[:, 0], kind="stable")]

    def _histories(self, users: Array) -> Baskets:
        offsets = self._graph["offsets"]
        starts = offsets[users]
        counts = trained_lengths(offsets[users + 1] - starts, self._hidden)
        later = self._later_pairs
        later_starts = np.searchsorted(later[:, 0], users)
        later_counts = np.searchsorted(later[:, 0], users, "right") - later_starts

        history_offsets = starts_of(counts + later_counts)
        items = np.empty(history_offsets[-1], np.int32)
        firsts = history_offsets[:-1]
        items[runs_from(firsts, counts)] = self._graph["targets"][runs_from(starts, counts)]
        items[runs_from(firsts + counts, later_counts)] = later[runs_from(later_starts, later_counts), 1]
        return Baskets(history_offsets, items)

    def _history_vectors(self, users: Array) -> Array:
        return self._basket_vectors(self._histories(users), np.arange(len(users)))

    def _basket_vectors(self, baskets: Baskets, numbers: Array) -> Array:
        weights = self._tables.take(PLACES, np.arange(self._tables.shape(PLACES)[0]))
        last = last_items(baskets.items, baskets.offsets[numbers], baskets.offsets[numbers + 1], len(weights))
        is_there = last != NO_ITEM
        items, last[is_there] = distinct_rows(last[is_there])
        rows = np.vstack([self._take(items), np.zeros(self.dim, np.float32)])  # NO_ITEM picks the zeros.
        sums = np.zeros((len(numbers), self.dim), np.float32)
        for places, place_weights in zip(last.T, weights, strict=True):
            sums += rows[places] * place_weights
        return unit_length(sums)

    def _liked_by(self, users: Array) -> Array:
        if self.origin.baskets:
            return super()._liked_by(users)
        users = np.unique(users[users < len(self.users)])
        histories = self._histories(users)
        return np.column_stack([users.repeat(np.diff(histories.offsets)), histories.items])

    def _held(self) -> Array:
        return self._split("valid_disliked") if self._knows_valid and not self.origin.baskets else NO_PAIRS

    # The scores of the whole model

    @staticmethod
    def score_names(k: int) -> list[str]:
        return [f"hit_rate_at_{k}", f"ndcg_at_{k}"]

    def _default_examples(self) -> Array:
        if self.origin.baskets or "test" in self._tables or not self._graph.facts["left_out"]:
            return super()._default_examples()
        return left_out_examples(self._graph["offsets"], self._graph["targets"], "test")

    def _before(self, examples: Array) -> "NextItem":
        """The model as it knew the users just before these examples."""
        if self.origin.baskets:
            return self
        if examples.shape[1] > HIDDEN:
            return NextItem(self.origin, hidden=int(examples[0, HIDDEN]))
        known = examples[self._are_known(examples)]
        is_validation = len(known) > 0 and np.isin(pair_keys(known), pair_keys(self._later_pairs)).all()
        return NextItem(self.origin, knows_valid=False) if is_validation else self

    def _are_liked(self, examples: Array) -> Array:
        liked = self._before(examples)._liked_by(examples[:, 0])  # noqa: SLF001
        return np.isin(pair_keys(examples), pair_keys(liked))

    def _task(self, examples: Array) -> tuple[Ranker, Array]:
        """A user's first example is its next item."""
        _, firsts = np.unique(examples[:, 0], return_index=True)
        wanted_keys = pair_keys(examples[firsts])
        return self._before(examples)._ranker(wanted_keys), wanted_keys  # noqa: SLF001
