"""Builds the kernels once for each instruction set; `mpi_ps.kernels` picks one at import."""

import os
import platform
import shutil
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

# These follow a site's CFLAGS on the command line, so they win.
FLAGS = ["-O3", "-g0", "-fno-fast-math", "-fno-math-errno", "-fno-trapping-math"]
X86_FLAGS = {
    "avx2": ["-mavx2", "-mfma", "-mpopcnt"],
    "avx512": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma", "-mpopcnt"],
}
X86 = platform.machine() in ("x86_64", "AMD64")
if X86:
    FLAGS += ["-march=x86-64", *(f"-mno-{name}" for name in ("sse3", "bmi", "bmi2", "lzcnt", "movbe", "popcnt"))]
CHECKED = os.environ.get("MPI_PS_BOUNDS_CHECK") == "1"
if CHECKED:
    FLAGS += ["-O1"]  # It is only tested, and builds in half the time.


def kernels(name: str, source: str, flags: list[str]) -> Extension:
    return Extension(
        f"mpi_ps.{name}",
        [source],
        include_dirs=["mpi_ps/kernels"],
        depends=["mpi_ps/kernels/simd.h", "mpi_ps/kernels/matmul.h"],
        extra_compile_args=FLAGS + flags,
    )


extensions = cythonize(
    [kernels("_kernels", "mpi_ps/_kernels.pyx", [])],
    build_dir="build/cython",
    force=CHECKED,
    compiler_directives={
        "language_level": 3,
        "auto_pickle": False,  # No kernel object is pickled, and the code for it is an eighth of the build.
        "boundscheck": CHECKED,
        "show_performance_hints": not CHECKED,
        "wraparound": False,
        "cdivision": True,
        "initializedcheck": False,
    },
)
if X86:
    generated = Path(extensions[0].sources[0])
    for isa, flags in X86_FLAGS.items():
        # A copy gives each build an object file of its own.
        source = shutil.copy2(generated, generated.with_stem(f"_kernels_{isa}"))
        rename = f"-DPyInit__kernels=PyInit__kernels_{isa}"
        extensions.append(kernels(f"_kernels_{isa}", str(source), [*flags, rename]))

setup(ext_modules=extensions, options={"build_ext": {"parallel": len(extensions)}})
