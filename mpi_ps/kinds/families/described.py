"""What the jobs with tables of attributes share: reading them, a row for each of their ids, and their engine."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.attributes.features import AttributeFeatures
from mpi_ps.data.attributes.reader import column_name
from mpi_ps.data.attributes.settings import attribute_reading, named_columns
from mpi_ps.data.attributes.store import bags_in, load_attributes
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import name_spans, shown
from mpi_ps.data.graph.examples import rows_among
from mpi_ps.data.graph.settings import LinkSettings
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import Prepared, split_names
from mpi_ps.engines.embedding.task import Task
from mpi_ps.engines.embedding.warm_start import ids_of
from mpi_ps.engines.regression import DescribedTable
from mpi_ps.errors import ConfigError, DataError, suggestion
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

# By key of the data section: the table of vectors that it describes.
TABLES = {"items": "item", "users": "user", "nodes": "vertex"}


@dataclass
class Description:
    """A table of attributes, and the table of vectors that it is about."""

    key: str
    place: str  # For messages.
    prepared: Prepared
    bag_of: Array | None = None  # For each row of the vectors, its row of the attributes, or -1.

    @property
    def table(self) -> str:
        return TABLES[self.key]

    @property
    def facts(self) -> dict[str, Any]:
        return self.prepared.facts | {"table": self.table, "fingerprint": self.prepared.fingerprint}

    @property
    def arrays(self) -> dict[str, Array]:
        """What a checkpoint needs besides the facts, to give new ids their bags."""
        return {f"{ids_of(self.table)}_{name}": self.prepared[name] for name in AttributeFeatures.ARRAYS}

    def match(self, ids: Array) -> tuple[Array, Array]:
        """Returns the ids that only the attributes have, and `bag_of` for all ids with those at their end."""
        own_ids = self.prepared["ids"]
        rows = rows_among(ids, own_ids)
        count = len(name_spans(ids))
        new = np.flatnonzero(rows < 0)
        if len(new) == len(rows):
            raise DataError(
                f"{self.place}: none of its ids, such as {shown(split_names(own_ids[:1000])[0])}, is among the "
                f"{self.key} of data.path, such as {shown(split_names(ids[:1000])[0])}; name their column in data.id"
            )
        rows[new] = count + np.arange(len(new))
        bag_of = np.full(count + len(new), -1, np.int32)
        bag_of[rows] = np.arange(len(rows))
        log.info(f"{self.place}: {len(new):,} {self.key} are only here, and {(bag_of < 0).sum():,} only in data.path")
        return native.join_spans(own_ids, name_spans(own_ids)[new])[0], bag_of


def load_descriptions(settings: LinkSettings, inputs: Inputs) -> list[Description]:
    descriptions = []
    for key in TABLES:
        if patterns := getattr(settings, key, None):
            prepared = load_attributes(patterns, attribute_reading(settings), key.removesuffix("s"), inputs)
            descriptions.append(Description(key, named(patterns), prepared))
    if descriptions:
        facts = [description.prepared.facts for description in descriptions]
        columns = [name for own in facts for name in [own["id"], *own["encoding"]["names"]]]
        for key, name in named_columns(attribute_reading(settings)):
            if column_name(name) not in columns:
                raise ConfigError(f"data.{key} names {shown(name)}, which is no attribute; {suggestion(name, columns)}")
    return descriptions


def _link_counter(graph: Prepared, table: str) -> Callable[[Array], Array]:
    """How many links some rows have. The stored degrees of items are only in proportion to that."""
    if table == TABLES["items"]:
        degrees = graph["degree"]
        links_per_degree = graph.facts["arcs"] / degrees.sum()
        return lambda rows: np.where(rows < len(degrees), degrees.take(rows, mode="clip") * links_per_degree, 0)
    offsets = graph["offsets"]
    return lambda rows: offsets.take(rows + 1, mode="clip") - offsets.take(rows, mode="clip")


def described_tables(descriptions: list[Description], task: Task, graph: Prepared) -> list[DescribedTable]:
    tables = []
    for description in descriptions:
        name = description.table
        prepared = description.prepared
        features = AttributeFeatures.from_json(prepared.facts, *description.arrays.values())
        assert description.bag_of is not None
        table = DescribedTable(
            name,
            features=len(features),
            dim=task.dim,
            bags=bags_in(prepared),
            bag_of=description.bag_of,
            links=_link_counter(graph, name),
            frozen=task.frozen.get(name),
        )
        tables.append(table)
    return tables
