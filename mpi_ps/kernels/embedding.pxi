# Trains embeddings by SGD on the logistic loss, with negative sampling.
#
# A sample with source u, target v and negatives n has the loss
#     -log sigmoid(u . v + offset) - sum over n of log sigmoid(-(u . n + offset)).
# The source of a bag is the mean of its members, and each member gets the whole of its change.
#
# A group of GROUP samples shares k negatives. It is scored from copies of its rows, and the changes
# computed from those copies are added to the tables. So a repeated row needs no special care.
#
#   source, target  (rows, columns)         The two tables, which may be one.
#   samples         (samples, PAIR_COLUMNS) Pairs; or
#                   (samples, width + 1)    source rows padded with -1, and then a target; or
#                   (samples, BAG_COLUMNS)  bags, the form in which the kernel reads padded rows.
#   negatives       (groups * k,)           Rows of the target table, or ~row of the source table.
#   scores          (groups, k + 1, GROUP)  Dot products with the target and then each negative.
#   coefficients    (groups, k + 1, GROUP)  -rate times the loss's slope by each score.
#   copies          (2 * GROUP + tiles * TILE, columns)  One group's sources, targets and negatives.
#
# `columns` is a multiple of ROW_MULTIPLE, and `vectors` is columns / LANES.

cdef enum:
    GROUP = 16
    TILE = 5  # Negatives held in registers at once. The loops below spell out all five.

cdef enum:
    SOURCE_TABLE
    TARGET_TABLE
    TABLES

GROUP_SIZE = GROUP


cdef struct Touch:  # A slot of a hash table that counts how often a row is used.
    int32_t row
    int32_t count  # 0 in a free slot.


cdef struct Frozen:  # Which rows of a table must not change.
    const uint8_t *flags  # NULL if no row is frozen.
    Py_ssize_t stride


cdef struct SampleBatch:
    vec *source
    vec *target
    Py_ssize_t vectors  # In a row.
    const int32_t *samples
    Py_ssize_t count  # Of samples.
    Py_ssize_t target_column  # PAIR_TARGET or BAG_TARGET. It is a sample's last column.
    const int32_t *members
    Py_ssize_t largest_bag
    const int32_t *negatives
    Py_ssize_t k
    Py_ssize_t tiles  # k / TILE, rounded up.
    Touch *touches  # (TABLES, 2^touch_bits), or NULL if nothing is damped.
    int touch_bits
    float touch_limit
    Frozen frozen[TABLES]
    bint freezing  # Whether either table has flags.
    bint fused  # Scoring and applying alternate, so each prefetches half of the next group.


cdef Frozen frozen_rows(
    const uint8_t[:] flags,  # (rows,), or None
) noexcept:
    """The flags in a form that needs no GIL. The caller keeps the array alive."""
    if flags is None or not flags.shape[0]:
        return Frozen(NULL, 0)
    return Frozen(&flags[0], flags.strides[0])


cdef inline bint is_frozen(const Frozen *frozen, Py_ssize_t row) noexcept nogil:
    return frozen.flags != NULL and frozen.flags[row * frozen.stride]


cdef inline Py_ssize_t groups_of(Py_ssize_t samples) noexcept nogil:
    return (samples + GROUP - 1) // GROUP


cdef inline bint has_bags(const SampleBatch *batch) noexcept nogil:
    return batch.target_column > PAIR_TARGET


cdef inline Py_ssize_t size_of_group(const SampleBatch *batch, Py_ssize_t group) noexcept nogil:
    return min(<Py_ssize_t>GROUP, batch.count - group * GROUP)


cdef inline const int32_t *sample_at(const SampleBatch *batch, Py_ssize_t index) noexcept nogil:
    """An index past the end gives the last sample, which so pads the last group."""
    return batch.samples + min(index, batch.count - 1) * (batch.target_column + 1)


cdef inline vec *negative_at(
    const SampleBatch *batch,
    Py_ssize_t group,
    Py_ssize_t j,
) noexcept nogil:
    """The values of a group's negative number j."""
    cdef int32_t row = batch.negatives[group * batch.k + j]
    if row >= 0:
        return batch.target + row * batch.vectors
    return batch.source + ~row * batch.vectors


