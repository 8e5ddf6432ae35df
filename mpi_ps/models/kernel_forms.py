"""How a built-in model describes itself to a kernel that can take its whole steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import DataInfo


@dataclass(frozen=True)
class DenseForm:
    """A stack of fully connected layers: a perceptron without branches, or a linear model of dense data."""

    info: DataInfo
    names: list[str]  # Each layer's weights and bias.
    widths: list[int]  # The inputs, and each layer's outputs.
    activation: str = "relu"
    dropout: float = 0.0
    dropout_layers: tuple[str, ...] = ()  # Their names, which key their random numbers.


class DenseHead(Protocol):
    """Dense parameters that score the sum of an example's rows. Mappings go by the parameters' names."""

    def head_gradient(
        self, weights: Mapping[str, Array], sums: Array, labels: Any, grads: Mapping[str, Array], step: Any
    ) -> tuple[float, Array]:
        """Writes its parameters' gradients. Returns the loss, and its slopes by the sums."""

    def head_scores(self, weights: Mapping[str, Array], sums: Array, labels: Any) -> dict[str, Any]: ...


@dataclass(frozen=True)
class SparseForm:
    """A model that adds up the rows of an example: a linear one, a factorisation machine, or one with a head."""

    info: DataInfo
    names: list[str]  # The weights, any bias, and any factors.
    outputs: int
    factors: int = 0  # Of each feature.
    head: DenseHead | None = None  # Then there is no bias, and the outputs are its inputs.


KernelForm = DenseForm | SparseForm
