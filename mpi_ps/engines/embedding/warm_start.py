"""Starts tables from an earlier run or a word2vec file, matching rows by id."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.pieces import Piece, places_in
from mpi_ps.checkpoint.reader import Checkpoint, open_run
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


def copy_rows(match: Match, pieces: list[Piece]) -> None:
    for piece in pieces:
        if piece.name not in match.tables:
            continue
        (name, first), new_rows = match.tables[piece.name], match.new_rows[_list_for(piece.name)]
        columns = slice(first + piece.first_column, first + piece.first_column + piece.data.shape[1])
        for part in chunks(len(new_rows), piece.shape[1] * 4):
            found, places = places_in(piece.rows, new_rows[part])
            piece.data[places] = match.read(name, part)[found, columns]
