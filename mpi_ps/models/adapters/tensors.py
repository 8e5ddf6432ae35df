"""Tensors as NumPy arrays that share their memory, and a module's sparse tables."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import nn

from mpi_ps.base.arrays import Array
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Param

_BITS = {1: torch.uint8, 2: torch.int16}  # For the types that NumPy lacks, by their size.


def stored_array(tensor: torch.Tensor) -> Array:
    """With at least one axis. bfloat16 and the types of 8 bits come as integers with the same bits."""
    values = torch.atleast_1d(tensor.detach().cpu().contiguous())
    if values.is_floating_point() and values.dtype not in (torch.float16, torch.float32, torch.float64):
        values = values.view(_BITS[values.element_size()])
    return np.asarray(values.numpy())


def like(tensor: torch.Tensor, array: Array) -> torch.Tensor:
    """The reverse of `stored_array`, with this tensor's type and shape."""
    return torch.from_numpy(array).view(tensor.dtype).view(tensor.shape)


def changes_to(tensor: torch.Tensor) -> int:
    """PyTorch's count of the operations that have changed it in place."""
    return int(tensor._version)  # noqa: SLF001


def sparse_tables(module: nn.Module) -> dict[str, nn.Module]:
    """The embeddings with sparse=True, by the name of their weight. They get dense gradients from now on.

    A table that another layer shares is needed whole, so it is left out, and trained as a dense parameter.
    """
    users = Counter(id(tensor) for layer in module.modules() for tensor in layer.parameters(recurse=False))
    tables = {}
    for layer in module.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.sparse:
            layer.sparse = False
            if users[id(layer.weight)] == 1:
                tables[id(layer.weight)] = layer
    return {name: tables[id(tensor)] for name, tensor in module.named_parameters() if id(tensor) in tables}


def move_to_servers(table: nn.Module, **settings: Any) -> Param:
    """Leaves the layer a weight without rows. The servers draw the first values of a table on the meta device."""
    weight = table.weight
    if weight.dtype != torch.float32:
        raise ConfigError(f"a sparse table must be float32, and not {weight.dtype}; call float() on it")
    param = Param(tuple(weight.shape), "gaussian", sparse=True, optional=True, **settings)
    if weight.is_meta:
        param.zero_row = table.padding_idx
    else:
        param.init = stored_array(weight)
    table.weight = nn.Parameter(torch.empty(0, weight.shape[1]), weight.requires_grad)
    return param


def padding_place(rows: Array, padding_row: int | None) -> int | None:
    """The `padding_idx` of a layer that holds just these rows of its table."""
    places = np.flatnonzero(rows == padding_row)
    return int(places[0]) if len(places) else None


def require_usable(name: str, tensor: torch.Tensor, is_trained: bool) -> None:
    if tensor.is_meta:
        raise ConfigError(
            f"{name} is on the meta device, which is for embeddings with sparse=True; build it on the CPU"
        )
    if is_trained and tensor.dtype != torch.float32:
        raise ConfigError(f"{name} is trained, so it must be float32; call module.float()")
