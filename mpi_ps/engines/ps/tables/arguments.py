"""Checks what the user gives to a table's verbs, before any server hears of it."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpi_ps.base.arrays import Array
from mpi_ps.engines.ps.placement import MAX_VALUES
from mpi_ps.errors import ConfigError, TrainingError

VALUE_LIMITS = {"float32": "3.4e38", "float64": "1.8e308", "int64": "9.2e18"}  # By each type that a table can have.


def checked_shape(table: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if not len(shape) or not all(size >= 1 and size % 1 == 0 for size in shape):
        raise ConfigError(f"table {table} has the shape {shape}; use one or more whole sizes of at least 1")
    shape = tuple(map(int, shape))
    if math.prod(shape) > MAX_VALUES:
        raise ConfigError(
            f"table {table} of shape {shape} has {math.prod(shape):,} values, and the limit is {MAX_VALUES:,}; "
            "make it smaller"
        )
    return shape


def row_numbers(table: str, rows: ArrayLike, length: int) -> Array:
    """The rows that whole numbers or a boolean mask name, in a table of this length."""
    given = np.asarray(rows)
    if given.dtype == object:  # As pandas may hold numbers and masks.
        given = np.array(given.tolist())
    if not given.size:
        return np.empty(0, np.int64)
    if given.dtype == bool:
        if given.shape != (length,):
            raise IndexError(f"table {table} has {length:,} rows, and the mask's shape is {given.shape}")
        return np.flatnonzero(given)
    given = given.ravel()
    if given.dtype.kind not in "iuf":
        raise IndexError(f"rows of table {table} are whole numbers or a boolean mask, not {given[:1].tolist()[0]!r}")
    if given.dtype.kind == "f":
        fractions = given[given != np.floor(given)]
        if len(fractions):
            raise IndexError(f"rows of table {table} are whole numbers or a boolean mask, not {fractions[0]}")
    if given.min() < 0 or given.max() >= length:
        raise IndexError(f"table {table} has rows 0 to {length - 1}")
    return given.astype(np.int64, copy=False)


def checked_values(table: str, values: ArrayLike, dtype: np.dtype[Any], purpose: str = "a push to") -> Array:
    given = np.asarray(values, None if dtype.kind == "i" else dtype)
    if not given.size:
        return given.astype(dtype)
    if dtype.kind == "i":
        if given.dtype.kind in "bi":
            return given.astype(dtype, copy=False)
        is_held = np.array((given >= -(2**63)) & (given < 2**63), bool)
        is_held &= np.where(is_held, given, 0) % 1 == 0
    elif np.isfinite(given.min()) and np.isfinite(given.max()):  # The extremes show a NaN too, and need no memory.
        return given
    else:
        is_held = np.isfinite(given)
    if not is_held.all():
        place = tuple(np.argwhere(~is_held)[0].tolist())
        where = f", at {list(place)} of its values" if place else ""
        needed = ", and the table is of int64" if dtype.kind == "i" else ""
        raise TrainingError(f"{purpose} table {table} holds {given[place]}{where}{needed}; nothing of it was applied")
    return given.astype(dtype, copy=False)
