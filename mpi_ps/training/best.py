"""Which model is the best so far, by its validation score. No MPI here."""

import math

from mpi_ps.training.options import Monitor
from mpi_ps.training.state import State


class BestModel:
    """It keeps what it knows in the state, so that a resumed run knows it too."""

    def __init__(self, state: State, monitor: Monitor | None) -> None:
        self.state = state
        self.monitor = monitor
        self.measure = monitor.measure if monitor else None

    @property
    def step(self) -> int | None:
        return self.state.best_step

    def consider(self, score: float) -> bool:
        """Takes the validation score of the current step. Returns whether that is now the best."""
        if not self._is_better(score):
            self.state.bad_validations += 1
            return False
        self.state.best = score
        self.state.best_step = self.state.step
        self.state.bad_validations = 0
        return True

    def _is_better(self, score: float) -> bool:
        assert self.monitor
        if not math.isfinite(score):
            return False
        if self.state.best is None:
            return True
        return score > self.state.best if self.monitor.rising else score < self.state.best

    @property
    def is_out_of_patience(self) -> bool:
        if not self.monitor or self.monitor.patience is None:
            return False
        return self.state.bad_validations >= self.monitor.patience

    @property
    def has_stale_score(self) -> bool:
        """Whether an earlier job chose the best model by another score, or on other data."""
        return self.step is not None and self.state.best_by != self.measure

    def replace_score(self, score: float | None) -> None:
        """Takes the best model's score by this job's measure. Without one, the choice starts again."""
        self.state.best = score
        if score is None:
            self.state.best_step = None
        if self.state.best_by:
            self.state.bad_validations = 0

    def note_measure(self) -> None:
        self.state.best_by = self.measure
