# Sums gradients, and updates weights and optimiser state, in one pass over memory.
#
# The formulas are PyTorch's, but for FTRL, which it lacks.
#
#   memory     (1 + states, values)        The weights, and then each state of the optimiser.
#   gradients  a list of (values,)         One for each worker.
#   runs       (runs, RUN_COLUMNS)         Stretches of `memory`, and their places in the gradients.
#   scales     (runs or 1, SCALE_COLUMNS)  Factors on each run's rate and weight decay.

cdef enum OptimizerKind:  # In the order of OPTIMIZERS.
    SGD
    MOMENTUM
    NESTEROV
    ADAGRAD
    RMSPROP
    ADADELTA
    ADAM
    ADAMW
    FTRL

# The number of states that each keeps for a weight.
OPTIMIZERS = {
    "sgd": 0,
    "momentum": 1,
    "nesterov": 1,
    "adagrad": 1,
    "rmsprop": 1,
    "adadelta": 2,
    "adam": 2,
    "adamw": 2,
    "ftrl": 2,
}

cdef enum:
    SCALE_RATE
    SCALE_DECAY
    SCALE_COLUMNS


cdef struct UpdateRule:
    OptimizerKind kind
    float scale  # Multiplies the summed gradient.
    float clip  # Limits each value of the scaled gradient.
    float rate
    float decay
    float beta1
    float rest1  # 1 - beta1
    float beta2
    float rest2  # 1 - beta2
    float epsilon
    float correction1  # Adam's bias corrections.
    float correction2


cdef UpdateRule rule_named(
    str kind,
    float clip,
    float decay,
    double beta1,
    double beta2,
    float epsilon,
) except *:
    """An optimiser's rule. The scale, the rate and the corrections are still to be set."""
    cdef int number = list(OPTIMIZERS).index(kind)
    return UpdateRule(
        kind=<OptimizerKind>number,
        scale=1,
        clip=clip,
        rate=0,
        decay=decay,
        beta1=beta1,
        rest1=1 - beta1,
        beta2=beta2,
        rest2=1 - beta2,
        epsilon=epsilon,
        correction1=1,
        correction2=1,
    )


cdef inline void correct_bias(
    UpdateRule *rule,  # IN/OUT
    double beta1,
    double beta2,
    int64_t version,  # The number of this update, counted from 1.
) noexcept nogil:
    """Sets Adam's corrections for means that started at zero."""
    rule.correction1 = 1 / (1 - pow(beta1, version))
    rule.correction2 = 1 / sqrt(1 - pow(beta2, version))


cdef inline vec step_ftrl(
    const UpdateRule *rule,
    vec g,  # The gradient.
    vec x,  # The weights.
    vec *z,  # IN/OUT, the adjusted sum of gradients
    vec *n,  # IN/OUT, the sum of squared gradients
) noexcept nogil:
    """Returns the new weights under FTRL-proximal (McMahan et al. 2013)."""
    cdef vec l1 = splat(rule.beta1)
    cdef vec beta = splat(rule.beta2)
    cdef vec l2 = splat(rule.decay)
    cdef vec inverse_rate = splat(1 / rule.rate)
    cdef vec root_before = square_root(larger(n[0], splat(0)))
    cdef vec root_after = square_root(larger(n[0], splat(0)) + g * g)
    # Weights that did not start at zero get, at their first step, the z that would have given them.
    cdef vec sign = is_positive(x) - is_positive(-x)
    cdef vec implied_z = -(x * (beta * inverse_rate + l2) + l1 * sign)
    cdef vec is_first = splat(1) - is_positive(n[0] + z[0] * z[0])
    z[0] = z[0] + is_first * implied_z + g - (root_after - root_before) * inverse_rate * x
    n[0] = n[0] + g * g
    return (clamp(z[0], l1) - z[0]) / ((beta + root_after) * inverse_rate + l2)


