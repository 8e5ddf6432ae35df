# Whole steps of a stack of fully connected layers, for the ranks of one node. Each rank has some inputs of every layer,
# that is some rows of its weights, for the whole batch. So weights never leave a rank's cache: the ranks add up their
# parts of a layer's outputs on the way forward, and put together its gradient on the way back.

cdef enum Activation:
    RELU, SIGMOID, TANH

cdef enum:
    MOST_LAYERS = 257
    GRADIENT_VALUES = 1 << 16  # A gradient is made and applied in parts that stay in the cache.


cdef struct Layer:
    Py_ssize_t outputs, stride  # A hidden layer's rows of outputs are padded.
    Py_ssize_t rows, x_stride  # This rank's inputs.
    float *weights
    float *bias  # NULL on all ranks but one.
    float *x
    float *slopes  # Of `x` by the outputs of the layer before.
    float *partials  # Shared: [member, example, output].
    float *grad  # Shared for a hidden layer: [example, output].
    Py_ssize_t first


cdef class DenseSteps:
    cdef Gate gate
    cdef Layer layers[MOST_LAYERS]
    cdef Py_ssize_t depth, batch
    cdef Loss loss
    cdef Activation activation
    cdef float dropout
    cdef float[::1] gradient
    cdef list arrays

    def __init__(self, Gate gate, float[:, ::1] memory, list starts, list widths, Py_ssize_t batch, str activation,
                 float dropout, str loss, shared, private):
        """Collective. `starts` has where each layer's weights and then its bias lie in `memory`; `widths` the inputs and
        each layer's outputs. `shared` and `private` make zeros of a shape."""
        self.gate, self.depth, self.batch, self.dropout, self.arrays = gate, len(widths) - 1, batch, dropout, [memory]
        require(0 < self.depth <= MOST_LAYERS and len(starts) == 2 * self.depth, "each layer needs weights and a bias")
        self.loss, self.activation = loss_named(loss), <Activation><int>["relu", "sigmoid", "tanh"].index(activation)
        self.gradient = private((max(GRADIENT_VALUES, *widths[1:]),))
        cdef Layer *layer
        cdef Py_ssize_t i, unit, units, weights, bias
        for i in range(self.depth):
            layer, unit = &self.layers[i], 16 if i else 1
            layer.outputs, units = widths[i + 1], (widths[i] + unit - 1) // unit
            weights, bias = starts[2 * i], starts[2 * i + 1]
            require(max(weights + widths[i] * layer.outputs, bias + layer.outputs) <= memory.shape[1], "memory is too small")
            layer.stride = layer.outputs if i + 1 == self.depth else odd_lines(layer.outputs)
            layer.first = units * gate.index // gate.size * unit
            layer.rows = min(widths[i], units * (gate.index + 1) // gate.size * unit) - layer.first
            layer.weights = &memory[0, weights] + layer.first * layer.outputs
            layer.bias = &memory[0, bias] if i % gate.size == gate.index else NULL
            layer.partials = self.keep(shared, gate.size * self.extent(layer))
            layer.grad = self.keep(private if i + 1 == self.depth else shared, self.extent(layer))
            layer.x_stride = odd_lines(layer.rows) if i else widths[0]
            if i:
                layer.x, layer.slopes = self.keep(private, batch * layer.x_stride), self.keep(private, batch * layer.x_stride)

    cdef float *keep(self, allocate, Py_ssize_t size) except NULL:
        cdef float[::1] array = allocate((size,))
        self.arrays.append(array)
        return &array[0]

    cdef inline Py_ssize_t extent(self, const Layer *layer) noexcept nogil:
        return (self.batch * layer.stride + 15) // 16 * 16

    cdef void activate(self, const Layer *before, Layer *layer, Py_ssize_t size, uint64_t key) noexcept nogil:
        """Makes this rank's inputs of a layer from the partial outputs of the one before."""
        cdef Py_ssize_t extent = self.extent(before), members = self.gate.size, rows = layer.rows, example, i, member
        cdef const float *partial
        cdef float *x
        cdef float *slopes
        cdef vec y, slope
        cdef float kept = 1 / (1 - self.dropout), share = self.dropout, mask
        cdef uint64_t stream, first = layer.first
        for example in range(size):
            partial = before.partials + example * before.stride + layer.first
            x, slopes = layer.x + example * layer.x_stride, layer.slopes + example * layer.x_stride
            for i from 0 <= i < rows by LANES:
                y = splat(0)
                for member in range(members):
                    prefetch_to_read(partial + member * extent + 3 * before.stride + i)
                    y = y + (<const vec *>(partial + member * extent + i))[0]
                if self.activation == RELU:
                    y, slope = larger(splat(0), y), is_positive(y)
                elif self.activation == SIGMOID:
                    y = squashed(y, 1)
                    slope = y * (splat(1) - y)
                else:
                    y = squashed(y, 2)
                    slope = splat(1) - y * y
                (<vec *>(x + i))[0], (<vec *>(slopes + i))[0] = y, slope
            stream = random_bits(key, example)
            for i in range(rows if share else 0):
                mask = kept if unit_float(random_bits(stream, first + i)) >= share else 0
                x[i], slopes[i] = x[i] * mask, slopes[i] * mask

    cdef void pass_back(self, Layer *before, Layer *layer, Py_ssize_t size) noexcept nogil:
        """Writes this rank's part of the gradient of the layer before."""
        cdef Py_ssize_t example, i
        cdef float *grad = before.grad + layer.first
        multiply(by_rows(grad, before.stride), by_rows(NULL, 0), by_rows(layer.grad, layer.stride),
                 transposed(layer.weights, layer.outputs), size, layer.outputs, layer.rows)
        for example in range(size):
            for i in range(layer.rows):
                grad[example * before.stride + i] *= layer.slopes[example * layer.x_stride + i]

    cdef void update(self, Updates updates, Py_ssize_t number, Py_ssize_t size) noexcept nogil:
        cdef const Layer *layer = &self.layers[number]
        cdef float *gradient = &self.gradient[0]
        cdef Py_ssize_t most = max(1, GRADIENT_VALUES // layer.outputs), parts = (layer.rows + most - 1) // most, part, first, rows
        for part in range(parts):
            first = layer.rows * part // parts
            rows = layer.rows * (part + 1) // parts - first
            multiply(by_rows(gradient, layer.outputs), by_rows(NULL, 0), transposed(layer.x + first, layer.x_stride),
                     by_rows(layer.grad, layer.stride), rows, size, layer.outputs)
            updates.apply(2 * number, layer.weights + first * layer.outputs, updates.stride, gradient, rows * layer.outputs)
        if layer.bias != NULL:
            sum_of_rows(gradient, layer.grad, size, layer.outputs, layer.stride)
            updates.apply(2 * number + 1, layer.bias, updates.stride, gradient, layer.outputs)

    def run(self, const float[:, ::1] x, const float[:, ::1] targets, const uint64_t[:, ::1] keys, Updates updates):
        """Collective. Takes the steps on the rows of `x` in turn, and returns the summed loss. All ranks give the same
        arrays; `targets` has 16 spare rows, and `keys` those of each step's and hidden layer's dropout."""
        cdef const int64_t[::1] sizes = updates.sizes
        cdef Layer *last = &self.layers[self.depth - 1]
        require(np.max(sizes) <= self.batch and np.sum(sizes) <= min(x.shape[0], targets.shape[0] - 16), "the batches are too large")
        require(x.shape[1] == self.layers[0].x_stride and targets.shape[1] == (last.outputs if self.loss == SQUARES else 1)
                and keys.shape[0] >= sizes.shape[0] and keys.shape[1] >= self.depth - 1, "the data has another shape")
        require(updates.scales.shape[0] == 2 * self.depth, "the optimiser is another model's")
        cdef Py_ssize_t step, i, size, done = 0
        cdef Layer *layer
        cdef double loss = 0
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            self.gate.cross()
            for step in range(sizes.shape[0]):
                size, self.layers[0].x = sizes[step], <float *>&x[done, 0] + self.layers[0].first
                for i in range(self.depth):
                    layer = &self.layers[i]
                    if i:
                        self.activate(layer - 1, layer, size, keys[step, i - 1])
                    multiply(by_rows(layer.partials + self.gate.index * self.extent(layer), layer.stride), by_rows(layer.bias, 0),
                             by_rows(layer.x, layer.x_stride), by_rows(layer.weights, layer.outputs), size, layer.rows, layer.outputs)
                    self.gate.cross()
                loss += to_slopes(self.loss, last.partials, self.gate.size, self.extent(last), &targets[done, 0], NULL, size,
                                  last.outputs, last.grad)
                updates.begin(step)
                for i in range(self.depth - 1, -1, -1):
                    if i:
                        self.pass_back(&self.layers[i - 1], &self.layers[i], size)
                    if i or self.depth == 1:  # A single layer's partials must not be overwritten while they are read.
                        self.gate.announce()
                    self.update(updates, i, size)
                    self.gate.meet(True)
                done += size
            self.gate.cross()
            restore_denormals(mode)
        return loss


cdef inline Py_ssize_t odd_lines(Py_ssize_t values) noexcept:
    """Rows that are a power of two apart would share cache sets."""
    return ((values + 15) // 16 | 1) * 16
