"""Any `torch.nn.Module` as a `Model`. On the CPU its parameters and gradients are the exchange's own buffers."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, sorted_distinct
from mpi_ps.data.batches import Batch
from mpi_ps.errors import ConfigError, TrainingError
from mpi_ps.models.adapters.buffers import Buffer
from mpi_ps.models.adapters.devices import Host, choose_device
from mpi_ps.models.adapters.tensors import (
    like,
    move_to_servers,
    padding_place,
    require_usable,
    sparse_tables,
    stored_array,
)
from mpi_ps.models.contract import Model, Param, Step, Weights
from mpi_ps.models.scores import Auc


def _dense_param(name: str, tensor: torch.Tensor) -> Param:
    is_frozen = not tensor.requires_grad
    require_usable(name, tensor, is_trained=not is_frozen)
    values = stored_array(tensor)
    return Param(values.shape, values, frozen=is_frozen, local=is_frozen, optional=True)


def _table_param(table: nn.Module) -> Param:
    if table.weight.requires_grad:
        return move_to_servers(table)
    return move_to_servers(table, frozen=True, optimizer="sgd")  # Which has no state.


def _logits(outputs: Any) -> Any:
    """A Hugging Face model wraps them."""
    return getattr(outputs, "logits", outputs)


def _is_pytorchs(loss: Any) -> bool:
    return getattr(loss, "__module__", "").startswith("torch.")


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

    Without a loss, the module gets the targets as `labels` and returns its own, as Hugging Face's do.
    `device="cuda"` gives each rank on a node a GPU in turn.
    """

    takes_micro_batches = True
    tokenizer: Any = None  # It is exported with a Hugging Face model.

    def __init__(
        self, module: nn.Module, loss: Callable[[Any, Any], torch.Tensor] | None = None, device: str = "cpu"
    ) -> None:
        self._tables = sparse_tables(module)
        self.params = {
            name: _table_param(self._tables[name]) if name in self._tables else _dense_param(name, tensor)
            for name, tensor in list(module.named_parameters())
        }
        self._padding = {name: table.padding_idx for name, table in self._tables.items()}
        self._rows: dict[str, torch.Tensor] = {}
        for name, table in self._tables.items():  # It will hold just the rows that a batch needs.
            table.register_forward_pre_hook(partial(self._renumber, name))
        self.module = module
        self.loss = loss
        self._device_name = device
        tensors = dict(module.named_parameters())
        self._frozen = {name: tensor for name, tensor in tensors.items() if self.params[name].local}
        self._tensors = {name: tensor for name, tensor in tensors.items() if name not in self._frozen}
        self._held: dict[str, Array] = {}  # The array whose values each frozen tensor has.
        saved = module.state_dict()
        # Buffers that are not finite, such as masks, are constants.
        self._buffers = {
            name: Buffer(name, _array(tensor))
            for name, tensor in module.named_buffers()
            if name in saved and tensor.numel() and tensor.isfinite().all()
        }
        self.params |= {name: param for buffer in self._buffers.values() for name, param in buffer.params.items()}
        self._reached: set[str] = set()  # The parameters that the last backward pass gave a gradient.
        self._is_last_part = True  # Of the micro-batches. Gradients may leave only then.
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

    def hold(self, local_weights: Weights) -> None:
        for name, tensor in self._frozen.items():
            array = local_weights.get(name)
            if array is not None and array is not self._held.get(name):
                self._held[name] = array
                tensor.data = like(tensor, array).to(tensor.device)

    def _note_gradient(self, name: str, tensor: torch.Tensor) -> None:
        self._reached.add(name)
        if self._is_last_part and name not in self._tables:
            self._host.computed(name, tensor)

    def rows(self, name: str, batch: Batch) -> Array:
        """The ids that a batch looks up in the sparse embedding `name`. Override it unless the input is just those."""
        if not isinstance(batch.x, np.ndarray):
            raise ConfigError(f"override {type(self).__name__}.rows to say which ids a batch looks up in {name}")
        return batch.x

    def lookups(self, batch: Batch) -> dict[str, Array]:
        lookups = {}
        for name in self._tables:
            ids = [np.asarray(self.rows(name, part), np.int64).ravel() for part in batch.parts or [batch]]
            lookups[name] = sorted_distinct(np.concatenate(ids))
        return lookups

    def _renumber(self, name: str, table: nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        rows, ids = self._rows[name], inputs[0].long().contiguous()
        places = torch.searchsorted(rows, ids).clamp(max=len(rows) - 1)
        if not torch.equal(rows[places], ids):
            raise TrainingError(f"the module looked up an id in {name} that {type(self).__name__}.rows did not name")
        return (places, *inputs[1:])

    def _load_buffers(self, weights: Weights) -> None:
        for name, buffer in self._buffers.items():
            tensor = self.module.get_buffer(name)
            tensor.copy_(torch.from_numpy(buffer.value(weights)).view(tensor.shape))

    def _bind(self, weights: Weights, batch: Batch, training: bool) -> None:
        host = self._host
        self.hold(weights)
        for name, tensor in self._tensors.items():
            host.bind(tensor, weights[name], lasting=name not in self._tables)
        for name, rows in self.lookups(batch).items():
            self._rows[name] = host.tensors(rows)
            self._tables[name].padding_idx = padding_place(rows, self._padding[name])
        self._load_buffers(weights)
        if self.module.training != training:
            self.module.train(training)

    def _forward(self, batch: Batch, **more: Any) -> Any:
        x = self._host.tensors(batch.x)
        if isinstance(x, dict):
            return self.module(**x, **more)
        return self.module(*x, **more) if isinstance(x, tuple) else self.module(x, **more)

    def _outputs_and_loss(self, batch: Batch, targets: Any) -> tuple[Any, torch.Tensor]:
        if self.loss is not None:
            outputs = self._forward(batch)
            return outputs, self.loss(_logits(outputs) if _is_pytorchs(self.loss) else outputs, targets)
        outputs = self._forward(batch) if targets is None else self._forward(batch, labels=targets)
        if getattr(outputs, "loss", None) is None:
            raise ConfigError("the module returned no loss; give TorchModel one, or give the items labels")
        return outputs, outputs.loss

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
        self._bind(weights, batch, training=True)
        self._reached.clear()
        host.clear_gradients(self._tensors, grads)
        *earlier_parts, last_part = batch.parts or [batch]
        total = 0.0
        for part in earlier_parts:
            loss = self._summed_loss(part)
            self._is_last_part = False
            loss.backward()
            total += float(loss.detach())

        loss = self._summed_loss(last_part)
        for name, buffer in self._buffers.items():
            buffer.write_gradient(weights, _array(self.module.get_buffer(name)), grads, batch.size)
            for own in buffer.params:
                step.ready(own)
        # A function written in Python may run a backward pass of its own, as reentrant checkpointing does. A hook
        # then fires for each use of a parameter, and cannot tell which is the last.
        nested = any(isinstance(node, torch.autograd.function.BackwardCFunction) for node in _graph(loss))
        self._is_last_part = True
        host.backward(loss, self._tensors, grads, (lambda name: None) if nested else step.ready)
        for name in self._tensors.keys() - self._reached:  # PyTorch's optimisers pass over a `grad` of None.
            step.skip(name)
        return total + float(loss.detach())

    def _summed_loss(self, batch: Batch) -> torch.Tensor:
        outputs, loss = self._outputs_and_loss(batch, self._host.tensors(batch.y))
        self._refuse_other_uses_of_tables(outputs)
        return loss * batch.size

    def metrics(self, outputs: Any, targets: Any) -> Mapping[str, Any]:
        """Sums over a batch, and `Score`s. As it stands, for class scores: accuracy and, of two classes, AUC."""
        outputs = _logits(outputs)
        if not (
            torch.is_tensor(outputs) and outputs.ndim == 2 and outputs.shape[1] > 1 and getattr(targets, "ndim", 0) == 1
        ):
            return {}
        auc = {"auc": Auc(_array(outputs[:, 1] - outputs[:, 0]), _array(targets))} if outputs.shape[1] == 2 else {}
        return {"accuracy": float((outputs.argmax(1) == targets).sum()), **auc}

    def evaluate(self, weights: Weights, batch: Batch) -> dict[str, Any]:
        with torch.no_grad():
            self._bind(weights, batch, training=False)
            targets = self._host.tensors(batch.y)
            outputs, loss = self._outputs_and_loss(batch, targets)
            return {"loss": float(loss) * batch.size, **self.metrics(outputs, targets)}

    def predict(self, weights: Weights, batch: Batch) -> Array:
        with torch.no_grad():
            self._bind(weights, batch, training=False)
            outputs = _logits(self._forward(batch))
            if self.loss is None:
                problem = getattr(getattr(self.module, "config", None), "problem_type", None)
                picks_a_class = problem in (None, "single_label_classification") and outputs.shape[-1] > 1
                return _array(outputs.softmax(-1) if picks_a_class else outputs)
            picks_a_class = isinstance(self.loss, nn.CrossEntropyLoss) or self.loss is nn.functional.cross_entropy
            return _array(outputs.softmax(1) if picks_a_class else outputs)

    def exported(self, weights: Weights) -> Weights:
        """The module's `state_dict`: every name, with its own shape and type."""
        self.hold(weights)
        names = {id(tensor): name for name, tensor in [*self._tensors.items(), *self.module.named_buffers()]}
        state = {}
        for key, tensor in self.module.state_dict(keep_vars=True).items():
            name = names.get(id(tensor), "")
            values = self._buffers[name].value(weights) if name in self._buffers else weights.get(name, _array(tensor))
            state[key] = values if name in self._tables else values.reshape(tensor.shape)
        return state

    def write_pretrained(self, weights: Weights, folder: Path) -> None:
        """The module's own `save_pretrained` writes tied weights once, and of a PEFT model the adapter alone."""
        if not hasattr(self.module, "save_pretrained"):
            super().write_pretrained(weights, folder)
        self.hold(weights)
        for name, tensor in self._tensors.items():
            tensor.data = torch.from_numpy(weights[name]) if name in self._tables else like(tensor, weights[name])
        self._load_buffers(weights)
        self.module.save_pretrained(folder)
        if self.tokenizer:
            self.tokenizer.save_pretrained(folder)
