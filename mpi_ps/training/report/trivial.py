"""A model's scores beside those of the trivial model, and the likely cause when it does no better."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

log = logging.getLogger(__name__)

PREFIX = "trivial_"
MARGIN = 0.01  # A smaller share of the trivial score is put down to chance.
FEW_STEPS = 100

# By the start of a score's name, in the order of showing: whether it should rise, and what the trivial model is.
_SCORES = {
    "rmse": (False, "always predicting the mean"),
    "perplexity": (False, "word frequencies alone"),
    "precision_at_": (True, "the commonest labels"),
    "recall_at_": (True, "ranking by popularity"),
    "hit_rate_at_": (True, "ranking by popularity"),
    "mrr": (True, "ranking by popularity"),
    "link_auc": (True, "the product of the degrees"),
    "micro_f1": (True, "the commonest labels"),
    "accuracy": (True, "the commonest class"),
    "auc": (True, "chance"),
    "loss": (False, "the same prediction for every row"),
}
SPLIT_NAMES = {"test": "test data", "valid": "validation data", "train": "training data"}


@dataclass(frozen=True)
class Comparison:
    name: str
    score: float
    trivial: float
    rising: bool
    trivial_model: str

    @property
    def is_better(self) -> bool:
        gain = self.score - self.trivial if self.rising else self.trivial - self.score
        return gain > MARGIN * abs(self.trivial)

    def __str__(self) -> str:
        return f"{self.name} {self.score:,.4f} against {self.trivial:,.4f} for {self.trivial_model}"


@dataclass(frozen=True)
class Verdict:
    summary: str
    problem: str | None  # Set if the model does no better.

    def log(self) -> None:
        log.info(self.summary)
        if self.problem:
            log.warning(self.problem)


def _comparisons(scores: Mapping[str, float]) -> list[Comparison]:
    found = []
    for start, (rising, trivial_model) in _SCORES.items():
        for name, score in scores.items():
            if name.startswith(start) and PREFIX + name in scores:
                found.append(Comparison(name, score, scores[PREFIX + name], rising, trivial_model))
    if found and found[0].name in ("rmse", "precision_at_1"):
        return found[:1]  # The others say the same in other units.
    return found


def _likely_cause(records: Sequence[Mapping[str, Any]], split: str | None) -> str:
    losses = [record["loss"] for record in records if record.get("loss") is not None]
    if not losses:
        return "it may have been trained on other data than this"
    tail = losses[-max(1, len(losses) // 10) :]  # One record of a small run is a few batches, and noisy.
    first = losses[0]
    last = sum(tail) / len(tail)
    steps = records[-1]["step"]
    if last > 1.2 * first:
        return f"its training loss rose from {first:.4g} to {last:.4g}, so optimizer.lr is likely too high"
    if last < 0.7 * first and split != "train":
        return (
            f"its training loss fell from {first:.4g} to {last:.4g}, so it likely learnt what holds only for the "
            "training data; give it more data, or check that the scored data is like it"
        )
    if steps < FEW_STEPS:
        return f"it has trained for only {steps} steps; train longer, or lower train.batch"
    return (
        "its training loss hardly fell, so either optimizer.lr is too low or the inputs say little about the target; "
        "mpi-ps inspect shows how they are read"
    )


def verdict_on(
    scores: Mapping[str, float], records: Sequence[Mapping[str, Any]], split: str | None = None
) -> Verdict | None:
    """`records` are the run's metrics. Returns None if no score has a trivial one."""
    comparisons = _comparisons(scores)
    if not comparisons:
        return None
    summary = "; ".join(map(str, comparisons))
    if split:
        summary = f"on the {SPLIT_NAMES[split]}: {summary}"
    if any(comparison.is_better for comparison in comparisons):
        return Verdict(summary, None)
    cause = _likely_cause(records, split)
    return Verdict(summary, f"the model does no better than {comparisons[0].trivial_model}: {cause}")


def recorded_verdict(scores: Mapping[str, float], records: Sequence[Mapping[str, Any]]) -> Verdict | None:
    """For scores named as in the metrics. It judges by the test data, or else by the best that there is."""
    for split in SPLIT_NAMES:
        prefix = f"{split}_"
        of_split = {name.removeprefix(prefix): value for name, value in scores.items() if name.startswith(prefix)}
        if verdict := verdict_on(of_split, records, split):
            return verdict
    return None
