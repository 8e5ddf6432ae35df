# Sums gradients and updates weights and optimiser state in one pass over memory. The formulas are PyTorch's.

cdef enum Kind:
    SGD, MOMENTUM, NESTEROV, ADAGRAD, RMSPROP, ADADELTA, ADAM, ADAMW, FTRL

OPTIMIZERS = {"sgd": 0, "momentum": 1, "nesterov": 1, "adagrad": 1, "rmsprop": 1, "adadelta": 2, "adam": 2, "adamw": 2, "ftrl": 2}


cdef struct Rule:
    Kind kind
    float scale, clip, rate, decay, beta1, rest1, beta2, rest2, epsilon, correction1, correction2


cdef Rule rule_named(str kind, float clip, float decay, double beta1, double beta2, float epsilon) except *:
    return Rule(<Kind><int>list(OPTIMIZERS).index(kind), 1, clip, 0, decay, beta1, 1 - beta1, beta2, 1 - beta2, epsilon, 1, 1)


cdef inline void correct_bias(Rule *rule, double beta1, double beta2, int64_t version) noexcept nogil:
    rule.correction1, rule.correction2 = 1 / (1 - pow(beta1, version)), 1 / sqrt(1 - pow(beta2, version))


cdef inline vec follow_leader(const Rule *r, vec g, vec x, vec *z, vec *n) noexcept nogil:
    """FTRL-proximal (McMahan et al. 2013); returns the weights. Its l1, beta and l2 are beta1, beta2 and decay."""
    cdef vec inverse = splat(1 / r.rate), l1 = splat(r.beta1), before = square_root(larger(n[0], splat(0)))
    cdef vec after = square_root(larger(n[0], splat(0)) + g * g)
    # Weights that did not start at zero get the z that they would have come from.
    cdef vec implied = -(x * (splat(r.beta2) * inverse + splat(r.decay)) + l1 * (is_positive(x) - is_positive(-x)))
    z[0] = z[0] + (splat(1) - is_positive(n[0] + z[0] * z[0])) * implied + g - (after - before) * inverse * x
    n[0] = n[0] + g * g
    return (clamp(z[0], l1) - z[0]) / ((splat(r.beta2) + after) * inverse + splat(r.decay))


cdef inline vec step_vector(const Rule *r, Kind kind, vec g, vec *w, vec *a, vec *b) noexcept nogil:
    """Updates one vector of weights w and state a, b. Returns zeros, or NaN where a value is not finite."""
    cdef vec x = w[0], probe = g * splat(0), change, root
    g = clamp(g * splat(r.scale), splat(r.clip))
    if kind == FTRL:
        if r.rate > 0:
            w[0] = x = follow_leader(r, g * splat(1 / r.scale), x, a, b)
        return probe + x * splat(0)
    if kind == ADAMW:
        x = x * splat(1 - r.rate * r.decay)
    else:
        g = g + splat(r.decay) * x
    if kind == SGD:
        change = g
    elif kind == MOMENTUM or kind == NESTEROV:
        a[0] = change = splat(r.beta1) * a[0] + g
        if kind == NESTEROV:
            change = g + splat(r.beta1) * change
    elif kind == ADAGRAD:
        a[0] = root = a[0] + g * g
        change = g / (square_root(root) + splat(r.epsilon))
    elif kind == RMSPROP:
        a[0] = root = splat(r.beta2) * a[0] + splat(r.rest2) * g * g
        change = g / (square_root(root) + splat(r.epsilon))
    elif kind == ADADELTA:
        a[0] = root = splat(r.beta2) * a[0] + splat(r.rest2) * g * g
        change = square_root((b[0] + splat(r.epsilon)) / (root + splat(r.epsilon))) * g
        b[0] = splat(r.beta2) * b[0] + splat(r.rest2) * change * change
    else:
        a[0] = change = splat(r.beta1) * a[0] + splat(r.rest1) * g
        b[0] = root = splat(r.beta2) * b[0] + splat(r.rest2) * g * g
        change = change * splat(r.correction1) / (square_root(root) * splat(r.correction2) + splat(r.epsilon))
    w[0] = x = x - splat(r.rate) * change
    return probe + x * splat(0)


