"""What a job on the parameter server asks for, whatever ranks it gets."""

from collections.abc import Sequence
from dataclasses import dataclass

from mpi_ps.data.batches import Batches, Dataset
from mpi_ps.models.contract import Model
from mpi_ps.models.kernel_forms import KernelForm


@dataclass(frozen=True)
class ServedWorkload:
    model: Model
    form: KernelForm | None  # If a kernel can take the model's whole steps.
    batches: Batches
    scored_data: Sequence[Dataset]  # The splits besides the one that is trained on.
    suits_local_steps: bool  # Whether those are its default between nodes.

    @property
    def mapped_bytes(self) -> int:
        return sum(data.mapped_bytes for data in [self.batches.data, *self.scored_data])
