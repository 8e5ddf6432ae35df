"""What came of a run, by its own records."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpi_ps.checkpoint.reader import Checkpoint, Damaged, checkpoint_folders
from mpi_ps.training.report.metrics import MODEL_STEP, read_metrics
from mpi_ps.training.report.status import read_status
from mpi_ps.training.report.trivial import Verdict, recorded_verdict

TIMES = "compute", "waiting", "communication", "saving"
_CLOSING = "test_", "train_"
_ENDINGS = {
    "finished": "It trained to its last step.",
    "failed": "It failed.",
    "dead": "Its job was killed; the same command goes on from the last checkpoint.",
    "running": "It is still training.",
    "starting": "It is starting.",
}


@dataclass
class Outcome:
    state: str
    ending: str
    step: int | None  # Of the model that is used: the best by validation, or else the newest.
    is_best: bool
    scores: dict[str, float]  # Recorded at that step; the test scores are the last ones.
    test_step: int | None
    seconds: dict[str, float]  # Of the mean rank, over all of the run's jobs.
    verdict: Verdict | None


def _ending(status: dict[str, Any], ended_by: str | None) -> str:
    if status["state"] == "stopped":
        return f"It was stopped by {status.get('stopped_by') or 'a request'}; the same command goes on."
    return (
        f"It was ended early by {ended_by}."
        if status["state"] == "finished" and ended_by
        else _ENDINGS[status["state"]]
    )


def outcome_of(run_dir: Path) -> Outcome:
    status, records, state = read_status(run_dir), read_metrics(run_dir), dict[str, Any]()
    with suppress(Damaged, IndexError):
        state = Checkpoint(checkpoint_folders(run_dir)[0]).state
    step = state.get("best_step") or state.get("step")
    own: dict[str, Any] = next((record for record in reversed(records) if record["step"] <= (step or 0)), {})
    closing = [record for record in records if any(name.startswith(_CLOSING) for name in record)]
    test = closing[-1] if closing else {}
    if MODEL_STEP not in test and own in closing:
        test = own
    scores = {name: value for name, value in own.items() if name == "loss" or name.startswith("valid_")}
    scores |= {name: value for name, value in test.items() if name.startswith(_CLOSING)}
    by_rank = [record["rank_seconds"] for record in records if "rank_seconds" in record]
    seconds = {name: sum(sum(times[name]) / len(times[name]) for times in by_rank) for name in TIMES}
    ending = _ending(status, state.get("ended_by"))
    return Outcome(
        state=status["state"],
        ending=ending,
        step=step,
        is_best=bool(state.get("best_step")),
        scores=scores,
        test_step=test.get(MODEL_STEP, test.get("step")),
        seconds=seconds,
        verdict=recorded_verdict(scores, records),
    )
