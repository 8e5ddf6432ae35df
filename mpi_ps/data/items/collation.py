"""From a list of the user's items to a batch's input and target."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.errors import DataError

Collate = Callable[[list[Any]], Any]

TARGET_KEYS = ("labels", "label", "target", "y")
IGNORED_TARGET = -100  # The class that PyTorch's losses pass over.


def as_input(x: Any) -> Any:
    """A batch's input as a model gets it: doubles become float32, and whole numbers, such as ids, keep their type."""
    if isinstance(x, Mapping):
        return {key: as_input(value) for key, value in x.items()}
    if isinstance(x, tuple):
        return tuple(map(as_input, x))
    array = np.asarray(x)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _padded(arrays: list[Array], is_target: bool) -> Array:
    if len({array.ndim for array in arrays}) > 1:
        raise DataError("the items differ in their number of axes; give the data set a collate_fn")
    dtype = np.result_type(*{array.dtype for array in arrays if array.size} or [np.int64])
    if is_target and dtype.kind != "i":
        raise DataError(f"targets of {dtype} differ in length, and padding would count in the loss; give a collate_fn")
    shape = np.max([array.shape for array in arrays], axis=0)
    padded = np.full((len(arrays), *shape), IGNORED_TARGET if is_target else 0, dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return padded


def _stacked(items: list[Any], is_target: bool) -> Any:
    if items[0] is None:
        return None
    if isinstance(items[0], Mapping):
        return {key: _stacked([item[key] for item in items], is_target) for key in items[0]}
    if isinstance(items[0], tuple):
        return tuple(_stacked(list(column), is_target) for column in zip(*items, strict=True))
    arrays = [np.asarray(item) for item in items]
    is_ragged = any(array.shape != arrays[0].shape for array in arrays)
    return as_input(_padded(arrays, is_target) if is_ragged else np.stack(arrays))


def _from_collate(value: Any) -> Any:
    """PyTorch's collate functions give a list of tensors for a tuple."""
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {key: _from_collate(inner) for key, inner in value.items()}
    if isinstance(value, tuple) or (isinstance(value, list) and value and hasattr(value[0], "shape")):
        return tuple(map(_from_collate, value))
    return as_input(value)


def _input_and_target(item: Any, name: str) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        target_key = next((key for key in TARGET_KEYS if key in item), None)
        return {key: value for key, value in item.items() if key != target_key}, item.get(target_key)
    if not hasattr(item, "__len__") or len(item) != 2:
        raise DataError(f"{name} should give items that are (input, target) or dicts, or a collate_fn that makes one")
    given, target = item
    return given, target


def collated(items: list[Any], collate: Collate | None, name: str) -> tuple[Any, Any]:
    """Without a collate function, ragged inputs are padded with 0, and ragged classes with IGNORED_TARGET."""
    if collate:
        x, y = _input_and_target(collate(items), name)
        return _from_collate(x), _from_collate(y)
    inputs, targets = zip(*(_input_and_target(item, name) for item in items), strict=True)
    return _stacked(list(inputs), is_target=False), _stacked(list(targets), is_target=True)
