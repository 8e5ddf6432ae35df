"""How validation picks the best model, and ends a run."""

import logging
import re
from typing import Literal

from mpi_ps.base.settings import Count, Settings
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.training.options import Monitor
from mpi_ps.training.schedule import ScheduleSettings

log = logging.getLogger(__name__)

_FALLING = re.compile(
    r"(.*[^a-z])?(.*loss|.*error|err|perplexity|ppl|r?msl?e|s?map?e|nll|.*entropy|cost|[wc]er)([^a-z].*)?"
)
_RISING = re.compile(r"(.*[^a-z])?(acc|accuracy|auc|f1|precision|recall|r2|ndcg|mrr|hits?|bleu)([^a-z].*)?")


def _direction_by_name(score: str) -> str | None:
    if _FALLING.fullmatch(score.lower()):
        return "min"
    if _RISING.fullmatch(score.lower()):
        return "max"
    return None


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

    def monitor_for(self, scores: list[str], data: str, declared: str | None = None) -> Monitor:
        """Given the names of the model's scores, a fingerprint of the data, and any direction the model declares."""
        name = self.monitor
        if name not in scores:
            raise ConfigError(f"train.monitor = {name!r} is no score of this model; {suggestion(name, scores)}")
        direction = self.direction or declared or _direction_by_name(name)
        rising = direction != "min"
        choice = f"the best model is the one with the {'highest' if rising else 'lowest'} validation {name}"
        if direction:
            log.info(choice)
        else:
            log.warning(f'{choice} (train.direction = "min" turns that round)')
        return Monitor(name, rising, data, self.patience)
