"""The trained weights of a model on the parameter server, and their export."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import binary_output, require_uncompressed
from mpi_ps.checkpoint.hdf5 import write_hdf5
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Model, Supplement
from mpi_ps.models.params import ParamSettings, settle_params, tied_views
from mpi_ps.results.formats import format_of

WEIGHT_FORMATS = ("npz", "hdf5", "safetensors")


class Trained:
    """`weights` maps each parameter's name to its array."""

    def __init__(self, checkpoint: Checkpoint, model: Model, changes: Mapping[str, ParamSettings]) -> None:
        self.model, self.step = model, checkpoint.step
        self.weights = {
            name: np.zeros(param.shape, np.float32)
            if isinstance(param, Supplement) and f"weights/{name}" not in checkpoint.arrays
            else checkpoint.read(f"weights/{name}")
            for name, param in settle_params(model, changes).items()
        }
        self.weights |= tied_views(model.params, self.weights)


def export_weights(weights: Mapping[str, Array], path: Path, form: str | None) -> list[Path]:
    form = form or format_of(path)
    if form not in WEIGHT_FORMATS:
        raise ConfigError(f"{path}: weights go to .npz, .h5 or .safetensors; name the file so, or give --format")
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
