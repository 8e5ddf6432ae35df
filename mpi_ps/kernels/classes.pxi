# The second level of a language model's class-based softmax: a softmax over the words of one class.
#
#   states   a list of (some examples, width)  The inputs of the softmax, in parts.
#   words    (examples,)                       The right word of each example.
#   classes  (classes, 2)                      Each class is a range of words.
#   weights  (vocabulary, width)
#   biases   (vocabulary,)

cdef enum:  # The columns of `classes`, and of `example_ranges`.
    CLASS_START
    CLASS_STOP


def train_classes(
    list states,  # IN/OUT, each (some examples, width)
    const int64_t[::1] words,  # (examples,)
    const int64_t[:, ::1] classes,  # (classes, 2)
    const float[:, ::1] weights,  # (vocabulary, width); IN/OUT with `updates`
    const float[::1] biases,  # (vocabulary,)
    float[:, ::1] weight_grads,  # OUT (vocabulary, width); SCRATCH with `updates`
    float[::1] bias_grads,  # OUT (vocabulary,)
    Updates updates=None,
):
    """Trains each of these classes on the examples whose word is in it. Returns their loss.

    The states of those examples are replaced by their gradients. With `updates`, each class's
    weights are updated while they are in the cache.
    """
    cdef Py_ssize_t width = weights.shape[1]
    cdef Py_ssize_t at = 0
    cdef Py_ssize_t i, number, first_word, size, count
    cdef float[:, ::1] part
    cdef uint64_t[::1] addresses = np.empty(words.shape[0], np.uint64)  # Of each example's state.
    for part in states:
        require(
            part.shape[1] == width and at + part.shape[0] <= addresses.shape[0],
            "each word needs a state",
        )
        for i in range(part.shape[0]):
            addresses[at + i] = <size_t>&part[i, 0]
        at += part.shape[0]
    require(
        at == addresses.shape[0] and np.max(classes) <= weights.shape[0] == weight_grads.shape[0],
        "a class is out of range",
    )

    # Sorted by word, the examples of each class are a range of `order`.
    cdef const int64_t[::1] order = np.argsort(words, kind="stable")
    ranges_array = np.searchsorted(np.take(words, order), classes)
    counts = np.diff(ranges_array)
    cdef const int64_t[:, ::1] example_ranges = ranges_array
    # The logits and the states of one class.
    cdef float[::1] logits = np.empty(np.max(counts * np.diff(classes)) + 1, np.float32)
    cdef float[:, ::1] gathered = np.empty((np.max(counts) + 1, width), np.float32)
    cdef Matrix state_matrix = by_rows(&gathered[0, 0], width)
    cdef Matrix logit_matrix, bias_matrix, grad_matrix
    cdef const float *class_weights
    cdef float *gradient
    cdef double loss = 0
    cdef unsigned int mode
    with nogil:
        mode = flush_denormals()
        for number in range(classes.shape[0]):
            first_word = classes[number, CLASS_START]
            size = classes[number, CLASS_STOP] - first_word
            at = example_ranges[number, CLASS_START]
            count = example_ranges[number, CLASS_STOP] - at
            class_weights = &weights[first_word, 0]
            for i in range(count):
                memcpy(&gathered[i, 0], <float *>addresses[order[at + i]], width * sizeof(float))

            # Forward. The logits are then replaced by their gradient.
            logit_matrix = by_rows(&logits[0], size)
            bias_matrix = by_rows(&biases[first_word], 0)
            multiply(
                logit_matrix, bias_matrix, state_matrix, transposed(class_weights, width),
                count, width, size,
            )
            for i in range(count):
                loss += softmax_slopes(&logits[i * size], size, words[order[at + i]] - first_word)

            # The gradients of the weights and the biases.
            gradient = &weight_grads[first_word if updates is None else 0, 0]
            grad_matrix = by_rows(gradient, width)
            multiply(
                grad_matrix, from_zero(), transposed(&logits[0], size), state_matrix,
                size, count, width,
            )
            sum_of_rows(&bias_grads[first_word], &logits[0], count, size, size)

            # The gradient of the states.
            multiply(
                state_matrix, from_zero(), logit_matrix, by_rows(class_weights, width),
                count, size, width,
            )
            for i in range(count):
                memcpy(<float *>addresses[order[at + i]], &gathered[i, 0], width * sizeof(float))

            if updates is not None:
                updates.apply(
                    WEIGHT_PARAM, <float *>class_weights, updates.stride, gradient, size * width
                )
        restore_denormals(mode)
    return loss
