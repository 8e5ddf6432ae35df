"""Compiled kernels. Import them through `mpi_ps.kernels`, which picks the build for this CPU."""

include "kernels/simd.pxi"
include "kernels/sampling.pxi"
include "kernels/embedding.pxi"
include "kernels/fields.pxi"
include "kernels/names.pxi"
