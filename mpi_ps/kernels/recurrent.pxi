# Gated recurrent units, forward and backward through time.
#
# With `added` from the inputs, and `recalled` = the state before times the weights:
#     reset = sigmoid(added + recalled)
#     keep  = sigmoid(added + recalled)
#     fresh = tanh(added + reset * recalled)
#     state = keep * the state before + (1 - keep) * fresh
#
#   starts   (times + 1,)          Time t has the rows starts[t]:starts[t + 1]. They continue the
#                                  first rows of time t - 1.
#   gates    (rows, GATES * size)  `size` columns each for reset, keep and fresh.
#   weights  (size, GATES * size)
#   before   (rows, size)          The state that each row starts from.

cdef enum:
    GATE_RESET
    GATE_KEEP
    GATE_FRESH
    GATES

cdef enum:  # The scales of `squashed`.
    AS_SIGMOID = 1
    AS_TANH = 2


cdef inline vec squashed(vec x, float scale) noexcept nogil:
    """The sigmoid or tanh of x, since tanh(x) = 2 sigmoid(2 x) - 1."""
    cdef vec unused
    return splat(scale) * sigmoid_softplus(splat(scale) * x, &unused) - splat(scale - 1)


cdef inline void squash(
    float *values,  # IN/OUT (count,)
    Py_ssize_t count,
    float scale,  # AS_SIGMOID or AS_TANH.
) noexcept nogil:
    """Replaces each value by its sigmoid or tanh."""
    cdef Py_ssize_t whole = count - count % LANES
    cdef Py_ssize_t i
    cdef vec tail = splat(0)
    for i from 0 <= i < whole by LANES:
        (<vec *>(values + i))[0] = squashed((<vec *>(values + i))[0], scale)
    if whole < count:
        memcpy(&tail, values + whole, (count - whole) * sizeof(float))
        tail = squashed(tail, scale)
        memcpy(values + whole, &tail, (count - whole) * sizeof(float))


cdef int require_times(
    const int64_t[::1] starts,  # (times + 1,)
    float[:, ::1] gates,  # (rows, GATES * size)
    Py_ssize_t rows,
    Py_ssize_t size,
) except -1:
    """Checks the shapes that both directions rely on."""
    counts = np.diff(starts)
    cdef bint covers_rows = starts[0] == 0 and starts[starts.shape[0] - 1] == rows
    require(
        covers_rows and counts.min() > 0 and (np.diff(counts) <= 0).all(),
        "each time needs rows, and no more than the last",
    )
    require(gates.shape[0] == rows and gates.shape[1] == GATES * size, "each row needs three gates")
    return 0


def recur(
    const float[:, ::1] weights,  # (size, GATES * size)
    float[:, ::1] gates,  # IN/OUT (rows, GATES * size): what the inputs add, and then the gates
    float[:, ::1] before,  # IN/OUT (rows, size): given for the first time, and filled for the rest
    const int64_t[::1] starts,  # (times + 1,)
):
    """Runs forward. Returns the states, and what was recalled for `fresh`, each (rows, size)."""
    cdef Py_ssize_t size = before.shape[1]
    cdef Py_ssize_t width = GATES * size
    require_times(starts, gates, before.shape[0], size)
    require(
        weights.shape[0] == size and weights.shape[1] == width,
        "weights must be (size, 3 * size)",
    )
    states_array, recalled_array = np.empty((2, before.shape[0], size), np.float32)
    cdef float[:, ::1] states = states_array
    cdef float[:, ::1] recalled_fresh = recalled_array
    cdef float[:, ::1] products = np.empty((starts[1], width), np.float32)  # Of one time.
    cdef Py_ssize_t keep = GATE_KEEP * size  # Where these two start in a row of gates.
    cdef Py_ssize_t fresh = GATE_FRESH * size
    cdef Py_ssize_t time, first, count, continuing, i, j
    cdef float *gate
    cdef float *state
    cdef const float *recalled
    cdef const float *old
    with nogil:
        for time in range(starts.shape[0] - 1):
            first = starts[time]
            count = starts[time + 1] - first
            multiply(
                by_rows(&products[0, 0], width),
                from_zero(),
                by_rows(&before[first, 0], size),
                by_rows(&weights[0, 0], width),
                count, size, width,
            )
            for i in range(count):
                gate = &gates[first + i, 0]
                recalled = &products[i, 0]
                old = &before[first + i, 0]
                state = &states[first + i, 0]
                for j in range(fresh):  # Both reset and keep.
                    gate[j] += recalled[j]
                squash(gate, fresh, AS_SIGMOID)
                for j in range(size):
                    gate[fresh + j] += gate[j] * recalled[fresh + j]
                squash(gate + fresh, size, AS_TANH)
                for j in range(size):
                    state[j] = gate[fresh + j] + gate[keep + j] * (old[j] - gate[fresh + j])
                memcpy(&recalled_fresh[first + i, 0], recalled + fresh, size * sizeof(float))
            if time + 2 < starts.shape[0]:
                continuing = starts[time + 2] - starts[time + 1]
                state = &states[first, 0]
                memcpy(&before[first + count, 0], state, continuing * size * sizeof(float))
    return states_array, recalled_array


