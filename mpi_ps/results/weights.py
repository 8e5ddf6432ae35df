"""The trained weights of a model on the parameter server, and their export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from mpi_ps.base.arrays import Array, chunks
from mpi_ps.base.files import binary_output, require_uncompressed
from mpi_ps.checkpoint.hdf5 import write_hdf5
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.table.examples import Preprocessing
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Model, Param, Supplement
from mpi_ps.models.params import ParamSettings, resolve_params, tied_views
from mpi_ps.models.units import in_target_units
from mpi_ps.results.formats import format_of
from mpi_ps.results.listing import NamedColumns, write_listing

WEIGHT_FORMATS = ("npz", "hdf5", "safetensors")
LARGE_BYTES = 32 << 20


class StoredRows:
    """A sparse table that stays in its checkpoint."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self.checkpoint, self.name = checkpoint, name

    def __getitem__(self, rows: Array) -> Array:
        distinct, places = np.unique(rows, return_inverse=True)
        return self.checkpoint.take(self.name, distinct)[places.reshape(np.shape(rows))]


class TrainedModel:
    """`weights` maps each parameter's name to its array. Unless `whole`, a large sparse table is read by rows."""

    def __init__(
        self, checkpoint: Checkpoint, model: Model, changes: Mapping[str, ParamSettings], whole: bool = True
    ) -> None:
        def read(name: str, param: Param) -> Any:
            if isinstance(param, Supplement) and name not in checkpoint.arrays:
                return np.zeros(param.shape, np.float32)
            large = param.sparse and 4 * param.shape[0] * param.width > LARGE_BYTES
            return StoredRows(checkpoint, name) if large and not whole else checkpoint.read(name)

        self.model, self.step = model, checkpoint.step
        self.weights = {name: read(f"weights/{name}", param) for name, param in resolve_params(model, changes).items()}
        self.weights |= tied_views(model.params, self.weights)


def export_weights(weights: Mapping[str, Array], path: Path, form: str | None) -> list[Path]:
    form = form or format_of(path)
    if form not in WEIGHT_FORMATS:
        raise ConfigError(
            f"{path}: weights go to .npz, .h5 or .safetensors, and those of a linear model also to .csv, .tsv or "
            ".parquet; name the file so, or give --format"
        )
    if form != "safetensors":
        require_uncompressed(path, form)
    with binary_output(path) as out:
        if form == "npz":
            np.savez(out, allow_pickle=False, **weights)
        elif form == "hdf5":
            write_hdf5(out, {}, weights)
        else:
            out.write(safetensors.numpy.save({name: np.array(values, order="C") for name, values in weights.items()}))
    return [path]


def with_all_digits(values: Array) -> Array:
    """A listing rounds an array of floats to a float32's digits, and writes Python's own floats in full."""
    return values.astype(object) if values.dtype == np.float64 else values


def write_named_weights(model: TrainedModel, preprocessing: Preprocessing, path: Path) -> None:
    """Of a linear model or a factorisation machine: a row for the bias, and then one for each feature."""
    weights, rows = model.weights, range(preprocessing.info.features)
    classes, outputs = preprocessing.info.classes or range(preprocessing.info.outputs), len(weights["bias"])
    headings = {"weight": ["weight"] if outputs == 1 else [f"weight_{name}" for name in classes]}
    if "factors" in weights:
        headings["factors"] = [f"factor_{i}" for i in range(model.model.params["factors"].width)]

    def columns(part: range | None) -> NamedColumns:
        found = (
            preprocessing.features(part)
            if part
            else {"feature": ["(bias)"], "shift": np.zeros(1), "factor": np.ones(1)}
        )
        values: dict[str, Array] = {}
        for name, own in headings.items():
            if part:
                table = in_target_units(name, weights[name][np.array(part)], preprocessing.info.target)
            elif name == "weight":
                table = with_all_digits(in_target_units("bias", weights["bias"], preprocessing.info.target))[None]
            else:
                table = np.zeros((1, len(own)), np.float32)
            values |= dict(zip(own, table.T, strict=True))
        scaling = {"shift": np.asarray(found["shift"], np.float64), "scale": np.asarray(found["factor"], np.float64)}
        return {"feature": found["feature"]} | values | scaling

    write_listing(path, columns, [None, *(rows[part] for part in chunks(len(rows), 64))], "writing", Ranks())
