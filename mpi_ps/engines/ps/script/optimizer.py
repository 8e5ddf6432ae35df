"""The user's optimiser, made to update only this rank's blocks. Its groups stay, so a scheduler goes on working."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mpi_ps.base.arrays import Array, as_slice
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.engines.ps.summing import OwnedBlock
from mpi_ps.errors import ConfigError

# These treat each value apart, so a parameter can be cut up. Any other optimiser gets whole parameters.
_ELEMENTWISE = ["SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop", "Rprop"]
_GROUP_MEMBERS = ("params", "param_names")
# Where a checkpoint has a state: one with axes, a tensor without, and a Python number.
_ARRAYS = "optimizer"
_SCALARS = "optimizer-scalars"
_NUMBERS = "optimizer-numbers"


class ShardedOptimizer:
    def __init__(self, optimizer: torch.optim.Optimizer, names: Mapping[int, str]) -> None:
        """`names` has each parameter's name by its id."""
        if isinstance(optimizer, torch.optim.LBFGS):
            raise ConfigError("LBFGS needs all the gradients in one place; use another optimiser")
        self.optimizer = optimizer
        self.is_elementwise = any(type(optimizer) is getattr(torch.optim, name) for name in _ELEMENTWISE)
        self.grouped_names = [[names[id(tensor)] for tensor in group["params"]] for group in optimizer.param_groups]
        self.names = {name for group in self.grouped_names for name in group}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.blocks: list[tuple[OwnedBlock, torch.Tensor]] = []
        self.loaded_numbers: list[tuple[dict[str, Any], str, Array]] = []

    def take_blocks(self, blocks: Sequence[OwnedBlock]) -> None:
        """They take the place of the parameters, and get their parts of any state that the optimiser has begun with."""
        by_name = defaultdict(list)
        for block in blocks:
            by_name[block.name].append(block)
        state = self.optimizer.state
        for group, names in zip(self.optimizer.param_groups, self.grouped_names, strict=True):
            parameters = group["params"]
            group["params"] = []
            group.pop("param_names", None)
            for name, parameter in zip(names, parameters, strict=True):
                self.shapes[name] = tuple(parameter.shape) or (1,)
                first_state = state.pop(parameter, {})
                for block in by_name[name]:
                    tensor = torch.from_numpy(block.weights if parameter.ndim else block.weights.reshape(()))
                    tensor.requires_grad_()
                    group["params"].append(tensor)
                    self.blocks.append((block, tensor))
                    if first_state:
                        state[tensor] = {key: self._part_of(value, block) for key, value in first_state.items()}

    def _part_of(self, value: Any, block: OwnedBlock) -> Any:
        if not torch.is_tensor(value):
            return value
        part = value[as_slice(block.rows)] if self.is_elementwise and value.ndim else value
        return part.to("cpu", copy=True, memory_format=torch.contiguous_format)

    def attach_gradients(self, reached: set[str]) -> None:
        for block, tensor in self.blocks:
            tensor.grad = torch.from_numpy(block.gradient).view(tensor.shape) if block.name in reached else None

    # The groups' settings, such as the learning rate.

    def settings(self) -> list[dict[str, Any]]:
        groups = self.optimizer.param_groups
        if len(groups) != len(self.grouped_names):
            raise ConfigError("the optimiser got a group after distribute; add it before")
        return [{key: value for key, value in group.items() if key not in _GROUP_MEMBERS} for group in groups]

    def use_settings(self, settings: list[dict[str, Any]]) -> None:
        for group, own in zip(self.optimizer.param_groups, settings, strict=True):
            group.update(own)

    # Checkpoints.

    def _piece(self, block: OwnedBlock, state: dict[str, Any], key: str) -> Piece:
        value = state[key]
        name = f"{block.name}/{key}"
        is_copy = block.rows.start > 0  # A parameter's blocks all have the same counts.
        if isinstance(value, int | float):
            held = np.array([value])
            self.loaded_numbers.append((state, key, held))
            return Piece(f"{_NUMBERS}/{name}", (1,), range(1), held, copy=is_copy)
        if not torch.is_tensor(value) or value.dtype == torch.bfloat16 or value.is_sparse:
            raise ConfigError(
                f"the state {key} of {type(self.optimizer).__name__} cannot be saved; "
                "use an optimiser whose state is numbers, and tensors of NumPy's types"
            )
        values = value.detach().numpy()
        if not value.ndim:
            return Piece(f"{_SCALARS}/{name}", (1,), range(1), values.reshape(1), copy=is_copy)
        if self.is_elementwise:
            return Piece(f"{_ARRAYS}/{name}", self.shapes[block.name], block.rows, values)
        return Piece(f"{_ARRAYS}/{name}", values.shape, range(len(values)), values)

    def pieces(self) -> Iterator[Piece]:
        self.loaded_numbers = []
        for block, tensor in self.blocks:
            state = self.optimizer.state.get(tensor, {})
            yield from (self._piece(block, state, key) for key, value in state.items() if value is not None)

    def make_room(self, checkpoint: Checkpoint) -> None:
        """Gives each block the states that the checkpoint has, for `pieces` to be loaded into."""
        stored = defaultdict(list)
        for array in checkpoint.arrays:
            place, _, rest = array.partition("/")
            name, _, key = rest.rpartition("/")
            if place in (_ARRAYS, _SCALARS, _NUMBERS):
                stored[name].append((place, key, array))
        for block, tensor in self.blocks:
            for place, key, array in stored[block.name]:
                shape = block.weights.shape if self.is_elementwise else checkpoint.shape(array)
                empty = np.zeros(shape if place == _ARRAYS else (), checkpoint.dtype(array))
                self.optimizer.state[tensor][key] = empty.item() if place == _NUMBERS else torch.from_numpy(empty)

    def restored(self) -> None:
        for state, key, held in self.loaded_numbers:
            state[key] = held.item()
