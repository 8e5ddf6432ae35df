# Sums and marks runs: stretches of consecutive values in flat arrays, such as a model's weights.
#
#   runs     (runs, RUN_COLUMNS)  Where each is written, where it is read, and its length.
#   sources  a list of (values,)  Arrays with the same layout, such as the workers' gradients.

cdef enum:
    RUN_TARGET
    RUN_SOURCE
    RUN_LENGTH
    RUN_COLUMNS

cdef enum:
    RUNS_AHEAD = 12  # How far prefetching runs ahead.
    PREFETCHED_FLOATS = 128  # Of a longer run, the CPU fetches the rest by itself.


cdef int64_t length_needed(
    const int64_t[:, ::1] runs,  # (runs, RUN_COLUMNS)
    int column,  # RUN_TARGET or RUN_SOURCE.
) noexcept nogil:
    """How long an array must be to hold all the runs. None is long enough for a negative offset."""
    cdef int64_t too_long = 1LL << 62
    cdef int64_t needed = 0
    cdef int64_t i, end
    for i in range(runs.shape[0]):
        end = runs[i, column] + runs[i, RUN_LENGTH] if runs[i, column] >= 0 else too_long
        needed = max(needed, end)
    return needed


cdef object pointers_to(
    list arrays,  # Each (needed or more,)
    int64_t needed,
):
    """The address of each array, for use without the GIL."""
    cdef const float[::1] array
    cdef uint64_t[::1] pointers = np.empty(len(arrays), np.uint64)
    require(len(arrays) > 0, "no gradients")
    for i, array in enumerate(arrays):
        require(array.shape[0] >= needed, "a gradient is too short")
        pointers[i] = <size_t>&array[0]
    return pointers


cdef inline void prefetch_run(const float *start, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t last = min(length, <Py_ssize_t>PREFETCHED_FLOATS) - 1
    cdef Py_ssize_t i
    for i from 0 <= i < last by LINE_FLOATS:
        prefetch(start + i)
    prefetch(start + last)


cdef inline vec sum_at(
    const float **sources,  # (count,)
    Py_ssize_t count,
    Py_ssize_t at,
) noexcept nogil:
    """The sum of the vectors that start at this offset in each source."""
    cdef vec total = (<const vec *>(sources[0] + at))[0]
    cdef Py_ssize_t j
    for j in range(1, count):
        total = total + (<const vec *>(sources[j] + at))[0]
    return total


def sum_runs(
    float[::1] out,  # OUT (values,)
    list sources,  # Each (values,)
    const int64_t[:, ::1] runs,  # (runs, RUN_COLUMNS)
):
    """Writes the sum of the sources over each run. With one source, that is a copy."""
    require(length_needed(runs, RUN_TARGET) <= out.shape[0], "out is too short")
    cdef uint64_t[::1] pointers = pointers_to(sources, length_needed(runs, RUN_SOURCE))
    cdef const float **inputs = <const float **>&pointers[0]
    cdef Py_ssize_t count = pointers.shape[0]
    cdef Py_ssize_t run, i, j, at, length, whole
    cdef float *target
    with nogil:
        for run in range(runs.shape[0]):
            if run + RUNS_AHEAD < runs.shape[0]:
                at = runs[run + RUNS_AHEAD, RUN_SOURCE]
                prefetch_run(inputs[0] + at, runs[run + RUNS_AHEAD, RUN_LENGTH])
            target = &out[runs[run, RUN_TARGET]]
            at = runs[run, RUN_SOURCE]
            length = runs[run, RUN_LENGTH]
            whole = length - length % LANES
            for i from 0 <= i < whole by LANES:
                (<vec *>(target + i))[0] = sum_at(inputs, count, at + i)
            for i in range(whole, length):
                target[i] = inputs[0][at + i]
                for j in range(1, count):
                    target[i] += inputs[j][at + i]


def mark_lines(
    uint8_t[::1] flags,  # IN/OUT (lines,)
    const int64_t[:, ::1] runs,  # (runs, RUN_COLUMNS)
):
    """Sets the flag of each line of LINE_FLOATS values that a run writes to."""
    require(length_needed(runs, RUN_TARGET) <= LINE_FLOATS * flags.shape[0], "flags is too short")
    cdef Py_ssize_t run, line, start, stop
    with nogil:
        for run in range(runs.shape[0]):
            start = runs[run, RUN_TARGET]
            stop = start + runs[run, RUN_LENGTH]
            for line in range(start // LINE_FLOATS, (stop + LINE_FLOATS - 1) // LINE_FLOATS):
                flags[line] = 1
