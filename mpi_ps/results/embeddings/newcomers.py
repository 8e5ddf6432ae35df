"""Vectors for ids that came after training: from their attributes, and a node's also from its neighbours."""

import numpy as np

from mpi_ps.base.arrays import Array, unit_length
from mpi_ps.data.attributes.features import AttributeFeatures
from mpi_ps.data.attributes.reader import AttributeTable
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.graph.examples import rows_among
from mpi_ps.kernels import native
from mpi_ps.results.embeddings.tables import Tables

OWN_SHARE = 0.3  # Of its features, in the vector of a node that has neighbours too.
CHAIN_HOPS = 8  # A new node may be so far from the nearest old one.


def from_attributes(
    known_ids: Array, table: AttributeTable, features: AttributeFeatures, weights: Array
) -> tuple[Array, Array]:
    """The ids of the table that are not known, and their directions. `weights` has the features' rows."""
    new = np.flatnonzero(rows_among(known_ids, table.ids) < 0)
    ids, _ = native.join_spans(table.ids, name_spans(table.ids)[new])
    return ids, unit_length(native.sum_bags(np.ascontiguousarray(weights), features.bags(table).take(new)))


def from_neighbours(tables: Tables, name: str, edges: Array, own: Array) -> Array:
    """The rows of one table for some new nodes, which `edges` numbers after the old ones.

    `own` has what their features give. Where that is zeros, or a node has no edge, the other part counts alone.
    """
    old_count = tables.shape(name)[0]
    arcs = np.concatenate([edges, edges[:, ::-1]])
    arcs = np.unique(arcs[(arcs[:, 0] >= old_count) & (arcs[:, 0] != arcs[:, 1])], axis=0)
    sources = arcs[:, 0] - old_count
    targets = arcs[:, 1]
    is_old = targets < old_count

    of_old = np.zeros_like(own)
    np.add.at(of_old, sources[is_old], tables.take(name, targets[is_old]))
    degrees = np.bincount(sources, minlength=len(own))[:, None]
    shares = np.where(degrees > 0, OWN_SHARE * own.any(axis=1, keepdims=True), 1)
    vectors = own
    for _ in range(1 if is_old.all() else CHAIN_HOPS):
        sums = of_old.copy()
        np.add.at(sums, sources[~is_old], vectors[targets[~is_old] - old_count])
        vectors = (shares * own + (1 - shares) * sums / np.maximum(degrees, 1)).astype(np.float32)
    return vectors
