"""Checks what the user gives to a table's verbs, before any server hears of it."""

import math

import numpy as np
from numpy.typing import ArrayLike

from mpi_ps.base.arrays import Array
from mpi_ps.engines.ps.placement import MAX_VALUES
from mpi_ps.errors import ConfigError, TrainingError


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


def require_finite(table: str, values: Array) -> None:
    # The extremes show a NaN too, and need no array of the values' size.
    if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        place = tuple(np.argwhere(~np.isfinite(values))[0].tolist())
        where = f", at {list(place)} of its values" if place else ""
        raise TrainingError(f"a push to table {table} holds {values[place]}{where}; nothing of it was applied")
