"""For a warm start: which table of an earlier run, or of a word2vec file, each new table starts from."""

from pathlib import Path
from typing import NamedTuple

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.ranking import RankingTask
from mpi_ps.engines.embedding.task import Task
from mpi_ps.errors import ConfigError


class OldTable(NamedTuple):
    name: str
    first_column: int = 0


def find_old_tables(source: Checkpoint | Prepared, path: Path, tasks: list[Task]) -> dict[str, OldTable]:
    """By the name of the new table. A table that is missing here starts as in a fresh run."""
    task = tasks[0]
    if isinstance(source, Prepared):
        return _from_vector_file(source, path, tasks)
    if "vectors" not in source.facts:
        raise ConfigError(f"model.init_from: {path} is not an embedding run; give one, or a word2vec file")
    if isinstance(task, RankingTask) and set(task.tables) <= source.arrays.keys():
        return _from_ranking_run(source, path, task)
    if isinstance(task, RankingTask) or "user_ids" in source.arrays:
        raise ConfigError(f"model.init_from: {path} is a run of another kind; start from its exported vectors")
    return _from_other_run(source, path, tasks)


def _require_dim(path: Path, old_dim: int, task: Task) -> None:
    if old_dim != task.dim:
        raise ConfigError(
            f"model.init_from: {path} has vectors of length {old_dim}, not {task.dim}; set model.dim to match"
        )


def _from_vector_file(source: Prepared, path: Path, tasks: list[Task]) -> dict[str, OldTable]:
    """The file has the vectors of all tasks end to end, or one vector that every task starts from."""
    first_task = tasks[0]
    file_dim = source.facts["dim"]
    is_end_to_end = file_dim == first_task.dim * len(tasks)
    if not is_end_to_end:
        _require_dim(path, file_dim, first_task)
    if isinstance(first_task, RankingTask):
        return {first_task.target: OldTable("vectors")}
    tables = {}
    for i, task in enumerate(tasks):
        first_column = i * task.dim if is_end_to_end else 0
        tables[task.source] = OldTable("vectors", first_column)
    return tables


def _from_ranking_run(source: Checkpoint, path: Path, task: RankingTask) -> dict[str, OldTable]:
    """Every table goes on under its name, and so does the optimiser's state."""
    score = source.config["model"].get("score", task.score)
    if score != task.score:
        raise ConfigError(f'model.init_from: {path} has model.score = "{score}"; set that, or start from its export')
    _require_dim(path, source.shape(task.target)[1], task)
    states = [f"optimizer/{table}/{state}" for table in task.tables for state in task.state]
    return {name: OldTable(name) for name in [*task.tables, *states]}


def _from_other_run(source: Checkpoint, path: Path, tasks: list[Task]) -> dict[str, OldTable]:
    """For a run on words, walks or edges, which names the source and target table of each of its tasks."""
    trained = source.facts.get("unsmoothed", source.facts)
    old_tasks = list(zip(trained["vectors"], trained["contexts"], strict=True))
    first_source, _ = old_tasks[0]
    _require_dim(path, source.shape(first_source)[1], tasks[0])
    tables = {}
    for task in tasks:
        old_source, old_target = _most_alike(old_tasks, task)
        if old_target != old_source:
            tables[task.target] = OldTable(old_target)
        tables[task.source] = OldTable(old_source)
    return tables


def _most_alike(old_tasks: list[tuple[str, str]], task: Task) -> tuple[str, str]:
    """The first old task that has as many tables as this one, or else the first of all."""
    for old_source, old_target in old_tasks:
        had_one_table = old_source == old_target
        if had_one_table == task.has_one_table:
            return old_source, old_target
    return old_tasks[0]
