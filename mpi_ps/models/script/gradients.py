"""Puts a rank's gradients into the exchange's buffer, and refuses what would make their sum wrong."""

from collections.abc import Collection, Mapping
from functools import partial

import torch

from mpi_ps.base.arrays import Array
from mpi_ps.errors import ConfigError
from mpi_ps.models.adapters.tensors import changes_to


class LocalGradients:
    """A parameter's `grad` is this rank's share of the gradient. Summing may overwrite parts of it."""

    def __init__(self, tensors: Mapping[str, torch.Tensor], arrays: Mapping[str, Array]) -> None:
        self.tensors = tensors
        self.buffers = {name: torch.from_numpy(arrays[name]).view(tensor.shape) for name, tensor in tensors.items()}
        self.in_backward = False
        self.as_computed: dict[str, tuple[int, int]] = {}  # What tells whether the script has changed a gradient since.
        self.summed: set[str] = set()
        self.spoilt: set[str] = set()  # Added to after they were summed.
        for name, tensor in tensors.items():
            tensor.grad = None
            tensor.register_post_accumulate_grad_hook(partial(self._arrived, name))

    def _arrived(self, name: str, tensor: torch.Tensor) -> None:
        if not self.in_backward:
            raise ConfigError("loss.backward() would leave out the rank's share of the batch; call job.backward(loss)")
        buffer = self.buffers[name]
        if tensor.is_cpu and tensor.grad is not buffer:  # Autograd adds later gradients to the buffer, in place.
            buffer.copy_(tensor.grad)
            tensor.grad = buffer
            self.spoilt.discard(name)

    def _present(self) -> dict[str, torch.Tensor]:
        return {name: tensor.grad for name, tensor in self.tensors.items() if tensor.grad is not None}

    def start_again(self) -> None:
        """After a sum, and before the next. What was summed should have been zeroed by now."""
        doubtful = self.summed | self.spoilt
        present = self._present()
        self.spoilt = {name for name, grad in present.items() if name in doubtful and grad.is_cpu and grad.any()}
        self.summed = set()
        self._note_as_computed()

    def _note_as_computed(self) -> None:
        self.as_computed = {name: (id(grad), changes_to(grad)) for name, grad in self._present().items()}

    def backward(self, loss: torch.Tensor) -> None:
        self.start_again()
        self.in_backward = True
        try:
            loss.backward()
        finally:
            self.in_backward = False
        self._note_as_computed()

    def require_as_computed(self, names: Collection[str]) -> None:
        for name, grad in self._present().items():
            if name in names and self.as_computed.get(name) != (id(grad), changes_to(grad)):
                raise ConfigError(
                    f"the script changed the gradient of {name}, of which a rank has only its own share; "
                    "clip with job.clip_grad_norm_, and make other changes in a hook"
                )
            if name in names and name in self.spoilt:
                raise ConfigError(f"the gradient of {name} was not zeroed after a step; call zero_grad() after each")

    def fill_buffers(self) -> set[str]:
        """Returns the names of the parameters without a gradient."""
        present = self._present()
        for name, buffer in self.buffers.items():
            if name not in present:
                buffer.zero_()
            elif present[name] is not buffer:
                buffer.copy_(present[name])
        self.summed = set(present)
        return self.buffers.keys() - present.keys()
