"""Sorts the tensors of a script's modules by what a job must do with them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from mpi_ps.base.arrays import Array
from mpi_ps.errors import ConfigError
from mpi_ps.models.adapters.tensors import changes_to, like, require_usable, sparse_tables, stored_array
from mpi_ps.models.contract import Param
from mpi_ps.models.script.table import ServedTable

SAMPLED_VALUES = 16  # Of each weight. They show most changes that PyTorch does not count, such as those to `data`.


class ScriptModules:
    def __init__(self, modules: Sequence[nn.Module], optimizers: Sequence[Any], first_spread: float) -> None:
        self.root = modules[0] if len(modules) == 1 else nn.ModuleList(modules)
        # By the id of a parameter.
        self.names = {id(tensor): name for name, tensor in self.root.named_parameters()}
        groups = self._groups_of(optimizers)

        self.tables: dict[str, ServedTable] = {}
        for name, layer in sparse_tables(self.root).items():
            if name in groups and layer.weight.requires_grad:
                self.tables[name] = ServedTable(name, layer, *groups[name], first_spread)
        dense = {name: tensor for name, tensor in self.root.named_parameters() if name not in self.tables}
        self.trained = {name: tensor for name, tensor in dense.items() if name in groups and tensor.requires_grad}
        for name, tensor in dense.items():
            require_usable(name, tensor, is_trained=name in self.trained)

        # A module that no optimiser touches, such as a moving average, is the script's to change.
        optimised = {id(tensor) for name, tensor in self.root.named_parameters() if name in groups}
        models = [module for module in modules if not optimised.isdisjoint(map(id, module.parameters()))]
        of_models = {id(tensor) for module in models for tensor in module.parameters()}
        untrained = {name: tensor for name, tensor in dense.items() if name not in self.trained and tensor.numel()}
        self.frozen = {name: tensor for name, tensor in untrained.items() if id(tensor) in of_models}
        self.kept_by_script = {name: tensor for name, tensor in untrained.items() if name not in self.frozen}
        self.frozen_in_optimizer = [name for name in self.frozen if name in groups]

        stored = self.root.state_dict()
        self.buffer_names = [name for name, tensor in self.root.named_buffers() if name in stored and tensor.numel()]
        self.host_weights: dict[str, Array] = {}
        self.marks: dict[str, tuple[int, bytes]] = {}
        if not (self.trained or self.tables):
            raise ConfigError("the run would train nothing, as every parameter of the optimiser is frozen")

    def _groups_of(self, optimizers: Sequence[Any]) -> dict[str, tuple[Any, dict[str, Any]]]:
        """By a parameter's name, its optimiser and its group there."""
        groups = {}
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                for tensor in group["params"]:
                    name = self.names.get(id(tensor))
                    if name is None or name in groups:
                        raise ConfigError(
                            f"{type(optimizer).__name__} has a parameter of shape {list(tensor.shape)} that is in no "
                            "module, or in another group too; give distribute all the modules"
                        )
                    groups[name] = optimizer, group
        return groups

    def params(self, whole: set[str]) -> dict[str, Param]:
        """Those that servers hold. `whole` names the ones that cannot be updated in slices."""
        params = {name: table.param for name, table in self.tables.items()}
        for name, tensor in self.trained.items():
            values = stored_array(tensor)
            params[name] = Param(values.shape, values, optional=True, whole=name in whole)
        return params

    def buffers(self) -> dict[str, torch.Tensor]:
        return {name: self.root.get_buffer(name) for name in self.buffer_names}

    def changing(self) -> dict[str, torch.Tensor]:
        """What changes without an optimiser."""
        return self.buffers() | self.kept_by_script

    def bind(self, weights: Mapping[str, Array]) -> None:
        """On the CPU, these arrays become the memory of the parameters of their names."""
        self.host_weights |= weights
        tensors = self.trained | self.frozen
        for name, array in weights.items():
            if tensors[name].is_cpu:
                tensors[name].data = like(tensors[name], array)

    def take_weights(self, frozen_too: bool = False) -> None:
        """Call it when the arrays have new values."""
        for name, tensor in (self.trained | self.frozen if frozen_too else self.trained).items():
            if not tensor.is_cpu:
                tensor.data.copy_(like(tensor, self.host_weights[name]))
        self.marks = self._marks()

    def _marks(self) -> dict[str, tuple[int, bytes]]:
        return {
            name: (changes_to(tensor), np.asarray(self.host_weights[name].flat[:SAMPLED_VALUES]).tobytes())
            for name, tensor in (self.trained | self.frozen).items()
        }

    def require_untouched(self) -> None:
        for name, mark in self._marks().items():
            if mark != self.marks[name]:
                raise ConfigError(
                    f"the script changed {name}, which the ranks share; load weights before distribute, and keep what "
                    "the script itself changes in a buffer, or in a module that has no optimiser"
                )
        for name in self.frozen_in_optimizer:
            if self.frozen[name].requires_grad:
                raise ConfigError(
                    f"{name} was frozen at distribute; to train it later, freeze it only after distribute"
                )
