# Turns texts into bags of rows as fastText does, and finds the loss of their labels.
#
# A text has a row for each known word and for its end, and a bucket for each n-gram of characters
# or of words. The end counts as a last word, "</s>", which has no characters.
#
#   spans      (tokens, SPAN_COLUMNS)  Where each token stands in `text`.
#   word_rows  (tokens,)               Its row, UNKNOWN_WORD, or less for a token that is no word.
#   bounds     (texts + 1,)            Text i has the tokens bounds[i]:bounds[i + 1].
#   logits     (texts, labels)
#   offsets    (texts + 1,)            Text i has the labels labels[offsets[i]:offsets[i + 1]].

cdef enum:
    UNKNOWN_WORD = -1
    WORD_NGRAM_FACTOR = 116049371


cdef inline int32_t hash_word(const uint8_t *word, Py_ssize_t size) noexcept nogil:
    cdef uint32_t code = FNV_BASIS
    cdef Py_ssize_t i
    for i in range(size):
        code = with_byte(code, word[i])
    return <int32_t>code


cdef Py_ssize_t hash_word_runs(
    const int32_t *word_hashes,  # (words,)
    Py_ssize_t words,
    int longest,
    uint32_t buckets,
    int32_t *hashes,  # OUT, with room for words * (longest - 1)
) noexcept nogil:
    """Returns the number of runs of two words and more."""
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t i, j
    cdef uint64_t code
    for i in range(words):
        code = <int64_t>word_hashes[i]
        for j in range(i + 1, min(words, i + longest)):
            code = code * WORD_NGRAM_FACTOR + <uint64_t><int64_t>word_hashes[j]
            hashes[count] = code % buckets
            count += 1
    return count


def text_bags(
    const uint8_t[::1] text,  # (bytes,)
    const int64_t[:, ::1] spans,
    const int32_t[::1] word_rows,
    const int64_t[::1] bounds,
    int32_t end_row,  # Or UNKNOWN_WORD.
    int shortest,
    int longest,  # 0 for no n-grams of characters.
    int word_ngrams,
    const int32_t[::1] bucket_rows,  # (buckets,), -1 for one that has no row
):
    """Returns the offsets, rows and weights of each text's mean. A bucket without a row counts as zeros."""
    cdef Py_ssize_t texts = bounds.shape[0] - 1
    cdef Py_ssize_t tokens = spans.shape[0]
    cdef uint32_t buckets = bucket_rows.shape[0]
    require(texts >= 0 and bounds[texts] == tokens == word_rows.shape[0], "each token needs a row")
    require(word_ngrams >= 1 and (buckets or (longest == 0 and word_ngrams == 1)), "n-grams need buckets")
    cdef Py_ssize_t lengths = max(0, longest - max(1, shortest) + 1)
    cdef Py_ssize_t most = (tokens + texts) * word_ngrams + 1
    cdef Py_ssize_t i, token, start, size
    for token in range(tokens):
        most += (spans[token, SPAN_STOP] - spans[token, SPAN_START] + 2) * lengths

    offsets_array = np.zeros(texts + 1, np.int64)
    rows_array = np.empty(most, np.int32)
    weights_array = np.empty(most, np.float32)
    cdef int64_t[::1] offsets = offsets_array
    cdef int32_t[::1] rows = rows_array
    cdef float[::1] weights = weights_array
    cdef int32_t[::1] hashes = np.empty(most, np.int32)
    cdef int32_t[::1] word_hashes = np.empty(tokens + 1, np.int32)
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t number, words, hashed, bag_size
    cdef int32_t end_hash = hash_word(b"</s>", 4)
    with nogil:
        for number in range(texts):
            words = 0
            hashed = 0
            for token in range(bounds[number], bounds[number + 1]):
                if word_rows[token] < UNKNOWN_WORD:
                    continue
                start = spans[token, SPAN_START]
                size = spans[token, SPAN_STOP] - start
                rows[count] = word_rows[token]
                count += word_rows[token] >= 0
                if lengths:
                    hashed += hash_word_ngrams(&text[start], size, shortest, longest, buckets, &hashes[hashed])
                word_hashes[words] = hash_word(&text[start], size)
                words += 1
            rows[count] = end_row
            count += end_row >= 0
            word_hashes[words] = end_hash
            hashed += hash_word_runs(&word_hashes[0], words + 1, word_ngrams, buckets, &hashes[hashed])

            bag_size = count - offsets[number] + hashed
            for i in range(hashed):
                hashes[i] = bucket_rows[hashes[i]]
            for i in range(hashed):
                rows[count] = hashes[i]
                count += hashes[i] >= 0
            for i in range(offsets[number], count):
                weights[i] = 1.0 / bag_size
            offsets[number + 1] = count
    return offsets_array, rows_array[:count], weights_array[:count]


cdef double sigmoid_row(
    float *row,  # IN/OUT (size,)
    Py_ssize_t size,
) noexcept nogil:
    """Replaces each logit by its sigmoid. Returns the loss of having none of the labels."""
    cdef Py_ssize_t whole = size - size % LANES
    cdef vec tail = splat(-1e30)  # Its spare lanes add nothing.
    cdef vec total = splat(0)
    cdef vec losses
    cdef Py_ssize_t i
    for i from 0 <= i < whole by LANES:
        (<vec *>(row + i))[0] = sigmoid_softplus((<vec *>(row + i))[0], &losses)
        total = total + losses
    memcpy(&tail, row + whole, (size - whole) * sizeof(float))
    tail = sigmoid_softplus(tail, &losses)
    memcpy(row + whole, &tail, (size - whole) * sizeof(float))
    return sum_lanes(total + losses)


def to_chances(
    float[:, ::1] logits,  # IN/OUT
    bint sigmoids,  # Else a softmax.
    const int64_t[::1] offsets=None,
    const int32_t[::1] labels=None,
):
    """Replaces the logits by chances. Given labels, it returns the summed loss.

    A softmax shares its target evenly among a text's labels. Without any, its loss is 0.
    """
    cdef bint has_labels = offsets is not None
    require(not has_labels or offsets.shape[0] == logits.shape[0] + 1, "each text needs labels")
    cdef Py_ssize_t size = logits.shape[1]
    cdef Py_ssize_t count = 0
    cdef Py_ssize_t number, i
    cdef double loss = 0
    cdef double of_labels, normaliser
    cdef float inverse, scale
    cdef float *row
    with nogil:
        for number in range(logits.shape[0]):
            row = &logits[number, 0]
            of_labels = 0
            if has_labels:
                count = offsets[number + 1] - offsets[number]
                for i in range(offsets[number], offsets[number + 1]):
                    of_labels += row[labels[i]]
            if sigmoids:
                loss += sigmoid_row(row, size) - of_labels
                continue
            normaliser = row[0]
            normaliser += softmax_row(row, size, 0, &inverse)
            scale = inverse
            for i in range(size):
                row[i] *= scale
            if count:
                loss += normaliser - of_labels / count
    return loss
