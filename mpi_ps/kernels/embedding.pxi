# Logistic updates with negative sampling, shared by every embedding model and both engines.
#
# A sample is (source, target), or a bag of sources whose mean is used: (start, hole's start, hole's stop, stop, target),
# which names a stretch of an array of members, less a hole. A row of sources padded with -1, then a target, serves too.
# GROUP samples share their negatives: rows of the target table or, written as ~row, of the source table.
# A group is scored from copies of its rows, and the changes computed from those copies are added to the
# tables, so repeated rows need no special care.

cdef enum:
    GROUP = 16
    BAG = 4  # Numbers that name a bag.
    TILE = 5  # Negatives held in registers at once.

GROUP_SIZE = GROUP
ROW_MULTIPLE = 16


cdef struct Touch:
    int32_t row
    int32_t count  # 0 in a free slot.


cdef struct Frozen:
    const uint8_t *flags  # NULL where no row is.
    Py_ssize_t stride


cdef Frozen frozen_rows(const uint8_t[:] flags) noexcept:
    return Frozen(NULL, 0) if flags is None or not flags.shape[0] else Frozen(&flags[0], flags.strides[0])


cdef inline bint is_frozen(const Frozen *frozen, Py_ssize_t row) noexcept nogil:
    return frozen.flags != NULL and frozen.flags[row * frozen.stride]


cdef struct Work:
    vec *source
    vec *target
    Py_ssize_t length  # of a row, in vectors
    const int32_t *samples
    Py_ssize_t count
    Py_ssize_t bag  # The numbers before a sample's target: 1 or BAG.
    const int32_t *members
    Py_ssize_t largest_bag
    const int32_t *negatives
    Py_ssize_t k
    Py_ssize_t tiles
    Touch *touches  # Two hash tables, of sources and of targets; NULL when nothing is damped.
    int touch_bits  # Each has 2 to this power of slots.
    float touch_limit
    Frozen frozen[2]  # Of the sources and of the targets.
    bint freezing
    bint fused  # Scoring and applying alternate, so each prefetches half of the next group.


cdef inline Py_ssize_t members(const Work *w, Py_ssize_t group) noexcept nogil:
    return min(<Py_ssize_t>GROUP, w.count - group * GROUP)


cdef inline const int32_t *sample_at(const Work *w, Py_ssize_t index) noexcept nogil:
    return w.samples + min(index, w.count - 1) * (w.bag + 1)


cdef inline vec *negative_at(const Work *w, Py_ssize_t group, Py_ssize_t j) noexcept nogil:
    cdef int32_t row = w.negatives[group * w.k + j]
    return w.target + row * w.length if row >= 0 else w.source + ~row * w.length


cdef inline Py_ssize_t size_of_bag(const int32_t *sample) noexcept nogil:
    return sample[3] - sample[2] + sample[1] - sample[0]


cdef inline int32_t member_of(const Work *w, const int32_t *sample, Py_ssize_t j) noexcept nogil:
    """Counted from the end, where a window has its newest word."""
    cdef Py_ssize_t at = sample[3] - 1 - j
    return w.members[at - (sample[2] - sample[1]) * (at < sample[2])]


cdef inline void mean_of_bag(const Work *w, const int32_t *sample, vec *out) noexcept nogil:
    cdef Py_ssize_t n = w.length, size = size_of_bag(sample), j, c
    cdef const vec *row = w.source + member_of(w, sample, 0) * n
    for c in range(n):
        out[c] = row[c]
    for j in range(1, size):
        row = w.source + member_of(w, sample, j) * n
        for c in range(n):
            out[c] = out[c] + row[c]
    cdef vec share = splat(<float>1 / size)
    for c in range(n):
        out[c] = out[c] * share


cdef inline void prefetch_bag(const Work *w, const int32_t *sample) noexcept nogil:
    cdef Py_ssize_t n = w.length, j, c
    cdef const vec *row
    for j in range(1, 3):  # The newest words; the older ones were in the last windows.
        row = w.source + member_of(w, sample, min(j, size_of_bag(sample) - 1)) * n
        for c in range(n):
            prefetch(row + c)


