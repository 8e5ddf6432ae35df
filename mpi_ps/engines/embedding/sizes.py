"""The sizes of rows, samples and kernel buffers."""

from mpi_ps.kernels import native

FLOAT_BYTES = 4
ROW_NUMBER_BYTES = 4
PAIR_BYTES = 2 * ROW_NUMBER_BYTES  # A source and a target.
ALIAS_WORDS = 2  # The 32-bit numbers in one entry of an alias table.
ALIAS_BYTES = 4 * ALIAS_WORDS


def ceil_div(count: int, size: int) -> int:
    return (count + size - 1) // size


def groups_of(samples: int) -> int:
    """The groups that so many samples fill. The samples of a group share their negatives."""
    return (samples + native.GROUP_SIZE - 1) // native.GROUP_SIZE


def padded(columns: int) -> int:
    """The width of a row in memory, where the kernels work on whole SIMD vectors."""
    return ceil_div(columns, native.ROW_MULTIPLE) * native.ROW_MULTIPLE


def batch_bytes(columns: int, negatives: int, samples: int) -> int:
    """What a `native.SampleKernel` allocates: for each group, copies of its sources, targets and negatives."""
    rows_per_group = 2 * native.GROUP_SIZE + negatives
    rows = groups_of(samples) * rows_per_group + native.GROUP_SIZE
    return FLOAT_BYTES * padded(columns) * rows
