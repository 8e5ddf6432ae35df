# The softmax's cross-entropy loss, and its gradient.
#
#   logits   (examples, classes)
#   targets  (examples,)          The right class of each.


cdef double softmax_row(
    float *row,  # IN/OUT (size,)
    Py_ssize_t size,
    Py_ssize_t target,
    float *inverse,  # OUT, 1 / the sum of the new row
) noexcept nogil:
    """Replaces a row by exp(row - its maximum). Returns -log softmax(row)[target]."""
    cdef Py_ssize_t whole = size - size % LANES
    cdef Py_ssize_t i
    cdef float target_logit = row[target]
    cdef vec tail = splat(-1e30)  # The values past the whole vectors. Its spare lanes add nothing.

    cdef vec tops = splat(row[0])
    for i from 0 <= i < whole by LANES:
        tops = larger(tops, (<vec *>(row + i))[0])
    memcpy(&tail, row + whole, (size - whole) * sizeof(float))
    tops = larger(tops, tail)
    cdef float highest = row[0]
    for i in range(LANES):
        highest = max(highest, (<float *>&tops)[i])

    cdef vec totals = splat(0)
    cdef vec odds
    for i from 0 <= i < whole by LANES:
        odds = exp_negative((<vec *>(row + i))[0] - splat(highest))
        (<vec *>(row + i))[0] = odds
        totals = totals + odds
    tail = exp_negative(tail - splat(highest))
    memcpy(row + whole, &tail, (size - whole) * sizeof(float))
    cdef float total = sum_lanes(totals + tail)
    inverse[0] = 1 / total
    return log(total) + highest - target_logit


cdef inline double softmax_slopes(
    float *row,  # IN/OUT (size,)
    Py_ssize_t size,
    Py_ssize_t target,
) noexcept nogil:
    """Replaces a row by the gradient of its loss, softmax - one-hot. Returns the loss."""
    cdef float inverse
    cdef double loss = softmax_row(row, size, target, &inverse)
    cdef float scale = inverse  # The compiler knows that no write to the row changes a copy.
    cdef Py_ssize_t j
    for j in range(size):
        row[j] *= scale
    row[target] -= 1
    return loss


def cross_entropy(
    float[:, ::1] logits,  # IN/OUT (examples, classes)
    const int64_t[::1] targets,  # (examples,)
):
    """Replaces each row by the gradient of its loss, softmax - one-hot. Returns the losses."""
    require(targets.shape[0] == logits.shape[0], "one target is needed for each row")
    require(
        targets.shape[0] == 0 or 0 <= np.min(targets) <= np.max(targets) < logits.shape[1],
        "a target is out of range",
    )
    result = np.empty(logits.shape[0])
    cdef double[::1] losses = result
    cdef Py_ssize_t i
    with nogil:
        for i in range(logits.shape[0]):
            losses[i] = softmax_slopes(&logits[i, 0], logits.shape[1], targets[i])
    return result
