"""The settings that models on the parameter server share."""

from typing import Annotated

from pydantic import Field

from mpi_ps.base.settings import Count, NonNegative, Settings
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.settings import ServerSettings
from mpi_ps.kinds.families.validation import Validating
from mpi_ps.models.params import ParamSettings
from mpi_ps.training.config import Config

EPOCHS = 10
Width = Annotated[Count, Field(le=1 << 20)]
Widths = Annotated[list[Width], Field(max_length=256)]


class ModelSettings(Settings):
    kind: str
    """Which model."""
    init_from: str | None = None
    """A run to [update](clicks.md#tomorrows-data) or fine-tune. Parameters and categories are matched by name."""
    params: dict[str, ParamSettings] = {}
    """Changes to single parameters, as `[model.params.NAME]`; a name may hold `*`."""


class Training(Validating):
    epochs: Count | None = None
    """Passes over the training data. Unset, 10, or more for regression and `fm` on a small table."""
    batch: Annotated[Count, Field(le=1 << 24)] | None = None
    """Examples in a step, over all the workers of a group. Unset, it [follows the data](topology.md#the-batch)."""
    test_every: Count | None = None
    """Steps between scores on the test data. Unset, only at the end."""
    min_lr: NonNegative = 0.0
    """Ends the run when the rate has fallen below this."""
    callbacks: list[str] = []
    """`"module:function"` names. Each gets every record of the metrics on rank 0; returning true ends the run."""


class ServedConfig(Config):
    optimizer: OptimizerSettings = OptimizerSettings()
    cluster: ServerSettings = ServerSettings()
    model: ModelSettings
    train: Training
