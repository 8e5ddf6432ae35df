cdef double softmax_row(float *row, Py_ssize_t size, Py_ssize_t target, float *inverse) noexcept nogil:
    """Replaces a row by exp(row - its maximum), and writes 1 / its sum. Returns -log softmax[target]."""
    cdef Py_ssize_t i, whole = size - size % LANES
    cdef vec top = splat(row[0]), total = splat(0), rest = splat(-1e30)
    cdef float highest, chosen = row[target], whole_sum
    for i from 0 <= i < whole by LANES:
        top = larger(top, (<vec *>(row + i))[0])
    memcpy(&rest, row + whole, (size - whole) * sizeof(float))
    top, highest = larger(top, rest), row[0]
    for i in range(LANES):
        highest = max(highest, (<float *>&top)[i])
    for i from 0 <= i < whole by LANES:
        (<vec *>(row + i))[0] = top = exp_negative((<vec *>(row + i))[0] - splat(highest))
        total = total + top
    rest = exp_negative(rest - splat(highest))
    memcpy(row + whole, &rest, (size - whole) * sizeof(float))
    whole_sum = sum_lanes(total + rest)
    inverse[0] = 1 / whole_sum
    return log(whole_sum) + highest - chosen


cdef inline double softmax_slopes(float *row, Py_ssize_t size, Py_ssize_t target) noexcept nogil:
    """Replaces a row by the gradient of its loss, softmax - one-hot. Returns the loss."""
    cdef float inverse
    cdef double loss = softmax_row(row, size, target, &inverse)
    cdef float scale = inverse
    cdef Py_ssize_t j
    for j in range(size):
        row[j] *= scale
    row[target] -= 1
    return loss


cdef inline void sum_of_rows(float *out, const float *rows, Py_ssize_t count, Py_ssize_t width, Py_ssize_t stride) noexcept nogil:
    cdef float one = 1
    multiply(by_rows(out, 0), by_rows(NULL, 0), Matrix(&one, 0, 0), by_rows(rows, stride), 1, count, width)


def cross_entropy(float[:, ::1] logits, const int64_t[::1] targets):
    """Replaces each row by the gradient of its loss, softmax - one-hot. Returns the losses."""
    require(targets.shape[0] == logits.shape[0], "one target is needed for each row")
    require(targets.shape[0] == 0 or 0 <= np.min(targets) <= np.max(targets) < logits.shape[1], "a target is out of range")
    result = np.empty(logits.shape[0])
    cdef double[::1] losses = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(logits.shape[0]):
            losses[i] = softmax_slopes(&logits[i, 0], logits.shape[1], targets[i])
    return result
