# Hashes the character n-grams of words into buckets, as fastText does.
#
#   names   (bytes,)      UTF-8 words, each followed by a newline.
#   hashes  (n-grams,)    The bucket of each n-gram.
#   starts  (words + 1,)  Word i has hashes[starts[i]:starts[i + 1]].


cdef inline bint continues_character(uint8_t byte) noexcept nogil:
    """Whether this is a later byte of a UTF-8 character. Those have the form 10xxxxxx."""
    return (byte & 0xC0) == 0x80


def hash_ngrams(
    const uint8_t[::1] names,  # (bytes,)
    int shortest,
    int longest,
    uint32_t buckets,
):
    """Returns (hashes, starts) for the n-grams of each `<name>`. A bracket alone is no n-gram.

    The hash is 32-bit FNV-1a, over bytes that are taken as signed.
    """
    cdef uint32_t fnv_basis = 2166136261U
    cdef uint32_t fnv_prime = 16777619U
    cdef Py_ssize_t words = np.count_nonzero(np.asarray(names) == ord("\n"))
    hashes_array = np.empty((names.shape[0] + words) * (longest - shortest + 1), np.int32)
    starts_array = np.zeros(words + 1, np.int64)
    cdef int32_t[::1] hashes = hashes_array
    cdef int64_t[::1] starts = starts_array
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t word, end, i, j, characters
    cdef uint32_t code
    cdef uint8_t byte
    cdef bint bracket_alone
    with nogil:
        for word in range(words):
            end = first
            while names[end] != c'\n':
                end += 1
            # An n-gram runs from byte i to byte j. The brackets stand at first - 1 and at end.
            for i in range(first - 1, end + 1):
                if first <= i < end and continues_character(names[i]):
                    continue
                code = fnv_basis
                characters = 0
                for j in range(i, end + 1):
                    if j < first:
                        byte = c'<'
                    elif j == end:
                        byte = c'>'
                    else:
                        byte = names[j]
                    code = (code ^ <uint32_t><int32_t><signed char>byte) * fnv_prime
                    if j + 1 < end and continues_character(names[j + 1]):
                        continue
                    characters += 1
                    bracket_alone = characters == 1 and (i < first or j == end)
                    if characters >= shortest and not bracket_alone:
                        hashes[count] = code % buckets
                        count += 1
                    if characters == longest:
                        break
            starts[word + 1] = count
            first = end + 1
    return hashes_array[:count], starts_array
