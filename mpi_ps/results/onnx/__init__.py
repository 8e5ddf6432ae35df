"""A model of table data as an ONNX graph, from its raw columns to its predictions."""
