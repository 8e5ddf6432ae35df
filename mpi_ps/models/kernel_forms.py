"""How a built-in model describes itself to a kernel that can take its whole steps."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class SparseForm:
    """A linear model or a factorisation machine of sparse rows."""

    info: DataInfo
    names: list[str]  # The weights, the bias, and any factors.
    outputs: int
    factors: int = 0  # Of each feature.


KernelForm = DenseForm | SparseForm