cdef inline vec sum_at(const float **gradients, Py_ssize_t count, Py_ssize_t at) noexcept nogil:
    cdef vec total = (<const vec *>(gradients[0] + at))[0]
    cdef Py_ssize_t j
    for j in range(1, count):
        total = total + (<const vec *>(gradients[j] + at))[0]
    return total


cdef bint update_run(Rule rule, float *w, float *a, float *b, const float **gradients, Py_ssize_t count,
                     Py_ssize_t at, Py_ssize_t length) noexcept nogil:
    """False if a gradient or a new weight is not finite. State that the optimiser lacks may alias w."""
    cdef Py_ssize_t i, j, whole = length - length % LANES
    cdef vec probe = splat(0)
    cdef vec rest[4]
    for i from 0 <= i < whole by LANES:
        probe = probe + step_vector(&rule, rule.kind, sum_at(gradients, count, at + i),
                                    <vec *>(w + i), <vec *>(a + i), <vec *>(b + i))
    if whole < length:  # The same vector code, so that a value does not depend on where its run ends.
        memset(rest, 0, sizeof(rest))
        for i in range(length - whole):
            (<float *>&rest[0])[i], (<float *>&rest[1])[i], (<float *>&rest[2])[i] = w[whole + i], a[whole + i], b[whole + i]
            for j in range(count):
                (<float *>&rest[3])[i] += gradients[j][at + whole + i]
        probe = probe + step_vector(&rule, rule.kind, rest[3], &rest[0], &rest[1], &rest[2])
        for i in range(length - whole):
            b[whole + i], a[whole + i] = (<float *>&rest[2])[i], (<float *>&rest[1])[i]
            w[whole + i] = (<float *>&rest[0])[i]
    return sum_lanes(probe) == 0


cdef object pointers_to(list arrays, int64_t needed):
    cdef const float[::1] array
    cdef uint64_t[::1] pointers = np.empty(len(arrays), np.uint64)
    require(len(arrays) > 0, "no gradients")
    for i, array in enumerate(arrays):
        require(array.shape[0] >= needed, "a gradient is too short")
        pointers[i] = <size_t>&array[0]
    return pointers


cdef int64_t reach(const int64_t[:, ::1] runs, int column) noexcept nogil:
    cdef int64_t i, end = 0
    for i in range(runs.shape[0]):
        end = max(end, runs[i, column] + runs[i, 2] if runs[i, column] >= 0 else 1LL << 62)
    return end


def update(str kind, float[:, ::1] memory, list gradients, const int64_t[:, ::1] runs, const float[:, ::1] scales,
           float scale, float clip, float rate, float decay, double beta1, double beta2, float epsilon, int64_t version):
    """Applies scale * sum(gradients) to memory[0], with optimiser state in memory[1:].

    A run is (offset in memory, offset in the gradients, length). Its row of scales, or the only row, multiplies
    (rate, decay); a negative rate means to subtract the gradient as it is. Returns the first run that is not finite, or -1.
    """
    require(memory.shape[0] == 1 + OPTIMIZERS[kind] and reach(runs, 0) <= memory.shape[1], "memory is too small")
    require(scales.shape[0] in (1, runs.shape[0]), "scales must have one row, or one for each run")
    cdef uint64_t[::1] pointers = pointers_to(gradients, reach(runs, 1))
    cdef Rule base = rule_named(kind, clip, decay, beta1, beta2, epsilon), rule
    base.scale = scale
    correct_bias(&base, beta1, beta2, version)
    cdef Py_ssize_t i, row, bad = -1, a = min(1, memory.shape[0] - 1), b = memory.shape[0] - 1
    cdef unsigned int mode
    if b == 1:
        b = 0
    with nogil:
        mode = flush_denormals()  # State decays to denormals where gradients are zero, and those are slow.
        for i in range(runs.shape[0]):
            if i + 8 < runs.shape[0]:
                for row in range(memory.shape[0]):
                    prefetch(&memory[row, runs[i + 8, 0]])
            rule, row = base, min(i, scales.shape[0] - 1)
            rule.rate, rule.decay = rate * scales[row, 0], decay * scales[row, 1]
            if scales[row, 0] < 0:
                rule.kind, rule.rate, rule.decay, rule.clip = SGD, 1, 0, 3e38
            if not update_run(rule, &memory[0, runs[i, 0]], &memory[a, runs[i, 0]], &memory[b, runs[i, 0]],
                              <const float **>&pointers[0], pointers.shape[0], runs[i, 1], runs[i, 2]) and bad < 0:
                bad = i
        restore_denormals(mode)
    return bad


