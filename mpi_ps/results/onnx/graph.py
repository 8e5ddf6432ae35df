"""Builds an ONNX graph one operator at a time. A tensor is known by its name."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mpi_ps.base.arrays import Array

OPSETS = {"": 20, "ai.onnx.ml": 4}
IR_VERSION = 9
ROWS = "rows"  # The first axis of every input and output.


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype is str else dtype))


class OnnxGraph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []

    def _free_name(self, name: str) -> str:
        """A column may have the name of another, or that of the output."""
        while name in (known.name for known in self.inputs):
            name += "_"
        return name

    def add_input(self, name: str, dtype: Any, more_axes: list[int | str], meaning: str) -> str:
        name = self._free_name(name)
        self.inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), [ROWS, *more_axes], meaning))
        return name

    def _tensor(self, value: Any) -> str:
        """A string names a tensor. Python's floats become doubles, and its integers int64."""
        if isinstance(value, str):
            return value
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"mpi_ps/constant{len(self.constants)}"))
        return self.constants[-1].name

    def apply(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Returns its first output."""
        names = [f"mpi_ps/{operator}{len(self.nodes)}.{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(operator, list(map(self._tensor, inputs)), names, **attributes))
        return names[0]

    def cast(self, tensor: str, dtype: Any) -> str:
        return self.apply("Cast", tensor, to=_element_type(dtype))

    def sum_over(self, tensor: str, axis: int, keeps_axis: bool = False) -> str:
        return self.apply("ReduceSum", tensor, [axis], keepdims=int(keeps_axis))

    def look_up(self, keys: str, known: list[str] | list[int], numbers: Array) -> str:
        """-1 for a key that is not known."""
        keyed: dict[str, Any] = {"keys_strings" if isinstance(known[0], str) else "keys_int64s": known}
        return self.apply(
            "LabelEncoder", keys, domain="ai.onnx.ml", values_int64s=numbers.tolist(), default_int64=-1, **keyed
        )

    def model(self, result: str, name: str, dtype: Any, width: int, metadata: dict[str, str]) -> onnx.ModelProto:
        name = self._free_name(name)
        nodes = [*self.nodes, helper.make_node("Identity", [result], [name])]
        output = helper.make_tensor_value_info(name, _element_type(dtype), [ROWS, width])
        graph = helper.make_graph(nodes, "mpi_ps", self.inputs, [output], self.constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="mpi_ps")
        helper.set_model_props(model, metadata)
        return model