cdef inline int32_t member_of(
    const SampleBatch *batch,
    const int32_t *bag,  # (BAG_COLUMNS,)
    Py_ssize_t j,
) noexcept nogil:
    """The row of a bag's member number j, counted from the end, where the newest word is."""
    cdef Py_ssize_t at = bag[BAG_STOP] - 1 - j
    cdef int32_t hole_size = bag[BAG_HOLE_STOP] - bag[BAG_HOLE_START]
    # A product, since the CPU could not predict a branch on where the hole is.
    return batch.members[at - hole_size * (at < bag[BAG_HOLE_STOP])]


cdef inline void mean_of_bag(
    const SampleBatch *batch,
    const int32_t *bag,  # (BAG_COLUMNS,)
    vec *out,  # OUT (vectors,)
) noexcept nogil:
    """Writes the mean of the members' source rows."""
    cdef Py_ssize_t vectors = batch.vectors
    cdef Py_ssize_t size = size_of_bag(bag)
    cdef Py_ssize_t j, c
    cdef const vec *row = batch.source + member_of(batch, bag, 0) * vectors
    for c in range(vectors):
        out[c] = row[c]
    for j in range(1, size):
        row = batch.source + member_of(batch, bag, j) * vectors
        for c in range(vectors):
            out[c] = out[c] + row[c]
    cdef vec share = splat(<float>1 / size)
    for c in range(vectors):
        out[c] = out[c] * share


cdef inline void prefetch_bag(
    const SampleBatch *batch,
    const int32_t *bag,  # (BAG_COLUMNS,)
) noexcept nogil:
    """Fetches members 1 and 2. The caller fetches member 0, and earlier windows had the rest."""
    cdef Py_ssize_t vectors = batch.vectors
    cdef Py_ssize_t j, c
    cdef const vec *row
    for j in range(1, 3):
        row = batch.source + member_of(batch, bag, min(j, size_of_bag(bag) - 1)) * vectors
        for c in range(vectors):
            prefetch(row + c)


