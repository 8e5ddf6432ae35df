"""What a trained embedding is made from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.attributes.reader import AttributeTable
from mpi_ps.data.prepared import Prepared
from mpi_ps.results.embeddings.filters import ListRules
from mpi_ps.results.embeddings.tables import Tables


@dataclass(frozen=True)
class Baskets:
    """Visitors of whom only some items are known. Basket i has `items[offsets[i] : offsets[i + 1]]`, in order."""

    offsets: Array
    items: Array


@dataclass
class ModelSource:
    """Where a model's tables come from, and what is known of them."""

    tables: Tables
    facts: Mapping[str, Any]
    config: Mapping[str, Any] = field(default_factory=dict)
    step: int = 0
    find_graph: Callable[[], Prepared | None] = lambda: None
    ranks: Ranks = field(default_factory=Ranks)
    find_attributes: Callable[[], Mapping[str, Prepared]] = dict
    # These two are by list of ids.
    later_attributes: Mapping[str, list[AttributeTable]] = field(default_factory=dict)  # Given after training.
    rules: Mapping[str, ListRules] = field(default_factory=dict)
    baskets: Baskets | None = None  # They take the place of the users.
    later_links: Array = field(default_factory=lambda: np.empty((0, 2), np.int32))  # Edges given after training.

    @cached_property
    def graph(self) -> Prepared | None:
        """The graph that the model was trained on, if it is still there."""
        return self.find_graph()

    @cached_property
    def attributes(self) -> Mapping[str, Prepared]:
        """By list of ids, the tables of attributes that the model was trained with, if they are still there."""
        return self.find_attributes()

    def changed(self, **changes: Any) -> "ModelSource":
        """A copy that does not look for the prepared data again."""
        return replace(self, find_graph=lambda: self.graph, find_attributes=lambda: self.attributes, **changes)
