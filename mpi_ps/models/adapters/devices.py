"""How a module's tensors meet the exchange's arrays: as the same memory on the CPU, by overlapped copies on a GPU."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.mpi.launcher import local_rank
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Weights

Ready = Callable[[str], None]


class Host:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.ready: Ready = lambda name: None

    def tensors(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.tensors(inner) for key, inner in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self.tensors, value))
        if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":  # Texts have no tensor.
            return value.tolist()
        return None if value is None else self._tensor(value.toarray() if hasattr(value, "toarray") else value)

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array))

    def bind(self, tensor: torch.Tensor, weights: Array, lasting: bool) -> None:
        """`lasting` says that the array is the same at every step."""
        if not lasting or tensor.data_ptr() != weights.ctypes.data:
            tensor.grad = None
            tensor.data = torch.from_numpy(weights if tensor.ndim else weights.reshape(()))

    def computed(self, name: str, tensor: torch.Tensor) -> None:
        self.ready(name)

    def clear_gradients(self, tensors: Mapping[str, torch.Tensor], grads: Weights) -> None:
        for name, tensor in tensors.items():
            grads[name].fill(0)  # Autograd adds to a gradient that exists, in place.
            if tensor.requires_grad and (tensor.grad is None or tensor.grad.data_ptr() != grads[name].ctypes.data):
                tensor.grad = torch.from_numpy(grads[name]).view(tensor.shape)

    def backward(self, loss: torch.Tensor, tensors: Mapping[str, torch.Tensor], grads: Weights, ready: Ready) -> None:
        self.ready = ready
        loss.backward()


class Gpu(Host):
    """Each gradient starts for pinned memory on a stream of its own as soon as it is computed."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        torch.cuda.set_device(device)
        self.copies = torch.cuda.Stream(device)
        self.pinned: dict[object, torch.Tensor] = {}
        self.travelling: deque[tuple[str, Any]] = deque()
        self.grads: Weights = {}
        self.unsent: set[str] = set()

    def _staging(self, key: object, shape: tuple[int, ...]) -> torch.Tensor:
        if key not in self.pinned or self.pinned[key].shape != shape:
            self.pinned[key] = torch.empty(shape, pin_memory=True)
        return self.pinned[key]

    def _tensor(self, array: Array) -> torch.Tensor:
        return super()._tensor(array).pin_memory().to(self.device, non_blocking=True)

    def bind(self, tensor: torch.Tensor, weights: Array, lasting: bool) -> None:
        tensor.grad = None
        if lasting:
            staged = self._staging(id(tensor), weights.shape).copy_(torch.from_numpy(weights))
            tensor.data.copy_(staged.view(tensor.shape), non_blocking=True)
        else:
            tensor.data = self._tensor(weights)

    def computed(self, name: str, tensor: torch.Tensor) -> None:
        assert tensor.grad is not None
        self.unsent.discard(name)
        self.copies.wait_stream(torch.cuda.current_stream(self.device))
        with torch.cuda.stream(self.copies):
            self._staging(name, tuple(tensor.shape)).copy_(tensor.grad, non_blocking=True)
            self.travelling.append((name, self.copies.record_event()))
        self._deliver()

    def clear_gradients(self, tensors: Mapping[str, torch.Tensor], grads: Weights) -> None:
        """`bind` has dropped them."""

    def _deliver(self) -> None:
        while self.travelling and self.travelling[0][1].query():
            name = self.travelling.popleft()[0]
            self.grads[name][...] = self.pinned[name].numpy()
            self.ready(name)

    def backward(self, loss: torch.Tensor, tensors: Mapping[str, torch.Tensor], grads: Weights, ready: Ready) -> None:
        self.grads, self.ready, self.unsent = grads, ready, set(tensors)
        # Autograd would run the hooks on a thread of its own. They call MPI, which may allow only this thread.
        with torch.autograd.set_multithreading_enabled(False):
            loss.backward()
        # The GPU is often far behind by now. Early gradients leave while it computes the later ones.
        while self.travelling:
            _, arrival = self.travelling[0]
            arrival.synchronize()
            self._deliver()
        for name in self.unsent:  # Sparse tables, and parameters that this batch did not use.
            grad = tensors[name].grad
            grads[name][...] = 0 if grad is None else grad.cpu().numpy()


def choose_device(name: str) -> Host:
    device = torch.device(name)
    if device.type == "cpu":
        return Host(device)
    if device.type != "cuda" or not torch.cuda.is_available():
        raise ConfigError(f'device {name!r} is not available here; use "cpu", or "cuda" on a node with a GPU')
    return Gpu(torch.device("cuda", local_rank() % torch.cuda.device_count()) if device.index is None else device)
