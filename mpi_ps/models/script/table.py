"""A sparse embedding whose rows are on the servers. Each call of the layer fetches those that it looks up."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from mpi_ps.base.arrays import Array
from mpi_ps.errors import ConfigError, TrainingError
from mpi_ps.models.adapters.tensors import move_to_servers, padding_place
from mpi_ps.models.contract import OptimizerName

# PyTorch's optimisers for sparse gradients, and ours that have the same formulas.
_RULES: dict[type, OptimizerName] = {
    torch.optim.SGD: "sgd",
    torch.optim.Adagrad: "adagrad",
    torch.optim.SparseAdam: "adam",
}
_UNSUPPORTED_OPTIONS = ("momentum", "weight_decay", "lr_decay", "initial_accumulator_value", "maximize")


class ServedTable:
    def __init__(self, name: str, layer: nn.Module, optimizer: Any, group: dict[str, Any], first_spread: float) -> None:
        """`first_spread` is the standard deviation of a table on the meta device."""
        rule = _RULES.get(type(optimizer))
        if not rule or any(group.get(option) for option in _UNSUPPORTED_OPTIONS):
            raise ConfigError(
                f"the sparse table {name} needs SGD, Adagrad or SparseAdam, without {', '.join(_UNSUPPORTED_OPTIONS)}; "
                "give it an optimiser or a group of its own"
            )
        self.name = name
        self.layer = layer
        self.group = group
        self.padding_row = layer.padding_idx
        self.param = move_to_servers(layer, scale=first_spread, optimizer=rule, epsilon=group.get("eps"))
        self.stand_in = layer.weight  # Its `grad` only tells whether the script has zeroed the gradients.
        self.gradients: list[tuple[Array, Array]] = []

    def connect(self, pull: Callable[[str, Array], Array], read_whole: Callable[[str], Array]) -> None:
        self.layer.register_forward_pre_hook(partial(self._fetch, pull))
        self.layer.register_forward_hook(self._let_go, always_call=True)

        def put_into_state(layer: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
            state[f"{prefix}weight"] = torch.from_numpy(read_whole(self.name))

        self.layer._register_state_dict_hook(put_into_state)  # noqa: SLF001  It has a public name from PyTorch 2.5 on.

    def _fetch(self, pull: Callable[[str, Array], Array], layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        ids, *others = inputs
        distinct, places = torch.unique(ids, return_inverse=True)
        rows = distinct.long().cpu().numpy()
        length = self.param.shape[0]
        if len(rows) and not 0 <= rows[0] <= rows[-1] < length:
            raise TrainingError(f"the module looked up an id in {self.name} outside 0 to {length - 1}")
        layer.weight = nn.Parameter(torch.from_numpy(pull(self.name, rows)).to(ids.device))
        layer.weight.register_hook(partial(self._note_gradient, rows))
        layer.padding_idx = padding_place(rows, self.padding_row)
        return places.to(ids.dtype), *others

    def _let_go(self, layer: nn.Module, inputs: Any, outputs: Any) -> None:
        layer.weight = self.stand_in
        layer.padding_idx = self.padding_row

    def _note_gradient(self, rows: Array, gradient: torch.Tensor) -> None:
        if self.stand_in.grad is None:
            self.gradients = []
            self.stand_in.grad = torch.zeros_like(self.stand_in)
        self.gradients.append((rows, gradient.detach().cpu().numpy()))

    def take_gradient(self) -> tuple[Array, Array]:
        """The rows, which may repeat, and their gradients since the last call."""
        parts = self.gradients if self.stand_in.grad is not None else []
        self.stand_in.grad = None
        self.gradients = []
        rows = np.concatenate([np.empty(0, np.int64), *(rows for rows, _ in parts)])
        values = np.concatenate([np.empty((0, self.param.width), np.float32), *(values for _, values in parts)])
        return rows, values
