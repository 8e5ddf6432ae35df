"""What a run on edges, pairs or triples takes over from the run that it starts from, besides the vectors."""

from functools import partial
from pathlib import Path
from typing import Any, cast

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.files.paths import is_prepared
from mpi_ps.data.graph.adjacency import preparer
from mpi_ps.data.graph.history import Earlier, build_history
from mpi_ps.data.graph.settings import LinkSettings, PairSettings
from mpi_ps.data.inputs import Recipe
from mpi_ps.data.prepared import Prepared
from mpi_ps.engines.embedding.warm_start import Match
from mpi_ps.errors import DataError
from mpi_ps.kinds.families.embedding_job import EmbeddingJob
from mpi_ps.results.embeddings.linked import HISTORY, Linked, training_graph
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.tables import SavedTables

# An update trains for so many times as long as its new data alone would take,
LENGTH_FACTOR = 2
# and for at least this share of a fresh run on all the data, so that new ids are learnt however few they are.
LEAST_SHARE = 0.2


def _is_run_on(source: Checkpoint, data: Prepared) -> bool:
    """Whether it was trained on the same kind of data: edges, pairs or triples."""
    same_lists = all((name in source.arrays) == (name in data) for name in ("user_ids", "relation_ids"))
    return same_lists and "holdout" in source.config["data"]


def _recipe(job: EmbeddingJob, result: type[Linked], match: Match) -> Recipe | None:
    """Called on rank 0. A file of vectors, or a run of another family, has no history to give."""
    source = match.source
    settings = cast(LinkSettings, job.config.data)
    if not isinstance(source, Checkpoint) or not _is_run_on(source, job.data):
        return None
    data_kind, _ = preparer(settings)
    graph = training_graph(source, data_kind)
    if graph is None:
        raise DataError(
            f"model.init_from: the prepared data that {job.config.model.init_from} was trained on is gone; restore it "
            "or run mpi-ps prepare on its config, or set data.history = false to take only its vectors"
        )
    old_model = result(ModelSource(SavedTables(source), source.facts, source.config, find_graph=lambda: graph))
    task = job.tasks[0]
    weighted = not isinstance(settings, PairSettings) or settings.values == "weights"
    earlier = Earlier(graph, old_model.validation_examples(), match.new_rows)
    build = partial(build_history, job.data, earlier, task.rows_of(task.source), task.rows, weighted)
    options = [job.data.fingerprint, source.index_checksum.decode(), job.config.model.keep_missing, weighted]
    return Recipe([], options, build, settings.memory)


def _recipe_to_resume(job: EmbeddingJob, result: type[Linked], folder: Path) -> Recipe | None:
    """Called on rank 0. The history is where it was built, or else is built again."""
    if is_prepared(folder):
        return Recipe([folder], None, lambda staging: {})
    start = job.config.model.init_from
    if not start or not Path(start).is_dir():
        raise DataError(f"{folder} is gone, and so is the run that it was made from; restore one of them")
    return _recipe(job, result, job.match_rows(Path(start), keep_missing=False))


def load_history(job: EmbeddingJob, result: type[Linked], saved: Checkpoint | None) -> Prepared | None:
    """Collective, once the job has all its ids. It is kept with the run, so the old run may be deleted later."""
    if saved is None:
        if job.match is None or not cast(LinkSettings, job.config.data).history:
            return None
        return job.inputs.optional(HISTORY, None, partial(_recipe, job, result, job.match))
    if HISTORY not in saved.facts:
        return None
    folder = job.inputs.cache / saved.facts[HISTORY]["folder"]
    history = job.inputs.optional(HISTORY, None, partial(_recipe_to_resume, job, result, folder))
    if history is None or history_facts(history) != saved.facts[HISTORY]:
        raise DataError(f"{folder} is gone, and the run of model.init_from has changed since; restore the folder")
    return history


def history_facts(history: Prepared) -> dict[str, Any]:
    return {"folder": history.folder.name, "fingerprint": history.fingerprint}


def update_length(for_new: int, for_all: int) -> int:
    """How long an update trains, given how long a fresh run would on the new data, and on all of it."""
    wanted = max(LENGTH_FACTOR * for_new, round(LEAST_SHARE * for_all))
    return min(for_all, wanted)


def update_rounds(rounds: int, new_size: int, all_size: int) -> int:
    """The same in whole epochs, or rounds of walks, over all the data."""
    length = update_length(rounds * new_size, rounds * all_size)
    return max(1, round(length / all_size))