cdef void score_group(
    const SampleBatch *batch,
    Py_ssize_t group,
    vec *copies,  # OUT (2 * GROUP + tiles * TILE, vectors)
    float *scores,  # OUT (k + 1, GROUP)
) noexcept nogil:
    """Copies a group's rows, and scores each source against its target and the negatives."""
    cdef Py_ssize_t vectors = batch.vectors
    cdef Py_ssize_t i, j, c, tile, used, first
    cdef vec products[TILE + 1][GROUP]  # Dot products whose lanes are not yet added up.
    cdef vec target_sum, sum0, sum1, sum2, sum3, sum4, u, v
    cdef vec *negatives = copies + 2 * GROUP * vectors
    cdef vec *score_row
    cdef const vec *negative
    cdef const vec *source
    cdef const vec *target
    cdef const vec *next_source
    cdef const vec *next_target
    cdef const int32_t *sample
    cdef const int32_t *next_sample

    for j in range(batch.tiles * TILE):  # The last negative pads the last tile.
        negative = negative_at(batch, group, min(j, batch.k - 1))
        for c in range(vectors):
            negatives[j * vectors + c] = negative[c]

    for tile in range(batch.tiles):
        for i in range(GROUP):
            sample = sample_at(batch, group * GROUP + i)
            source = batch.source + sample[PAIR_SOURCE] * vectors
            target = batch.target + sample[batch.target_column] * vectors
            if has_bags(batch):
                source = copies + i * vectors
                if tile == 0:
                    mean_of_bag(batch, sample, copies + i * vectors)

            next_sample = sample_at(batch, (group + 1) * GROUP + i)
            if has_bags(batch):
                prefetch_bag(batch, next_sample)
                next_source = batch.source + member_of(batch, next_sample, 0) * vectors
            else:
                next_source = batch.source + next_sample[PAIR_SOURCE] * vectors
            if not batch.fused:
                next_target = batch.target + next_sample[batch.target_column] * vectors
                for c in range(vectors):
                    prefetch(next_target + c)

            target_sum = splat(0)
            sum0 = splat(0)
            sum1 = splat(0)
            sum2 = splat(0)
            sum3 = splat(0)
            sum4 = splat(0)
            for c in range(vectors):
                prefetch(next_source + c)
                u = source[c]
                v = target[c]
                copies[i * vectors + c] = u
                copies[(GROUP + i) * vectors + c] = v
                target_sum = target_sum + u * v
                sum0 = sum0 + u * negatives[c]
                sum1 = sum1 + u * negatives[vectors + c]
                sum2 = sum2 + u * negatives[2 * vectors + c]
                sum3 = sum3 + u * negatives[3 * vectors + c]
                sum4 = sum4 + u * negatives[4 * vectors + c]
            products[0][i] = target_sum
            products[1][i] = sum0
            products[2][i] = sum1
            products[3][i] = sum2
            products[4][i] = sum3
            products[5][i] = sum4

        first = 0 if tile == 0 else 1  # The target belongs to the first tile.
        used = min(<Py_ssize_t>TILE, batch.k - tile * TILE)
        for j in range(first, used + 1):
            score_row = <vec *>(scores + (tile * TILE + j) * GROUP)
            for i in range(GROUP // LANES):
                score_row[i] = sum_each(&products[j][i * LANES])
        negatives += TILE * vectors

    if (group + 1) * GROUP < batch.count:
        for j in range(batch.k):
            negative = negative_at(batch, group + 1, j)
            for c in range(vectors):
                prefetch(negative + c)


cdef double coefficients_of_group(
    float *scores,  # IN/OUT (k + 1, GROUP)
    Py_ssize_t k,
    Py_ssize_t count,  # Samples from this one on are padding, and get coefficients of zero.
    float rate,
    float offset,
) noexcept nogil:
    """Replaces a group's scores by coefficients. Returns its summed loss."""
    cdef float is_sample[GROUP]
    cdef Py_ssize_t i, j
    cdef vec total = splat(0)
    cdef vec loss, mask, sign, slope
    cdef vec *row
    for i in range(GROUP):
        is_sample[i] = i < count
    for j in range(k + 1):
        row = <vec *>(scores + j * GROUP)
        sign = splat(-1 if j == 0 else 1)  # The target should score high, and the negatives low.
        for i in range(GROUP // LANES):
            mask = (<vec *>is_sample)[i]
            slope = sigmoid_softplus(sign * (row[i] + splat(offset)), &loss)
            row[i] = slope * (mask * sign * splat(-rate))
            total = total + mask * loss
    return sum_lanes(total)


cdef inline Touch *touches_of(const SampleBatch *batch, int table, int32_t row) noexcept nogil:
    """The slot that counts this row, or the free slot that would."""
    cdef Touch *slots = batch.touches + (<Py_ssize_t>table << batch.touch_bits)
    cdef uint64_t code = <uint32_t>row * 0x9E3779B97F4A7C15ULL  # 2^64 over the golden ratio.
    cdef uint64_t at = code >> (64 - batch.touch_bits)
    while (slots[at].row != row) & (slots[at].count != 0):
        at = (at + 1) & ((1ULL << batch.touch_bits) - 1)
    return slots + at


cdef inline void touch(
    const SampleBatch *batch,
    int table,
    int32_t row,
    int32_t times,
) noexcept nogil:
    """Adds to a row's count."""
    cdef Touch *slot = touches_of(batch, table, row)
    slot.row = row
    slot.count += times


cdef void count_touches(
    const SampleBatch *original,  # Its `touches` are OUT.
    Py_ssize_t first_group,
    Py_ssize_t stop_group,
) noexcept nogil:
    """Counts afresh how often these groups use each row."""
    cdef Py_ssize_t group, i, j
    cdef const int32_t *sample
    cdef int32_t negative
    cdef SampleBatch batch = original[0]  # The compiler knows that no count overwrites a copy.
    memset(original.touches, 0, (TABLES * sizeof(Touch)) << original.touch_bits)
    for group in range(first_group, stop_group):
        for i in range(size_of_group(&batch, group)):
            sample = sample_at(&batch, group * GROUP + i)
            touch(&batch, TARGET_TABLE, sample[batch.target_column], 1)
            if batch.target_column == PAIR_TARGET:
                touch(&batch, SOURCE_TABLE, sample[PAIR_SOURCE], 1)
            else:
                for j in range(size_of_bag(sample)):
                    touch(&batch, SOURCE_TABLE, member_of(&batch, sample, j), 1)
        for j in range(batch.k):
            negative = batch.negatives[group * batch.k + j]
            touch(&batch, TARGET_TABLE, negative, size_of_group(&batch, group))


cdef inline float damping(const SampleBatch *batch, int table, int32_t row) noexcept nogil:
    """The factor on each change to a row. It is 0 for a frozen row.

    Changes that come from one stale value overshoot when many add up. So a row that is used more
    than `touch_limit` times gets only that many changes' worth.
    """
    if batch.freezing:
        if row >= 0 and is_frozen(&batch.frozen[table], row):
            return 0
        if row < 0 and is_frozen(&batch.frozen[<int>SOURCE_TABLE], ~row):
            return 0
    if batch.touches == NULL:
        return 1
    cdef int32_t count = touches_of(batch, table, row).count
    return 1 if count <= batch.touch_limit else batch.touch_limit / count


cdef void apply_group(
    const SampleBatch *batch,  # Its tables are IN/OUT.
    Py_ssize_t group,
    const vec *copies,  # (2 * GROUP + tiles * TILE, vectors), as `score_group` wrote them
    const float *coefficients,  # (k + 1, GROUP)
    vec *bag_changes,  # SCRATCH (GROUP, vectors)
) noexcept nogil:
    """Updates a group's rows. Of two rows that were scored, each gains coefficient * the other."""
    cdef Py_ssize_t vectors = batch.vectors
    cdef Py_ssize_t count = size_of_group(batch, group)
    cdef Py_ssize_t i, j, c, tile, used
    # Where each change goes, and the factor on it.
    cdef vec *sources[GROUP]
    cdef vec *targets[GROUP]
    cdef vec *negatives[TILE]
    cdef const vec *next_targets[GROUP]
    cdef float source_scales[GROUP]
    cdef float target_scales[GROUP]
    cdef float negative_scales[TILE]
    cdef float g[TILE + 1][GROUP]  # The coefficients of the target and of one tile of negatives.
    cdef vec negative_changes[TILE]
    cdef vec n0, n1, n2, n3, n4  # One vector of each negative in the tile.
    cdef vec change0, change1, change2, change3, change4  # The changes to those.
    cdef vec u, source_change, scale
    cdef const vec *negative_copies = copies + 2 * GROUP * vectors
    cdef const int32_t *sample
    cdef int32_t row
    cdef vec *member
    cdef const vec *bag_change

    for i in range(count):
        sample = sample_at(batch, group * GROUP + i)
        if has_bags(batch):
            sources[i] = bag_changes + i * vectors
            source_scales[i] = 1
        else:
            row = sample[PAIR_SOURCE]
            sources[i] = batch.source + row * vectors
            source_scales[i] = damping(batch, SOURCE_TABLE, row)
        row = sample[batch.target_column]
        targets[i] = batch.target + row * vectors
        target_scales[i] = damping(batch, TARGET_TABLE, row) * coefficients[i]
        sample = sample_at(batch, (group + 1) * GROUP + i)
        next_targets[i] = batch.target + sample[batch.target_column] * vectors
    if has_bags(batch):
        memset(bag_changes, 0, GROUP * vectors * sizeof(vec))

    memcpy(g[0], coefficients, sizeof(g[0]))
    for tile in range(batch.tiles):
        used = min(<Py_ssize_t>TILE, batch.k - tile * TILE)
        for j in range(TILE):
            if j < used:
                row = batch.negatives[group * batch.k + tile * TILE + j]
                negatives[j] = negative_at(batch, group, tile * TILE + j)
                negative_scales[j] = damping(batch, TARGET_TABLE, row)
                memcpy(g[j + 1], coefficients + (1 + tile * TILE + j) * GROUP, sizeof(g[0]))
            else:
                memset(g[j + 1], 0, sizeof(g[0]))

        for c in range(vectors):
            n0 = negative_copies[c]
            n1 = negative_copies[vectors + c]
            n2 = negative_copies[2 * vectors + c]
            n3 = negative_copies[3 * vectors + c]
            n4 = negative_copies[4 * vectors + c]
            change0 = splat(0)
            change1 = splat(0)
            change2 = splat(0)
            change3 = splat(0)
            change4 = splat(0)
            for i in range(count):
                prefetch(next_targets[i] + c)
                u = copies[i * vectors + c]
                source_change = (
                    splat(g[0][i]) * copies[(GROUP + i) * vectors + c]
                    + splat(g[1][i]) * n0
                    + splat(g[2][i]) * n1
                    + splat(g[3][i]) * n2
                    + splat(g[4][i]) * n3
                    + splat(g[5][i]) * n4
                )
                change0 = change0 + splat(g[1][i]) * u
                change1 = change1 + splat(g[2][i]) * u
                change2 = change2 + splat(g[3][i]) * u
                change3 = change3 + splat(g[4][i]) * u
                change4 = change4 + splat(g[5][i]) * u
                sources[i][c] = sources[i][c] + splat(source_scales[i]) * source_change
                targets[i][c] = targets[i][c] + splat(target_scales[i]) * u
            negative_changes[0] = change0
            negative_changes[1] = change1
            negative_changes[2] = change2
            negative_changes[3] = change3
            negative_changes[4] = change4
            for j in range(used):
                negatives[j][c] = negatives[j][c] + splat(negative_scales[j]) * negative_changes[j]

        negative_copies += TILE * vectors
        memset(g[0], 0, sizeof(g[0]))  # The target belongs to the first tile.
        memset(target_scales, 0, sizeof(target_scales))

    if has_bags(batch):
        for i in range(count):
            sample = sample_at(batch, group * GROUP + i)
            for j in range(size_of_bag(sample)):
                row = member_of(batch, sample, j)
                scale = splat(damping(batch, SOURCE_TABLE, row))
                member = batch.source + row * vectors
                bag_change = sources[i]
                for c in range(vectors):
                    member[c] = member[c] + scale * bag_change[c]


def to_coefficients(
    float[:, :, ::1] scores,  # IN/OUT (groups, k + 1, GROUP)
    Py_ssize_t count,
    float rate,
    float offset=0,
):
    """Replaces the scores of `count` samples by coefficients. Returns the summed loss."""
    require(scores.shape[2] == GROUP, "scores must be (groups, k + 1, GROUP_SIZE)")
    cdef Py_ssize_t k = scores.shape[1] - 1
    cdef Py_ssize_t group, remaining
    cdef double loss = 0
    with nogil:
        for group in range(scores.shape[0]):
            remaining = count - group * GROUP
            loss += coefficients_of_group(&scores[group, 0, 0], k, remaining, rate, offset)
    return loss


def shrink_rows(
    float[:, ::1] table,  # IN/OUT (rows, columns)
    const int32_t[:] rows,  # (any number,)
    float factor,
    const uint8_t[:] frozen,  # (rows,), or None
):
    """Multiplies a row by the factor each time that it is named, unless it is frozen."""
    cdef Frozen flags = frozen_rows(frozen)
    cdef Py_ssize_t columns = table.shape[1]
    cdef Py_ssize_t i, c
    cdef float *row
    with nogil:
        for i in range(rows.shape[0]):
            if not is_frozen(&flags, rows[i]):
                row = &table[rows[i], 0]
                for c in range(columns):
                    row[c] *= factor


cdef class SampleKernel:
    """Trains on samples: in one call of `train`, or by `score` now and `apply` later."""

    cdef SampleBatch batch
    cdef Py_ssize_t most_groups  # That `score` takes at once.
    cdef Py_ssize_t group_vectors  # The size of one group's copies.
    cdef Py_ssize_t columns
    cdef vec *copies  # (most_groups, group_vectors)
    cdef vec *bag_changes  # (GROUP, vectors)
    cdef int64_t[::1] touches  # Each item is the memory of one Touch.
    cdef Py_ssize_t rows  # Of both tables together.
    cdef int32_t[:, ::1] bags  # (samples, BAG_COLUMNS), made from padded rows
    cdef float[::1] scratch  # The memory of `bag_changes` and `copies`.
    cdef float[::1] scores  # (k + 1, GROUP)
    # These two keep alive the arrays that `batch` points into.
    cdef object flags
    cdef object scored_arrays

    def __init__(
        self,
        Py_ssize_t columns,
        Py_ssize_t k,  # Negatives for each group.
        Py_ssize_t capacity,  # The most samples that `score` is given.
        float touch_limit,  # See `damping`.
    ):
        require(
            columns > 0 and columns % ROW_MULTIPLE == 0 and k > 0,
            "rows must be padded, and k positive",
        )
        self.columns = columns
        self.most_groups = groups_of(capacity)
        self.batch.vectors = columns // LANES
        self.batch.k = k
        self.batch.tiles = (k + TILE - 1) // TILE
        self.batch.touch_limit = touch_limit
        self.group_vectors = (2 * GROUP + self.batch.tiles * TILE) * self.batch.vectors

        cdef Py_ssize_t floats = self.most_groups * self.group_vectors * LANES + GROUP * columns
        self.scratch = np.zeros(floats + LINE_FLOATS, np.float32)
        self.bag_changes = <vec *>line_aligned(&self.scratch[0])
        self.copies = self.bag_changes + GROUP * self.batch.vectors
        self.scores = np.zeros((k + 1) * GROUP, np.float32)
        self.touches = np.zeros(1, np.int64)

    def freeze(
        self,
        sources,  # (source rows,) flags, or None
        targets,  # (target rows,) flags, or None
    ):
        """From now on, no row changes whose flag is set."""
        self.flags = (sources, targets)
        self.batch.freezing = sources is not None or targets is not None
        self.batch.frozen[<int>SOURCE_TABLE] = frozen_rows(sources)
        self.batch.frozen[<int>TARGET_TABLE] = frozen_rows(targets)

    cdef Py_ssize_t bind(
        self,
        float[:, ::1] source,  # (source rows, columns)
        float[:, ::1] target,  # (target rows, columns)
        const int32_t[:, ::1] samples,  # (samples, width + 1)
        const int32_t[::1] negatives,  # (groups * k,)
    ) except -1:
        """Points `batch` at these arrays. Returns the number of groups."""
        cdef Py_ssize_t groups = groups_of(samples.shape[0])
        require(source.shape[1] == self.columns == target.shape[1], "the tables have another width")
        require(
            samples.shape[1] > 1 and negatives.shape[0] >= groups * self.batch.k,
            "each group needs k negatives",
        )
        self.rows = source.shape[0] + target.shape[0]
        self.batch.count = samples.shape[0]
        self.batch.target_column = PAIR_TARGET
        self.batch.largest_bag = samples.shape[1] - 1
        if groups:
            self.batch.source = <vec *>&source[0, 0]
            self.batch.target = <vec *>&target[0, 0]
            self.batch.samples = &samples[0, 0]
            self.batch.negatives = &negatives[0]
            if samples.shape[1] > PAIR_COLUMNS:
                self.bind_padded(samples)
        return groups

    cdef int bind_padded(
        self,
        const int32_t[:, ::1] samples,  # (samples, width + 1)
    ) except -1:
        """Describes padded rows as bags with empty holes. The rows themselves are the members."""
        cdef Py_ssize_t stride = samples.shape[1]
        cdef Py_ssize_t i, j, size
        require(samples.shape[0] * stride < 2**31, "too many bags at once")
        self.bags = np.empty((samples.shape[0], BAG_COLUMNS), np.int32)
        for i in range(samples.shape[0]):
            size = 0
            for j in range(stride - 1):
                size += samples[i, j] >= 0
            self.bags[i, BAG_START] = i * stride
            self.bags[i, BAG_HOLE_START] = i * stride
            self.bags[i, BAG_HOLE_STOP] = i * stride
            self.bags[i, BAG_STOP] = i * stride + size
            self.bags[i, BAG_TARGET] = samples[i, stride - 1]
        self.batch.target_column = BAG_TARGET
        self.batch.members = &samples[0, 0]
        self.batch.samples = &self.bags[0, 0]
        return 0

    cdef double train_groups(self, float rate, float offset) noexcept nogil:
        """Scores and updates each group of `batch` in turn. Returns the summed loss."""
        cdef Py_ssize_t group, count
        cdef double loss = 0
        for group in range(groups_of(self.batch.count)):
            score_group(&self.batch, group, self.copies, &self.scores[0])
            count = size_of_group(&self.batch, group)
            loss += coefficients_of_group(&self.scores[0], self.batch.k, count, rate, offset)
            if self.batch.touches != NULL:
                count_touches(&self.batch, group, group + 1)
            apply_group(&self.batch, group, self.copies, &self.scores[0], self.bag_changes)
        return loss

    cdef int make_room_for_touches(self, Py_ssize_t groups) except -1:
        """Makes hash tables that stay under a quarter full, so a probe seldom meets another row."""
        rows_of_group = max(GROUP * self.batch.largest_bag, GROUP + self.batch.k)
        most_rows = min(self.rows, groups * rows_of_group)
        self.batch.touch_bits = int(4 * most_rows + 1).bit_length()
        cdef int64_t slots = <int64_t>TABLES << self.batch.touch_bits
        if self.touches.shape[0] < slots:
            self.touches = np.empty(slots, np.int64)
        self.batch.touches = <Touch *>&self.touches[0]
        return 0

    def train(
        self,
        source,  # IN/OUT (source rows, columns)
        target,  # IN/OUT (target rows, columns)
        samples,  # (samples, width + 1)
        negatives,  # (groups * k,)
        float rate,
        bint damped,  # Whether `touch_limit` holds within each group.
        float offset=0,
    ):
        """Scores and updates group by group. Returns the summed loss."""
        cdef double loss
        self.bind(source, target, samples, negatives)
        self.batch.touches = NULL
        self.batch.fused = True
        if damped:
            self.make_room_for_touches(1)
        with nogil:
            loss = self.train_groups(rate, offset)
        self.batch.count = 0  # Nothing is left for `apply`.
        return loss

    def score(
        self,
        source,  # (source rows, columns), which `apply` updates
        target,  # (target rows, columns), which `apply` updates
        samples,  # (samples, width + 1)
        negatives,  # (groups * k,)
        float[:, :, ::1] out,  # OUT (groups, k + 1, GROUP)
    ):
        """Writes the dot products over these tables' columns, and keeps copies of the rows."""
        cdef Py_ssize_t groups = self.bind(source, target, samples, negatives)
        cdef Py_ssize_t group
        cdef vec *copies
        require(groups <= min(self.most_groups, out.shape[0]), "the batch is too large")
        require(
            out.shape[1] == self.batch.k + 1 and out.shape[2] == GROUP,
            "out must be (groups, k + 1, GROUP_SIZE)",
        )
        self.batch.fused = False
        self.scored_arrays = (source, target, samples, negatives)
        with nogil:
            for group in range(groups):
                copies = self.copies + group * self.group_vectors
                score_group(&self.batch, group, copies, &out[group, 0, 0])

    def apply(
        self,
        const float[:, :, ::1] coefficients,  # (groups, k + 1, GROUP)
    ):
        """Updates the rows last scored, from the values they had then.

        `touch_limit` holds for all the groups together.
        """
        cdef Py_ssize_t groups = groups_of(self.batch.count)
        cdef Py_ssize_t group
        cdef const vec *copies
        cdef const float *of_group
        require(
            coefficients.shape[0] >= groups
            and coefficients.shape[1] == self.batch.k + 1
            and coefficients.shape[2] == GROUP,
            "coefficients must have the shape of the scores",
        )
        self.make_room_for_touches(groups)
        with nogil:
            count_touches(&self.batch, 0, groups)
            for group in range(groups):
                copies = self.copies + group * self.group_vectors
                of_group = &coefficients[group, 0, 0]
                apply_group(&self.batch, group, copies, of_group, self.bag_changes)