def sum_runs(float[::1] out, list sources, const int64_t[:, ::1] runs):
    """For each run (offset in out, offset in the sources, length), writes the sources' sum."""
    require(reach(runs, 0) <= out.shape[0], "out is too short")
    cdef uint64_t[::1] pointers = pointers_to(sources, reach(runs, 1))
    cdef const float **inputs = <const float **>&pointers[0]
    cdef Py_ssize_t run, i, j, whole
    cdef float *target
    with nogil:
        for run in range(runs.shape[0]):
            target, whole = &out[runs[run, 0]], runs[run, 2] - runs[run, 2] % LANES
            for i from 0 <= i < whole by LANES:
                (<vec *>(target + i))[0] = sum_at(inputs, pointers.shape[0], runs[run, 1] + i)
            for i in range(whole, runs[run, 2]):
                target[i] = inputs[0][runs[run, 1] + i]
                for j in range(1, pointers.shape[0]):
                    target[i] += inputs[j][runs[run, 1] + i]


def merge_rows(list parts, uint32_t member=0, uint32_t members=1):
    """Of (rows, values) parts: the distinct rows, in order of first appearance, and the sum of the values of each.

    Only this member's rows count. They are dealt by cache lines, which spreads the common ones that a vocabulary starts with.
    """
    cdef const int64_t[::1] rows
    cdef const float[:, ::1] values = parts[0][1]
    cdef Py_ssize_t most = sum([len(part[0]) for part in parts]), width = values.shape[1], i, j, slot, count = 0
    distinct, sums = np.empty(most, np.int64), np.empty((most, width), np.float32)
    cdef int64_t[::1] found = distinct, slots = np.full(2 << int(most).bit_length(), -1)
    cdef float[:, ::1] total = sums
    cdef Py_ssize_t mask = slots.shape[0] - 1, shift = int(max(1, 16 // max(1, width))).bit_length() - 1
    cdef float *target
    cdef const float *source
    for rows, values in parts:
        require(rows.shape[0] == values.shape[0] and values.shape[1] == width, "each row needs a number and one width")
        with nogil:
            for i in range(rows.shape[0]):
                if members > 1 and <uint32_t>(rows[i] >> shift) % members != member:
                    continue
                slot, source = random_bits(rows[i], 0) & mask, &values[i, 0]
                while slots[slot] >= 0 and found[slots[slot]] != rows[i]:
                    slot = (slot + 1) & mask
                if slots[slot] < 0:
                    slots[slot], found[count] = count, rows[i]
                    memcpy(&total[count, 0], source, width * sizeof(float))
                    count += 1
                else:
                    target = &total[slots[slot], 0]
                    for j in range(width):
                        target[j] += source[j]
    return distinct[:count], sums[:count]


def mark_lines(uint8_t[::1] flags, const int64_t[:, ::1] runs):
    """Sets the flag of every 16 values that a run (offset, _, length) reaches into."""
    require(reach(runs, 0) <= 16 * flags.shape[0], "flags is too short")
    cdef Py_ssize_t run, line
    with nogil:
        for run in range(runs.shape[0]):
            for line in range(runs[run, 0] // 16, (runs[run, 0] + runs[run, 2] + 15) // 16):
                flags[line] = 1


def to_bfloat16(const float[::1] values):
    """The top 16 bits of each value, rounded to even. It has float32's range, so nothing overflows."""
    result = np.empty(values.shape[0], np.uint16)
    cdef unsigned short[::1] out = result
    cdef Py_ssize_t i
    cdef uint32_t bits
    with nogil:
        for i in range(values.shape[0]):
            memcpy(&bits, &values[i], 4)
            out[i] = (bits + 0x7FFFU + (bits >> 16 & 1)) >> 16 if values[i] == values[i] else 0x7FC0
    return result


def from_bfloat16(const unsigned short[::1] values, float[::1] out):
    require(values.shape[0] == out.shape[0], "out must have the length of the values")
    cdef Py_ssize_t i
    cdef uint32_t bits
    with nogil:
        for i in range(values.shape[0]):
            bits = <uint32_t>values[i] << 16
            memcpy(&out[i], &bits, 4)
