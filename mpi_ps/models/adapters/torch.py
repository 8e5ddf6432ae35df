"""Any `torch.nn.Module` as a `Model`. On the CPU its parameters and gradients are the exchange's own buffers."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import nn

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch
from mpi_ps.errors import ConfigError, TrainingError
from mpi_ps.models.adapters.buffers import Buffer
from mpi_ps.models.adapters.devices import Host, choose_device
from mpi_ps.models.contract import Model, Param, Step, Weights
from mpi_ps.models.scores import Auc


def _param(tensor: torch.Tensor, **settings: Any) -> Param:
    return Param(tuple(tensor.shape) or (1,), tensor.detach().float().cpu().numpy(), **settings)


def _array(tensor: torch.Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().resolve_conj().numpy()


def _graph(*outputs: Any) -> Iterator[Any]:
    """Autograd's nodes behind these tensors, which may lie in tuples, lists and dicts."""
    waiting, seen = list(outputs), set()
    while waiting:
        item = waiting.pop()
        if isinstance(item, tuple | list | Mapping):
            waiting += item.values() if isinstance(item, Mapping) else item
        elif torch.is_tensor(item):
            waiting.append(item.grad_fn)
        elif hasattr(item, "next_functions") and item not in seen:
            seen.add(item)
            waiting += [node for node, _ in item.next_functions]
            yield item


class TorchModel(Model):
    """Subclass it, and call `super().__init__(module, loss)`. `loss(outputs, targets)` returns the batch's mean.

    `device="cuda"` gives each rank on a node a GPU in turn.
    """

    def __init__(self, module: nn.Module, loss: Callable[[Any, Any], torch.Tensor], device: str = "cpu") -> None:
        if any(tensor.dtype != torch.float32 for tensor in module.parameters()):
            raise ConfigError("the module's parameters must be float32; call module.float()")
        # A table that another layer shares is needed whole, so it is trained as a dense parameter.
        users = Counter(id(tensor) for layer in module.modules() for tensor in layer.parameters(recurse=False))
        tables: dict[int, nn.Module] = {}
        for layer in module.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.sparse:
                layer.sparse = False
                tables |= {id(layer.weight): layer} if users[id(layer.weight)] == 1 else {}
        self.params = {
            name: _param(tensor, sparse=id(tensor) in tables, frozen=not tensor.requires_grad, optional=True)
            for name, tensor in module.named_parameters()
        }
        self._tables = {name: tables[id(tensor)] for name, tensor in module.named_parameters() if id(tensor) in tables}
        self._padding = {name: table.padding_idx for name, table in self._tables.items()}
        self._rows: dict[str, torch.Tensor] = {}
        for name, table in self._tables.items():  # It will hold just the rows that a batch needs.
            table.weight.data = table.weight.data[:1]
            table.register_forward_pre_hook(partial(self._renumber, name))
        self.module = module
        self.loss = loss
        self._device_name = device
        self._tensors = dict(module.named_parameters())
        saved = module.state_dict()
        # Buffers that are not finite, such as masks, are constants.
        self._buffers = {
            name: Buffer(name, _array(tensor))
            for name, tensor in module.named_buffers()
            if name in saved and tensor.numel() and tensor.isfinite().all()
        }
        self.params |= {name: param for buffer in self._buffers.values() for name, param in buffer.params.items()}
        self._reached: set[str] = set()  # The parameters that the last backward pass gave a gradient.
        for name, tensor in self._tensors.items():
            if tensor.requires_grad:
                tensor.register_post_accumulate_grad_hook(partial(self._note_gradient, name))

    @cached_property
    def _host(self) -> Host:
        """The module goes to its device when it first computes, so a dedicated server or an export needs no GPU."""
        host = choose_device(self._device_name)
        self.module.to(host.device)
        if isinstance(self.loss, nn.Module):  # It may hold tensors, such as the weights of the classes.
            self.loss.to(host.device)
        return host

    def _note_gradient(self, name: str, tensor: torch.Tensor) -> None:
        self._reached.add(name)
        if name not in self._tables:
            self._host.computed(name, tensor)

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
        host = self._host
        for name, tensor in self._tensors.items():
            host.bind(tensor, weights[name], lasting=name not in self._tables)
        for name, rows in self.lookups(batch).items():
            self._rows[name] = host.tensors(rows)
            self._tables[name].padding_idx = next(iter(np.flatnonzero(rows == self._padding[name]).tolist()), None)
        for name, buffer in self._buffers.items():
            tensor = self.module.get_buffer(name)
            tensor.copy_(torch.from_numpy(buffer.value(weights)).view(tensor.shape))
        if self.module.training != training:
            self.module.train(training)
        x = host.tensors(batch.x)
        return self.module(**x) if isinstance(x, dict) else self.module(*x) if isinstance(x, tuple) else self.module(x)

    def _refuse_other_uses_of_tables(self, outputs: Any) -> None:
        names = {id(table.weight): name for name, table in self._tables.items()}
        for node in _graph(outputs) if names else ():
            for source, _ in () if node.name().startswith("Embedding") else node.next_functions:
                if name := names.get(id(getattr(source, "variable", None))):
                    raise ConfigError(
                        f"{name} is a sparse embedding, of which a worker holds only some rows, but the module also "
                        "uses its weight directly; build it with sparse=False"
                    )

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        host = self._host  # It comes first, since a GPU is only seeded once it is in use.
        rng.seed_globals(step.seed, "torch", step.number, step.first_example)
        outputs = self._forward(weights, batch, True)
        self._refuse_other_uses_of_tables(outputs)
        loss = self.loss(outputs, host.tensors(batch.y)) * batch.size
        for name, buffer in self._buffers.items():
            buffer.write_gradient(weights, _array(self.module.get_buffer(name)), grads, batch.size)
            for own in buffer.params:
                step.ready(own)
        # A function written in Python may run a backward pass of its own, as reentrant checkpointing does. A hook
        # then fires for each use of a parameter, and cannot tell which is the last.
        nested = any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in _graph(loss))
        self._reached.clear()
        host.backward(loss, self._tensors, grads, (lambda name: None) if nested else step.ready)
        for name in self._tensors.keys() - self._reached:  # PyTorch's optimisers pass over a `grad` of None.
            step.skip(name)
        return float(loss.detach())

    def metrics(self, outputs: Any, targets: Any) -> Mapping[str, Any]:
        """Sums over a batch, and `Score`s. As it stands, for class scores: accuracy and, of two classes, AUC."""
        if not (
            torch.is_tensor(outputs) and outputs.ndim == 2 and outputs.shape[1] > 1 and getattr(targets, "ndim", 0) == 1
        ):
            return {}
        auc = {"auc": Auc(_array(outputs[:, 1] - outputs[:, 0]), _array(targets))} if outputs.shape[1] == 2 else {}
        return {"accuracy": float((outputs.argmax(1) == targets).sum()), **auc}

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, Any]:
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
            name = names.get(id(tensor), "")
            values = self._buffers[name].value(weights) if name in self._buffers else weights.get(name, _array(tensor))
            state[key] = values if name in self._tables else values.reshape(tensor.shape)
        return state
