"""Starts tables from an earlier run or a word2vec file, matching rows by id."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, as_slice, chunks
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.vector_files import load_vectors
from mpi_ps.engines.embedding.old_tables import OldTable, find_old_tables
from mpi_ps.engines.embedding.sizes import FLOAT_BYTES
from mpi_ps.engines.embedding.task import Task
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)

_ID_LISTS = {"user": "user_ids", "relation": "relation_ids", "reverse_relation": "relation_ids"}


def ids_of(table: str) -> str:
    """The name of the list that has a table's ids."""
    return _ID_LISTS.get(table, "ids")


def _id_list_of_array(name: str) -> str:
    """Like `ids_of`, and also for the optimiser's arrays, which are named optimizer/TABLE/STATE."""
    table = name.split("/")[1] if "/" in name else name
    return ids_of(table)


@dataclass
class Match:
    """Where the old rows go in the new tables."""

    source: Checkpoint | Prepared
    tables: dict[str, OldTable]  # By the name of the new table.
    new_rows: dict[str, Array] = field(default_factory=dict)  # By list of ids: each old row's new one, or -1.
    kept: dict[str, Array] = field(default_factory=dict)  # By list of ids: the old ids that follow those of the data.

    def read(self, old_name: str, rows: slice) -> Array:
        if isinstance(self.source, Checkpoint):
            return self.source.read(old_name, rows)
        return self.source[old_name][rows]

    def new_rows_in(self, table: str) -> Array:
        return self.new_rows[_id_list_of_array(table)]

    def old_rows(self) -> dict[str, Array]:
        """By new table, its rows that have old values."""
        return {table: self.new_rows_in(table) for table in self.tables}


def match_rows(
    path: Path, ids: Mapping[str, Array], tasks: list[Task], keep_missing: bool, cache: Path, encoding: str
) -> Match:
    """`ids` has the data's lists of ids. With `keep_missing`, old ids that the data lacks get rows after those."""
    source = open_run(path) if path.is_dir() else load_vectors(path, encoding, "model.init_encoding", cache)
    match = Match(source, find_old_tables(source, path, tasks))
    id_lists = dict.fromkeys(_id_list_of_array(table) for table in match.tables)
    for id_list in id_lists:
        _match_ids(match, path, id_list, ids[id_list], keep_missing)
    return match


def _match_ids(match: Match, path: Path, id_list: str, data_ids: Array, keep_missing: bool) -> None:
    """Adds one list of ids to the match."""
    old_ids = match.read(id_list, slice(None))
    names = native.NameTable()
    data_count = len(names.number(data_ids, name_spans(data_ids), True))
    new_rows = names.number(old_ids, name_spans(old_ids), keep_missing)
    match.new_rows[id_list] = new_rows
    match.kept[id_list] = names.joined(np.arange(data_count, len(names)))

    is_in_data = (new_rows >= 0) & (new_rows < data_count)
    shared = int(is_in_data.sum())
    if not shared and id_list == "ids":
        raise DataError(f"{path}: none of its ids is in the data; check model.init_from")
    noun = id_list.replace("_", " ")
    new = data_count - shared
    missing = len(new_rows) - shared
    outcome = "kept though the data lacks them" if keep_missing else "dropped"
    log.info(f"warm start from {path}: {shared:,} {noun} kept, {new:,} new, {missing:,} {outcome}")


@dataclass(frozen=True)
class _PieceOwner:
    """Where one piece of a new table is."""

    rank: int
    index: int  # Among that rank's pieces.
    rows: range
    old_columns: slice


@dataclass
class _RowsForPiece:
    """Old values on their way to the rank that has their new rows."""

    index: int  # Among that rank's pieces.
    places: Array  # In the piece.
    values: Array


def copy_rows(match: Match, pieces: list[Piece], ranks: Ranks) -> None:
    """Collective. Fills this rank's pieces with the old values."""
    pieces = [piece for piece in pieces if piece.name in match.tables]
    if not isinstance(match.source, Checkpoint):
        ranks.on_all(partial(_read_directly, match, pieces))
        return
    copies = [piece for piece in pieces if piece.copy]
    originals = [piece for piece in pieces if not piece.copy]
    ranks.on_all(partial(_read_directly, match, copies))  # A table that every rank holds whole was saved by one.
    _send_to_owners(match, match.source, originals, ranks)


def _old_columns(match: Match, piece: Piece) -> slice:
    first = match.tables[piece.name].first_column + piece.first_column
    return slice(first, first + piece.data.shape[1])


def _read_directly(match: Match, pieces: list[Piece]) -> None:
    """For old tables that are in one file: this rank reads all rows, and keeps those of its pieces."""
    for piece in pieces:
        old_name = match.tables[piece.name].name
        old_columns = _old_columns(match, piece)
        new_rows = match.new_rows_in(piece.name)
        for part in chunks(len(new_rows), piece.shape[1] * FLOAT_BYTES):
            found, places = places_in(piece.rows, new_rows[part])
            values = match.read(old_name, part)
            piece.data[places] = values[found, old_columns]


def _send_to_owners(match: Match, source: Checkpoint, pieces: list[Piece], ranks: Ranks) -> None:
    """Collective. A rank's new rows are in all the old shards, so each part of those is read once and sent on."""
    for table, owners in _find_owners(match, pieces, ranks).items():
        parts = _stored_parts(source, match.tables[table].name)
        for first in range(0, len(parts), ranks.size):  # Each rank reads one part at a time.
            index = first + ranks.rank
            old_rows = parts[index] if index < len(parts) else range(0)
            outgoing: dict[int, list[_RowsForPiece]] = {}
            ranks.on_all(partial(_read_for_owners, match, table, old_rows, owners, outgoing))
            for arrived in ranks.deliver(outgoing).values():
                for rows in arrived:
                    pieces[rows.index].data[rows.places] = rows.values


def _find_owners(match: Match, pieces: list[Piece], ranks: Ranks) -> dict[str, list[_PieceOwner]]:
    """Collective. By new table, where all of its pieces are."""
    on_this_rank = []
    for index, piece in enumerate(pieces):
        owner = _PieceOwner(ranks.rank, index, piece.rows, _old_columns(match, piece))
        on_this_rank.append((piece.name, owner))
    owners = defaultdict(list)
    for on_one_rank in ranks.on_all(lambda: on_this_rank):
        for table, owner in on_one_rank:
            owners[table].append(owner)
    return owners


def _stored_parts(source: Checkpoint, old_name: str) -> list[range]:
    """An old table's rows, in parts that are small, and do not cross from one shard's rows into another's."""
    row_bytes = source.shape(old_name)[1] * FLOAT_BYTES
    rows_of_shards = dict.fromkeys(box.rows for box in source.boxes[old_name])
    return [rows[part] for rows in rows_of_shards for part in chunks(len(rows), row_bytes)]


def _read_for_owners(
    match: Match, table: str, old_rows: range, owners: list[_PieceOwner], outgoing: dict[int, list[_RowsForPiece]]
) -> None:
    """Reads some old rows of a table, and adds each to `outgoing` under the rank that has its new row."""
    if not old_rows:
        return
    values = match.read(match.tables[table].name, as_slice(old_rows))
    new_rows = match.new_rows_in(table)[as_slice(old_rows)]
    for owner in owners:
        found, places = places_in(owner.rows, new_rows)
        if len(found):
            rows = _RowsForPiece(owner.index, places, values[found, owner.old_columns])
            outgoing.setdefault(owner.rank, []).append(rows)
