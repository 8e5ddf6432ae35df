# What the kernels that take many whole steps have in common: the loss, and each step's updates.
#
#   partials  (members, size, width)       Each member's part of a batch's outputs.
#   slopes    (size, width)                The loss's slope by each output.
#   memory    (1 + states, values)         The weights, and then each state of the optimiser.
#   sizes     (steps,)                     The examples in each batch.
#   scales    (parameters, SCALE_COLUMNS)  Factors on each parameter's rate and weight decay.

cdef enum LossKind:  # In the order of LOSSES.
    LOGISTIC
    SOFTMAX
    SQUARES

LOSSES = ("logistic", "softmax", "squares")

cdef enum:  # The order of a layer's parameters.
    WEIGHT_PARAM
    BIAS_PARAM
    LAYER_PARAMS

cdef enum:  # The columns of `betas`.
    BETA1
    BETA2
    BETA_COLUMNS


cdef LossKind loss_named(str name) except *:
    return <LossKind><int>LOSSES.index(name)


cdef double to_slopes(
    LossKind kind,
    const float *partials,  # (members, size, width), with the members `stride` apart
    Py_ssize_t members,
    Py_ssize_t stride,
    const float *targets,  # (size, width) for SQUARES, else (size,)
    const float *weights,  # (size,), or NULL for ones
    Py_ssize_t size,
    Py_ssize_t width,  # 1 for LOGISTIC.
    float *slopes,  # OUT (size, width)
) noexcept nogil:
    """Sums the members' partial outputs, and writes the loss's slope by each. Returns the loss.

    The partials, the targets and the slopes must have room up to a whole vector.
    """
    cdef Py_ssize_t i, j, member
    cdef vec outputs, labels, losses
    cdef float weight, error
    cdef double loss = 0
    for i from 0 <= i < size * width by LANES:
        outputs = splat(0)
        for member in range(members):
            outputs = outputs + (<const vec *>(partials + member * stride + i))[0]
        if kind == LOGISTIC:
            labels = (<const vec *>(targets + i))[0]
            (<vec *>(slopes + i))[0] = sigmoid_softplus(outputs, &losses) - labels
            losses = losses - outputs * labels
            for j in range(min(<Py_ssize_t>LANES, size - i)):
                weight = weights[i + j] if weights != NULL else 1
                loss += (<float *>&losses)[j] * weight
        else:
            (<vec *>(slopes + i))[0] = outputs

    if kind == SQUARES:
        for i in range(size * width):
            weight = weights[i // width] if weights != NULL else 1
            error = slopes[i] - targets[i]
            loss += error * error * weight
            slopes[i] = 2 * error
    elif kind == SOFTMAX:
        for i in range(size):
            weight = weights[i] if weights != NULL else 1
            loss += softmax_slopes(slopes + i * width, width, <Py_ssize_t>targets[i]) * weight

    if weights != NULL:
        for i in range(size):
            for j in range(width):
                slopes[i * width + j] *= weights[i]
    return loss


cdef class Updates:
    """The optimiser over some steps, each with a batch size and a rate."""

    cdef const int64_t[::1] sizes
    cdef const double[::1] rates
    cdef const float[:, ::1] scales
    cdef UpdateRule *rules  # (parameters,)
    cdef uint8_t[::1] rule_bytes  # The memory of `rules`.
    cdef double[:, ::1] betas  # (parameters, BETA_COLUMNS), more precise than in the rules
    cdef int64_t version
    cdef Py_ssize_t step
    cdef Py_ssize_t layers  # The shape of `memory`.
    cdef Py_ssize_t stride
    cdef readonly Py_ssize_t bad_step  # The first step with an update that was not finite, or -1.
    cdef readonly Py_ssize_t bad_param  # The parameter of that update.

    def __init__(
        self,
        memory,  # (1 + states, values), of which only the shape is read
        sizes,  # (steps,)
        rates,  # (steps,)
        scales,  # (parameters, SCALE_COLUMNS)
        list optimizers,  # For each parameter, (kind, clip, decay, beta1, beta2, epsilon).
        int64_t version,  # The number of updates before these.
    ):
        require(
            len(rates) == len(sizes) > 0 and len(optimizers) == len(scales),
            "each step needs a rate",
        )
        self.sizes = sizes
        self.rates = rates
        self.scales = scales
        self.version = version
        self.rule_bytes = np.zeros(len(scales) * sizeof(UpdateRule), np.uint8)
        self.rules = <UpdateRule *>&self.rule_bytes[0]
        self.betas = np.empty((len(scales), BETA_COLUMNS))
        self.bad_step = -1
        self.bad_param = -1
        cdef Py_ssize_t param
        for param, (kind, clip, decay, beta1, beta2, epsilon) in enumerate(optimizers):
            require(len(memory) > OPTIMIZERS[kind], "memory lacks the optimiser's state")
            self.rules[param] = rule_named(kind, clip, decay, beta1, beta2, epsilon)
            self.betas[param, BETA1] = beta1
            self.betas[param, BETA2] = beta2
        self.layers, self.stride = memory.shape
        self.begin(0)

    cdef void begin(self, Py_ssize_t step) noexcept nogil:
        """Sets the rules for this step."""
        cdef int64_t version = self.version + step + 1
        cdef Py_ssize_t param
        cdef UpdateRule *rule
        self.step = step
        for param in range(self.scales.shape[0]):
            rule = &self.rules[param]
            rule.scale = 1.0 / self.sizes[step]
            if rule.kind == ADAM or rule.kind == ADAMW:
                correct_bias(rule, self.betas[param, BETA1], self.betas[param, BETA2], version)

    cdef void apply(
        self,
        Py_ssize_t param,
        float *weights,  # IN/OUT (1 + states, length), with the states `stride` apart
        Py_ssize_t stride,
        const float *gradient,  # (length,), summed over the batch
        Py_ssize_t length,
    ) noexcept nogil:
        """Updates some weights of a parameter, and their state."""
        cdef UpdateRule rule = self.rules[param]
        rule.rate = self.rates[self.step] * self.scales[param, SCALE_RATE]
        rule.decay = rule.decay * self.scales[param, SCALE_DECAY]
        cdef float *state1 = weights + stride if self.layers > 1 else weights
        cdef float *state2 = weights + 2 * stride if self.layers > 2 else weights
        cdef bint finite = update_run(rule, weights, state1, state2, &gradient, 1, 0, length)
        if not finite and self.bad_step < 0:
            self.bad_step = self.step
            self.bad_param = param
