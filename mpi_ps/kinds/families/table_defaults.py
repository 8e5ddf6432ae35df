"""Settings that a new run takes from its table: its length, its penalties, and whether it validates."""

import logging
import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Subset
from mpi_ps.kinds.families.served_config import EPOCHS, ServedConfig
from mpi_ps.kinds.families.table_job import TableData
from mpi_ps.models import pilots

log = logging.getLogger(__name__)

LEAST_STEPS = 1000
VALIDATIONS = 20  # In a run that was lengthened.
SAMPLED_ROWS = (256, 100_000)
SAMPLED_VALUES = 1 << 20
FITTED_OUTPUTS = 8
MOST_STARTED = 1 << 16  # The features of a model that starts from the pilot's weights, which every rank is sent.


@dataclass
class Defaults:
    """What rank 0 finds and sends to the others."""

    settings: dict[str, Any] = field(default_factory=dict)  # By "section.key".
    first_values: dict[str, Array] = field(default_factory=dict)  # By parameter.

    def apply(self, config: ServedConfig) -> None:
        for key, value in self.settings.items():
            section, name = key.split(".")
            changed = getattr(config, section).model_copy(update={name: value})
            setattr(config, section, changed)
        if self.settings:
            choices = [f"{key} = {value}" for key, value in self.settings.items()]
            log.info(f"chosen for this table: {'; '.join(choices)}")


@dataclass
class PilotData:
    """Training rows for the pilots, with only the features that they hold."""

    x: Any
    y: Array  # A column for each output.
    importance: Array
    features: Array
    stretch: Array  # What each column of `x` was multiplied by.


class DefaultsChooser:
    """Proposes values for the keys that the config leaves unset."""

    def __init__(self, config: ServedConfig, data: TableData) -> None:
        self.config = config
        self.info = data.preprocessing.info
        self.training = data.splits["train"]
        self.validates = "valid" in data.splits
        self.rows = len(self.training)
        self.batch = config.train.batch or 1
        self.defaults = Defaults()

    def is_unset(self, key: str) -> bool:
        section, name = key.split(".")
        return name not in getattr(self.config, section).model_fields_set

    def propose(self, key: str, value: Any) -> None:
        if self.is_unset(key):
            # Two digits read well, and hide how BLAS rounds on this machine.
            self.defaults.settings[key] = float(f"{value:.2g}") if isinstance(value, float) else value

    @property
    def decay_is_a_penalty(self) -> bool:
        """Whether weight decay is the slope of a penalty on the mean loss, which is what the pilots find."""
        return self.config.optimizer.kind not in ("ftrl", "adamw")

    def lengthen(self, epochs: int = EPOCHS) -> None:
        """Gives a small table enough steps to converge."""
        steps = math.ceil(self.rows / self.batch)
        needed = math.ceil(LEAST_STEPS / steps)
        if needed > epochs and self.is_unset("train.epochs"):
            self.propose("train.epochs", needed)
            if self.validates:
                self.propose("train.validate_every", steps * math.ceil(needed / VALIDATIONS))

    @cached_property
    def sample(self) -> PilotData:
        first = self.training.take(np.arange(min(self.rows, SAMPLED_ROWS[0])))
        values = len(first.x.data) if self.info.sparse else first.x.size
        rows_that_fit = SAMPLED_VALUES * first.size // max(1, values)
        rows = min(self.rows, np.clip(rows_that_fit, *SAMPLED_ROWS))
        batch = Subset(self.training, range(self.rows)).take(np.arange(rows))
        y = np.reshape(batch.y, (rows, -1)).astype(np.float64)
        importance = np.ones(rows) if batch.weight is None else batch.weight.astype(np.float64)
        if not self.info.sparse:
            x = batch.x.reshape(rows, -1).astype(np.float64)
            return PilotData(x, y, importance, np.arange(x.shape[1]), np.ones(x.shape[1]))
        from scipy.sparse import csr_array

        features, columns, counts = np.unique(batch.x.indices, return_inverse=True, return_counts=True)
        # A sparse row decays only in the steps that touch it. Larger inputs stand for that smaller penalty.
        share_of_rows = (counts / rows).clip(max=1)
        share_of_steps = 1 - (1 - share_of_rows) ** self.batch
        stretch = share_of_steps**-0.5
        x = csr_array((batch.x.data * stretch[columns], columns, batch.x.indptr), (rows, len(features)))
        return PilotData(x, y, importance, features, stretch)

    @cached_property
    def ridges(self) -> list[pilots.Ridge]:
        """One for each of the first outputs."""
        return [pilots.best_ridge(self.sample.x, y, self.sample.importance) for y in self.sample.y.T[:FITTED_OUTPUTS]]

    @property
    def can_fit(self) -> bool:
        return self.decay_is_a_penalty and bool(self.sample.x.shape[1] and self.sample.importance.any())

    def least_squares(self) -> float:
        """Makes a linear model end at ridge regression's solution. Returns the weight decay that this takes."""
        self.propose("schedule.kind", "linear")
        decay = 2 * float(np.median([ridge.penalty for ridge in self.ridges])) / self.rows
        self.propose("optimizer.weight_decay", decay)
        if self.info.features <= MOST_STARTED and len(self.ridges) == self.info.outputs:
            # Gradient steps alone would take millions of steps to tell nearly equal columns apart.
            weight = np.zeros((self.info.features, self.info.outputs), np.float32)
            weight[self.sample.features] = np.column_stack([fit.weight * self.sample.stretch for fit in self.ridges])
            bias = np.array([ridge.bias for ridge in self.ridges], np.float32)
            self.defaults.first_values = {"weight": weight, "bias": bias}
        return decay
