"""Layers of small networks. `forward` returns its output and what `backward` will need of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mpi_ps.base.arrays import Array, as_slice, even_part
from mpi_ps.kernels import native
from mpi_ps.models.contract import Param, Step, Weights

ActivationName = Literal["relu", "tanh", "sigmoid"]


def sigmoid(x: Array) -> Array:
    out = 0.5 * x
    np.tanh(out, out=out)
    out *= 0.5
    out += 0.5
    return out


@dataclass
class Backward:
    weights: Weights
    grads: Weights
    step: Step


class Layer:
    params: dict[str, Param] = {}

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        """`step` is None outside training."""
        raise NotImplementedError

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        """Writes the parameters' gradients and, if `for_input`, returns the input's. It may overwrite `grad`."""
        raise NotImplementedError


class Dense(Layer):
    def __init__(self, name: str, inputs: int, outputs: int, gain: float = 1.0, by_example: bool = True) -> None:
        """`by_example` says that the input has one row for each example."""
        self.by_example = by_example
        self.weight, self.bias = f"{name}_weight", f"{name}_bias"
        self.params = {self.weight: Param((inputs, outputs), scale=gain), self.bias: Param((outputs,))}

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        flat = x.reshape(len(x), -1)
        out = flat @ weights[self.weight]
        out += weights[self.bias]
        return out, (flat, x.shape)

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        flat, shape = memo
        team, out = context.step.team, context.grads[self.weight]
        if team and team.size > 1 and self.by_example and team.examples * sum(out.shape) < out.size:
            # The two factors are smaller than their product, so they are what is shared.
            (inputs, grads), rows = team.share(flat, grad), even_part(len(out), team.index, team.size)
            own = np.concatenate([part[:, as_slice(rows)] for part in inputs])
            np.matmul(own.T, np.concatenate(grads), out=out[as_slice(rows)])
            team.take_over(self.weight, (rows,))
        else:
            np.matmul(flat.T, grad, out=out)
        np.matmul(np.ones(len(grad), grad.dtype), grad, out=context.grads[self.bias])  # Quicker than sum(axis=0).
        result = (grad @ context.weights[self.weight].T).reshape(shape) if for_input else None
        for name in self.params:
            context.step.ready(name)
        return result


def by_entry(x: Any) -> Any:
    """A sparse batch with a column for each entry, as a sparse parameter's rows are given."""
    return type(x)((x.data, np.arange(len(x.data)), x.indptr), (x.shape[0], len(x.data)))


class SparseInput(Layer):
    """A first `Dense` layer for sparse inputs, which reads and updates only the rows that they use."""

    def __init__(self, dense: Dense) -> None:
        self.weight, self.bias = dense.weight, dense.bias
        self.params = dense.params | {self.weight: Param(dense.params[self.weight].shape, "uniform", 0.05, sparse=True)}

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        entries = by_entry(x)
        return entries @ weights[self.weight] + weights[self.bias], entries

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        context.grads[self.weight][:], context.grads[self.bias][:] = memo.T @ grad, grad.sum(axis=0)
        context.step.ready(self.bias)


class Activation(Layer):
    """Works in place on its input, which is always another layer's fresh output."""

    _FUNCTIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
        "relu": (lambda x: np.maximum(x, 0, out=x), lambda y: y > 0),
        "tanh": (lambda x: np.tanh(x, out=x), lambda y: 1 - y * y),
        "sigmoid": (sigmoid, lambda y: y * (1 - y)),
    }

    def __init__(self, name: ActivationName) -> None:
        self.name = name
        self.function, self.slope = self._FUNCTIONS[name]

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        return (out := self.function(x)), out

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        grad *= self.slope(memo)
        return grad


class Dropout(Layer):
    def __init__(self, name: str, share: float) -> None:
        self.name, self.share = name, share

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        if step is None or not self.share:
            return x, None
        mask = step.uniform(self.name, x.shape)
        native.to_dropout_mask(mask.reshape(-1), self.share)
        return x * mask, mask

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        if memo is not None and for_input:
            grad *= memo
        return grad


