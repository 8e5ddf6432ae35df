"""The part of a graph that turns features into a model's outputs."""

from functools import reduce

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.table.field_layout import FieldLayout
from mpi_ps.models import layers
from mpi_ps.models.contract import Weights
from mpi_ps.models.fields import BIAS, FieldNetwork
from mpi_ps.models.networks import Network
from mpi_ps.models.units import FACTORS, FIELD_ROWS
from mpi_ps.results.onnx.columns import GraphFeatures
from mpi_ps.results.onnx.graph import OnnxGraph

HALF = np.float32(0.5)


class LayerWriter:
    def __init__(self, graph: OnnxGraph, features: GraphFeatures, weights: Weights) -> None:
        self.graph = graph
        self.features = features
        self.weights = weights
        self.indices: str | None = None  # Of all blocks, joined.
        if features.blocks:
            self.indices = graph.apply("Concat", *(block.features for block in features.blocks), axis=1)
            is_entry = graph.cast(graph.apply("GreaterOrEqual", self.indices, 0), np.float32)
            values = features.blocks[0].values  # Only a lone block has any.
            self.values = graph.apply("Mul", is_entry, values) if values else is_entry

    def _sum(self, terms: list[str]) -> str:
        return reduce(lambda total, term: self.graph.apply("Add", total, term), terms)

    def _square(self, tensor: str) -> str:
        return self.graph.apply("Mul", tensor, tensor)

    def _entry_rows(self, table: Array) -> str:
        """(rows, entries, width): each entry's row of the table, times its value."""
        graph = self.graph
        return graph.apply(
            "Mul", graph.apply("Gather", table, self.indices), graph.apply("Unsqueeze", self.values, [2])
        )

    def _times(self, table: Array) -> str:
        """The product of the features with a matrix that has a row for each."""
        terms = []
        if self.features.numbers:
            terms.append(self.graph.apply("MatMul", self.features.numbers, table[: self.features.count]))
        if self.indices:
            terms.append(self.graph.sum_over(self._entry_rows(table), 1))
        return self._sum(terms)

    def _all_rows(self, table: Array) -> str:
        """Like `_entry_rows`, with the numbers' rows first."""
        graph = self.graph
        parts = []
        if self.features.numbers:
            numbers = graph.apply("Unsqueeze", self.features.numbers, [2])
            parts.append(graph.apply("Mul", numbers, table[: self.features.count]))
        if self.indices:
            parts.append(self._entry_rows(table))
        return graph.apply("Concat", *parts, axis=1)

    def _pairs(self, vectors: str) -> str:
        """From (rows, any, dim), each coordinate's products over all pairs."""
        graph = self.graph
        twice = graph.apply("Sub", self._square(graph.sum_over(vectors, 1)), graph.sum_over(self._square(vectors), 1))
        return graph.apply("Mul", twice, HALF)

    def _dense(self, x: str | None, weight: str, bias: str | None) -> str:
        """Without `x`, of the features."""
        product = (
            self._times(self.weights[weight]) if x is None else self.graph.apply("MatMul", x, self.weights[weight])
        )
        return self.graph.apply("Add", product, self.weights[bias]) if bias else product

    def linear(self) -> str:
        """Also of a factorisation machine."""
        outputs = self._dense(None, "weight", "bias")
        if FACTORS not in self.weights:
            return outputs
        pairs = self._pairs(self._all_rows(self.weights[FACTORS]))
        return self._sum([outputs, self.graph.sum_over(pairs, 1, keeps_axis=True)])

    def _layer(self, layer: layers.Layer, x: str | None) -> str | None:
        if isinstance(layer, layers.Branches):
            return self.graph.apply("Concat", *(self._layer(branch, x) for branch in layer.layers), axis=1)
        if isinstance(layer, layers.Sequence):
            for inner in layer.layers:
                x = self._layer(inner, x)
            return x
        if isinstance(layer, layers.Dense | layers.SparseInput):
            return self._dense(x, layer.weight, layer.bias)
        if isinstance(layer, layers.Activation):
            return self.graph.apply(layer.name.capitalize(), x)
        assert isinstance(layer, layers.Dropout)
        return x

    def network(self, model: Network) -> str:
        outputs = self._layer(model.body, None)
        assert outputs
        return outputs

    def _fields(self, layout: FieldLayout) -> str:
        """(rows, entries): the field of each of `_all_rows`, or -1 where it is no part of a mean."""
        graph = self.graph
        parts = []
        if numbers := self.features.numbers:
            is_counted = graph.apply("Not", graph.apply("Equal", numbers, np.float32(0)))
            parts.append(graph.apply("Where", is_counted, np.arange(self.features.count), -1))
        for block in self.features.blocks:
            is_counted = graph.apply("GreaterOrEqual", block.features, 0)
            if block.values:
                is_counted = graph.apply(
                    "And", is_counted, graph.apply("Not", graph.apply("Equal", block.values, np.float32(0)))
                )
            field: int | str | None = block.field
            if field is None:
                passed = graph.apply("GreaterOrEqual", graph.apply("Unsqueeze", block.features, [2]), layout.starts)
                field = graph.apply("Sub", graph.sum_over(graph.cast(passed, np.int64), 2), 1)
            parts.append(graph.apply("Where", is_counted, field, -1))
        return graph.apply("Concat", *parts, axis=1)

    def _field_rows(self, layout: FieldLayout) -> str:
        """(rows, fields, width): the mean of each field's rows."""
        graph = self.graph
        fields = graph.apply("Unsqueeze", self._fields(layout), [1])
        members = graph.cast(graph.apply("Equal", fields, np.arange(len(layout))[:, None]), np.float32)
        sizes = graph.apply("Max", graph.sum_over(members, 2, keeps_axis=True), np.float32(1))
        return graph.apply("Div", graph.apply("MatMul", members, self._all_rows(self.weights[FIELD_ROWS])), sizes)

    def field_network(self, model: FieldNetwork, layout: FieldLayout) -> str:
        graph = self.graph
        design = model.design
        rows = self._field_rows(layout)
        vectors = graph.apply("Slice", rows, [0], [design.dim], [2])
        linear = graph.sum_over(graph.apply("Slice", rows, [design.dim], [design.dim + model.outputs], [2]), 1)
        joined = graph.apply("Flatten", vectors, axis=1)
        terms = [graph.apply("Add", linear, self.weights[BIAS])]
        names = iter(model.layer_names)
        if design.hidden:
            x = joined
            for _ in design.hidden:
                x = graph.apply("Relu", self._dense(x, *next(names)))
            terms.append(self._dense(x, *next(names)))
        if design.crosses:
            x = joined
            for _ in range(design.crosses):
                x = graph.apply("Add", graph.apply("Mul", joined, self._dense(x, *next(names))), x)
            terms.append(self._dense(x, *next(names)))
        if design.has_pairs:
            terms.append(self._dense(self._pairs(vectors), *next(names)))
        return self._sum(terms)
