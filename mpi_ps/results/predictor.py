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
from mpi_ps.data.text import is_number
from mpi_ps.models.contract import Model, Weights
from mpi_ps.models.params import ParamSettings, means
from mpi_ps.results.weights import Trained


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t")) and not is_number(cell) else cell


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


def write_predictions(model: Predictor, data: Dataset, path: Path | None) -> None:
    """CSV with a row for each example, to a file or to standard output."""
    with text_output(path) as stream:
        out, names = csv.writer(stream, lineterminator="\n"), [_as_text(name) for name in model.classes or ()]
        for number, (weights, batch) in enumerate(_batches(model, data)):
            values = model.model.predict(weights, batch).reshape(batch.size, -1)
            classified = values.shape[1] == len(names)
            if number == 0:
                columns = (
                    [f"p_{name}" for name in model.classes or ()]
                    if classified
                    else [f"output_{i}" for i in range(values.shape[1])]
                )
                out.writerow(["prediction"] * classified + columns)
            out.writerows(
                ([names[row.argmax()]] if classified else []) + [f"{value:.7g}" for value in row] for row in values
            )
