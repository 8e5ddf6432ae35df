def train_classes(list states, const int64_t[::1] words, const int64_t[:, ::1] classes, const float[:, ::1] weights,
                  const float[::1] biases, float[:, ::1] weight_grads, float[::1] bias_grads, Updates updates=None):
    """Trains a softmax within each of these classes, given as (first word, stop), on the examples whose word is in it.

    `states` has a row for each word, in parts; those examples' rows are replaced by their gradients. Returns their loss.
    With `updates`, each class's weights are updated while they are in the cache, and `weight_grads` is scratch space.
    """
    cdef Py_ssize_t width = weights.shape[1], at = 0, i, number, first, size, count
    cdef float[:, ::1] part
    cdef uint64_t[::1] rows = np.empty(words.shape[0], np.uint64)
    for part in states:
        require(part.shape[1] == width and at + part.shape[0] <= rows.shape[0], "each word needs a state")
        for i in range(part.shape[0]):
            rows[at + i] = <size_t>&part[i, 0]
        at += part.shape[0]
    require(at == rows.shape[0] and np.max(classes) <= weights.shape[0] == weight_grads.shape[0], "a class is out of range")
    cdef const int64_t[::1] order = np.argsort(words, kind="stable")
    bounds = np.searchsorted(np.take(words, order), classes)
    counts = np.diff(bounds)
    cdef const int64_t[:, ::1] members = bounds
    cdef float[::1] logits = np.empty(np.max(counts * np.diff(classes)) + 1, np.float32)
    cdef float[:, ::1] own = np.empty((np.max(counts) + 1, width), np.float32)
    cdef double loss = 0
    cdef float *gradient
    cdef unsigned int mode
    with nogil:
        mode = flush_denormals()
        for number in range(classes.shape[0]):
            first, size = classes[number, 0], classes[number, 1] - classes[number, 0]
            at, count = members[number, 0], members[number, 1] - members[number, 0]
            for i in range(count):
                memcpy(&own[i, 0], <float *>rows[order[at + i]], width * sizeof(float))
            multiply(by_rows(&logits[0], size), by_rows(&biases[first], 0), by_rows(&own[0, 0], width),
                     transposed(&weights[first, 0], width), count, width, size)
            for i in range(count):
                loss += softmax_slopes(&logits[i * size], size, words[order[at + i]] - first)
            gradient = &weight_grads[first if updates is None else 0, 0]
            multiply(by_rows(gradient, width), by_rows(NULL, 0), transposed(&logits[0], size),
                     by_rows(&own[0, 0], width), size, count, width)
            sum_of_rows(&bias_grads[first], &logits[0], count, size, size)
            multiply(by_rows(&own[0, 0], width), by_rows(NULL, 0), by_rows(&logits[0], size),
                     by_rows(&weights[first, 0], width), count, size, width)
            for i in range(count):
                memcpy(<float *>rows[order[at + i]], &own[i, 0], width * sizeof(float))
            if updates is not None:
                updates.apply(0, <float *>&weights[first, 0], updates.stride, gradient, size * width)
        restore_denormals(mode)
    return loss
