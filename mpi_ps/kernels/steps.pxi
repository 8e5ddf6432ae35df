# What the kernels that take many whole steps have in common: the loss, and each step's updates.

cdef enum Loss:
    LOGISTIC, SOFTMAX, SQUARES


cdef Loss loss_named(str name) except *:
    return <Loss><int>["logistic", "softmax", "squares"].index(name)


cdef double to_slopes(Loss kind, const float *partials, Py_ssize_t members, Py_ssize_t stride, const float *targets,
                      const float *weights, Py_ssize_t size, Py_ssize_t width, float *slopes) noexcept nogil:
    """Sums the members' partial outputs, writes the loss's slope by each, and returns the loss. All arrays are padded.

    The examples' `weights` may be NULL.
    """
    cdef Py_ssize_t i, j, member
    cdef vec x, losses
    cdef double loss = 0
    for i from 0 <= i < size * width by LANES:
        x = splat(0)
        for member in range(members):
            x = x + (<const vec *>(partials + member * stride + i))[0]
        if kind == LOGISTIC:
            (<vec *>(slopes + i))[0] = sigmoid_softplus(x, &losses) - (<const vec *>(targets + i))[0]
            losses = losses - x * (<const vec *>(targets + i))[0]
            for j in range(min(<Py_ssize_t>LANES, size - i)):
                loss += (<float *>&losses)[j] * (weights[i + j] if weights != NULL else 1)
        else:
            (<vec *>(slopes + i))[0] = x
    for i in range(size * width if kind == SQUARES else 0):
        loss += (slopes[i] - targets[i]) * (slopes[i] - targets[i]) * (weights[i // width] if weights != NULL else 1)
        slopes[i] = 2 * (slopes[i] - targets[i])
    for i in range(size if kind == SOFTMAX else 0):
        loss += softmax_slopes(slopes + i * width, width, <Py_ssize_t>targets[i]) * (weights[i] if weights != NULL else 1)
    for i in range(size if weights != NULL else 0):
        for j in range(width):
            slopes[i * width + j] *= weights[i]
    return loss


cdef class Updates:
    """The optimiser over some steps, each with a batch size and a rate."""

    cdef const int64_t[::1] sizes
    cdef const double[::1] rates
    cdef const float[:, ::1] scales
    cdef Rule *rules
    cdef double[:, ::1] betas
    cdef uint8_t[::1] kept
    cdef int64_t version
    cdef Py_ssize_t step, layers, stride
    cdef readonly Py_ssize_t bad_step, bad_param  # The first that was not finite, or -1.

    def __init__(self, memory, sizes, rates, scales, list optimizers, int64_t version):
        """`memory` has the weights and each optimiser state. For each parameter, `scales` has factors of the rate and the
        decay, and `optimizers` has (kind, clip, decay, beta1, beta2, epsilon)."""
        require(len(rates) == len(sizes) > 0 and len(optimizers) == len(scales), "each step needs a rate")
        self.sizes, self.rates, self.scales, self.version = sizes, rates, scales, version
        self.kept, self.betas = np.zeros(len(scales) * sizeof(Rule), np.uint8), np.array([own[3:5] for own in optimizers], float)
        self.rules, self.bad_step, self.bad_param = <Rule *>&self.kept[0], -1, -1
        for i, (kind, clip, decay, beta1, beta2, epsilon) in enumerate(optimizers):
            require(len(memory) > OPTIMIZERS[kind], "memory lacks the optimiser's state")
            self.rules[<Py_ssize_t>i] = rule_named(kind, clip, decay, beta1, beta2, epsilon)
        self.layers, self.stride = memory.shape
        self.begin(0)

    cdef void begin(self, Py_ssize_t step) noexcept nogil:
        cdef Py_ssize_t i
        self.step = step
        for i in range(self.scales.shape[0]):
            self.rules[i].scale = 1.0 / self.sizes[step]
            if self.rules[i].kind == ADAM or self.rules[i].kind == ADAMW:
                correct_bias(&self.rules[i], self.betas[i, 0], self.betas[i, 1], self.version + step + 1)

    cdef void apply(self, Py_ssize_t param, float *weights, Py_ssize_t stride, const float *gradient,
                    Py_ssize_t length) noexcept nogil:
        """Each optimiser state lies `stride` after the last."""
        cdef Rule rule = self.rules[param]
        rule.rate, rule.decay = self.rates[self.step] * self.scales[param, 0], rule.decay * self.scales[param, 1]
        if not update_run(rule, weights, weights + stride * (self.layers > 1), weights + 2 * stride * (self.layers > 2),
                          &gradient, 1, 0, length) and self.bad_step < 0:
            self.bad_step, self.bad_param = self.step, param
