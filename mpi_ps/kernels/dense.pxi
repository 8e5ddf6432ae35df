# Whole steps of a stack of fully connected layers, for the ranks of one node.
#
# Each rank owns some inputs of every layer, that is some rows of its weights, for the whole batch.
# So weights never leave a rank's cache. On the way forward the ranks add up their parts of a
# layer's outputs. On the way back each writes some columns of those outputs' gradient.
#
#   memory   (1 + states, values)   Each layer's weights, (inputs, outputs), and its bias.
#   widths   (layers + 1,)          The number of inputs, and then each layer's outputs.
#   x        (examples, widths[0])  The batches, one after another.
#   targets  (examples + LINE_FLOATS, 1 or outputs)  The spare rows let a whole vector be read.
#   keys     (steps, layers - 1)    The random key of each hidden layer's dropout.

cdef enum ActivationKind:  # In the order of ACTIVATIONS.
    RELU
    SIGMOID
    TANH

ACTIVATIONS = ("relu", "sigmoid", "tanh")

cdef enum:
    MOST_LAYERS = 257
    GRADIENT_VALUES = 1 << 16  # A gradient is made and applied in parts that stay in the cache.
    PARTIALS_AHEAD = 3  # How many examples prefetching runs ahead.


cdef struct DenseLayer:
    Py_ssize_t outputs
    Py_ssize_t stride  # Between examples in `partials` and `grad`. A hidden layer's are padded.
    Py_ssize_t first  # This rank owns the inputs first:first + rows.
    Py_ssize_t rows
    Py_ssize_t x_stride  # Between examples in `x` and `slopes`.
    float *weights  # (rows, outputs)
    float *bias  # (outputs,); NULL on all ranks but one
    float *x  # (batch, rows), the inputs
    float *slopes  # (batch, rows), of `x` by the outputs of the layer before
    float *partials  # (members, batch, outputs), shared
    float *grad  # (batch, outputs), of the outputs; shared for a hidden layer


