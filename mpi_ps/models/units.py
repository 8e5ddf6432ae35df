"""A built-in model trains on scaled inputs and targets. Its weights are shown in the data's own units."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.targets import TargetScaling

# The names that the built-in models give to the parameters of their last layer.
OUTPUT_WEIGHTS = ("weight", "output_weight", "cross_output_weight", "pairs_weight")
OUTPUT_BIASES = ("bias", "output_bias")
FACTORS = "factors"
FIELD_ROWS = "field_rows"  # Their last columns are linear weights.
OUTPUT_PARAMS = (*OUTPUT_WEIGHTS, *OUTPUT_BIASES, FACTORS, FIELD_ROWS)


def in_target_units(name: str, values: Array, target: TargetScaling | None, first_row: int = 0) -> Array:
    """Some rows of a parameter, changed so that the model's outputs need no `target.restored`."""
    if target is None or name not in OUTPUT_PARAMS:
        return values
    if name in OUTPUT_BIASES:
        outputs = slice(first_row, first_row + len(values))
        return TargetScaling(target.mean[outputs], target.spread[outputs]).restored(values)
    spread = np.array(target.spread, np.float32)
    if name == FIELD_ROWS:
        return values * np.append(np.ones(values.shape[1] - len(spread), np.float32), spread)
    # The output is quadratic in a factorisation machine's factors.
    return values * (np.sqrt(spread) if name == FACTORS else spread)


def for_raw_inputs(weight: Array, bias: Array, shift: Array, factor: Array) -> tuple[Array, Array]:
    """A first layer that gives for x what this one gives for (x - shift) * factor."""
    weight = weight * factor[:, None].astype(np.float32)
    shifted = np.flatnonzero(shift)
    return weight, (bias - shift[shifted].astype(np.float64) @ weight[shifted]).astype(bias.dtype)
