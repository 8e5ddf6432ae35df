"""Starts tables from an earlier run or a word2vec file, matching rows by id."""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.files.rows import name_spans
from mpi_ps.data.inputs import Recipe, cached
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.vector_files import prepare_vectors
from mpi_ps.engines.embedding.task import Task
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kernels import native

log = logging.getLogger(__name__)


@dataclass
class Match:
    source: Checkpoint | Prepared
    new_rows: Array  # For each old row; -1 where the id is gone.
    tables: dict[str, tuple[str, int]]  # new table -> (old table, its first column)

    def read(self, name: str, rows: slice) -> Array:
        return self.source.read(name, rows) if isinstance(self.source, Checkpoint) else self.source[name][rows]


def _pair_tables(source: Checkpoint | Prepared, path: Path, tasks: list[Task]) -> dict[str, tuple[str, int]]:
    if isinstance(source, Prepared):
        dim = (
            source.facts["dim"] // len(tasks)
            if source.facts["dim"] == tasks[0].dim * len(tasks)
            else source.facts["dim"]
        )
        tables = {task.source: ("vectors", i * dim % source.facts["dim"]) for i, task in enumerate(tasks)}
    elif "vectors" in source.facts:
        old = list(zip(source.facts["vectors"], source.facts["contexts"], strict=True))
        dim, tables = source.shape(old[0][0])[1], {}
        for task in tasks:
            shared = task.source == task.target
            vectors, contexts = min(old, key=lambda pair: (pair[0] == pair[1]) != shared)
            tables |= {task.target: (contexts, 0)} if vectors != contexts else {}
            tables[task.source] = vectors, 0
    else:
        raise ConfigError(f"model.init_from: {path} is not an embedding run; give one, or a word2vec file")
    if dim != tasks[0].dim:
        raise ConfigError(
            f"model.init_from: {path} has vectors of length {dim}, not {tasks[0].dim}; set model.dim to match"
        )
    return tables


def match_rows(path: Path, ids: Array, tasks: list[Task], cache: Path, encoding: str) -> Match:
    source: Checkpoint | Prepared
    if path.is_dir():
        source = open_run(path)
    else:
        source = cached(cache, "vectors", Recipe([path], encoding, partial(prepare_vectors, path, encoding)))
    match = Match(source, np.empty(0), _pair_tables(source, path, tasks))
    names, old_ids = native.NameTable(), match.read("ids", slice(None))
    names.number(ids, name_spans(ids), True)
    match.new_rows = names.number(old_ids, name_spans(old_ids), False)
    kept = int((match.new_rows >= 0).sum())
    if not kept:
        raise DataError(f"{path}: none of its ids is in the data; check model.init_from")
    log.info(
        f"warm start from {path}: {kept:,} ids kept, {len(names) - kept:,} new, {len(match.new_rows) - kept:,} dropped"
    )
    return match


def copy_rows(match: Match, pieces: list[Piece]) -> None:
    for piece in pieces:
        if piece.name not in match.tables:
            continue
        name, first = match.tables[piece.name]
        columns = slice(first + piece.first_column, first + piece.first_column + piece.data.shape[1])
        for part in chunks(len(match.new_rows), piece.shape[1] * 4):
            local, remainder = np.divmod(match.new_rows[part] - piece.rows.start, piece.rows.step)
            mine = (remainder == 0) & (local >= 0)
            piece.data[local[mine]] = match.read(name, part)[mine, columns]
