# A network over the vectors of an example's fields, each of which is a bag (row_bags.pxi).
#
# Its outputs add up a bias, a linear term, and a layer on each of three parts. Any part may be absent.
#
#   pairs    For each coordinate, the sum of its products over all pairs of fields.
#   crosses  Layers x' = x0 * (x W + b) + x, from the joined vectors x0.
#   hidden   Layers with ReLU and dropout, from the same.
#
#   table    (distinct, dim + outputs)  A row's vector, and then its linear weights.
#   layers   A list of (weights, bias or None): the hidden layers and their output layer, the cross
#            layers and theirs, and that of the pairs. Weights are (inputs, outputs).

cdef enum:
    CHUNK_EXAMPLES = 256  # So many go forward and back together, and stay in the cache.
    MOST_FIELD_LAYERS = 64


cdef struct FieldLayer:
    Py_ssize_t inputs
    Py_ssize_t outputs
    float *weights
    float *bias  # Or NULL.
    float *weight_gradient
    float *bias_gradient
    Matrix x  # (chunk, inputs)
    Matrix y  # (chunk, outputs), x W + b. A hidden layer's is then activated in place.


cdef inline float *row_of(Matrix matrix, Py_ssize_t row) noexcept nogil:
    return matrix.values + row * matrix.row_stride


