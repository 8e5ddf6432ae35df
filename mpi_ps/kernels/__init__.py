"""Picks the compiled kernels that suit this CPU. MPI_PS_ISA forces a build."""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from mpi_ps.errors import ConfigError

try:
    from mpi_ps import _kernels
except ImportError:
    raise ConfigError(
        f"{Path(__file__).parents[1]} has no compiled kernels, so it is a checkout that hides the installed package; "
        "work from another folder, or build it: pip install -e ."
    ) from None

SUPPORTED = ("baseline", "avx2", "avx512")[: _kernels.best_level() + 1]
ISA = os.environ.get("MPI_PS_ISA") or SUPPORTED[-1]


def build_for(isa: str) -> ModuleType:
    if isa not in SUPPORTED:
        raise ConfigError(f"MPI_PS_ISA={isa} does not run on this CPU; unset it or use one of {', '.join(SUPPORTED)}")
    return _kernels if isa == "baseline" else import_module(f"mpi_ps._kernels_{isa}")


if TYPE_CHECKING:
    native = _kernels
else:
    native = build_for(ISA)
