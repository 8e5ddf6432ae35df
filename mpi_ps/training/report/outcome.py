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
    if status["state"] == "finished" and ended_by:
        return f"It was ended early by {ended_by}."
    return _ENDINGS[status["state"]]


def _newest_state(run_dir: Path) -> dict[str, Any]:
    with suppress(Damaged, IndexError):
        return Checkpoint(checkpoint_folders(run_dir)[0]).state
    return {}


def _record_at(records: list[dict[str, Any]], step: int) -> dict[str, Any]:
    """The last one up to this step."""
    earlier = [record for record in records if record["step"] <= step]
    return earlier[-1] if earlier else {}


def _closing_record(records: list[dict[str, Any]], of_model: dict[str, Any]) -> dict[str, Any]:
    """The record with the kept model's test scores, or else the last with any. `of_model` is that of its step."""
    closing = [record for record in records if any(name.startswith(_CLOSING) for name in record)]
    if not closing:
        return {}
    if MODEL_STEP not in closing[-1] and of_model in closing:
        return of_model
    return closing[-1]


def _mean_seconds(records: list[dict[str, Any]]) -> dict[str, float]:
    seconds = dict.fromkeys(TIMES, 0.0)
    for record in records:
        if "rank_seconds" in record:
            for name in TIMES:
                by_rank = record["rank_seconds"][name]
                seconds[name] += sum(by_rank) / len(by_rank)
    return seconds


def outcome_of(run_dir: Path) -> Outcome:
    status = read_status(run_dir)
    records = read_metrics(run_dir)
    state = _newest_state(run_dir)
    step = state.get("best_step") or state.get("step")
    of_model = _record_at(records, step or 0)
    test = _closing_record(records, of_model)
    scores = {name: value for name, value in of_model.items() if name == "loss" or name.startswith("valid_")}
    scores |= {name: value for name, value in test.items() if name.startswith(_CLOSING)}
    return Outcome(
        state=status["state"],
        ending=_ending(status, state.get("ended_by")),
        step=step,
        is_best=bool(state.get("best_step")),
        scores=scores,
        test_step=test.get(MODEL_STEP, test.get("step")),
        seconds=_mean_seconds(records),
        verdict=recorded_verdict(scores, records),
    )
