"""Compiled kernels. Import them through `mpi_ps.kernels`, which picks the build for this CPU.

Each included file opens with what it computes and a legend of its arrays. They share one namespace.

- The comment beside an argument gives its shape. OUT marks what a kernel only writes, IN/OUT what
  it reads and writes, and SCRATCH what it uses as working space. The rest is only read.
- The columns of an integer array are named by a `cdef enum`. Its last name is often their number.
- A `def` checks shapes. It trusts the indices within its arrays, unless it says otherwise.
- "Collective" means that every member of a team, the ranks that share memory, must make the call.
- `count += condition` and masks stand in for an `if` where the CPU could not predict the branch.
- `for i from 0 <= i < stop by step` is Cython's C loop with a step that is not a literal number.
- The order of floating-point operations is part of the result, and the golden tests check it.
"""

include "kernels/common.pxi"
include "kernels/simd.pxi"
include "kernels/gate.pxi"
include "kernels/parcels.pxi"

# Samples.
include "kernels/sampling.pxi"
include "kernels/binning.pxi"
include "kernels/walks.pxi"
include "kernels/windows.pxi"

# Embeddings.
include "kernels/embedding.pxi"
include "kernels/bags.pxi"
include "kernels/ranking.pxi"
include "kernels/ngrams.pxi"
include "kernels/subwords.pxi"
include "kernels/search.pxi"
include "kernels/links.pxi"

# Gradients and updates on the parameter server.
include "kernels/runs.pxi"
include "kernels/merging.pxi"
include "kernels/bfloat16.pxi"
include "kernels/optimizers.pxi"
include "kernels/replicas.pxi"
include "kernels/rows.pxi"

# Models on the parameter server.
include "kernels/softmax.pxi"
include "kernels/steps.pxi"
include "kernels/classes.pxi"
include "kernels/recurrent.pxi"
include "kernels/entries.pxi"
include "kernels/splitting.pxi"
include "kernels/factors.pxi"
include "kernels/sparse.pxi"
include "kernels/dense.pxi"
include "kernels/row_bags.pxi"
include "kernels/field_network.pxi"
include "kernels/histories.pxi"
include "kernels/labelled_text.pxi"

# Reading text.
include "kernels/fields.pxi"
include "kernels/dates.pxi"
include "kernels/cells.pxi"
include "kernels/profile.pxi"
include "kernels/categories.pxi"
include "kernels/names.pxi"
include "kernels/libsvm.pxi"
