# Gated recurrent units. Rows are in order of time, and time t has the rows starts[t]:starts[t + 1]; they continue the
# first rows of time t - 1. A row of `gates` is (reset, keep, fresh).

cdef inline vec squashed(vec x, float scale) noexcept nogil:
    """The sigmoid for a scale of 1, and tanh for 2."""
    cdef vec unused
    return splat(scale) * sigmoid_softplus(splat(scale) * x, &unused) - splat(scale - 1)


cdef inline void squash(float *values, Py_ssize_t count, float scale) noexcept nogil:
    cdef Py_ssize_t i, whole = count - count % LANES
    cdef vec rest = splat(0)
    for i from 0 <= i < whole by LANES:
        (<vec *>(values + i))[0] = squashed((<vec *>(values + i))[0], scale)
    if whole < count:
        memcpy(&rest, values + whole, (count - whole) * sizeof(float))
        rest = squashed(rest, scale)
        memcpy(values + whole, &rest, (count - whole) * sizeof(float))


cdef int require_times(const int64_t[::1] starts, float[:, ::1] gates, Py_ssize_t rows, Py_ssize_t size) except -1:
    counts = np.diff(starts)
    require(starts[0] == 0 and starts[starts.shape[0] - 1] == rows and counts.min() > 0 and (np.diff(counts) <= 0).all(),
            "each time needs rows, and no more than the last")
    return require(gates.shape[0] == rows and gates.shape[1] == 3 * size, "each row needs three gates")


def recur(const float[:, ::1] weights, float[:, ::1] gates, float[:, ::1] before, const int64_t[::1] starts):
    """`gates` comes with what the inputs add to them, and `before` with the first time's states; both are filled.

    Returns the states, and what the states before add to `fresh`.
    """
    cdef Py_ssize_t size = before.shape[1], time, first, count, going_on, i, j
    require_times(starts, gates, before.shape[0], size)
    require(weights.shape[0] == size and weights.shape[1] == 3 * size, "weights must be (size, 3 * size)")
    results = np.empty((2, before.shape[0], size), np.float32)
    cdef float[:, :, ::1] out = results
    cdef float[:, ::1] recalled = np.empty((starts[1], 3 * size), np.float32)
    cdef float *gate
    cdef float *state
    cdef const float *added
    cdef const float *old
    with nogil:
        for time in range(starts.shape[0] - 1):
            first, count = starts[time], starts[time + 1] - starts[time]
            multiply(by_rows(&recalled[0, 0], 3 * size), by_rows(NULL, 0), by_rows(&before[first, 0], size),
                     by_rows(&weights[0, 0], 3 * size), count, size, 3 * size)
            for i in range(count):
                gate, added, old, state = &gates[first + i, 0], &recalled[i, 0], &before[first + i, 0], &out[0, first + i, 0]
                for j in range(2 * size):
                    gate[j] += added[j]
                squash(gate, 2 * size, 1)
                for j in range(size):
                    gate[2 * size + j] += gate[j] * added[2 * size + j]
                squash(gate + 2 * size, size, 2)
                for j in range(size):
                    state[j] = gate[2 * size + j] + gate[size + j] * (old[j] - gate[2 * size + j])
                memcpy(&out[1, first + i, 0], added + 2 * size, size * sizeof(float))
            if time + 2 < starts.shape[0]:
                going_on = starts[time + 2] - starts[time + 1]
                memcpy(&before[first + count, 0], &out[0, first, 0], going_on * size * sizeof(float))
    return results[0], results[1]


def recur_back(const float[:, ::1] back, float[:, ::1] gates, const float[:, ::1] before, float[:, ::1] recalled,
               float[:, ::1] grad, const int64_t[::1] starts, Py_ssize_t bptt):
    """Given the states' gradient and the transposed weights, replaces `gates` by the gradient of what the states before
    add to them. That of what the inputs add differs only for `fresh`, and replaces `recalled`."""
    cdef Py_ssize_t size = before.shape[1], time, first, count, i, j
    require_times(starts, gates, before.shape[0], size)
    require(back.shape[0] == 3 * size and back.shape[1] == size == grad.shape[1] == recalled.shape[1]
            and grad.shape[0] == recalled.shape[0] == before.shape[0], "the arrays have other shapes than `recur` gave")
    cdef float *gate
    cdef float *earlier
    cdef float *added
    cdef float *slope
    cdef const float *old
    cdef float reset, keep, fresh, by_fresh
    with nogil:
        for time in range(starts.shape[0] - 2, -1, -1):
            first, count = starts[time], starts[time + 1] - starts[time]
            for i in range(count):
                gate, added, old, slope = &gates[first + i, 0], &recalled[first + i, 0], &before[first + i, 0], &grad[first + i, 0]
                if time % bptt:
                    earlier = &grad[starts[time - 1] + i, 0]
                    for j in range(size):
                        earlier[j] += slope[j] * gate[size + j]
                for j in range(size):
                    keep, fresh = gate[size + j], gate[2 * size + j]
                    gate[size + j] = slope[j] * (old[j] - fresh) * keep * (1 - keep)
                    slope[j] *= (1 - keep) * (1 - fresh * fresh)
                for j in range(size):
                    reset, by_fresh = gate[j], slope[j]
                    gate[j], gate[2 * size + j], added[j] = by_fresh * added[j] * reset * (1 - reset), by_fresh * reset, by_fresh
            if time % bptt:
                earlier = &grad[starts[time - 1], 0]
                multiply(by_rows(earlier, size), by_rows(earlier, size), by_rows(&gates[first, 0], 3 * size),
                         by_rows(&back[0, 0], size), count, 3 * size, size)