cdef inline vec step_vector(
    const UpdateRule *rule,
    OptimizerKind kind,
    vec g,  # The summed gradient.
    vec *weights,  # IN/OUT, one vector
    vec *state1,  # IN/OUT, one vector
    vec *state2,  # IN/OUT, one vector
) noexcept nogil:
    """Updates one vector. Returns zeros, or NaN where a gradient or a new weight is not finite."""
    cdef vec x = weights[0]
    cdef vec probe = g * splat(0)
    cdef vec change, squares, ratio
    g = clamp(g * splat(rule.scale), splat(rule.clip))
    if kind == FTRL:
        if rule.rate > 0:  # FTRL takes the sum of the gradients, so the scale is undone.
            x = step_ftrl(rule, g * splat(1 / rule.scale), x, state1, state2)
            weights[0] = x
        return probe + x * splat(0)

    if kind == ADAMW:
        x = x * splat(1 - rule.rate * rule.decay)
    else:
        g = g + splat(rule.decay) * x

    if kind == SGD:
        change = g
    elif kind == MOMENTUM or kind == NESTEROV:
        change = splat(rule.beta1) * state1[0] + g
        state1[0] = change
        if kind == NESTEROV:
            change = g + splat(rule.beta1) * change
    elif kind == ADAGRAD:
        squares = state1[0] + g * g
        state1[0] = squares
        change = g / (square_root(squares) + splat(rule.epsilon))
    elif kind == RMSPROP:
        squares = splat(rule.beta2) * state1[0] + splat(rule.rest2) * g * g
        state1[0] = squares
        change = g / (square_root(squares) + splat(rule.epsilon))
    elif kind == ADADELTA:
        squares = splat(rule.beta2) * state1[0] + splat(rule.rest2) * g * g
        state1[0] = squares
        ratio = (state2[0] + splat(rule.epsilon)) / (squares + splat(rule.epsilon))
        change = square_root(ratio) * g
        state2[0] = splat(rule.beta2) * state2[0] + splat(rule.rest2) * change * change
    else:
        change = splat(rule.beta1) * state1[0] + splat(rule.rest1) * g
        state1[0] = change
        squares = splat(rule.beta2) * state2[0] + splat(rule.rest2) * g * g
        state2[0] = squares
        change = change * splat(rule.correction1)
        change = change / (square_root(squares) * splat(rule.correction2) + splat(rule.epsilon))
    x = x - splat(rule.rate) * change
    weights[0] = x
    return probe + x * splat(0)


cdef inline vec update_short_run(
    const UpdateRule *rule,
    float *weights,
    float *state1,
    float *state2,
    const float **gradients,
    Py_ssize_t count,
    Py_ssize_t at,
    Py_ssize_t length,  # Less than LANES.
) noexcept nogil:
    """It goes through the same vector code, so that no value depends on how long its run is."""
    cdef vec padded[4]
    cdef Py_ssize_t i, j
    memset(padded, 0, sizeof(padded))
    for i in range(length):
        (<float *>&padded[0])[i] = weights[i]
        (<float *>&padded[1])[i] = state1[i]
        (<float *>&padded[2])[i] = state2[i]
        for j in range(count):
            (<float *>&padded[3])[i] += gradients[j][at + i]
    cdef vec probe = step_vector(rule, rule.kind, padded[3], &padded[0], &padded[1], &padded[2])
    for i in range(length):  # The weights go last, since a state may be the weights.
        state2[i] = (<float *>&padded[2])[i]
        state1[i] = (<float *>&padded[1])[i]
        weights[i] = (<float *>&padded[0])[i]
    return probe


