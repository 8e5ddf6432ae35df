"""The trained weights of a model on the parameter server, and their export."""

from collections.abc import Mapping
from pathlib import Path

import h5py
import numpy as np
import safetensors.numpy

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import replacing
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.errors import ConfigError
from mpi_ps.models.contract import Model
from mpi_ps.models.params import ParamSettings, settle_params, tied_views
from mpi_ps.results.formats import SUFFIXES

WEIGHT_FORMATS = ("npz", "hdf5", "safetensors")


class Trained:
    """`weights` maps each parameter's name to its array."""

    def __init__(self, checkpoint: Checkpoint, model: Model, changes: Mapping[str, ParamSettings]) -> None:
        self.model, self.step = model, checkpoint.step
        self.weights = {name: checkpoint.read(f"weights/{name}") for name in settle_params(model, changes)}
        self.weights |= tied_views(model.params, self.weights)


def export_weights(weights: Mapping[str, Array], path: Path, form: str | None) -> list[Path]:
    form = form or SUFFIXES.get(path.suffix.lower())
    if form not in WEIGHT_FORMATS:
        raise ConfigError(f"{path}: weights go to .npz, .h5 or .safetensors; name the file so, or give --format")
    with replacing(path) as temporary, temporary.open("w+b") as out:
        if form == "npz":
            np.savez(out, allow_pickle=False, **weights)
        elif form == "hdf5":
            with h5py.File(out, "w") as file:
                file.update(weights)
        else:
            out.write(safetensors.numpy.save({name: np.array(values, order="C") for name, values in weights.items()}))
    return [path]
