"""Any `torch.nn.Module` as a `Model`. On the CPU its parameters and gradients are the exchange's own buffers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch
from mpi_ps.errors import ConfigError, TrainingError
from mpi_ps.models.adapters.devices import Host, choose_device
from mpi_ps.models.contract import Model, Param, Step, Weights


def _param(tensor: torch.Tensor, **settings: Any) -> Param:
    return Param(tuple(tensor.shape) or (1,), tensor.detach().float().cpu().numpy(), **settings)


class TorchModel(Model):
    """Subclass it, and call `super().__init__(module, loss)`. `loss(outputs, targets)` returns the batch's mean.

    `device="cuda"` gives each rank on a node a GPU in turn.
    """

    def __init__(self, module: nn.Module, loss: Callable[[Any, Any], torch.Tensor], device: str = "cpu") -> None:
        if any(tensor.dtype != torch.float32 for tensor in module.parameters()):
            raise ConfigError("the module's parameters must be float32; call module.float()")
        tables = {
            id(m.weight): m for m in module.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag) and m.sparse
        }
        self.params = {
            name: _param(tensor, sparse=id(tensor) in tables, frozen=not tensor.requires_grad)
            for name, tensor in module.named_parameters()
        }
        self._tables = {name: tables[id(tensor)] for name, tensor in module.named_parameters() if id(tensor) in tables}
        self._padding = {name: table.padding_idx for name, table in self._tables.items()}
        self._rows: dict[str, torch.Tensor] = {}
        for name, table in self._tables.items():  # It will hold just the rows that a batch needs.
            table.sparse, table.weight.data = False, table.weight.data[:1]
            table.register_forward_pre_hook(partial(self._renumber, name))
        self._host: Host = choose_device(device)
        self.module, self.loss = module.to(self._host.device), loss
        self._tensors = dict(module.named_parameters())
        saved = module.state_dict()
        # Buffers that are not finite, such as masks, are constants.
        self._buffers = [n for n, b in module.named_buffers() if n in saved and b.numel() and b.isfinite().all()]
        self.params |= {name: _param(module.get_buffer(name), statistic=True) for name in self._buffers}
        for name, tensor in self._tensors.items():
            if tensor.requires_grad and name not in self._tables:
                tensor.register_post_accumulate_grad_hook(partial(self._host.computed, name))

    def rows(self, name: str, batch: Batch) -> Array:
        """The ids that a batch looks up in the sparse embedding `name`. Override it unless the input is just those."""
        if not isinstance(batch.x, np.ndarray):
            raise ConfigError(f"override {type(self).__name__}.rows to say which ids a batch looks up in {name}")
        return batch.x

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {name: np.unique(np.asarray(self.rows(name, batch), np.int64)) for name in self._tables}

    def _renumber(self, name: str, table: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        rows, ids = self._rows[name], inputs[0].long().contiguous()
        places = torch.searchsorted(rows, ids).clamp(max=len(rows) - 1)
        if not torch.equal(rows[places], ids):
            raise TrainingError(f"the module looked up an id in {name} that {type(self).__name__}.rows did not name")
        return (places, *inputs[1:])

    def _forward(self, weights: Weights, batch: Batch, training: bool) -> Any:
        for name, tensor in self._tensors.items():
            self._host.bind(tensor, weights[name], lasting=name not in self._tables)
        for name, rows in self.lookups(batch).items():
            self._rows[name] = self._host.tensors(rows)
            self._tables[name].padding_idx = next(iter(np.flatnonzero(rows == self._padding[name]).tolist()), None)
        for name in self._buffers:
            buffer, values = self.module.get_buffer(name), torch.from_numpy(weights[name])
            buffer.copy_((values if buffer.is_floating_point() else values.round()).view(buffer.shape))
        if self.module.training != training:
            self.module.train(training)
        x = self._host.tensors(batch.x)
        return self.module(**x) if isinstance(x, dict) else self.module(*x) if isinstance(x, tuple) else self.module(x)

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        rng.seed_globals(step.seed, "torch", step.number, step.first_example)
        loss = self.loss(self._forward(weights, batch, True), self._host.tensors(batch.y)) * batch.size
        for name in self._buffers:  # The mean of the workers' changes is what the servers apply.
            changed = self.module.get_buffer(name).detach().float().cpu().numpy().reshape(grads[name].shape)
            np.multiply(weights[name] - changed, batch.size, out=grads[name])
            step.ready(name)
        self._host.backward(loss, self._tensors, grads, step.ready)
        return float(loss.detach())

    def metrics(self, outputs: Any, targets: Any) -> Mapping[str, float]:
        """Sums over a batch, besides the loss. As it stands: accuracy, where outputs are scores for class numbers."""
        if torch.is_tensor(outputs) and outputs.ndim == 2 and outputs.shape[1] > 1 and getattr(targets, "ndim", 0) == 1:
            return {"accuracy": float((outputs.argmax(1) == targets).sum())}
        return {}

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, float]:
        with torch.no_grad():
            outputs, targets = self._forward(weights, batch, False), self._host.tensors(batch.y)
            return {"loss": float(self.loss(outputs, targets)) * batch.size, **self.metrics(outputs, targets)}

    def predict(self, weights: Weights, batch: Batch) -> Array:
        with torch.no_grad():
            outputs = self._forward(weights, batch, False)
            logits = isinstance(self.loss, nn.CrossEntropyLoss) or self.loss is nn.functional.cross_entropy
            return np.asarray((outputs.softmax(1) if logits else outputs).cpu())

    def exported(self, weights: Weights) -> Weights:
        """The module's `state_dict`: every name, with its own shape and type."""
        names = {id(tensor): name for name, tensor in [*self._tensors.items(), *self.module.named_buffers()]}
        state = {}
        for key, tensor in self.module.state_dict(keep_vars=True).items():
            own, name = tensor.detach().cpu().numpy(), names.get(id(tensor), "")
            values = weights.get(name, own)
            values = values if tensor.is_floating_point() or name not in weights else values.round()
            state[key] = values if name in self._tables else values.astype(own.dtype).reshape(own.shape)
        return state
