"""Where a run stands: all that a checkpoint holds besides the engine's arrays."""

from dataclasses import dataclass
from typing import Any


@dataclass
class State:
    """It is the same on every rank. Checkpoints store the fields by these names."""

    step: int = 0
    total_steps: int | None = None
    samples: int = 0
    rate_scale: float = 1.0  # What the divide and recover schedules have left of the learning rate.
    best: float | None = None  # The best validation score so far.
    best_step: int | None = None
    best_by: str | None = None  # The score, its direction and the data by which `best` was measured.
    bad_validations: int = 0  # In a row, since the best.
    ended_by: str | None = None  # The rule that ended the run before its last step.
    scores_after_save: bool = False  # The closing scores are recorded after this checkpoint, and a kill may lose them.
    # The step of the last record of the metrics, and sums since then.
    logged_step: int = 0
    loss_sum: float = 0.0
    loss_samples: int = 0
    seconds: float = 0.0
    bytes_sent: int = 0

    def advance(self, step: int, loss: float, samples: int, seconds: float, bytes_sent: int) -> None:
        """Counts the steps up to this one."""
        self.step = step
        self.samples += samples
        self.loss_sum += loss
        self.loss_samples += samples
        self.seconds += seconds
        self.bytes_sent += bytes_sent

    def take_record(self, learning_rate: float, units_per_step: float) -> dict[str, Any]:
        """A record of the metrics for the steps since the last one. The sums start again."""
        steps = self.step - self.logged_step
        record = {
            "step": self.step,
            "from_step": self.logged_step,
            "samples": self.samples,
            "loss": self.loss_sum / self.loss_samples if self.loss_samples else None,
            "lr": learning_rate,
            "seconds": self.seconds,
            "rate": steps * units_per_step / self.seconds,
            "bytes_sent": self.bytes_sent,
        }
        self.logged_step = self.step
        self.loss_sum = 0.0
        self.loss_samples = 0
        self.seconds = 0.0
        self.bytes_sent = 0
        return record