cdef void score_group(const Work *w, Py_ssize_t group, vec *copies, float *scores) noexcept nogil:
    """Fills copies (sources, targets, negatives) and scores[0:k + 1][GROUP], the edge's row first."""
    cdef Py_ssize_t n = w.length, i, j, c, tile
    cdef vec parts[TILE + 1][GROUP]
    cdef vec a0, a1, a2, a3, a4, positive, x, y
    cdef vec *noise = copies + 2 * GROUP * n
    cdef const vec *u
    cdef const vec *v
    cdef const vec *next_u
    cdef const vec *next_v
    cdef const int32_t *sample
    for j in range(w.tiles * TILE):
        v = negative_at(w, group, min(j, w.k - 1))
        for c in range(n):
            noise[j * n + c] = v[c]
    for tile in range(w.tiles):
        for i in range(GROUP):
            sample = sample_at(w, group * GROUP + i)
            u, v = w.source + sample[0] * n, w.target + sample[w.bag] * n
            if w.bag > 1:
                u = copies + i * n
                if tile == 0:
                    mean_of_bag(w, sample, copies + i * n)
            sample = sample_at(w, (group + 1) * GROUP + i)
            if w.bag > 1:
                prefetch_bag(w, sample)
            next_u = w.source + (sample[0] if w.bag == 1 else member_of(w, sample, 0)) * n
            if not w.fused:
                next_v = w.target + sample[w.bag] * n
                for c in range(n):
                    prefetch(next_v + c)
            a0 = a1 = a2 = a3 = a4 = positive = splat(0)
            for c in range(n):
                prefetch(next_u + c)
                x, y = u[c], v[c]
                copies[i * n + c], copies[(GROUP + i) * n + c] = x, y
                positive = positive + x * y
                a0 = a0 + x * noise[c]
                a1 = a1 + x * noise[n + c]
                a2 = a2 + x * noise[2 * n + c]
                a3 = a3 + x * noise[3 * n + c]
                a4 = a4 + x * noise[4 * n + c]
            parts[0][i], parts[1][i], parts[2][i] = positive, a0, a1
            parts[3][i], parts[4][i], parts[5][i] = a2, a3, a4
        for j in range(0 if tile == 0 else 1, min(<Py_ssize_t>TILE, w.k - tile * TILE) + 1):
            for i in range(GROUP // LANES):
                (<vec *>(scores + (tile * TILE + j) * GROUP))[i] = sum_each(&parts[j][i * LANES])
        noise += TILE * n
    if (group + 1) * GROUP < w.count:
        for j in range(w.k):
            v = negative_at(w, group + 1, j)
            for c in range(n):
                prefetch(v + c)


cdef double coefficients_of_group(float *scores, Py_ssize_t k, Py_ssize_t count, float rate,
                                  float offset) noexcept nogil:
    """Replaces a group's scores by update coefficients, zero past count; returns its summed loss."""
    cdef float live[GROUP]
    cdef Py_ssize_t i, j
    cdef vec loss, total = splat(0), mask, sign
    cdef vec *row
    for i in range(GROUP):
        live[i] = i < count
    for j in range(k + 1):
        row, sign = <vec *>(scores + j * GROUP), splat(-1 if j == 0 else 1)
        for i in range(GROUP // LANES):
            mask = (<vec *>live)[i]
            row[i] = sigmoid_softplus(sign * (row[i] + splat(offset)), &loss) * (mask * sign * splat(-rate))
            total = total + mask * loss
    return sum_lanes(total)


cdef inline Touch *touches_of(const Work *w, bint target, int32_t row) noexcept nogil:
    cdef Touch *table = w.touches + (<Py_ssize_t>target << w.touch_bits)
    cdef uint64_t slot = (<uint32_t>row * 0x9E3779B97F4A7C15ULL) >> (64 - w.touch_bits)
    while (table[slot].row != row) & (table[slot].count != 0):
        slot = (slot + 1) & ((1ULL << w.touch_bits) - 1)
    return table + slot


cdef inline void touch(const Work *w, bint target, int32_t row, int32_t times) noexcept nogil:
    cdef Touch *slot = touches_of(w, target, row)
    slot.row, slot.count = row, slot.count + times


cdef void count_touches(const Work *w, Py_ssize_t first, Py_ssize_t last) noexcept nogil:
    """Counts afresh how often these groups touch each row."""
    cdef Py_ssize_t group, i, j
    cdef const int32_t *sample
    cdef Work own = w[0]  # A copy, which the counts cannot alias.
    memset(w.touches, 0, (2 * sizeof(Touch)) << w.touch_bits)
    for group in range(first, last):
        for i in range(members(&own, group)):
            sample = sample_at(&own, group * GROUP + i)
            touch(&own, True, sample[own.bag], 1)
            if own.bag == 1:
                touch(&own, False, sample[0], 1)
            else:
                for j in range(size_of_bag(sample)):
                    touch(&own, False, member_of(&own, sample, j), 1)
        for j in range(own.k):
            touch(&own, True, own.negatives[group * own.k + j], members(&own, group))


cdef inline float damping(const Work *w, bint target, int32_t row) noexcept nogil:
    """Changes computed from one stale value overshoot when many add up, so a hub gets touch_limit's worth."""
    if w.freezing and (is_frozen(&w.frozen[<int>target], row) if row >= 0 else is_frozen(&w.frozen[0], ~row)):
        return 0
    if w.touches == NULL:
        return 1
    cdef int32_t count = touches_of(w, target, row).count
    return 1 if count <= w.touch_limit else w.touch_limit / count


cdef void apply_group(const Work *w, Py_ssize_t group, const vec *copies, const float *coefficients,
                      vec *bag_changes) noexcept nogil:
    cdef Py_ssize_t n = w.length, count = members(w, group), i, j, c, tile, used
    cdef vec *u[GROUP]
    cdef vec *v[GROUP]
    cdef vec *negative[TILE]
    cdef const vec *ahead[GROUP]
    cdef float u_scale[GROUP]
    cdef float v_scale[GROUP]
    cdef float negative_scale[TILE]
    cdef float g[TILE + 1][GROUP]
    cdef vec d[TILE]
    cdef vec n0, n1, n2, n3, n4, d0, d1, d2, d3, d4, x, change
    cdef const vec *noise = copies + 2 * GROUP * n
    cdef const int32_t *sample
    cdef int32_t row
    cdef vec *member
    cdef const vec *shared
    for i in range(count):
        sample = sample_at(w, group * GROUP + i)
        u[i], u_scale[i] = w.source + sample[0] * n, damping(w, False, sample[0]) if w.bag == 1 else 1
        v[i], v_scale[i] = w.target + sample[w.bag] * n, damping(w, True, sample[w.bag]) * coefficients[i]
        if w.bag > 1:
            u[i], u_scale[i] = bag_changes + i * n, 1
        ahead[i] = w.target + sample_at(w, (group + 1) * GROUP + i)[w.bag] * n
    if w.bag > 1:
        memset(bag_changes, 0, GROUP * n * sizeof(vec))
    memcpy(g[0], coefficients, sizeof(g[0]))
    for tile in range(w.tiles):
        used = min(<Py_ssize_t>TILE, w.k - tile * TILE)
        for j in range(TILE):
            if j < used:
                row = w.negatives[group * w.k + tile * TILE + j]
                negative[j], negative_scale[j] = negative_at(w, group, tile * TILE + j), damping(w, True, row)
                memcpy(g[j + 1], coefficients + (1 + tile * TILE + j) * GROUP, sizeof(g[0]))
            else:
                memset(g[j + 1], 0, sizeof(g[0]))
        for c in range(n):
            n0, n1, n2, n3, n4 = noise[c], noise[n + c], noise[2 * n + c], noise[3 * n + c], noise[4 * n + c]
            d0 = d1 = d2 = d3 = d4 = splat(0)
            for i in range(count):
                prefetch(ahead[i] + c)
                x = copies[i * n + c]
                change = (splat(g[0][i]) * copies[(GROUP + i) * n + c] + splat(g[1][i]) * n0 + splat(g[2][i]) * n1
                          + splat(g[3][i]) * n2 + splat(g[4][i]) * n3 + splat(g[5][i]) * n4)
                d0 = d0 + splat(g[1][i]) * x
                d1 = d1 + splat(g[2][i]) * x
                d2 = d2 + splat(g[3][i]) * x
                d3 = d3 + splat(g[4][i]) * x
                d4 = d4 + splat(g[5][i]) * x
                u[i][c] = u[i][c] + splat(u_scale[i]) * change
                v[i][c] = v[i][c] + splat(v_scale[i]) * x
            d[0], d[1], d[2], d[3], d[4] = d0, d1, d2, d3, d4
            for j in range(used):
                negative[j][c] = negative[j][c] + splat(negative_scale[j]) * d[j]
        noise += TILE * n
        memset(g[0], 0, sizeof(g[0]))  # The edge itself belongs to the first tile.
        memset(v_scale, 0, sizeof(v_scale))
    if w.bag > 1:
        for i in range(count):
            sample = sample_at(w, group * GROUP + i)
            for j in range(size_of_bag(sample)):
                row = member_of(w, sample, j)
                x, member, shared = splat(damping(w, False, row)), w.source + row * n, u[i]
                for c in range(n):
                    member[c] = member[c] + x * shared[c]


def to_coefficients(float[:, :, ::1] scores, Py_ssize_t count, float rate, float offset=0):
    """Turns scores[group, k + 1, GROUP] of count samples into coefficients in place; returns the summed loss."""
    require(scores.shape[2] == GROUP, "scores must be (groups, k + 1, GROUP_SIZE)")
    cdef Py_ssize_t group
    cdef double loss = 0
    with nogil:
        for group in range(scores.shape[0]):
            loss += coefficients_of_group(&scores[group, 0, 0], scores.shape[1] - 1, count - group * GROUP, rate,
                                          offset)
    return loss


def shrink_rows(float[:, ::1] table, const int32_t[:] rows, float factor, const uint8_t[:] frozen):
    """Multiplies a row by the factor each time that it is named. `frozen` flags the rows to leave, or is None."""
    cdef Frozen kept = frozen_rows(frozen)
    cdef Py_ssize_t i, c
    cdef Py_ssize_t columns = table.shape[1]
    cdef float *row
    with nogil:
        for i in range(rows.shape[0]):
            if not is_frozen(&kept, rows[i]):
                row = &table[rows[i], 0]
                for c in range(columns):
                    row[c] *= factor


cdef class Batch:
    """Scratch space for up to `capacity` samples: train() at once, or score() now and apply() later."""

    cdef Work work
    cdef Py_ssize_t groups, group_length, columns
    cdef vec *copies
    cdef vec *bag_changes
    cdef int64_t[::1] touches
    cdef Py_ssize_t rows
    cdef int32_t[:, ::1] bags
    cdef float[::1] scratch, scores
    cdef object flags
    cdef object bound  # Keeps the arrays that work points into alive.

    def __init__(self, Py_ssize_t columns, Py_ssize_t k, Py_ssize_t capacity, float touch_limit):
        require(columns > 0 and columns % ROW_MULTIPLE == 0 and k > 0, "rows must be padded, and k positive")
        self.columns, self.groups = columns, (capacity + GROUP - 1) // GROUP
        self.work.length, self.work.k, self.work.tiles = columns // LANES, k, (k + TILE - 1) // TILE
        self.work.touch_limit = touch_limit
        self.group_length = (2 * GROUP + self.work.tiles * TILE) * self.work.length
        self.scratch = np.zeros(self.groups * self.group_length * LANES + GROUP * columns + 16, np.float32)
        self.bag_changes = <vec *>((<size_t>&self.scratch[0] + 63) & ~<size_t>63)
        self.copies = self.bag_changes + GROUP * self.work.length
        self.scores = np.zeros((k + 1) * GROUP, np.float32)
        self.touches = np.zeros(1, np.int64)

    def freeze(self, sources, targets):
        """From now on, no row changes whose flag is set. Each is a flag for every row of its table, or None."""
        self.flags, self.work.freezing = (sources, targets), sources is not None or targets is not None
        self.work.frozen[0], self.work.frozen[1] = frozen_rows(sources), frozen_rows(targets)

    cdef Py_ssize_t bind(self, float[:, ::1] source, float[:, ::1] target, const int32_t[:, ::1] samples,
                         const int32_t[::1] negatives) except -1:
        cdef Py_ssize_t groups = (samples.shape[0] + GROUP - 1) // GROUP
        require(source.shape[1] == self.columns == target.shape[1], "the tables have another width")
        require(samples.shape[1] > 1 and negatives.shape[0] >= groups * self.work.k, "each group needs k negatives")
        self.rows = source.shape[0] + target.shape[0]
        self.work.count, self.work.bag, self.work.largest_bag = samples.shape[0], 1, samples.shape[1] - 1
        if groups:
            self.work.source, self.work.target = <vec *>&source[0, 0], <vec *>&target[0, 0]
            self.work.samples, self.work.negatives = &samples[0, 0], &negatives[0]
        if groups and samples.shape[1] > 2:
            self.bind_padded(samples)
        return groups

    cdef int bind_padded(self, const int32_t[:, ::1] samples) except -1:
        cdef Py_ssize_t width = samples.shape[1], i, j, size
        require(samples.shape[0] * width < 2**31, "too many bags at once")
        self.bags = np.empty((samples.shape[0], BAG + 1), np.int32)
        for i in range(samples.shape[0]):
            size = 0
            for j in range(width - 1):
                size += samples[i, j] >= 0
            self.bags[i, 0] = self.bags[i, 1] = self.bags[i, 2] = i * width
            self.bags[i, 3], self.bags[i, 4] = i * width + size, samples[i, width - 1]
        self.work.bag, self.work.members, self.work.samples = BAG, &samples[0, 0], &self.bags[0, 0]
        return 0

    cdef double train_groups(self, float rate, float offset) noexcept nogil:
        cdef Py_ssize_t group
        cdef double loss = 0
        for group in range((self.work.count + GROUP - 1) // GROUP):
            score_group(&self.work, group, self.copies, &self.scores[0])
            loss += coefficients_of_group(&self.scores[0], self.work.k, members(&self.work, group), rate, offset)
            if self.work.touches != NULL:
                count_touches(&self.work, group, group + 1)
            apply_group(&self.work, group, self.copies, &self.scores[0], self.bag_changes)
        return loss

    cdef int make_room_for_touches(self, Py_ssize_t groups) except -1:
        """Tables that are at most a quarter full, so that a probe seldom meets another row."""
        most = min(self.rows, groups * max(GROUP * self.work.largest_bag, GROUP + self.work.k))
        self.work.touch_bits = int(4 * most + 1).bit_length()
        if self.touches.shape[0] < 2LL << self.work.touch_bits:
            self.touches = np.empty(2LL << self.work.touch_bits, np.int64)
        self.work.touches = <Touch *>&self.touches[0]
        return 0

    def train(self, source, target, samples, negatives, float rate, bint damped, float offset=0):
        """Scores and updates group by group; returns the summed loss."""
        cdef double loss
        self.bind(source, target, samples, negatives)
        self.work.touches, self.work.fused = NULL, True
        if damped:
            self.make_room_for_touches(1)
        with nogil:
            loss = self.train_groups(rate, offset)
        self.work.count = 0
        return loss

    def score(self, source, target, samples, negatives, float[:, :, ::1] out):
        """Writes the dot products over these tables' columns to out[group, k + 1, GROUP]."""
        cdef Py_ssize_t group, groups = self.bind(source, target, samples, negatives)
        require(groups <= min(self.groups, out.shape[0]), "the batch is too large")
        require(out.shape[1] == self.work.k + 1 and out.shape[2] == GROUP, "out must be (groups, k + 1, GROUP_SIZE)")
        self.work.fused = False
        self.bound = source, target, samples, negatives
        with nogil:
            for group in range(groups):
                score_group(&self.work, group, self.copies + group * self.group_length, &out[group, 0, 0])

    def apply(self, const float[:, :, ::1] coefficients):
        """Updates the rows last scored, from the values they had then."""
        cdef Py_ssize_t group, groups = (self.work.count + GROUP - 1) // GROUP
        require(coefficients.shape[0] >= groups and coefficients.shape[1] == self.work.k + 1
                and coefficients.shape[2] == GROUP, "coefficients must have the shape of the scores")
        self.make_room_for_touches(groups)
        with nogil:
            count_touches(&self.work, 0, groups)
            for group in range(groups):
                apply_group(&self.work, group, self.copies + group * self.group_length,
                            &coefficients[group, 0, 0], self.bag_changes)