cdef class DenseKernel:
    """One rank's part in training a stack of layers."""

    cdef Gate gate
    cdef DenseLayer layers[MOST_LAYERS]
    cdef Py_ssize_t depth
    cdef Py_ssize_t batch
    cdef LossKind loss
    cdef ActivationKind activation
    cdef float dropout
    cdef float[::1] gradient  # One part of a parameter's gradient.
    cdef list arrays  # Keeps alive what the layers point into.

    def __init__(
        self,
        Gate gate,
        float[:, ::1] memory,  # IN/OUT (1 + states, values), shared
        list starts,  # (layers * LAYER_PARAMS,), where each parameter lies in `memory`
        list widths,  # (layers + 1,)
        Py_ssize_t batch,  # The most examples in a step.
        str activation,  # One of ACTIVATIONS.
        float dropout,
        str loss,  # One of LOSSES.
        shared,  # Makes zeros of a shape, which all members share.
        private,  # Makes zeros of a shape.
    ):
        """Collective. Divides each layer among the members."""
        self.gate = gate
        self.depth = len(widths) - 1
        self.batch = batch
        self.dropout = dropout
        self.arrays = [memory]
        require(
            0 < self.depth <= MOST_LAYERS and len(starts) == LAYER_PARAMS * self.depth,
            "each layer needs weights and a bias",
        )
        self.loss = loss_named(loss)
        self.activation = <ActivationKind><int>ACTIVATIONS.index(activation)
        self.gradient = private((max(GRADIENT_VALUES, *widths[1:]),))

        cdef DenseLayer *layer
        cdef Py_ssize_t i, inputs, unit, units, stop, weights_at, bias_at, needed
        cdef bint is_last
        for i in range(self.depth):
            layer = &self.layers[i]
            is_last = i + 1 == self.depth
            inputs = widths[i]
            layer.outputs = widths[i + 1]
            layer.stride = layer.outputs if is_last else odd_lines(layer.outputs)
            weights_at = starts[LAYER_PARAMS * i + WEIGHT_PARAM]
            bias_at = starts[LAYER_PARAMS * i + BIAS_PARAM]
            needed = max(weights_at + inputs * layer.outputs, bias_at + layer.outputs)
            require(needed <= memory.shape[1], "memory is too small")

            # Hidden units are dealt by cache lines, so no two ranks write to one line of `grad`.
            unit = <Py_ssize_t>LINE_FLOATS if i else 1
            units = (inputs + unit - 1) // unit
            layer.first = units * gate.index // gate.size * unit
            stop = units * (gate.index + 1) // gate.size * unit
            layer.rows = min(inputs, stop) - layer.first

            layer.weights = &memory[0, weights_at] + layer.first * layer.outputs
            layer.bias = &memory[0, bias_at] if i % gate.size == gate.index else NULL
            layer.partials = self.allocate(shared, gate.size * self.output_floats(layer))
            layer.grad = self.allocate(private if is_last else shared, self.output_floats(layer))
            if i == 0:  # The first layer reads its inputs where `run` is given them.
                layer.x_stride = inputs
            else:
                layer.x_stride = odd_lines(layer.rows)
                layer.x = self.allocate(private, batch * layer.x_stride)
                layer.slopes = self.allocate(private, batch * layer.x_stride)

    cdef float *allocate(self, zeros, Py_ssize_t floats) except NULL:
        """An array from `zeros` that lives as long as the kernel."""
        cdef float[::1] array = zeros((floats,))
        self.arrays.append(array)
        return &array[0]

    cdef inline Py_ssize_t output_floats(self, const DenseLayer *layer) noexcept nogil:
        """The room that a layer's outputs take, for the largest batch."""
        return whole_lines(self.batch * layer.stride)

    cdef void activate(
        self,
        const DenseLayer *before,
        DenseLayer *layer,  # Its `x` and `slopes` are OUT.
        Py_ssize_t size,
        uint64_t key,
    ) noexcept nogil:
        """Sums the partial outputs of the layer before, and applies the activation and dropout."""
        cdef Py_ssize_t member_stride = self.output_floats(before)
        cdef Py_ssize_t members = self.gate.size
        cdef Py_ssize_t rows = layer.rows
        cdef Py_ssize_t example, i, member
        cdef const float *partials
        cdef const float *partial
        cdef float *x
        cdef float *slopes
        cdef vec y, slope
        cdef float kept = 1 / (1 - self.dropout)
        cdef float share = self.dropout
        cdef float mask
        cdef uint64_t first = layer.first
        cdef uint64_t stream
        for example in range(size):
            partials = before.partials + example * before.stride + layer.first
            x = layer.x + example * layer.x_stride
            slopes = layer.slopes + example * layer.x_stride
            for i from 0 <= i < rows by LANES:
                y = splat(0)
                for member in range(members):
                    partial = partials + member * member_stride + i
                    prefetch_to_read(partial + PARTIALS_AHEAD * before.stride)
                    y = y + (<const vec *>partial)[0]
                if self.activation == RELU:
                    slope = is_positive(y)
                    y = larger(splat(0), y)
                elif self.activation == SIGMOID:
                    y = squashed(y, AS_SIGMOID)
                    slope = y * (splat(1) - y)
                else:
                    y = squashed(y, AS_TANH)
                    slope = splat(1) - y * y
                (<vec *>(x + i))[0] = y
                (<vec *>(slopes + i))[0] = slope

            if share:
                stream = random_bits(key, example)
                for i in range(rows):
                    mask = kept if unit_float(random_bits(stream, first + i)) >= share else 0
                    x[i] *= mask
                    slopes[i] *= mask

    cdef inline void pass_forward(
        self,
        DenseLayer *layer,  # This rank's part of its `partials` is OUT.
        Py_ssize_t size,
    ) noexcept nogil:
        """Multiplies this rank's inputs by their weights, and adds the bias if it has it."""
        cdef float *partial = layer.partials + self.gate.index * self.output_floats(layer)
        multiply(
            by_rows(partial, layer.stride),
            by_rows(layer.bias, 0),
            by_rows(layer.x, layer.x_stride),
            by_rows(layer.weights, layer.outputs),
            size, layer.rows, layer.outputs,
        )

    cdef void pass_back(
        self,
        DenseLayer *before,  # This rank's columns of its `grad` are OUT.
        const DenseLayer *layer,
        Py_ssize_t size,
    ) noexcept nogil:
        """Takes the gradient from a layer's outputs back to those of the layer before."""
        cdef Py_ssize_t example, i
        cdef float *grad = before.grad + layer.first
        multiply(
            by_rows(grad, before.stride),
            from_zero(),
            by_rows(layer.grad, layer.stride),
            transposed(layer.weights, layer.outputs),
            size, layer.outputs, layer.rows,
        )
        for example in range(size):
            for i in range(layer.rows):
                grad[example * before.stride + i] *= layer.slopes[example * layer.x_stride + i]

    cdef void update(self, Updates updates, Py_ssize_t number, Py_ssize_t size) noexcept nogil:
        """Computes and applies the gradient of this rank's weights and bias in one layer."""
        cdef const DenseLayer *layer = &self.layers[number]
        cdef Py_ssize_t weight_param = LAYER_PARAMS * number + WEIGHT_PARAM
        cdef Py_ssize_t bias_param = LAYER_PARAMS * number + BIAS_PARAM
        cdef float *gradient = &self.gradient[0]
        cdef float *weights
        cdef Py_ssize_t most_rows = max(1, GRADIENT_VALUES // layer.outputs)
        cdef Py_ssize_t parts = (layer.rows + most_rows - 1) // most_rows
        cdef Py_ssize_t part, first, rows
        for part in range(parts):
            first = layer.rows * part // parts
            rows = layer.rows * (part + 1) // parts - first
            multiply(
                by_rows(gradient, layer.outputs),
                from_zero(),
                transposed(layer.x + first, layer.x_stride),
                by_rows(layer.grad, layer.stride),
                rows, size, layer.outputs,
            )
            weights = layer.weights + first * layer.outputs
            updates.apply(weight_param, weights, updates.stride, gradient, rows * layer.outputs)
        if layer.bias != NULL:
            sum_of_rows(gradient, layer.grad, size, layer.outputs, layer.stride)
            updates.apply(bias_param, layer.bias, updates.stride, gradient, layer.outputs)

    def run(
        self,
        const float[:, ::1] x,  # (examples, widths[0])
        const float[:, ::1] targets,  # (examples + LINE_FLOATS, outputs for SQUARES, else 1)
        const uint64_t[:, ::1] keys,  # (steps, layers - 1)
        Updates updates,
    ):
        """Collective. Takes the steps, and returns the loss. All ranks give the same arrays."""
        cdef const int64_t[::1] sizes = updates.sizes
        cdef DenseLayer *last = &self.layers[self.depth - 1]
        cdef Py_ssize_t examples = min(x.shape[0], targets.shape[0] - LINE_FLOATS)
        require(
            np.max(sizes) <= self.batch and np.sum(sizes) <= examples,
            "the batches are too large",
        )
        require(
            x.shape[1] == self.layers[0].x_stride
            and targets.shape[1] == (last.outputs if self.loss == SQUARES else 1)
            and keys.shape[0] >= sizes.shape[0]
            and keys.shape[1] >= self.depth - 1,
            "the data has another shape",
        )
        require(
            updates.scales.shape[0] == LAYER_PARAMS * self.depth,
            "the optimiser is another model's",
        )
        cdef Py_ssize_t done = 0
        cdef Py_ssize_t step, i, size
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            self.gate.cross()
            for step in range(sizes.shape[0]):
                size = sizes[step]
                self.layers[0].x = <float *>&x[done, 0] + self.layers[0].first
                for i in range(self.depth):
                    if i:
                        self.activate(&self.layers[i - 1], &self.layers[i], size, keys[step, i - 1])
                    self.pass_forward(&self.layers[i], size)
                    self.gate.cross()

                loss += to_slopes(
                    self.loss,
                    last.partials,
                    self.gate.size,
                    self.output_floats(last),
                    &targets[done, 0],
                    NULL,
                    size,
                    last.outputs,
                    last.grad,
                )

                updates.begin(step)
                for i in range(self.depth - 1, -1, -1):
                    if i:
                        self.pass_back(&self.layers[i - 1], &self.layers[i], size)
                    # A single layer waits too, or its partials could be overwritten while read.
                    if i or self.depth == 1:
                        self.gate.announce()
                    self.update(updates, i, size)
                    self.gate.wait(True)
                done += size
            self.gate.cross()
            restore_denormals(mode)
        return loss
