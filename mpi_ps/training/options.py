"""What a job tells the trainer, besides the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece

Callback = Callable[[dict[str, Any]], bool | None]


@dataclass(frozen=True)
class Evaluation:
    """How and when one split of the data is scored."""

    every: int  # Steps between two evaluations.
    score: Callable[[], dict[str, float]]  # Collective. It scores the model that the engine holds.


@dataclass(frozen=True)
class Monitor:
    """The validation score that picks the best model."""

    name: str
    rising: bool  # Whether higher is better.
    data: str  # A fingerprint of the validation data.
    patience: int | None  # Validations in a row without a better score that end the run.

    @property
    def measure(self) -> str:
        """Two scores can be compared only if this is the same."""
        direction = "max" if self.rising else "min"
        return f"{direction} {self.name} on {self.data}"


@dataclass(frozen=True)
class TrainerOptions:
    header: dict[str, Any]  # What each checkpoint says about the job.
    unit: str  # What the rate counts, such as "words".
    units_per_step: float
    constants: Mapping[str, Array] = field(default_factory=dict)  # Saved and never restored, such as the ids.
    fixed_pieces: Sequence[Piece] = ()  # Saved beside the engine's.
    evaluations: Mapping[str, Evaluation] = field(default_factory=dict)  # By split.
    monitor: Monitor | None = None
    min_learning_rate: float = 0.0  # The run ends below it.
    callbacks: Sequence[Callback] = ()
    learning_rate: Callable[[], float] | None = None  # The present one, where the config's schedule does not set it.
