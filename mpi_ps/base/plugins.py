"""Finds the user's own classes and functions, named as "module:name".

A config is the user's own word. A stored run may be anyone's, so what it names must be allowed before it is imported.
"""

import os
import sys
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Any, TypeVar

from mpi_ps.errors import ConfigError

T = TypeVar("T")

ALLOW_VARIABLE = "MPI_PS_ALLOW"
_allowed: set[str] = set()


def _module_of(name: str) -> str:
    return name.partition(":")[0].strip()


def allow(names: str | Iterable[str]) -> None:
    """From now on, stored runs may use these modules. "module:name" stands for its module."""
    _allowed.update(map(_module_of, [names] if isinstance(names, str) else names))


def is_loaded(name: str) -> bool:
    """Whether the object is in this process already, so that finding it runs no code."""
    module, _, attribute = name.partition(":")
    return attribute in getattr(sys.modules.get(module), "__dict__", ())


def require_allowed(name: str, key: str) -> None:
    """For a name that comes from a stored run."""
    module = _module_of(name)
    by_variable = set(map(_module_of, os.environ.get(ALLOW_VARIABLE, "").split(",")))
    if module in _allowed | by_variable:
        return
    if not all(part.isidentifier() for part in module.split(".")):  # The advice below must be safe to paste.
        raise ConfigError(f"the run's {key} = {name!r} names no module; use the run as it was written")
    raise ConfigError(
        f"the run's {key} = {name!r} would run the code of the module {module}. If you trust the run and the module, "
        f'add --allow {module}, or set {ALLOW_VARIABLE}={module}; in Python, pass allow=["{module}"] to load'
    )


def load_object(name: str, key: str) -> Any:
    if os.curdir not in sys.path:
        sys.path.append(os.curdir)
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{key} = {name!r}: {error}; put the module in the working folder or on PYTHONPATH") from None


def load_class(name: str, base: type[T], key: str) -> type[T]:
    found = load_object(name, key)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{key} = {name!r}: it should be a subclass of mpi_ps.{base.__name__}")
    return found
