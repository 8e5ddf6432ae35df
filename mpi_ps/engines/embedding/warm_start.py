"""Starts tables from an earlier run or a word2vec file, matching rows by id."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.vector_files import load_vectors
from mpi_ps.engines.embedding.ranking import RankingTask
from mpi_ps.engines.embedding.task import Task
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

_IDS = {"user": "user_ids", "relation": "relation_ids", "reverse_relation": "relation_ids"}


def ids_of(table: str) -> str:
    """The name of the list that has a table's ids."""
    return _IDS.get(table, "ids")


@dataclass
class Match:
    source: Checkpoint | Prepared
    tables: dict[str, tuple[str, int]]  # new table -> (old table, its first column)
    # By list of ids: each old row's new one, or -1; and the old ids that follow those of the data.
    new_rows: dict[str, Array] = field(default_factory=dict)
    kept: dict[str, Array] = field(default_factory=dict)

    def read(self, name: str, rows: slice) -> Array:
        return self.source.read(name, rows) if isinstance(self.source, Checkpoint) else self.source[name][rows]

    def old_rows(self) -> dict[str, Array]:
        """By table, the rows that are copied."""
        return {table: self.new_rows[_list_for(table)] for table in self.tables}


def _pair_tables(source: Checkpoint | Prepared, path: Path, tasks: list[Task]) -> dict[str, tuple[str, int]]:
    first = tasks[0]
    if isinstance(source, Prepared):
        whole = source.facts["dim"]
        dim = whole // len(tasks) if whole == first.dim * len(tasks) else whole
        tables = {task.source: ("vectors", i * dim % whole) for i, task in enumerate(tasks)}
        if isinstance(first, RankingTask):
            tables = {first.target: ("vectors", 0)}
    elif "vectors" not in source.facts:
        raise ConfigError(f"model.init_from: {path} is not an embedding run; give one, or a word2vec file")
    elif isinstance(first, RankingTask) and first.target in source.arrays:
        if (score := source.config["model"].get("score", first.score)) != first.score:
            raise ConfigError(
                f'model.init_from: {path} has model.score = "{score}"; set that, or start from its export'
            )
        dim, tables = source.shape(first.target)[1], {name: (name, 0) for name in first.tables}
        tables |= {name: (name, 0) for name in source.arrays if name.startswith("optimizer/")}
    elif isinstance(first, RankingTask) or "user_ids" in source.arrays:
        raise ConfigError(f"model.init_from: {path} is a run of another kind; start from its exported vectors")
    else:
        old = list(zip(source.facts["vectors"], source.facts["contexts"], strict=True))
        dim, tables = source.shape(old[0][0])[1], {}
        for task in tasks:
            shared = task.source == task.target
            vectors, contexts = min(old, key=lambda pair: (pair[0] == pair[1]) != shared)
            tables |= {task.target: (contexts, 0)} if vectors != contexts else {}
            tables[task.source] = vectors, 0
    if dim != first.dim:
        raise ConfigError(
            f"model.init_from: {path} has vectors of length {dim}, not {first.dim}; set model.dim to match"
        )
    return tables


def _list_for(piece_name: str) -> str:
    return ids_of(piece_name.split("/")[1] if "/" in piece_name else piece_name)


def match_rows(
    path: Path, ids: Mapping[str, Array], tasks: list[Task], keep: bool, cache: Path, encoding: str
) -> Match:
    source = open_run(path) if path.is_dir() else load_vectors(path, encoding, cache)
    match = Match(source, _pair_tables(source, path, tasks))
    for name in dict.fromkeys(map(_list_for, match.tables)):
        names, old_ids = native.NameTable(), match.read(name, slice(None))
        count = len(names.number(ids[name], name_spans(ids[name]), True))
        match.new_rows[name] = rows = names.number(old_ids, name_spans(old_ids), keep)
        match.kept[name], shared = names.joined(np.arange(count, len(names))), int(((rows >= 0) & (rows < count)).sum())
        if not shared and name == "ids":
            raise DataError(f"{path}: none of its ids is in the data; check model.init_from")
        missing = f"{len(rows) - shared:,} {'kept though the data lacks them' if keep else 'dropped'}"
        log.info(f"warm start from {path}: {shared:,} {name.replace('_', ' ')} kept, {count - shared:,} new, {missing}")
    return match


