"""A graph in prepared form: adjacency rows, with nodes numbered from the highest degree down."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks
from mpi_ps.data.files.paths import files_of, is_prepared
from mpi_ps.data.graph.arcs import pack
from mpi_ps.data.graph.build import prepare_graph
from mpi_ps.data.graph.pairs import prepare_pairs
from mpi_ps.data.graph.settings import LinkSettings, PairSettings, SequenceSettings, TripleSettings
from mpi_ps.data.graph.triples import prepare_triples
from mpi_ps.data.inputs import Inputs, Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.spill.staging import Staging
from mpi_ps.errors import ConfigError

log = logging.getLogger(__name__)

TEMPORARY = "temporary"  # A fact of data that came from objects in memory, and whose folder will be deleted.


def arcs_in(graph: Prepared, part: range) -> tuple[Array, Array | None]:
    """Some of the (source, target) pairs, and their weights or their relations."""
    offsets, pairs = graph["offsets"], np.empty((len(part), 2), np.int32)
    if part:
        first, last = np.searchsorted(offsets, [part.start, part.stop - 1], side="right") - 1
        lengths = np.diff(np.clip(offsets[first : last + 2], part.start, part.stop))
        pairs[:, 0] = np.repeat(np.arange(first, last + 1, dtype=np.int32), lengths)
        pairs[:, 1] = graph["targets"][as_slice(part)]
    if "relations" in graph:
        return pairs, graph["relations"][as_slice(part)].astype(np.float32)
    return pairs, graph["weights"][as_slice(part)] if "weights" in graph else None


def arcs(graph: Prepared) -> Iterator[tuple[Array, Array | None]]:
    """Yields all of them, a bounded number at a time."""
    for part in chunks(graph.facts["arcs"], 8):
        yield arcs_in(graph, range(part.start, part.stop))


def has_arcs(graph: Prepared, rows: Array) -> Array:
    """Whether each row of (source, target) or (head, tail, relation) is in the graph.

    It is a binary search in all the rows' adjacency lists at once, which reads few pages of a large graph.
    """
    offsets = graph["offsets"]
    targets = graph["targets"]
    typed = "relations" in graph
    wanted = pack(rows[:, 1], 2 * rows[:, 2]) if typed else rows[:, 1]
    sources = rows[:, 0].astype(np.int64)
    low = offsets.take(sources, mode="clip")  # A source past the end gets an empty list.
    high = offsets.take(sources + 1, mode="clip")
    found = np.zeros(len(rows), bool)
    while len(searching := np.flatnonzero((low < high) & ~found)):
        middle = (low[searching] + high[searching]) // 2
        keys = pack(targets[middle], graph["relations"][middle]) if typed else targets[middle]
        found[searching] = keys == wanted[searching]
        below = keys < wanted[searching]
        low[searching[below]] = middle[below] + 1
        high[searching[~below]] = middle[~below]
    return found


def preparer(settings: LinkSettings) -> tuple[str, Callable[[list[Path], Any, Staging], dict[str, Any]]]:
    """The kind of prepared data that these settings lead to, and what makes it."""
    if isinstance(settings, TripleSettings):
        return "triples", prepare_triples
    if isinstance(settings, SequenceSettings):
        return "sequences", prepare_pairs
    return ("pairs", prepare_pairs) if isinstance(settings, PairSettings) else ("graph", prepare_graph)


def _copy(graph: Prepared, staging: Staging) -> dict[str, Any]:
    def write() -> None:
        for name in graph.checksums:
            array = graph[name]
            out = staging.writer(name, array.dtype, array.shape[1:])
            for part in chunks(len(array), array[:1].nbytes):
                out.append(array[part])
            staging.contribute(name, out.stored)

    staging.ranks.on_root(write)
    return graph.facts


def _check_prepared_as_asked(graph: Prepared, settings: LinkSettings) -> None:
    had = {
        "directed": graph.facts["directed"],
        "bipartite": graph.facts.get("bipartite"),
        "holdout": "heldout" in graph,
        "leave_one_out": graph.facts.get("left_out"),
    }
    for key in had:
        if getattr(settings, key, None) and not had[key]:
            raise ConfigError(f"{settings.path} was prepared without data.{key}; prepare it again with that setting")
    if isinstance(settings, PairSettings) and settings.values != "weights" and "weights" in graph:
        log.warning(
            f"{settings.path} was prepared with weights, so its pairs are drawn by them, and a low rating is a "
            "weak liking; prepare it again to read them as counts or ratings"
        )


def load_graph(settings: LinkSettings, inputs: Inputs) -> Prepared:
    kind, prepare = preparer(settings)

    def locate() -> Recipe:
        paths = files_of(settings.path)
        if settings.split_at and is_prepared(paths[0]):
            raise ConfigError(f"data.split_at cuts files, and {paths[0]} is prepared data; name the files")
        return Recipe(paths, settings.deciding(), partial(prepare, paths, settings), settings.memory)

    graph = inputs.prepared(kind, settings.deciding(), locate)
    if isinstance(settings.path, str) and is_prepared(Path(settings.path)):
        _check_prepared_as_asked(graph, settings)
    if graph.facts.get(TEMPORARY):
        # Lists, scores and updates need to know what was trained on, so the run keeps a copy.
        copy = Recipe([], graph.fingerprint, partial(_copy, graph), settings.memory)
        inputs.prepared(kind, graph.fingerprint, lambda: copy)
    return graph