cdef inline void add_products(float *target, const float *a, const float *b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES
    cdef Py_ssize_t i
    for i from 0 <= i < whole by LANES:
        (<vec *>(target + i))[0] = (<vec *>(target + i))[0] + (<const vec *>(a + i))[0] * (<const vec *>(b + i))[0]
    for i in range(count % LANES):
        target[whole + i] += a[whole + i] * b[whole + i]


cdef inline void subtract(float *out, const float *a, const float *b, Py_ssize_t count) noexcept nogil:
    """It reads and writes up to a whole vector."""
    cdef Py_ssize_t i
    for i from 0 <= i < count by LANES:
        (<vec *>(out + i))[0] = (<const vec *>(a + i))[0] - (<const vec *>(b + i))[0]


cdef inline void apply_layer(const FieldLayer *layer, Py_ssize_t size) noexcept nogil:
    """A layer without a bias adds to what `y` holds."""
    cdef Matrix start = layer.y if layer.bias == NULL else by_rows(layer.bias, 0)
    cdef Matrix weights = by_rows(layer.weights, layer.outputs)
    multiply(layer.y, start, layer.x, weights, size, layer.inputs, layer.outputs)


cdef void pass_through_layer(
    const FieldLayer *layer,  # Its gradients are IN/OUT.
    Matrix y_slopes,  # (size, outputs)
    Matrix x_slopes,  # OUT (size, inputs)
    Matrix start,  # What those are added to.
    Py_ssize_t size,
) noexcept nogil:
    cdef Matrix gradient = by_rows(layer.weight_gradient, layer.outputs)
    cdef Matrix inputs = transposed(layer.x.values, layer.x.row_stride)
    cdef Py_ssize_t example
    multiply(gradient, gradient, inputs, y_slopes, layer.inputs, size, layer.outputs)
    if layer.bias != NULL:
        for example in range(size):
            add_scaled(layer.bias_gradient, row_of(y_slopes, example), 1, layer.outputs)
    multiply(x_slopes, start, y_slopes, transposed(layer.weights, layer.outputs), size, layer.outputs, layer.inputs)


@cython.final
cdef class FieldPass:
    """One batch's way through the network."""

    cdef RowBags bags
    cdef Py_ssize_t fields
    cdef Py_ssize_t dim
    cdef Py_ssize_t outputs
    cdef Py_ssize_t chunk
    cdef float *table
    cdef const float[::1] bias
    cdef FieldLayer layers[MOST_FIELD_LAYERS]
    cdef Py_ssize_t layer_count
    cdef FieldLayer *hidden  # Each part's first layer, or NULL.
    cdef FieldLayer *crosses
    cdef FieldLayer *pairs
    cdef Py_ssize_t hidden_count  # Without the output layer.
    cdef Py_ssize_t cross_count
    cdef float dropout
    cdef uint64_t key
    cdef Matrix x  # (chunk, fields * dim), the joined vectors
    cdef Matrix sums  # (chunk, dim), of the fields' vectors
    cdef Matrix out  # (chunk, outputs), and then their slopes
    cdef Matrix x_slopes
    cdef Matrix spare[2]  # (chunk, the widest layer), for slopes on their way back
    cdef list arrays  # Keeps alive what all these point into.

    def __init__(
        self,
        bags,
        const float[:, ::1] table,
        const float[::1] bias,  # (outputs,)
        list layers,
        Py_ssize_t fields,
        Py_ssize_t hidden_count,
        Py_ssize_t cross_count,
        bint has_pairs,
    ):
        self.arrays = [bags, table, layers]
        self.bags = row_bags_in(bags)
        self.table = first_value(table)
        self.bias = bias
        self.fields = fields
        self.outputs = bias.shape[0]
        self.dim = table.shape[1] - self.outputs
        self.layer_count = len(layers)
        self.hidden_count = hidden_count
        self.cross_count = cross_count
        self.chunk = max(1, min(<Py_ssize_t>CHUNK_EXAMPLES, self.bags.examples))
        cdef Py_ssize_t first_cross = hidden_count + (hidden_count > 0)
        cdef Py_ssize_t pair_layer = first_cross + cross_count + (cross_count > 0)
        require(self.dim > 0 and len(layers) == pair_layer + has_pairs <= MOST_FIELD_LAYERS, "a layer is missing")
        self.hidden = &self.layers[0] if hidden_count else NULL
        self.crosses = &self.layers[first_cross] if cross_count else NULL
        self.pairs = &self.layers[pair_layer] if has_pairs else NULL

        cdef Py_ssize_t joined = fields * self.dim
        cdef Py_ssize_t width = joined
        cdef Py_ssize_t i
        self.x = self.matrix(joined)
        self.sums = self.matrix(self.dim)
        self.out = by_rows(self.matrix(self.outputs).values, self.outputs)  # `to_slopes` needs it packed.
        cdef Matrix x = self.x
        for i in range(hidden_count):
            self.connect(i, layers[i], x, width, self.matrix(layers[i][0].shape[1]), layers[i][0].shape[1])
            x = self.layers[i].y
            width = self.layers[i].outputs
        if hidden_count:
            self.connect(hidden_count, layers[hidden_count], x, width, self.out, self.outputs)
        x = self.x
        for i in range(first_cross, first_cross + cross_count):
            self.connect(i, layers[i], x, joined, self.matrix(joined), joined)
            x = self.matrix(joined)
        if cross_count:
            self.connect(pair_layer - 1, layers[pair_layer - 1], x, joined, self.out, self.outputs)
        if has_pairs:
            self.connect(pair_layer, layers[pair_layer], self.matrix(self.dim), self.dim, self.out, self.outputs)

    cdef Matrix matrix(self, Py_ssize_t columns) except *:
        """Space for a chunk, whose rows start on cache lines."""
        cdef float[::1] space = np.empty(self.chunk * odd_lines(columns) + 2 * LINE_FLOATS, np.float32)
        self.arrays.append(space)
        return by_rows(line_aligned(&space[0]), odd_lines(columns))

    cdef int connect(
        self,
        Py_ssize_t number,
        tuple arrays,
        Matrix x,
        Py_ssize_t inputs,
        Matrix y,
        Py_ssize_t outputs,
    ) except -1:
        cdef const float[::1] bias = arrays[1]
        require(arrays[0].shape == (inputs, outputs), "a layer has another shape")
        require(bias is None if y.values == self.out.values else len(bias) == outputs, "a bias has another shape")
        cdef float *first_bias = NULL if bias is None else <float *>&bias[0]
        self.layers[number] = FieldLayer(inputs, outputs, first_value(arrays[0]), first_bias, NULL, NULL, x, y)
        return 0

    cdef void add_rows(self, float *table, Matrix x, Py_ssize_t first, Py_ssize_t size, bint to_rows) noexcept nogil:
        cdef Py_ssize_t width = self.dim + self.outputs
        cdef BagSums vectors = BagSums(table, width, self.dim, x.values, x.row_stride, self.dim)
        cdef BagSums linear = BagSums(table + self.dim, width, self.outputs, self.out.values, self.outputs, 0)
        add_any_bags(self.bags, first, size, vectors, to_rows)
        add_any_bags(self.bags, first, size, linear, to_rows)

    # Forward.

    cdef void find_pairs(self, Py_ssize_t size) noexcept nogil:
        """Each field is multiplied by the sum of those before it."""
        cdef Py_ssize_t dim = self.dim
        cdef Py_ssize_t example, field
        cdef const float *vector
        cdef float *sums
        cdef float *pairs
        for example in range(size):
            sums = row_of(self.sums, example)
            pairs = row_of(self.pairs.x, example)
            memset(sums, 0, dim * sizeof(float))
            memset(pairs, 0, dim * sizeof(float))
            for field in range(self.fields):
                vector = row_of(self.x, example) + field * dim
                add_products(pairs, sums, vector, dim)
                add_scaled(sums, vector, 1, dim)

    cdef void activate(self, Py_ssize_t number, Py_ssize_t first, Py_ssize_t size) noexcept nogil:
        """`first` is the place of the chunk in the whole batch, which keys its dropout."""
        cdef FieldLayer *layer = &self.hidden[number]
        cdef Py_ssize_t units = layer.outputs
        cdef float share = self.dropout
        cdef float kept = 1 / (1 - share)
        cdef Py_ssize_t example, j
        cdef uint64_t stream
        cdef float *y
        for example in range(size):
            y = row_of(layer.y, example)
            for j from 0 <= j < units by LANES:
                (<vec *>(y + j))[0] = larger(splat(0), (<vec *>(y + j))[0])
            if share:
                stream = random_bits(self.key + number, first + example)
                for j in range(units):
                    y[j] *= kept if unit_float(random_bits(stream, j)) >= share else 0

    cdef void forward(self, Py_ssize_t first, Py_ssize_t size, Py_ssize_t place_in_batch) noexcept nogil:
        cdef Py_ssize_t joined = self.fields * self.dim
        cdef Py_ssize_t example, i
        cdef float *crossed
        memset(self.x.values, 0, size * self.x.row_stride * sizeof(float))
        for example in range(size):
            copy_floats(row_of(self.out, example), &self.bias[0], self.outputs)
        self.add_rows(self.table, self.x, first, size, False)

        if self.pairs != NULL:
            self.find_pairs(size)
            apply_layer(self.pairs, size)
        for i in range(self.hidden_count):
            apply_layer(&self.hidden[i], size)
            self.activate(i, place_in_batch, size)
        if self.hidden != NULL:
            apply_layer(&self.hidden[self.hidden_count], size)
        for i in range(self.cross_count):
            apply_layer(&self.crosses[i], size)
            for example in range(size):
                crossed = row_of(self.crosses[i + 1].x, example)
                copy_floats(crossed, row_of(self.crosses[i].x, example), joined)
                add_products(crossed, row_of(self.x, example), row_of(self.crosses[i].y, example), joined)
        if self.crosses != NULL:
            apply_layer(&self.crosses[self.cross_count], size)

    def find_outputs(self):
        """Returns (examples, outputs)."""
        result = np.empty((self.bags.examples, self.outputs), np.float32)
        cdef float *outputs = first_value(result)
        cdef Py_ssize_t first, size
        with nogil:
            for first from 0 <= first < self.bags.examples by self.chunk:
                size = min(self.chunk, self.bags.examples - first)
                self.forward(first, size, 0)
                memcpy(outputs + first * self.outputs, self.out.values, size * self.outputs * sizeof(float))
        return result

    # Back. `out` holds the slopes of the outputs.

    cdef void back_through_hidden(self, Py_ssize_t size) noexcept nogil:
        """Writes `x_slopes`. A unit that is zero was either dropped or not active."""
        cdef Matrix slopes = self.out
        cdef vec kept = splat(1 / (1 - self.dropout))
        cdef Py_ssize_t i, example, j
        cdef float *row
        cdef const float *units
        for i in range(self.hidden_count, 0, -1):
            pass_through_layer(&self.hidden[i], slopes, self.spare[i % 2], from_zero(), size)
            slopes = self.spare[i % 2]
            for example in range(size):
                row = row_of(slopes, example)
                units = row_of(self.hidden[i].x, example)
                for j from 0 <= j < self.hidden[i].inputs by LANES:
                    (<vec *>(row + j))[0] = (<vec *>(row + j))[0] * kept * is_positive((<const vec *>(units + j))[0])
        pass_through_layer(self.hidden, slopes, self.x_slopes, from_zero(), size)

    cdef void back_through_crosses(self, Py_ssize_t size) noexcept nogil:
        cdef Py_ssize_t joined = self.fields * self.dim
        cdef Matrix slopes = self.spare[0]
        cdef Matrix y_slopes = self.spare[1]
        cdef Py_ssize_t i, example
        cdef const float *row
        pass_through_layer(&self.crosses[self.cross_count], self.out, slopes, from_zero(), size)
        for i in range(self.cross_count - 1, -1, -1):
            for example in range(size):
                row = row_of(slopes, example)
                add_products(row_of(self.x_slopes, example), row, row_of(self.crosses[i].y, example), joined)
                memset(row_of(y_slopes, example), 0, joined * sizeof(float))
                add_products(row_of(y_slopes, example), row, row_of(self.x, example), joined)
            pass_through_layer(&self.crosses[i], y_slopes, slopes, slopes, size)
        for example in range(size):
            add_scaled(row_of(self.x_slopes, example), row_of(slopes, example), 1, joined)

    cdef void back_through_pairs(self, Py_ssize_t size) noexcept nogil:
        """A field's slope is that of the pairs, times the sum of the other fields."""
        cdef Py_ssize_t dim = self.dim
        cdef Py_ssize_t example, field
        cdef float *others = self.spare[1].values
        pass_through_layer(self.pairs, self.out, self.spare[0], from_zero(), size)
        for example in range(size):
            for field in range(self.fields):
                subtract(others, row_of(self.sums, example), row_of(self.x, example) + field * dim, dim)
                add_products(row_of(self.x_slopes, example) + field * dim, row_of(self.spare[0], example), others, dim)

    cdef void back(self, Py_ssize_t first, Py_ssize_t size, float *table_gradient, float *bias_gradient) noexcept nogil:
        cdef Py_ssize_t example
        for example in range(size):
            add_scaled(bias_gradient, row_of(self.out, example), 1, self.outputs)
        if self.hidden != NULL:
            self.back_through_hidden(size)
        else:
            memset(self.x_slopes.values, 0, size * self.x_slopes.row_stride * sizeof(float))
        if self.crosses != NULL:
            self.back_through_crosses(size)
        if self.pairs != NULL:
            self.back_through_pairs(size)
        self.add_rows(table_gradient, self.x_slopes, first, size, True)

    cdef int clear_gradients(self, list gradients) except -1:
        cdef Py_ssize_t widest = self.fields * self.dim
        cdef FieldLayer *layer
        cdef float[::1] bias_gradient
        cdef Py_ssize_t i
        require(len(gradients) == self.layer_count, "each layer needs a gradient")
        for i in range(len(gradients)):
            layer = &self.layers[i]
            require(gradients[i][0].shape == (layer.inputs, layer.outputs), "a gradient has another shape")
            layer.weight_gradient = first_value(gradients[i][0])
            gradients[i][0].fill(0)
            if layer.bias != NULL:
                bias_gradient = gradients[i][1]
                require(bias_gradient.shape[0] == layer.outputs, "a gradient has another shape")
                bias_gradient[:] = 0
                layer.bias_gradient = &bias_gradient[0]
            widest = max(widest, layer.inputs)
        self.x_slopes = self.matrix(self.fields * self.dim)
        self.spare[0] = self.matrix(widest)
        self.spare[1] = self.matrix(widest)
        return 0

    def find_gradient(
        self,
        float[:, ::1] table_gradient,  # OUT (distinct, dim + outputs)
        float[::1] bias_gradient,  # OUT (outputs,)
        list gradients,  # OUT, like the layers
        str loss,  # One of LOSSES.
        const float[:, ::1] targets,  # (examples + LINE_FLOATS, outputs for SQUARES, else 1)
        const float[::1] importance,  # (examples,), or None for ones
        float dropout,
        uint64_t key,
        Py_ssize_t first_example,  # The place of these examples in the whole batch.
    ):
        """Returns the summed loss."""
        cdef LossKind kind = loss_named(loss)
        require(
            targets.shape[0] >= self.bags.examples + LINE_FLOATS
            and targets.shape[1] == (self.outputs if kind == SQUARES else 1)
            and (importance is None or importance.shape[0] == self.bags.examples),
            "each example needs a target",
        )
        require(
            table_gradient.shape[1] == self.dim + self.outputs and bias_gradient.shape[0] == self.outputs,
            "a gradient has another shape",
        )
        self.clear_gradients(gradients)
        bias_gradient[:] = 0
        self.dropout = dropout
        self.key = key
        cdef float *row_gradients = first_value(table_gradient)
        np.asarray(table_gradient).fill(0)
        cdef bint is_weighted = importance is not None
        cdef const float *weights
        cdef double total = 0
        cdef Py_ssize_t first, size
        cdef unsigned int mode
        with nogil:
            mode = flush_denormals()
            for first from 0 <= first < self.bags.examples by self.chunk:
                size = min(self.chunk, self.bags.examples - first)
                self.forward(first, size, first_example + first)
                weights = &importance[first] if is_weighted else NULL
                total += to_slopes(
                    kind, self.out.values, 1, 0, &targets[first, 0], weights, size, self.outputs, self.out.values
                )
                self.back(first, size, row_gradients, &bias_gradient[0])
            restore_denormals(mode)
        return total
