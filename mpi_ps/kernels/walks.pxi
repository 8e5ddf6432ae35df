# Random walks on a graph, with node2vec's bias.
#
#   offsets  (nodes + 1,)           Node u has the arcs offsets[u]:offsets[u + 1].
#   targets  (arcs,)                Where each arc leads, sorted within each node.
#   alias    (arcs, ALIAS_COLUMNS)  An alias table for each node's arcs.
#   walks    (walks, length + 1)    The nodes of each walk, and then at least one -1.

cdef enum:
    WALKS_AHEAD = 16  # How far prefetching runs ahead.

cdef enum:  # The random numbers of one attempt at a step.
    DRAW_ARC
    DRAW_RETURN
    DRAW_ACCEPT
    DRAWS_OF_ATTEMPT


cdef inline bint has_arc(
    const int32_t *targets,  # (arcs,)
    int64_t start,
    int64_t stop,
    int32_t node,
) noexcept nogil:
    """Whether the node is among the sorted targets[start:stop]."""
    cdef int64_t middle
    while stop - start > 1:
        middle = (start + stop) // 2
        if targets[middle] <= node:
            start = middle
        else:
            stop = middle
    return start < stop and targets[start] == node


cdef inline uint64_t step_key(uint64_t key, int64_t walk_number, Py_ssize_t step) noexcept nogil:
    return random_bits(random_bits(key, walk_number), step)


def walk(
    const int64_t[::1] offsets,  # (nodes + 1,)
    const int32_t[::1] targets,  # (arcs,)
    const uint32_t[:, ::1] alias,  # (arcs, ALIAS_COLUMNS), or None for equal weights
    const int64_t[::1] starts,  # (walks,), the node at which each begins
    int64_t first,  # The number of the first walk. A walk's number decides its draws.
    double p,
    double q,
    uint64_t key,
    int32_t[:, ::1] out,  # OUT (walks, length + 1)
):
    """Takes a walk from each start. A walk ends early at a node without arcs.

    An arc's bias is 1 / p if it returns to the previous node, 1 if it leads to a neighbour of that
    node, and 1 / q otherwise. An arc is drawn, and accepted with the chance bias / envelope.
    Where 1 / p exceeds the envelope, the excess is drawn apart, so that a small p costs no retries.
    """
    require(out.shape[0] == starts.shape[0] and out.shape[1] > 1, "one row is needed for each walk")
    cdef bint weighted = alias is not None
    cdef bint biased = p != 1 or q != 1
    cdef double envelope = max(1.0, 1 / q)
    if weighted:  # The weight of the arc back is not at hand, so the envelope must cover its bias.
        envelope = max(envelope, 1 / p)
    cdef double excess = max(0.0, 1 / p - envelope)

    cdef Py_ssize_t i, step
    cdef int32_t node, previous, chosen
    cdef int64_t start, degree, arc
    cdef uint64_t stream, draws
    cdef const uint32_t *table
    cdef float chance
    cdef double bias
    with nogil:
        for step in range(out.shape[1]):  # All walks advance together, so cache misses overlap.
            for i in range(out.shape[0]):
                if step and i + WALKS_AHEAD < out.shape[0]:
                    node = out[i + WALKS_AHEAD, step - 1]
                    if node >= 0:
                        stream = step_key(key, first + i + WALKS_AHEAD, step)
                        degree = offsets[node + 1] - offsets[node]
                        arc = offsets[node] + high_product(random_bits(stream, DRAW_ARC), degree)
                        prefetch_to_read(&targets[0] + arc)

                node = starts[i] if step == 0 else out[i, step - 1]
                if step == 0 or node < 0:
                    out[i, step] = node
                    continue

                start = offsets[node]
                degree = offsets[node + 1] - start
                previous = out[i, step - 2] if step > 1 else -1
                chosen = -1
                stream = step_key(key, first + i, step)
                draws = 0
                while degree and step + 1 < out.shape[1]:
                    table = &alias[start, 0] if weighted else NULL
                    arc = start + pick(table, degree, random_bits(stream, draws + DRAW_ARC))
                    chosen = targets[arc]
                    if not biased or previous < 0:
                        break

                    if excess:
                        chance = unit_float(random_bits(stream, draws + DRAW_RETURN))
                        if chance * (envelope * degree + excess) < excess:
                            if has_arc(&targets[0], start, start + degree, previous):
                                chosen = previous
                                break

                    bias = 1 / p if chosen == previous else 1 / q
                    if chosen != previous and q != 1:
                        if has_arc(&targets[0], offsets[previous], offsets[previous + 1], chosen):
                            bias = 1
                    chance = unit_float(random_bits(stream, draws + DRAW_ACCEPT))
                    if chance * envelope < bias:
                        break
                    draws += DRAWS_OF_ATTEMPT
                out[i, step] = chosen


def build_row_aliases(
    const int64_t[::1] offsets,  # (nodes + 1,), of the nodes to build for
    const float[::1] weights,  # (arcs,)
    uint32_t[:, ::1] out,  # OUT (arcs, ALIAS_COLUMNS)
):
    """Builds an alias table for each node's arcs."""
    require(
        out.shape[0] == weights.shape[0] and out.shape[1] == ALIAS_COLUMNS,
        "out must be (len(weights), 2)",
    )
    largest_degree = np.max(np.diff(offsets))
    cdef double[::1] scaled = np.empty(largest_degree)
    cdef uint32_t[::1] stack = np.empty(largest_degree, np.uint32)
    cdef Py_ssize_t node, i, start, degree
    with nogil:
        for node in range(offsets.shape[0] - 1):
            start = offsets[node]
            degree = offsets[node + 1] - start
            for i in range(degree):
                scaled[i] = weights[start + i]
            if degree > 0:
                fill_alias(&scaled[0], degree, &stack[0], &out[start, 0])
