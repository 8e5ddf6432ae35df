"""How validation picks the best model, and ends a run."""

import logging
import re
from typing import Literal

from mpi_ps.base.settings import Count, Settings
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.training.schedule import ScheduleSettings
from mpi_ps.training.trainer import Course

log = logging.getLogger(__name__)

_FALLING = re.compile(
    r"(.*[^a-z])?(.*loss|.*error|err|perplexity|ppl|r?msl?e|s?map?e|nll|.*entropy|cost|[wc]er)([^a-z].*)?"
)
_RISING = re.compile(r"(.*[^a-z])?(acc|accuracy|auc|f1|precision|recall|r2|ndcg|mrr|hits|bleu)([^a-z].*)?")


class Validating(Settings):
    validate_every: Count | None = None
    """Steps between validations. Unset, one epoch, or a tenth of the run for embeddings. The best model is kept."""
    monitor: str = "loss"
    """The validation score that picks the best model."""
    direction: Literal["min", "max"] | None = None
    """Whether the monitored score should fall or rise. Unset, the model or the name decides: losses and errors
    fall, others rise."""
    patience: Count | None = None
    """Ends the run after this many validations in a row without a better score."""

    def needs_validation(self, schedule: ScheduleSettings | None) -> bool:
        return bool(self.patience or (schedule and schedule.kind in ("divide", "recover")))

    def refuse_without_data(self, schedule: ScheduleSettings | None, keys: str = "data.valid") -> None:
        if self.needs_validation(schedule):
            raise ConfigError(f"train.patience and the divide and recover schedules need validation data; set {keys}")

    def _rising(self, scores: list[str], declared: str | None) -> bool:
        monitor, direction = self.monitor, self.direction or declared
        if monitor not in scores:
            raise ConfigError(f"train.monitor = {monitor!r} is no score of this model; {suggestion(monitor, scores)}")
        rising = direction == "max" if direction else not _FALLING.fullmatch(monitor.lower())
        guessed = rising and not direction and not _RISING.fullmatch(monitor.lower())
        choice = f"the best model is the one with the {'highest' if rising else 'lowest'} validation {monitor}"
        log.log(
            logging.WARNING if guessed else logging.INFO,
            choice + ' (train.direction = "min" turns that round)' * guessed,
        )
        return rising

    def watch(self, course: Course, scores: list[str], data: str, declared: str | None = None) -> None:
        """Given the names of the model's scores, a fingerprint of the data, and any direction the model declares."""
        course.monitor, course.patience, course.rising = self.monitor, self.patience, self._rising(scores, declared)
        course.best_by = f"{'max' if course.rising else 'min'} {self.monitor} on {data}"