def recur_back(
    const float[:, ::1] back,  # (GATES * size, size), the transposed weights
    float[:, ::1] gates,  # IN/OUT (rows, GATES * size)
    const float[:, ::1] before,  # (rows, size)
    float[:, ::1] recalled,  # IN/OUT (rows, size)
    float[:, ::1] grad,  # IN/OUT (rows, size), the states' gradient; of no use afterwards
    const int64_t[::1] starts,  # (times + 1,)
    Py_ssize_t bptt,  # No gradient flows back from a time that is a multiple of this.
):
    """Runs backward after `recur`, and replaces `gates` by the gradient of what was recalled.

    The gradient of what the inputs add is the same but for `fresh`. That part replaces `recalled`.
    """
    cdef Py_ssize_t size = before.shape[1]
    cdef Py_ssize_t width = GATES * size
    require_times(starts, gates, before.shape[0], size)
    require(
        back.shape[0] == width
        and back.shape[1] == size == grad.shape[1] == recalled.shape[1]
        and grad.shape[0] == recalled.shape[0] == before.shape[0],
        "the arrays have other shapes than `recur` gave",
    )
    cdef Py_ssize_t time, first, count, i, j
    cdef float *resets
    cdef float *keeps
    cdef float *freshes
    cdef float *recalled_row
    cdef float *slope
    cdef float *earlier_slope
    cdef const float *old
    cdef float reset, keep, fresh, fresh_slope
    cdef Matrix earlier_grad
    with nogil:
        for time in range(starts.shape[0] - 2, -1, -1):
            first = starts[time]
            count = starts[time + 1] - first
            for i in range(count):
                resets = &gates[first + i, 0]
                keeps = resets + GATE_KEEP * size
                freshes = resets + GATE_FRESH * size
                recalled_row = &recalled[first + i, 0]
                old = &before[first + i, 0]
                slope = &grad[first + i, 0]
                if time % bptt:
                    earlier_slope = &grad[starts[time - 1] + i, 0]
                    for j in range(size):
                        earlier_slope[j] += slope[j] * keeps[j]
                for j in range(size):
                    keep = keeps[j]
                    fresh = freshes[j]
                    keeps[j] = slope[j] * (old[j] - fresh) * keep * (1 - keep)
                    slope[j] *= (1 - keep) * (1 - fresh * fresh)  # Now by the argument of tanh.
                for j in range(size):
                    reset = resets[j]
                    fresh_slope = slope[j]
                    resets[j] = fresh_slope * recalled_row[j] * reset * (1 - reset)
                    freshes[j] = fresh_slope * reset
                    recalled_row[j] = fresh_slope
            if time % bptt:
                earlier_grad = by_rows(&grad[starts[time - 1], 0], size)
                multiply(
                    earlier_grad,
                    earlier_grad,
                    by_rows(&gates[first, 0], width),
                    by_rows(&back[0, 0], size),
                    count, width, size,
                )
