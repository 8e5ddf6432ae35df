"""A graph in prepared form: adjacency rows, with nodes numbered from the highest degree down."""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks
from mpi_ps.data.graph.readers import Edges, GraphSettings, read_edges
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared, is_prepared, save_arrays
from mpi_ps.errors import ConfigError, DataError

log = logging.getLogger(__name__)


def _scramble(values: Array) -> Array:
    """A fixed hash to U[0, 1), so that prepared data depends on nothing but its input."""
    mixed = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(11)) / 2.0**53


def _pack(source: Array, target: Array) -> Array:
    return source.astype(np.int64) << 32 | target


def _split_off(edges: Edges, share: float) -> Array:
    """Removes and returns a share of the node pairs. Both directions and all repeats of a pair go together."""
    held = []
    for i, (source, target, weights) in enumerate(edges.parts):
        out = (_scramble(_pack(np.minimum(source, target), np.maximum(source, target))) < share) & (source != target)
        out &= True if weights is None else weights > 0
        held.append(np.column_stack([source[out], target[out]]))
        edges.parts[i] = source[~out], target[~out], None if weights is None else weights[~out]
    return np.unique(np.concatenate(held), axis=0)


def _degrees(edges: Edges) -> Array:
    degree = np.zeros(len(edges.names))
    for source, target, weights in edges.parts:
        amounts = np.ones(len(source)) if weights is None else weights.astype(np.float64)
        np.add.at(degree, source, amounts)
        np.add.at(degree, target, amounts * (source != target))
    return degree


def _sorted_arcs(edges: Edges, row_of: Array, both_ways: bool) -> tuple[Array, Array | None]:
    """Packed (source, target) keys in order, without repeats, and their weights unless all are equal."""
    capacity = sum(len(part[0]) for part in edges.parts) * (1 + both_ways)
    keys = np.empty(capacity, np.int64)
    weights = np.ones(capacity, np.float32) if any(part[2] is not None for part in edges.parts) else None
    size = 0
    while edges.parts:
        source, target, given = edges.parts.pop(0)
        source, target = row_of[source], row_of[target]
        live = np.ones(len(source), bool) if given is None else given > 0
        for start, end, keep in [(source, target, live), (target, source, live & (source != target))][: 1 + both_ways]:
            packed = _pack(start, end)[keep]
            keys[size : size + len(packed)] = packed
            if weights is not None and given is not None:
                weights[size : size + len(packed)] = given[keep]
            size += len(packed)
    keys = keys[:size]
    if weights is not None:
        weights = weights[:size][np.argsort(keys, kind="stable")]
    keys.sort()
    repeats = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    if len(repeats):
        weights = np.ones(size, np.float32) if weights is None else weights
        extra = weights[repeats].astype(np.float64)
        fresh = np.ones(size, bool)
        fresh[repeats] = False
        keys, weights = keys[fresh], weights[fresh]
        merged, first = np.unique(repeats - np.arange(1, len(repeats) + 1), return_index=True)
        weights[merged] += np.add.reduceat(extra, first)
    return keys, None if weights is None or not size or weights.min() == weights.max() else weights


def build_graph(edges: Edges, settings: GraphSettings, folder: Path) -> dict[str, Any]:
    held = _split_off(edges, settings.holdout) if settings.holdout and edges.parts else None
    degree = _degrees(edges)
    if not degree.any():
        raise DataError(f"{settings.path}: no edge with a weight above zero to train on; add edges")
    # Blocks take every n-th row. Ties are scrambled so that a pattern in the file cannot line up with that.
    shuffled = np.argsort(_scramble(np.arange(len(degree))))
    order = shuffled[np.argsort(-degree[shuffled], kind="stable")]
    row_of = np.empty(len(order), np.int32)
    row_of[order] = np.arange(len(order))
    both_ways = edges.symmetric or not settings.directed
    keys, weights = _sorted_arcs(edges, row_of, both_ways)
    offsets = np.searchsorted(keys, np.arange(len(order) + 1) << 32)
    save_arrays(
        folder,
        ids=edges.names.joined(order),
        degree=degree[order] / degree.max(),
        offsets=offsets,
        targets=keys.astype(np.int32),
        weights=weights,
        heldout=None if held is None else row_of[held],
    )
    kind = f"{'un' * both_ways}directed, {'un' * (weights is None)}weighted"
    log.info(f"{settings.path}: {len(order):,} nodes and {len(keys):,} arcs ({kind})")
    return {"nodes": len(order), "arcs": len(keys), "directed": not both_ways}


def prepare_graph(settings: GraphSettings, folder: Path) -> dict[str, Any]:
    return build_graph(read_edges(settings), settings, folder)


def arcs_in(graph: Prepared, part: range) -> tuple[Array, Array | None]:
    """Some of the (source, target) pairs, and their weights."""
    offsets, pairs = graph["offsets"], np.empty((len(part), 2), np.int32)
    if part:
        first, last = np.searchsorted(offsets, [part.start, part.stop - 1], side="right") - 1
        lengths = np.diff(np.clip(offsets[first : last + 2], part.start, part.stop))
        pairs[:, 0] = np.repeat(np.arange(first, last + 1, dtype=np.int32), lengths)
        pairs[:, 1] = graph["targets"][as_slice(part)]
    return pairs, graph["weights"][as_slice(part)] if "weights" in graph else None


def arcs(graph: Prepared) -> Iterator[tuple[Array, Array | None]]:
    """Yields all of them, a bounded number at a time."""
    for part in chunks(graph.facts["arcs"], 8):
        yield arcs_in(graph, range(part.start, part.stop))


def load_graph(settings: GraphSettings, inputs: Inputs) -> Prepared:
    path = Path(settings.path)
    recipe = Recipe([path], settings.model_dump(), partial(prepare_graph, settings))
    graph = inputs.prepared("graph", recipe.options, lambda: recipe)
    if is_prepared(path):
        for key, had in [("directed", graph.facts["directed"]), ("holdout", "heldout" in graph)]:
            if getattr(settings, key) and not had:
                raise ConfigError(f"{path} was prepared without data.{key}; prepare it again with that setting")
    return graph
