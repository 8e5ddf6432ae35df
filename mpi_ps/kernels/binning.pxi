# Sorts pairs into bins by counting, and numbers their rows within their blocks.
#
# A pair's bin is its key % bins. Each bin is divided into buckets by the pair's source.
#
#   pairs    (pairs, PAIR_COLUMNS)
#   cursors  (bins * buckets,)      For each bucket, the place of its next pair.


def bin_pairs(
    const int32_t[:, ::1] pairs,  # (pairs, PAIR_COLUMNS)
    const float[::1] weights,  # (pairs,), or None
    const int32_t[:] keys,  # (pairs,)
    uint32_t bins,
    uint32_t buckets,  # In each bin.
    tuple blocks,  # The numbers of source blocks and of target blocks.
    int64_t[::1] cursors,  # IN/OUT (bins * buckets,)
    int32_t[:, ::1] out,  # OUT (places, PAIR_COLUMNS), or None to count only
    float[::1] out_weights,  # OUT (places,), or None
):
    """One pass of a stable counting sort by bin and then by bucket.

    Row r is written as r // blocks, its place in its block. A pair's bucket is its source's
    place % buckets.
    """
    require(keys.shape[0] == pairs.shape[0], "each pair needs a key")
    require(cursors.shape[0] >= <int64_t>bins * buckets, "one cursor is needed for each bucket")
    source_blocks, target_blocks = blocks
    cdef uint64_t by_source = reciprocal(source_blocks)
    cdef uint64_t by_target = reciprocal(target_blocks)
    cdef uint64_t by_bins = reciprocal(bins)
    cdef uint64_t by_buckets = reciprocal(buckets)
    cdef uint32_t key, source
    cdef Py_ssize_t i, bucket, place
    cdef bint fill = out is not None
    cdef bint weighted = out_weights is not None
    with nogil:
        for i in range(pairs.shape[0]):
            key = keys[i]
            source = quotient(pairs[i, PAIR_SOURCE], by_source)
            bucket = key - quotient(key, by_bins) * bins
            if buckets > 1:
                bucket = bucket * buckets + source - quotient(source, by_buckets) * buckets
            place = cursors[bucket]
            cursors[bucket] = place + 1
            if fill:
                out[place, PAIR_SOURCE] = source
                out[place, PAIR_TARGET] = quotient(pairs[i, PAIR_TARGET], by_target)
                if weighted:
                    out_weights[place] = weights[i]
