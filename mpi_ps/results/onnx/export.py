"""Writes a model of table data as one ONNX file."""

import json
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from mpi_ps.base.files import binary_output, require_uncompressed
from mpi_ps.data.batches import DataInfo
from mpi_ps.data.files.rows import shown
from mpi_ps.data.table.examples import Preprocessing
from mpi_ps.data.targets import TargetScaling
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Model
from mpi_ps.models.fields import FieldNetwork
from mpi_ps.models.networks import Network
from mpi_ps.results.onnx.columns import add_features
from mpi_ps.results.onnx.graph import OnnxGraph
from mpi_ps.results.onnx.layers import LayerWriter
from mpi_ps.results.weights import TrainedModel

log = logging.getLogger(__name__)

MOST_BYTES = 1_900_000_000  # A file may have 2 GiB.
NAME_BYTES = 12  # That a category takes besides its text.
LISTED_INPUTS = 6


def require_fit(model: Model, preprocessing: Preprocessing, path: Path) -> None:
    size = sum(4 * param.shape[0] * param.width for param in model.params.values())
    if (encoding := preprocessing.encoding) and encoding.vocabulary is not None:
        size += len(encoding.vocabulary) + NAME_BYTES * encoding.categories
    if size > MOST_BYTES:
        raise ConfigError(
            f"{path}: the model takes {size / 1e9:.1f} GB, and an ONNX file holds {MOST_BYTES / 1e9:.1f}; "
            "train with a higher data.min_count or fewer data.hash_features, or export the weights as .npz"
        )


def _restored(graph: OnnxGraph, outputs: str, scaling: TargetScaling) -> str:
    scaled = graph.apply("Mul", graph.cast(outputs, np.float64), scaling.spread)
    return graph.cast(graph.apply("Add", scaled, scaling.mean), scaling.dtype)


def _outputs(writer: LayerWriter, trained: TrainedModel, preprocessing: Preprocessing) -> str:
    model = trained.model
    if isinstance(model, FieldNetwork):
        outputs = writer.field_network(model, preprocessing.layout)
        return _restored(writer.graph, outputs, model.calibration) if model.calibration else outputs
    return writer.network(model) if isinstance(model, Network) else writer.linear()


def _predictions(graph: OnnxGraph, outputs: str, info: DataInfo, has_one_output: bool) -> str:
    if not info.classes:
        return _restored(graph, outputs, info.target) if info.target else outputs
    outputs = graph.cast(outputs, np.float32)
    if has_one_output:  # ONNX Runtime's sigmoid is rough for the small chances of rare clicks.
        outputs = graph.apply("Mul", outputs, np.array([0, 1], np.float32))
    return graph.apply("Softmax", outputs, axis=1)


def _say_inputs(graph: OnnxGraph) -> None:
    by_meaning = defaultdict(list)
    for given in graph.inputs:
        by_meaning[given.doc_string].append(shown(given.name))
    for meaning, names in list(by_meaning.items())[: 4 * LISTED_INPUTS]:
        more = f" and {len(names) - LISTED_INPUTS:,} more" if len(names) > LISTED_INPUTS else ""
        log.info(f"input {', '.join(names[:LISTED_INPUTS])}{more}: {meaning}")


def export_onnx(trained: TrainedModel, preprocessing: Preprocessing, path: Path, are_hashed: bool) -> None:
    require_uncompressed(path, "ONNX")
    info = preprocessing.info
    graph = OnnxGraph()
    writer = LayerWriter(graph, add_features(graph, preprocessing, are_hashed), trained.weights)
    outputs = _outputs(writer, trained, preprocessing)
    bias = trained.weights["bias" if "bias" in trained.weights else "output_bias"]
    result = _predictions(graph, outputs, info, has_one_output=len(bias) == 1)
    if info.classes:
        model = graph.model(result, "chances", np.float32, info.outputs, {"classes": json.dumps(info.classes)})
    else:
        model = graph.model(result, "predictions", info.target.dtype if info.target else np.float32, info.outputs, {})
    with binary_output(path) as out:
        out.write(model.SerializeToString())
    _say_inputs(graph)
