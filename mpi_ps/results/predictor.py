"""A trained model of table data: its predictions and scores."""

import csv
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import text_output
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.data.files.parquet import write_parquet
from mpi_ps.models.contract import Model, Weights
from mpi_ps.models.params import ParamSettings, means
from mpi_ps.results.formats import as_cell, format_of
from mpi_ps.results.weights import Trained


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


def _batches(model: Trained, data: Dataset) -> Iterator[tuple[Weights, Batch]]:
    for start in range(0, len(data), data.evaluation_batch):
        batch = data.take(np.arange(start, min(len(data), start + data.evaluation_batch)))
        yield _weights_for(model, batch), batch


def mean_scores(model: Trained, data: Dataset) -> dict[str, float]:
    return means(
        {**model.model.evaluate(weights, batch), "size": batch.size} for weights, batch in _batches(model, data)
    )


def _predictions(model: Predictor, data: Dataset) -> Iterator[dict[str, Any]]:
    """Columns, for some examples at a time."""
    names = model.classes or []
    for weights, batch in _batches(model, data):
        values = model.model.predict(weights, batch).reshape(batch.size, -1)
        if values.shape[1] == len(names):
            best = [names[i] for i in values.argmax(axis=1).tolist()]
            yield {"prediction": best} | {f"p_{name}": column for name, column in zip(names, values.T, strict=True)}
        else:
            yield {f"output_{i}": column for i, column in enumerate(values.T)}


def write_predictions(model: Predictor, data: Dataset, path: Path | None) -> None:
    """A row for each example: Parquet, or CSV to a file or to standard output."""
    if path and format_of(path) == "parquet":
        write_parquet(path, _predictions(model, data))
        return
    with text_output(path) as stream:
        out = csv.writer(stream, lineterminator="\n")
        for number, columns in enumerate(_predictions(model, data)):
            out.writerows([columns] * (number == 0))
            cells = (map(as_cell if name == "prediction" else "{:.7g}".format, own) for name, own in columns.items())
            out.writerows(zip(*cells, strict=True))
