"""Using a trained run: each step finds the run's kind, and asks it."""

import logging
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

from mpi_ps.base.raw_config import data_settings
from mpi_ps.checkpoint.reader import Checkpoint, Damaged, checkpoint_folders, newest_good, open_run
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.graph.settings import ScoringSettings
from mpi_ps.data.vector_files import load_vectors
from mpi_ps.errors import ConfigError
from mpi_ps.kinds import kind_in, kind_of
from mpi_ps.kinds.classify import Classify
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.embedding import EmbeddingKind, score_vectors
from mpi_ps.kinds.families.language import LanguageKind
from mpi_ps.kinds.families.served import ServedKind
from mpi_ps.kinds.families.table import TableKind
from mpi_ps.results.embeddings.knowledge import KnowledgeGraph
from mpi_ps.results.embeddings.linked import Recommending
from mpi_ps.results.embeddings.links import NodeEmbeddings
from mpi_ps.results.embeddings.model import Embeddings
from mpi_ps.results.embeddings.source import ModelSource
from mpi_ps.results.embeddings.tables import Tables
from mpi_ps.results.embeddings.words import WordVectors
from mpi_ps.results.language.scorer import TextScorer
from mpi_ps.results.text.labelling import Selection
from mpi_ps.results.view import View
from mpi_ps.training.report.status import planned_steps
from mpi_ps.workflows.label import label_with_file, label_with_run

log = logging.getLogger(__name__)


def _unfinished_at(checkpoint: Checkpoint, run: Path) -> tuple[int, int] | None:
    """The step reached and the run's length. A finished run's best model may be from any step."""
    if checkpoint.folder != run:
        with suppress(Damaged, IndexError):
            if checkpoint.state["best_step"]:
                checkpoint = Checkpoint(checkpoint_folders(run)[0])
    total = planned_steps(checkpoint)
    if not total or checkpoint.step >= total or checkpoint.state["ended_by"]:
        return None
    return checkpoint.step, total


def open_model(run: Path) -> Checkpoint:
    """Like `open_run`, and it never lets an unfinished model pass for a finished one."""
    checkpoint = open_run(run)
    if progress := _unfinished_at(checkpoint, run):
        step, total = progress
        log.warning(f"{run} is unfinished, at step {step} of {total}; this is the model of step {checkpoint.step}")
    return checkpoint


def open_shared(request: Request) -> Checkpoint:
    """One checkpoint for all the ranks, though a running job may save a newer one."""
    return request.ranks.on_root(partial(open_model, request.run))


def _score_file(request: Request) -> dict[str, float]:
    """Of vectors that another tool wrote."""
    encoding = data_settings(ScoringSettings, {"path": ""}, request.set).encoding
    with tempfile.TemporaryDirectory() as scratch:
        stored = load_vectors(request.run, encoding, "data.encoding", Path(scratch))
        tables = Tables({name: stored[name] for name in ("ids", "vectors")})
        facts = {"vectors": ["vectors"], "contexts": ["vectors"]}
        return score_vectors(NodeEmbeddings(ModelSource(tables, facts, ranks=request.ranks)), request)


def evaluate(request: Request) -> dict[str, float]:
    if request.run.is_file():
        return _score_file(request)
    checkpoint = open_shared(request)
    kind = kind_of(checkpoint)
    if not isinstance(kind, EmbeddingKind):
        request.view.refuse(request.run)
    scores = kind.score(checkpoint, request)
    if progress := _unfinished_at(checkpoint, request.run):
        step, _ = progress
        scores["unfinished_at_step"] = step
    return scores


def export(run: Path, path: Path, form: str | None, table: str | None = None, view: View | None = None) -> list[Path]:
    checkpoint = open_model(run)
    if form == "serving" or (view and view.options):
        model = kind_in(EmbeddingKind, checkpoint, "this export").open(checkpoint)
        return list((view or View()).of(model, table).export(path, form))
    return kind_of(checkpoint).export(checkpoint, path, form, table)


def predict(request: Request, output: Path | None, selection: Selection | None = None, form: str | None = None) -> None:
    """`selection` and `form` are for texts."""
    if request.run.is_file():
        label_with_file(request, selection or Selection(), output, form)
        return
    checkpoint = open_shared(request)
    kind = kind_of(checkpoint)
    if isinstance(kind, EmbeddingKind) and request.labels:
        request.view.of(kind.open(checkpoint, request.ranks)).write_labels(request.labels, output, request.set)
        return
    if request.labels or isinstance(kind, EmbeddingKind):
        raise ConfigError("predict labels the ids of an embedding from --labels, and the rows of --data for other runs")
    request.view.refuse(request.run)
    if isinstance(kind, Classify):
        label_with_run(kind, checkpoint, request, selection or Selection(), output, form)
    elif selection or form:
        raise ConfigError(f"those options choose among the labels of texts, and {request.run} is no text classifier")
    else:
        kind_in(TableKind, checkpoint, "predict").predict(checkpoint, request, output)


def language_scorer(request: Request, purpose: str) -> TextScorer:
    checkpoint = open_model(request.run)
    return kind_in(LanguageKind, checkpoint, purpose).scorer(checkpoint, request)


def embeddings(run: Path, purpose: str, ranks: Ranks | None = None) -> Embeddings:
    checkpoint = open_shared(Request(run, [], ranks=ranks or Ranks()))
    return kind_in(EmbeddingKind, checkpoint, purpose).open(checkpoint, ranks)


def recommender(run: Path, ranks: Ranks) -> Recommending:
    model = embeddings(run, "recommend", ranks)
    if not isinstance(model, Recommending) or isinstance(model, WordVectors):
        raise ConfigError(
            f"recommend needs a run on pairs or on a graph, and {run} is neither; see complete or neighbours"
        )
    return model


def knowledge_graph(run: Path) -> KnowledgeGraph:
    model = embeddings(run, "complete")
    if not isinstance(model, KnowledgeGraph):
        raise ConfigError(f"complete needs a run on triples, and {run} is none; see recommend or neighbours")
    return model


def is_embedding(run: Path) -> bool:
    """By its newest config, which needs no pass over the model."""
    with suppress(Damaged, IndexError):
        return isinstance(kind_of(Checkpoint(checkpoint_folders(run)[0])), EmbeddingKind)
    return isinstance(kind_of(open_run(run)), EmbeddingKind)


def replay_log(run: Path, output: Path) -> tuple[int, int]:
    """Replays from the given checkpoint, or from a run's oldest; returns the first and last step."""
    folders = checkpoint_folders(run)[::-1]
    checkpoint = newest_good(run, folders) if folders else open_run(run, best=False)
    last_step = kind_in(ServedKind, checkpoint, "replay").replay(checkpoint, output)
    return checkpoint.step, last_step