cdef bint update_run(
    UpdateRule rule,
    float *weights,  # IN/OUT (length,)
    float *state1,  # IN/OUT (length,). A state that the optimiser lacks may be `weights`.
    float *state2,  # IN/OUT (length,)
    const float **gradients,  # (count,), each read from `at` on
    Py_ssize_t count,
    Py_ssize_t at,
    Py_ssize_t length,
) noexcept nogil:
    """Updates one run. Returns whether all its gradients and new weights are finite."""
    if length < LANES:
        return sum_by_halves(update_short_run(&rule, weights, state1, state2, gradients, count, at, length)) == 0

    # The last vector may overlap the one before. It is read first, so both give those values alike.
    cdef Py_ssize_t last = length - LANES
    cdef vec last_weights = (<vec *>(weights + last))[0]
    cdef vec last_state1 = (<vec *>(state1 + last))[0]
    cdef vec last_state2 = (<vec *>(state2 + last))[0]
    cdef vec probe = step_vector(
        &rule, rule.kind, sum_at(gradients, count, at + last), &last_weights, &last_state1, &last_state2
    )
    cdef Py_ssize_t i
    for i from 0 <= i < last by LANES:
        probe = probe + step_vector(
            &rule,
            rule.kind,
            sum_at(gradients, count, at + i),
            <vec *>(weights + i),
            <vec *>(state1 + i),
            <vec *>(state2 + i),
        )
    (<vec *>(state2 + last))[0] = last_state2
    (<vec *>(state1 + last))[0] = last_state1
    (<vec *>(weights + last))[0] = last_weights
    return sum_by_halves(probe) == 0


def update(
    str kind,  # One of OPTIMIZERS.
    float[:, ::1] memory,  # IN/OUT (1 + states, values)
    list gradients,  # Each (values,)
    const int64_t[:, ::1] runs,  # (runs, RUN_COLUMNS)
    const float[:, ::1] scales,  # (runs or 1, SCALE_COLUMNS)
    float scale,
    float clip,
    float rate,
    float decay,  # For FTRL, its l2.
    double beta1,  # For FTRL, its l1.
    double beta2,  # For FTRL, its beta.
    float epsilon,
    int64_t version,  # The number of this update, counted from 1.
):
    """Takes a step on scale * sum(gradients). Returns the first run that is not finite, or -1.

    Where the factor on the rate is negative, that gradient is subtracted as it is.
    """
    cdef Py_ssize_t layers = memory.shape[0]
    require(
        layers == 1 + OPTIMIZERS[kind] and length_needed(runs, RUN_TARGET) <= memory.shape[1],
        "memory is too small",
    )
    require(scales.shape[0] in (1, runs.shape[0]), "scales must have one row, or one for each run")
    cdef uint64_t[::1] pointers = pointers_to(gradients, length_needed(runs, RUN_SOURCE))
    cdef UpdateRule base = rule_named(kind, clip, decay, beta1, beta2, epsilon)
    base.scale = scale
    correct_bias(&base, beta1, beta2, version)

    cdef Py_ssize_t state1 = 1 if layers > 1 else 0
    cdef Py_ssize_t state2 = 2 if layers > 2 else 0
    cdef Py_ssize_t first_bad = -1
    cdef Py_ssize_t run, layer, row, at
    cdef UpdateRule rule
    cdef bint finite
    cdef unsigned int mode
    with nogil:
        mode = flush_denormals()  # State decays to denormals where gradients are zero.
        for run in range(runs.shape[0]):
            if run + RUNS_AHEAD < runs.shape[0]:
                at = runs[run + RUNS_AHEAD, RUN_TARGET]
                for layer in range(layers):
                    prefetch_run(&memory[layer, at], runs[run + RUNS_AHEAD, RUN_LENGTH])

            row = min(run, scales.shape[0] - 1)
            rule = base
            rule.rate = rate * scales[row, SCALE_RATE]
            rule.decay = decay * scales[row, SCALE_DECAY]
            if scales[row, SCALE_RATE] < 0:
                rule.kind = SGD
                rule.rate = 1
                rule.decay = 0
                rule.clip = 3e38  # Nearly the largest float.

            at = runs[run, RUN_TARGET]
            finite = update_run(
                rule,
                &memory[0, at],
                &memory[state1, at],
                &memory[state2, at],
                <const float **>&pointers[0],
                pointers.shape[0],
                runs[run, RUN_SOURCE],
                runs[run, RUN_LENGTH],
            )
            if not finite and first_bad < 0:
                first_bad = run
        restore_denormals(mode)
    return first_bad
