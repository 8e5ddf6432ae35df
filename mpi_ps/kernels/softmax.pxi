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


def cross_entropy(float[:, ::1] logits, const int64_t[::1] targets):
    """Replaces each row by the gradient of its loss, softmax - one-hot. Returns the losses."""
    require(targets.shape[0] == logits.shape[0], "one target is needed for each row")
    require(targets.shape[0] == 0 or 0 <= np.min(targets) <= np.max(targets) < logits.shape[1], "a target is out of range")
    result = np.empty(logits.shape[0])
    cdef double[::1] losses = result
    cdef Py_ssize_t i, j, size = logits.shape[1]
    cdef float inverse, scale
    cdef float *row
    with nogil:
        for i in range(logits.shape[0]):
            row = &logits[i, 0]
            losses[i] = softmax_row(row, size, targets[i], &inverse)
            scale = inverse
            for j in range(size):
                row[j] *= scale
            row[targets[i]] -= 1
    return result