class Convolution(Layer):
    """Stride 1, padded to keep the size, on (examples, height, width, channels)."""

    def __init__(self, name: str, inputs: int, outputs: int, size: int) -> None:
        self.size, self.dense = size, Dense(name, size * size * inputs, outputs, by_example=False)
        self.params = self.dense.params

    def _patches(self, x: Array) -> Array:
        count, height, width, channels = x.shape
        margin = self.size // 2
        padded = np.zeros((count, height + 2 * margin, width + 2 * margin, channels), x.dtype)
        padded[:, margin : margin + height, margin : margin + width] = x
        windows = sliding_window_view(padded, (self.size, self.size), (1, 2))
        if channels == 1:  # Copies whole image rows at a time, not three values.
            return windows[..., 0, :, :].transpose(3, 4, 0, 1, 2).reshape(self.size**2, -1).T
        return windows.transpose(0, 1, 2, 4, 5, 3).reshape(count * height * width, -1)

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        out, memo = self.dense.forward(weights, self._patches(x), step)
        return out.reshape(*x.shape[:3], -1), memo

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        result = None
        if for_input:  # A convolution of the gradient with the flipped kernel.
            kernel = context.weights[self.dense.weight].reshape(self.size**2, -1, grad.shape[3])
            result = (self._patches(grad) @ kernel[::-1].transpose(0, 2, 1).reshape(-1, kernel.shape[1])).reshape(
                *grad.shape[:3], -1
            )
        self.dense.backward(context, memo, grad.reshape(-1, grad.shape[3]), False)
        return result


class MaxPool(Layer):
    """Over 2 x 2 squares. An odd last row or column is dropped."""

    @staticmethod
    def _corners(x: Array) -> list[Array]:
        height, width = x.shape[1] // 2 * 2, x.shape[2] // 2 * 2
        return [x[:, i:height:2, j:width:2] for i in (0, 1) for j in (0, 1)]

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        corners = [corner.copy() for corner in self._corners(x)]
        out = np.maximum(np.maximum(*corners[:2]), np.maximum(*corners[2:]))
        return out, (x.shape, [corner == out for corner in corners] if step else None)

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        result = np.zeros(memo[0], grad.dtype)
        for corner, won in zip(self._corners(result), memo[1], strict=True):
            corner[...] = share = grad * won
            grad -= share  # Of equal values, the first gets it all.
        return result


class Sequence(Layer):
    def __init__(self, layers: list[Layer]) -> None:
        self.layers = layers
        self.params = {name: param for layer in layers for name, param in layer.params.items()}

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        memos = []
        for layer in self.layers:
            x, memo = layer.forward(weights, x, step)
            memos.append(memo)
        return x, memos

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        for i in reversed(range(len(self.layers))):
            grad = self.layers[i].backward(context, memo[i], grad, for_input or i > 0)
        return grad


class Branches(Sequence):
    """Each layer gets the same input, and their outputs are joined."""

    def forward(self, weights: Weights, x: Array, step: Step | None) -> tuple[Array, Any]:
        outputs, memos = zip(*(layer.forward(weights, x, step) for layer in self.layers), strict=True)
        return np.hstack(outputs), (memos, np.cumsum([out.shape[1] for out in outputs[:-1]], dtype=int))

    def backward(self, context: Backward, memo: Any, grad: Array, for_input: bool) -> Any:
        parts = list(zip(self.layers, memo[0], np.hsplit(grad, memo[1]), strict=True))
        results = [layer.backward(context, own, part.copy(), for_input) for layer, own, part in reversed(parts)]
        return sum(results) if for_input else None


def hidden_layers(name: str, inputs: int, sizes: list[int], activation: ActivationName, dropout: float) -> list[Layer]:
    layers: list[Layer] = []
    for i, (before, size) in enumerate(zip([inputs, *sizes], sizes, strict=False)):
        layers += [Dense(f"{name}{i}", before, size), Activation(activation), Dropout(f"{name}{i}", dropout)]
    return layers
