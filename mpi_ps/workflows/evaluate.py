"""Using a trained run: each step finds the run's kind, and asks it."""

import logging
from contextlib import suppress
from pathlib import Path

from mpi_ps.checkpoint.reader import Checkpoint, Damaged, checkpoint_folders, newest_good, open_run
from mpi_ps.kinds import kind_in, kind_of
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.embedding import EmbeddingKind
from mpi_ps.kinds.families.language import LanguageKind
from mpi_ps.kinds.families.served import ServedKind
from mpi_ps.kinds.families.table import TableKind
from mpi_ps.results.embeddings.vectors import Embeddings
from mpi_ps.results.language.scorer import Scorer
from mpi_ps.training.report.status import planned_steps

log = logging.getLogger(__name__)


def _unfinished_at(checkpoint: Checkpoint, run: Path) -> tuple[int, int] | None:
    """The step reached and the run's length. A finished run's best model may be from any step."""
    if checkpoint.folder != run:
        with suppress(Damaged, IndexError):
            checkpoint = Checkpoint(checkpoint_folders(run)[0]) if checkpoint.state["best_step"] else checkpoint
    total = planned_steps(checkpoint)
    return (checkpoint.step, total) if total and checkpoint.step < total and not checkpoint.state["ended_by"] else None


def open_model(run: Path) -> Checkpoint:
    """Like `open_run`, and it never lets an unfinished model pass for a finished one."""
    checkpoint = open_run(run)
    if progress := _unfinished_at(checkpoint, run):
        log.warning(
            f"{run} is unfinished, at step {progress[0]} of {progress[1]}; this is the model of step {checkpoint.step}"
        )
    return checkpoint


def evaluate(request: Request) -> dict[str, float]:
    checkpoint = open_model(request.run)
    scores, progress = kind_of(checkpoint).score(checkpoint, request), _unfinished_at(checkpoint, request.run)
    return scores | ({"unfinished_at_step": progress[0]} if progress else {})


def export(run: Path, path: Path, form: str | None) -> list[Path]:
    checkpoint = open_model(run)
    return kind_of(checkpoint).export(checkpoint, path, form)


def predict(request: Request, output: Path | None) -> None:
    checkpoint = open_model(request.run)
    kind_in(TableKind, checkpoint, "predict").predict(checkpoint, request, output)


def language_scorer(request: Request, purpose: str) -> Scorer:
    checkpoint = open_model(request.run)
    return kind_in(LanguageKind, checkpoint, purpose).scorer(checkpoint, request)


def embeddings(run: Path, purpose: str) -> Embeddings:
    checkpoint = open_model(run)
    return kind_in(EmbeddingKind, checkpoint, purpose).load(checkpoint)


def replay_log(run: Path, output: Path) -> tuple[int, int]:
    """Replays from the given checkpoint, or from a run's oldest; returns the first and last step."""
    folders = checkpoint_folders(run)[::-1]
    checkpoint = newest_good(run, folders) if folders else open_run(run, best=False)
    return checkpoint.step, kind_in(ServedKind, checkpoint, "replay").replay(checkpoint, output)
