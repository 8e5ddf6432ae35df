# Hashes the character n-grams of words into buckets, as fastText does.
#
#   names   (bytes,)      UTF-8 words, each followed by a newline.
#   hashes  (n-grams,)    The bucket of each n-gram.
#   starts  (words + 1,)  Word i has hashes[starts[i]:starts[i + 1]].


cdef inline bint continues_character(uint8_t byte) noexcept nogil:
    """Whether this is a later byte of a UTF-8 character. Those have the form 10xxxxxx."""
    return (byte & 0xC0) == 0x80


cdef inline uint32_t with_byte(uint32_t code, uint8_t byte) noexcept nogil:
    """A step of 32-bit FNV-1a, over bytes that are taken as signed."""
    return (code ^ <uint32_t><int32_t><signed char>byte) * 16777619U


cdef uint32_t FNV_BASIS = 2166136261U


cdef Py_ssize_t hash_word_ngrams(
    const uint8_t *word,  # (size,)
    Py_ssize_t size,
    int shortest,
    int longest,
    uint32_t buckets,
    int32_t *hashes,  # OUT, with room for (size + 2) * (longest - shortest + 1)
) noexcept nogil:
    """Returns the number of n-grams of `<word>`. A bracket alone is none."""
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t i, j, characters
    cdef uint32_t code
    cdef uint8_t byte
    cdef bint bracket_alone
    # An n-gram runs from byte i to byte j. The brackets stand at -1 and at size.
    for i in range(-1, size + 1):
        if 0 <= i < size and continues_character(word[i]):
            continue
        code = FNV_BASIS
        characters = 0
        for j in range(i, size + 1):
            if j < 0:
                byte = c'<'
            elif j == size:
                byte = c'>'
            else:
                byte = word[j]
            code = with_byte(code, byte)
            if j + 1 < size and continues_character(word[j + 1]):
                continue
            characters += 1
            bracket_alone = characters == 1 and (i < 0 or j == size)
            if characters >= shortest and not bracket_alone:
                hashes[count] = code % buckets
                count += 1
            if characters == longest:
                break
    return count


def hash_ngrams(
    const uint8_t[::1] names,  # (bytes,)
    int shortest,
    int longest,
    uint32_t buckets,
):
    """Returns (hashes, starts) for the n-grams of each name."""
    cdef Py_ssize_t words = np.count_nonzero(np.asarray(names) == ord("\n"))
    hashes_array = np.empty((names.shape[0] + words) * (longest - shortest + 1) + 1, np.int32)
    starts_array = np.zeros(words + 1, np.int64)
    cdef int32_t[::1] hashes = hashes_array
    cdef int64_t[::1] starts = starts_array
    cdef Py_ssize_t first = 0
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t word, end
    with nogil:
        for word in range(words):
            end = first
            while names[end] != c'\n':
                end += 1
            count += hash_word_ngrams(&names[first], end - first, shortest, longest, buckets, &hashes[count])
            starts[word + 1] = count
            first = end + 1
    return hashes_array[:count], starts_array
