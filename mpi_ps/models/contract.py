"""What a model is to the parameter server: parameters, a gradient and an evaluation. No MPI here."""

import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.data.batches import Batch
from mpi_ps.errors import ConfigError
from mpi_ps.kernels import native
from mpi_ps.models.kernel_forms import KernelForm
from mpi_ps.models.scores import Score

Initialiser = Literal["constant", "gaussian", "uniform", "gaussian-fan-in", "uniform-fan-in", "uniform-fan-in-out"]
OptimizerName = Literal["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "adamw", "ftrl"]
Weights = Mapping[str, Array]


@dataclass
class Param:
    shape: tuple[int, ...]
    init: Initialiser | Array | None = None  # None: zeros for a vector, else uniform-fan-in. Or the first values.
    scale: float = 1.0  # Multiplies the initialiser.
    sparse: bool = False  # A table that is read and updated by the rows that `Model.lookups` names.
    lr_scale: float = 1.0
    decay_scale: float | None = None  # None: 0 for vectors and sparse tables, else 1.
    frozen: bool = False
    tied_to: str | None = None  # Shares that parameter's values, and adds to its gradient.
    transposed: bool = False  # Of the parameter that it is tied to.
    statistic: bool = False  # No optimiser: the mean "gradient" is subtracted as it is.
    optimizer: OptimizerName | None = None  # In place of optimizer.kind.
    optional: bool = False  # A batch may give it no gradient; see `Step.skip`.
    epsilon: float | None = None  # In place of optimizer.epsilon.
    whole: bool = False  # One server holds all of it.
    local: bool = False  # The model keeps the array of `init`, of any type, and never changes it; see `Model.hold`.
    zero_row: int | None = None  # It starts as zeros, whatever the initialiser.

    @property
    def is_local(self) -> bool:
        return self.local and isinstance(self.init, np.ndarray)

    @property
    def width(self) -> int:
        return math.prod(self.shape[1:])

    def first_values(self, out: Array, rows: range, stream: int) -> None:
        """Fills some rows, flattened to (rows, width), with values that do not depend on who holds them."""
        self._initialise(out, rows, stream)
        if self.zero_row is not None and self.zero_row in rows:
            out[rows.index(self.zero_row)] = 0

    def _initialise(self, out: Array, rows: range, stream: int) -> None:
        init = self.init
        if isinstance(init, np.ndarray):
            out[:] = init.reshape(-1, self.width)[as_slice(rows)]
            return
        if init == "constant" or (init is None and len(self.shape) == 1):
            out[:] = self.scale if init else 0
            return
        fan_in, fan_out = math.prod(self.shape[:-1]), self.shape[-1]
        divisors = {"gaussian": 1, "uniform": 1, "gaussian-fan-in": fan_in, "uniform-fan-in-out": fan_in + fan_out}
        size = self.scale / math.sqrt(divisors.get(init or "", fan_in / 3))
        if init in ("gaussian", "gaussian-fan-in"):
            angle = np.empty_like(out)
            rng.fill_uniform(out, stream, rows, 1, 0)
            rng.fill_uniform(angle, stream + 1 & 2**64 - 1, rows, 0, 2 * math.pi)
            out[:] = size * np.sqrt(-2 * np.log(out)) * np.cos(angle)
        else:
            rng.fill_uniform(out, stream, rows, -size, size)


class Supplement(Param):
    """A parameter that older checkpoints of the same model lack. It is zeros there."""


class Teammates(Protocol):
    """Workers that split a batch in shared memory. For a large layer, it pays to trade examples for its rows."""

    index: int
    size: int
    examples: int  # In the whole batch.

    def share(self, *arrays: Array) -> list[list[Array]]:
        """For each array, every member's, which may be written to. They hold until the next call."""

    def barrier(self) -> None: ...

    def take_over(self, name: str, rows: tuple[range, ...]) -> None:
        """In these rows this member's gradient is the whole batch's. The other members take over the rest."""

    def updating(self, name: str, rows: int) -> AbstractContextManager[native.Updates | None]:
        """After `take_over`: lets a kernel update those rows itself, for a batch of so many rows; or None."""


@dataclass
class Step:
    """A gradient's place in the run, and its randomness."""

    number: int = 0
    total: int = 1
    seed: int = 0
    first_example: int = 0  # This worker's place in the global batch.
    # Call it with a dense parameter's name once its gradient is final and its weights are no longer needed,
    # and that gradient travels while the others are computed.
    ready: Callable[[str], None] = field(default=lambda name: None)
    team: Teammates | None = None  # For the built-in layers; every member must make the same calls.
    skipped: set[str] = field(default_factory=set)

    def skip(self, name: str) -> None:
        """Says, in place of `ready`, that this batch gives an optional parameter no gradient.

        If no worker has one, the parameter stays as it is: no decay, no momentum, and no step in Adam's count.
        """
        self.skipped.add(name)

    def uniform(self, purpose: str, shape: tuple[int, ...]) -> Array:
        """U[0, 1) values with a row for each example: the same for any number of ranks, and after a resume."""
        out = np.empty((shape[0], math.prod(shape[1:])), np.float32)
        rows = range(self.first_example, self.first_example + shape[0])
        rng.fill_uniform(out, rng.key(self.seed, purpose, self.number), rows, 0, 1)
        return out.reshape(shape)


class Model:
    """Subclass it, and name it as `model.kind = "module:Class"`. It is built as `Class(DataInfo, **model.options)`."""

    params: dict[str, Param]
    directions: Mapping[str, Literal["min", "max"]] = {}  # By score, whether it should fall or rise.
    uses_weights = False  # Whether it heeds `Batch.weight`.
    works_on_bags = False  # Whether its gradient is compiled, and comes from bags of rows.
    takes_micro_batches = False  # Whether it heeds `Batch.parts`.

    def lookups(self, batch: Batch) -> Mapping[str, Array]:
        """The rows that a batch needs of each sparse parameter. `weights` and `grads` then hold `table[rows]`."""
        return {}

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        """Overwrites every array in `grads` with the gradient of the batch's summed loss, and returns that sum."""
        raise NotImplementedError

    def evaluate(self, weights: Weights, batch: Batch) -> Mapping[str, float | Score]:
        """Sums over the batch, with at least "loss", which are reported as means; and any `Score`s."""
        raise NotImplementedError

    def predict(self, weights: Weights, batch: Batch) -> Array:
        """A row for each example: class probabilities, or values."""
        raise NotImplementedError

    def exported(self, weights: Weights) -> Weights:
        """The arrays that `mpi-ps export` writes."""
        return weights

    def write_pretrained(self, weights: Weights, folder: Path) -> None:
        """Fills an empty folder with what Hugging Face's `from_pretrained` loads."""
        raise ConfigError("--format pretrained is for a Hugging Face or PEFT model; export to a .safetensors file")

    def hold(self, local_weights: Weights) -> None:
        """Before training: the local parameters are now in these arrays. `weights` will not have them."""


class BuiltInModel(Model):
    """A model of table data that comes with the package, and so may have a kernel of its own."""

    uses_weights = True
    reads_bare_rows = False  # Whether it can do with a sparse batch's plain arrays, which spares importing SciPy.

    @property
    def feature_params(self) -> list[str]:
        """Those that have a row for each feature."""
        return [name for name, param in self.params.items() if param.sparse]

    def kernel_form(self) -> KernelForm | None:
        """None if no kernel takes this model's whole steps."""
        return None
