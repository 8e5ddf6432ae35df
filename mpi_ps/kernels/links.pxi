# Looks up pairs of nodes in a graph, for link prediction.
#
#   offsets  (nodes + 1,)           Node u has the arcs offsets[u]:offsets[u + 1].
#   targets  (arcs,)                Where each arc leads, sorted within each node.
#   pairs    (pairs, PAIR_COLUMNS)


def look_up_pairs(
    const int64_t[::1] offsets,  # (nodes + 1,)
    const int32_t[::1] targets,  # (arcs,)
    const int64_t[:, ::1] pairs,  # (pairs, PAIR_COLUMNS)
    bint counting,
):
    """For each pair, 1 if it is an arc or, with `counting`, how many targets its nodes share.

    A pair with a node outside the graph gets 0.
    """
    result = np.zeros(pairs.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef int64_t nodes = offsets.shape[0] - 1
    cdef int64_t i, u, v, degree, smaller, bigger, arc, at, stop
    with nogil:
        for i in range(pairs.shape[0]):
            u = pairs[i, PAIR_SOURCE]
            v = pairs[i, PAIR_TARGET]
            if max(u, v) >= nodes:
                continue
            degree = offsets[u + 1] - offsets[u]
            if degree == 0:
                continue

            if not counting:
                at = offsets[u] + first_not_below(&targets[offsets[u]], degree, v)
                out[i] = at < offsets[u + 1] and targets[at] == v
                continue

            # Each target of the node with fewer arcs is looked for among those of the other.
            if degree > offsets[v + 1] - offsets[v]:
                smaller = v
                bigger = u
            else:
                smaller = u
                bigger = v
            at = offsets[bigger]
            stop = offsets[bigger + 1]
            for arc in range(offsets[smaller], offsets[smaller + 1]):
                at += first_not_below(&targets[at], stop - at, targets[arc])
                if at == stop:
                    break
                out[i] += targets[at] == targets[arc]
    return result
