"""Settles a model's parameters: the user's changes to them, their ties, and the checks that both need."""

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import NonNegative, Settings
from mpi_ps.errors import ConfigError, suggestion
from mpi_ps.models.contract import Initialiser, Model, OptimizerName, Param


class ParamSettings(Settings):
    init: Initialiser | None = None
    """`fan-in` divides by the root of the fan-in (of a third of it, for `uniform`); `fan-in-out`, of both fans."""
    scale: float | None = None
    """Multiplies the initialiser."""
    lr_scale: NonNegative | None = None
    """Multiplies the learning rate."""
    decay_scale: NonNegative | None = None
    """Multiplies the weight decay."""
    optimizer: OptimizerName | None = None
    """In place of `optimizer.kind`."""
    frozen: bool | None = None
    """Never updated."""
    tied_to: str | None = None
    """Shares the values of this other parameter."""
    transposed: bool | None = None
    """Is the transpose of the parameter that it is tied to."""


def resolve_params(model: Model, changes: Mapping[str, ParamSettings]) -> dict[str, Param]:
    """Applies the changes, whose keys may have * wildcards, and returns the parameters that are not tied."""
    params = getattr(model, "params", None)
    if not params or not isinstance(params, dict) or not all(isinstance(param, Param) for param in params.values()):
        raise ConfigError(f"{type(model).__name__}.params should be a dict from names to mpi_ps.Param")
    params = model.params = dict(params)
    for pattern, change in changes.items():
        matches = [name for name in params if fnmatchcase(name, pattern)]
        if not matches:
            raise ConfigError(f"model.params.{pattern}: no such parameter; {suggestion(pattern, params)}")
        params |= {name: replace(params[name], **change.model_dump(exclude_none=True)) for name in matches}
    for name, param in params.items():
        param.shape = tuple(map(int, param.shape))
        if not param.shape or min(param.shape) < 1 or not name.strip(".") or "/" in name:
            raise ConfigError(
                f"parameter {name!r} of shape {param.shape}: use sizes of at least 1, and a name without /"
            )
    for name, param in params.items():
        if param.tied_to:
            base = params.get(param.tied_to)
            shape = param.shape[::-1] if param.transposed else param.shape
            if not base or base.tied_to or base.is_local or base.sparse or param.sparse or base.shape != shape:
                raise ConfigError(
                    f"{name} cannot be tied to {param.tied_to}; name a dense, untied parameter of shape {shape}"
                )
    return {name: param for name, param in params.items() if not param.tied_to}


def served(params: Mapping[str, Param]) -> dict[str, Param]:
    """Those that servers hold."""
    return {name: param for name, param in params.items() if not param.is_local}


def tied_views(params: Mapping[str, Param], arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name: arrays[p.tied_to].T if p.transposed else arrays[p.tied_to] for name, p in params.items() if p.tied_to}
