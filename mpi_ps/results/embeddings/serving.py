"""Writes all that a plain inner-product search needs in order to give a model's lists."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import chunks, runs_from
from mpi_ps.base.files import user_folder
from mpi_ps.data.files.parquet import write_parquet
from mpi_ps.results.embeddings.export import require_utf8
from mpi_ps.results.embeddings.lists import RankedLists
from mpi_ps.results.listing import NamedColumns

FILES = ("users.parquet", "items.parquet", "seen.parquet")
ROW_BYTES = 1024  # Roughly.


def _users(lists: RankedLists) -> Iterator[NamedColumns]:
    for part in chunks(len(lists.query_ids), ROW_BYTES):
        vectors = lists.ranker.query_vectors(np.arange(part.start, part.stop))
        yield {"id": lists.query_ids[part], "vector": vectors.astype(np.float32)}


def _items(lists: RankedLists) -> Iterator[NamedColumns]:
    """In the order of their rows, which breaks ties."""
    ranker = lists.ranker
    for part in chunks(len(lists.target_ids), ROW_BYTES):
        rows = range(part.start, part.stop)
        kept = np.arange(len(rows)) if ranker.allowed is None else np.flatnonzero(ranker.allowed[part])
        vectors = ranker.target_vectors(rows)[kept]
        yield {"id": [lists.target_ids[rows[place]] for place in kept.tolist()], "vector": vectors.astype(np.float32)}


def _seen(lists: RankedLists) -> Iterator[NamedColumns]:
    for part in chunks(len(lists.query_ids), ROW_BYTES):
        users = np.arange(part.start, part.stop)
        bounds, rows = lists.ranker.exclusions(users)
        counts = bounds[:, 1] - bounds[:, 0]
        pairs = np.column_stack([users.repeat(counts), rows[runs_from(bounds[:, 0], counts)]])
        pairs = np.unique(pairs[pairs[:, 1] < len(lists.target_ids)], axis=0)
        yield {
            "user": [lists.query_ids[user] for user in pairs[:, 0].tolist()],
            "item": [lists.target_ids[item] for item in pairs[:, 1].tolist()],
        }


def export_for_serving(lists: RankedLists, folder: Path) -> list[Path]:
    """Returns the files written."""
    require_utf8(lists.query_ids, "parquet")
    require_utf8(lists.target_ids, "parquet")
    with user_folder(folder, FILES) as temporary:
        for name, parts in zip(FILES, [_users(lists), _items(lists), _seen(lists)], strict=True):
            write_parquet(temporary / name, parts)
    return [folder / name for name in FILES]