@dataclass(frozen=True)
class _Owner:
    """Where one piece of a new table is."""

    rank: int
    index: int  # Among that rank's pieces.
    rows: range
    columns: slice  # Of the old table.


# For one rank: the index of one of its pieces, some places in that, and their values.
_OldRows = list[tuple[int, Array, Array]]


def _old_columns(match: Match, piece: Piece) -> slice:
    first = match.tables[piece.name][1] + piece.first_column
    return slice(first, first + piece.data.shape[1])


def _read_own_rows(match: Match, pieces: list[Piece]) -> None:
    """For tables that are in one file."""
    for piece in pieces:
        old_name = match.tables[piece.name][0]
        new_rows = match.new_rows[_list_for(piece.name)]
        for part in chunks(len(new_rows), piece.shape[1] * 4):
            found, places = places_in(piece.rows, new_rows[part])
            piece.data[places] = match.read(old_name, part)[found, _old_columns(match, piece)]


def _stored_parts(source: Checkpoint, name: str) -> list[range]:
    """A table's rows, in parts that are small, and do not cross from one shard's rows into another's."""
    row_bytes = source.shape(name)[1] * 4
    stored = dict.fromkeys(box.rows for box in source.boxes[name])
    return [rows[part] for rows in stored for part in chunks(len(rows), row_bytes)]


def _pack(match: Match, name: str, rows: range, owners: list[_Owner], parcels: dict[int, _OldRows]) -> None:
    """Reads some rows of the old table, and adds each to the parcel for the rank that owns it now."""
    if not rows:
        return
    values = match.read(match.tables[name][0], as_slice(rows))
    new_rows = match.new_rows[_list_for(name)][as_slice(rows)]
    for owner in owners:
        found, places = places_in(owner.rows, new_rows)
        if len(found):
            parcels.setdefault(owner.rank, []).append((owner.index, places, values[found, owner.columns]))


def _owners(match: Match, pieces: list[Piece], ranks: Ranks) -> dict[str, list[_Owner]]:
    """Collective. By table."""
    own = [
        (piece.name, _Owner(ranks.rank, index, piece.rows, _old_columns(match, piece)))
        for index, piece in enumerate(pieces)
    ]
    owners = defaultdict(list)
    for name, owner in chain.from_iterable(ranks.on_all(lambda: own)):
        owners[name].append(owner)
    return owners


def _send_to_owners(match: Match, source: Checkpoint, pieces: list[Piece], ranks: Ranks) -> None:
    """Collective. A rank's new rows are in all the old shards, so each part of those is read once and sent on."""
    for name, owners in _owners(match, pieces, ranks).items():
        parts = _stored_parts(source, match.tables[name][0])
        for first in range(0, len(parts), ranks.size):
            rows = parts[first + ranks.rank] if first + ranks.rank < len(parts) else range(0)
            parcels: dict[int, _OldRows] = {}
            ranks.on_all(partial(_pack, match, name, rows, owners, parcels))
            for parcel in ranks.deliver(parcels).values():
                for index, places, values in parcel:
                    pieces[index].data[places] = values


def copy_rows(match: Match, pieces: list[Piece], ranks: Ranks) -> None:
    """Collective."""
    pieces = [piece for piece in pieces if piece.name in match.tables]
    if not isinstance(match.source, Checkpoint):
        ranks.on_all(partial(_read_own_rows, match, pieces))
        return
    # A table that every rank holds whole was saved by one of them.
    ranks.on_all(partial(_read_own_rows, match, [piece for piece in pieces if piece.copy]))
    _send_to_owners(match, match.source, [piece for piece in pieces if not piece.copy], ranks)
