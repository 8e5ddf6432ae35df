"""Using a trained run: each step finds the run's kind, and asks it."""

from pathlib import Path

from mpi_ps.checkpoint.reader import checkpoint_folders, newest_good, open_run
from mpi_ps.kinds import kind_in, kind_of
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.embedding import EmbeddingKind
from mpi_ps.kinds.families.language import LanguageKind
from mpi_ps.kinds.families.served import ServedKind
from mpi_ps.kinds.families.table import TableKind
from mpi_ps.results.embeddings.vectors import Embeddings
from mpi_ps.results.language.scorer import Scorer


def evaluate(request: Request) -> dict[str, float]:
    checkpoint = open_run(request.run)
    return kind_of(checkpoint).score(checkpoint, request)


def export(run: Path, path: Path, form: str | None) -> list[Path]:
    checkpoint = open_run(run)
    return kind_of(checkpoint).export(checkpoint, path, form)


def predict(request: Request, output: Path | None) -> None:
    checkpoint = open_run(request.run)
    kind_in(TableKind, checkpoint, "predict").predict(checkpoint, request, output)


def language_scorer(request: Request, purpose: str) -> Scorer:
    checkpoint = open_run(request.run)
    return kind_in(LanguageKind, checkpoint, purpose).scorer(checkpoint, request)


def embeddings(run: Path, purpose: str) -> Embeddings:
    checkpoint = open_run(run)
    return kind_in(EmbeddingKind, checkpoint, purpose).load(checkpoint)


def replay_log(run: Path, output: Path) -> tuple[int, int]:
    """Replays from the given checkpoint, or from a run's oldest; returns the first and last step."""
    folders = checkpoint_folders(run)[::-1]
    checkpoint = newest_good(run, folders) if folders else open_run(run, best=False)
    return checkpoint.step, kind_in(ServedKind, checkpoint, "replay").replay(checkpoint, output)
