"""Scores users' lists against the items that the users went on to like."""

from functools import partial

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.graph.arcs import pack
from mpi_ps.results.embeddings.search import NO_ROW, Ranker
from mpi_ps.results.parts import collect_parts

ITEM_BITS = 32  # A pair's key has the item in this many low bits, and the user above them.


def pair_keys(pairs: Array) -> Array:
    return pack(pairs[:, 0], pairs[:, 1])


def runs_of_users(sorted_keys: Array, users: Array) -> tuple[Array, Array]:
    """Where each user's pairs start among the keys, and how many they are."""
    users = users.astype(np.int64)
    starts = np.searchsorted(sorted_keys, users << ITEM_BITS)
    stops = np.searchsorted(sorted_keys, (users + 1) << ITEM_BITS)
    return starts, stops - starts


def _sum_recall_and_ndcg(ranker: Ranker, wanted_keys: Array, k: int, users: Array) -> Array:
    """The two scores of each user's best k items, summed over the users."""
    items, _ = ranker.best(users, k)
    listed_keys = pack(users[:, None], items)
    nearest_keys = wanted_keys.take(np.searchsorted(wanted_keys, listed_keys), mode="clip")
    hits = (nearest_keys == listed_keys) & (items != NO_ROW)  # [user, position]
    _, wanted_counts = runs_of_users(wanted_keys, users)
    recall = hits.sum(axis=1) / wanted_counts

    positions = np.arange(1, k + 1)
    discounts = 1 / np.log2(positions + 1)
    gains = hits @ discounts[: hits.shape[1]]  # There may be fewer than k items.
    ideal_gains = discounts.cumsum()[np.minimum(wanted_counts, k) - 1]
    ndcg = gains / ideal_gains
    return np.array([recall.sum(), ndcg.sum()])


def recall_and_ndcg(ranker: Ranker, wanted_keys: Array, k: int, user_count: int) -> list[float]:
    """Means over the users of the wanted pairs, whose keys are sorted. An unknown user or item is a miss."""
    users = np.unique(wanted_keys >> ITEM_BITS)
    parts = ranker.parts(users[users < user_count], k)
    score_part = partial(_sum_recall_and_ndcg, ranker, wanted_keys, k)
    sums = np.sum([np.zeros(2), *collect_parts(ranker.ranks, score_part, parts, "ranking")], axis=0)
    return list((sums / len(users)).tolist())
