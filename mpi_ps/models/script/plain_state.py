"""The state of a scheduler, or of the script itself, in what JSON can hold. Loading it runs no code."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from mpi_ps.errors import ConfigError

MAX_STATE_BYTES = 1 << 20


def _encoded(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return [_encoded(inner) for inner in value]
    if isinstance(value, tuple):
        return {"tuple": _encoded(list(value))}
    if isinstance(value, Mapping):  # A function is left out. The script builds it again.
        pairs = [[_encoded(key), _encoded(inner)] for key, inner in value.items() if not callable(inner)]
        return {"counter" if isinstance(value, Counter) else "dict": pairs}
    if isinstance(value, np.ndarray):
        return {"array": value.tolist(), "dtype": value.dtype.name}
    if isinstance(value, torch.Tensor):
        return {"tensor": value.tolist(), "dtype": str(value.dtype).removeprefix("torch.")}
    raise TypeError(f"it holds a {type(value).__name__}")


def encoded(value: Any, owner: str) -> Any:
    try:
        plain = _encoded(value)
        if len(json.dumps(plain)) > MAX_STATE_BYTES:
            raise ValueError(f"it is over {MAX_STATE_BYTES:,} bytes")
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(
            f"the state of {owner} cannot be saved, as {error}; keep to numbers, texts, lists, dicts and small "
            "tensors, and put large tensors into a module's buffers"
        ) from None
    return plain


def decoded(value: Any) -> Any:
    match value:
        case list():
            return [decoded(inner) for inner in value]
        case {"tuple": items}:
            return tuple(decoded(items))
        case {"dict": pairs}:
            return dict(decoded(pairs))
        case {"counter": pairs}:
            return Counter(dict(decoded(pairs)))
        case {"array": items, "dtype": dtype}:
            return np.array(items, dtype)
        case {"tensor": items, "dtype": dtype}:
            return torch.tensor(items, dtype=getattr(torch, dtype))
    return value
