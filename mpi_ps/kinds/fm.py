"""The factorisation machine."""

import math
from typing import Annotated, Literal

from pydantic import Field

from mpi_ps.base.settings import Count, NonNegative, Positive
from mpi_ps.data.batches import DataInfo
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.served_config import ModelSettings
from mpi_ps.kinds.families.table import TableConfig, TableKind
from mpi_ps.kinds.families.table_defaults import DefaultsChooser
from mpi_ps.kinds.families.table_job import TableData
from mpi_ps.models import pilots
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import FactorisationMachine

EPOCHS = 20
ONE_PASS_STEPS = 500  # A table of so many steps needs no second pass.
VALID_ROWS = 2000  # Fewer cannot tell which of two epochs is the better.
VALID_MINORITY = 200  # Neither can fewer of the rarer class.
VALID_SHARES = (0.02, 0.04)  # The least and the most of a table that is held out.
MOST_ASKED_FOR = 0.2  # The most of a small table, where the config cannot do without validation.
# The factors' penalty, as a multiple of the one at which noise just moves them.
WITH_PAIRS = 0.5
WITHOUT_PAIRS = 1.5


def _needed_share(info: DataInfo, rows: int) -> float:
    """The share of a table that validation needs."""
    rarer = min(info.shares or [1])
    return max(VALID_ROWS, VALID_MINORITY / max(rarer, 1e-12)) / rows


def _hold_back(chooser: DefaultsChooser) -> None:
    """Proposes penalties with which the model can be trained to the end without fitting noise."""
    sample = chooser.sample
    ridge = chooser.ridges[0]
    y = sample.y[:, 0]
    if shares := chooser.info.shares:
        penalty = ridge.penalty * shares[0] * shares[1]  # Near the base rate, the log loss is this flat a parabola.
        slopes = pilots.logistic_slopes(sample.x, y, sample.importance, penalty)
        decay = penalty / chooser.rows
        chooser.propose("optimizer.weight_decay", decay)
        chooser.propose("schedule.kind", "linear")
    else:
        slopes = 2 * sample.importance * (sample.x @ ridge.weight + ridge.bias - y)
        decay = chooser.least_squares()
    if chooser.is_unset("optimizer.weight_decay"):
        # The pull of noise grows as the root of the rows, and weight decay is for the mean loss.
        noise = pilots.pull_of_noise(sample.x, slopes) / math.sqrt(len(y) * chooser.rows)
        multiple = WITH_PAIRS if pilots.pairs_matter(sample.x, slopes) else WITHOUT_PAIRS
        chooser.propose("model.factor_decay", max(0.0, multiple * noise / decay))


class FmSettings(ModelSettings):
    kind: Literal["fm"]
    """A factorisation machine (Rendle 2010), for two classes or one value."""
    rank: Annotated[Count, Field(le=1024)] = 8
    """The factors of each feature. Multiples of 8 are quickest."""
    spread: Positive = 0.02
    """The factors start uniform within this."""
    factor_decay: NonNegative = 1.0
    """How many times `optimizer.weight_decay` the factors get. A small table chooses both, if that is unset."""


class FmConfig(TableConfig):
    model: FmSettings


class Fm(TableKind[FmConfig]):
    schema = FmConfig
    sparse_categories = True
    sparse_numbers = True
    batch_rule = batch_size.FACTORS

    def valid_share(self, data: TableData) -> float:
        needed = _needed_share(data.preprocessing.info, len(data.splits["train"]))
        least, most = VALID_SHARES
        if needed <= most:
            return max(least, round(needed, 3))
        if self.config.train.needs_validation(self.config.schedule):
            return round(min(needed, MOST_ASKED_FOR), 3)
        return 0.0

    def propose_defaults(self, chooser: DefaultsChooser) -> None:
        """A large table ends the run by validation. A smaller one has no rows to spare for that."""
        self.build(chooser.info)  # It refuses data that the pilots cannot take either.
        _, most = VALID_SHARES
        large = _needed_share(chooser.info, chooser.rows) <= most / (1 - most)  # The held-out rows are not counted.
        if not chooser.validates and chooser.rows >= ONE_PASS_STEPS * chooser.batch:
            # The pilots' sample would be too small a part of the table to show its pairs.
            chooser.propose("train.epochs", 1)
            return
        if not chooser.is_unset("train.epochs") and self.config.train.epochs == 1:
            return  # One pass cannot overfit, and penalties for many would erase what earlier days have taught.
        chooser.propose("train.epochs", EPOCHS)
        if large and chooser.validates:
            chooser.propose("train.patience", 1)
            return
        chooser.lengthen(EPOCHS)
        if chooser.can_fit:
            _hold_back(chooser)

    def build(self, info: DataInfo) -> Model:
        if info.outputs != (2 if info.classes else 1):
            raise ConfigError(
                f"a factorisation machine has one output, and the data needs {info.outputs}; use logreg or mlp"
            )
        # L1 would hold every factor at zero, where none has a gradient.
        optimizer: Literal["adagrad"] | None = "adagrad" if self.config.optimizer.kind == "ftrl" else None
        settings = self.config.model
        model = FactorisationMachine(info, settings.rank, settings.spread, optimizer)
        model.params["factors"].decay_scale = settings.factor_decay
        return model
