"""The trained weights of a model on the parameter server, and their export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import binary_output, require_uncompressed, user_folder
from mpi_ps.checkpoint.hdf5 import write_hdf5
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batch
from mpi_ps.data.table.examples import Preprocessing
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Model, Param, Supplement, Weights
from mpi_ps.models.params import ParamSettings, resolve_params, tied_views
from mpi_ps.models.units import in_target_units
from mpi_ps.results.formats import format_of
from mpi_ps.results.listing import NamedColumns, write_listing

WEIGHT_FORMATS = ("npz", "hdf5", "safetensors")
WEIGHT_BYTES = np.dtype(np.float32).itemsize
LARGE_TABLE_BYTES = 32 << 20
LISTED_FEATURE_BYTES = 64  # About what one feature's row takes in a listing.


class StoredRows:
    """A sparse table that stays in its checkpoint. Indexing reads the rows."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self.checkpoint = checkpoint
        self.name = name

    def __getitem__(self, rows: Array) -> Array:
        distinct, inverse = np.unique(rows, return_inverse=True)
        values = self.checkpoint.take(self.name, distinct)
        return values[inverse.reshape(np.shape(rows))]


class TrainedModel:
    """`weights` maps each parameter's name to its array. Unless `whole`, a large sparse table is read by rows."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        model: Model,
        changes: Mapping[str, ParamSettings],
        whole: bool = True,
    ) -> None:
        self.model = model
        self.step = checkpoint.step
        self.weights: dict[str, Any] = {}
        for name, param in resolve_params(model, changes).items():
            self.weights[name] = _read_param(checkpoint, f"weights/{name}", param, whole)
        self.weights |= tied_views(model.params, self.weights)

    def weights_for(self, batch: Batch) -> Weights:
        """As the model expects them: of a sparse table, only the rows that the batch looks up."""
        return self.weights | {name: self.weights[name][rows] for name, rows in self.model.lookups(batch).items()}


def _read_param(checkpoint: Checkpoint, name: str, param: Param, whole: bool) -> Array | StoredRows:
    if isinstance(param, Supplement) and name not in checkpoint.arrays:
        return np.zeros(param.shape, np.float32)
    is_large_table = param.sparse and WEIGHT_BYTES * param.shape[0] * param.width > LARGE_TABLE_BYTES
    if is_large_table and not whole:
        return StoredRows(checkpoint, name)
    return checkpoint.read(name)


def export_weights(weights: Mapping[str, Array], path: Path, form: str | None) -> list[Path]:
    """Writes the arrays under their names. Returns the files written."""
    form = form or format_of(path)
    if form not in WEIGHT_FORMATS:
        raise ConfigError(
            f"{path}: weights go to .npz, .h5 or .safetensors, and those of a linear model also to .csv, .tsv or "
            ".parquet; name the file so, or give --format, such as pretrained for a Hugging Face model"
        )
    if form != "safetensors":
        require_uncompressed(path, form)
    with binary_output(path) as out:
        if form == "npz":
            np.savez(out, allow_pickle=False, **weights)
        elif form == "hdf5":
            write_hdf5(out, {}, weights)
        else:
            contiguous = {name: np.array(values, order="C") for name, values in weights.items()}
            out.write(safetensors.numpy.save(contiguous))
    return [path]


def export_pretrained(model: Model, weights: Weights, folder: Path) -> list[Path]:
    names = ["model"]  # Until the model has written them, its files' names are unknown.
    with user_folder(folder, names) as temporary:
        model.write_pretrained(weights, temporary)
        names[:] = sorted(path.name for path in temporary.iterdir() if path.is_file())
    return [folder]


def with_all_digits(values: Array) -> Array:
    """Keeps a listing from rounding float64 values. It rounds arrays of floats, but not Python's floats."""
    if values.dtype == np.float64:
        return values.astype(object)
    return values


def write_named_weights(model: TrainedModel, preprocessing: Preprocessing, path: Path) -> None:
    """Lists a linear model or a factorisation machine: a row for the bias, and then one for each feature."""
    headings = _weight_headings(model, preprocessing)

    def make_columns(features: range | None) -> NamedColumns:
        if features is None:
            return _bias_columns(model, preprocessing, headings)
        return _feature_columns(model, preprocessing, headings, features)

    count = preprocessing.info.features
    parts = [range(count)[part] for part in chunks(count, LISTED_FEATURE_BYTES)]
    write_listing(path, make_columns, [None, *parts], "writing", Ranks())


def _weight_headings(model: TrainedModel, preprocessing: Preprocessing) -> dict[str, list[str]]:
    """For each parameter that has a row for each feature, the names of its columns."""
    if len(model.weights["bias"]) == 1:
        headings = {"weight": ["weight"]}
    else:
        classes = preprocessing.info.classes or range(preprocessing.info.outputs)
        headings = {"weight": [f"weight_{name}" for name in classes]}
    if "factors" in model.weights:
        width = model.model.params["factors"].width
        headings["factors"] = [f"factor_{i}" for i in range(width)]
    return headings


def _bias_columns(model: TrainedModel, preprocessing: Preprocessing, headings: dict[str, list[str]]) -> NamedColumns:
    bias = in_target_units("bias", model.weights["bias"], preprocessing.info.target)
    one_row = with_all_digits(bias)[None]
    columns: dict[str, Any] = {"feature": ["(bias)"]}
    columns.update(zip(headings["weight"], one_row.T, strict=True))
    for heading in headings.get("factors", []):
        columns[heading] = np.zeros(1, np.float32)
    columns["shift"] = np.zeros(1)
    columns["scale"] = np.ones(1)
    return columns


def _feature_columns(
    model: TrainedModel,
    preprocessing: Preprocessing,
    headings: dict[str, list[str]],
    features: range,
) -> NamedColumns:
    described = preprocessing.features(features)
    columns: dict[str, Any] = {"feature": described["feature"]}
    for name, param_headings in headings.items():
        rows = model.weights[name][np.array(features)]
        values = in_target_units(name, rows, preprocessing.info.target)
        columns.update(zip(param_headings, values.T, strict=True))
    columns["shift"] = np.asarray(described["shift"], np.float64)
    columns["scale"] = np.asarray(described["factor"], np.float64)
    return columns
