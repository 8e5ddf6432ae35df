"""Finds the user's own classes and functions, named as "module:name"."""

import os
import sys
from pkgutil import resolve_name
from typing import Any, TypeVar

from mpi_ps.errors import ConfigError

T = TypeVar("T")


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
