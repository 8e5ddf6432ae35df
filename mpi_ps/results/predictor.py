"""A trained model of table data: its predictions and scores."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.models.contract import Model, Weights
from mpi_ps.models.params import ParamSettings, means
from mpi_ps.results.listing import Columns, write_listing
from mpi_ps.results.weights import Trained
from mpi_ps.results.workers import Workers


class Predictor(Trained):
    def __init__(
        self,
        checkpoint: Checkpoint,
        model: Model,
        changes: Mapping[str, ParamSettings],
        classes: list[str] | None,
        as_input: Callable[[Any], Any],
    ) -> None:
        super().__init__(checkpoint, model, changes)
        self.classes, self._as_input = classes, as_input

    def predict(self, x: Any) -> Array:
        """For raw inputs as an array or a SciPy sparse matrix: probabilities in the order of `classes`, or values."""
        first = x = self._as_input(x)
        while isinstance(first, dict | tuple):
            first = next(iter(first.values() if isinstance(first, dict) else first))
        batch = Batch(x, None, np.arange(first.shape[0]), first.shape[0])
        return self.model.predict(_weights_for(self, batch), batch)


def _weights_for(model: Trained, batch: Batch) -> Weights:
    return model.weights | {name: model.weights[name][rows] for name, rows in model.model.lookups(batch).items()}


def _parts(data: Dataset) -> list[range]:
    return [range(len(data))[start:][: data.evaluation_batch] for start in range(0, len(data), data.evaluation_batch)]


def mean_scores(model: Trained, data: Dataset, workers: Workers) -> dict[str, float]:
    def sums(part: range) -> dict[str, float]:
        batch = data.take(np.arange(part.start, part.stop))
        return {**model.model.evaluate(_weights_for(model, batch), batch), "size": batch.size}

    return means(workers.collect(sums, _parts(data), "scoring"))


def write_predictions(model: Predictor, data: Dataset, path: Path | None, workers: Workers) -> None:
    """A row for each example."""
    names = model.classes or []

    def columns(part: range) -> Columns:
        batch = data.take(np.arange(part.start, part.stop))
        values = model.model.predict(_weights_for(model, batch), batch).reshape(batch.size, -1)
        if values.shape[1] != len(names):
            return {f"output_{i}": column for i, column in enumerate(values.T)}
        best = [names[i] for i in values.argmax(axis=1).tolist()]
        return {"prediction": best} | {f"p_{name}": column for name, column in zip(names, values.T, strict=True)}

    write_listing(path, columns, _parts(data), "predicting", workers)
