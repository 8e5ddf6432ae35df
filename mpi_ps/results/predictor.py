"""Trained models of the parameter server, used in one process."""

import csv
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.core import Array
from mpi_ps.data.batches import Dataset
from mpi_ps.data.table import Terms, in_form
from mpi_ps.data.text import is_number
from mpi_ps.files import text_output
from mpi_ps.model import Batch, Model, Weights
from mpi_ps.params import ParamSettings, means, settle_params, tied_views


class Trained:
    """`weights` maps each parameter's name to its array."""

    def __init__(self, checkpoint: Checkpoint, model: Model, changes: Mapping[str, ParamSettings]) -> None:
        self.model, self.step = model, checkpoint.step
        self.weights = {name: checkpoint.read(f"weights/{name}") for name in settle_params(model, changes)}
        self.weights |= tied_views(model.params, self.weights)

    def _weights_for(self, batch: Batch) -> Weights:
        return self.weights | {name: self.weights[name][rows] for name, rows in self.model.lookups(batch).items()}

    def _batches(self, data: Dataset) -> Iterator[tuple[Weights, Batch]]:
        for start in range(0, len(data), data.evaluation_batch):
            batch = data.take(np.arange(start, min(len(data), start + data.evaluation_batch)))
            yield self._weights_for(batch), batch

    def _evaluate(self, data: Dataset) -> dict[str, float]:
        return means(
            {**self.model.evaluate(weights, batch), "size": batch.size} for weights, batch in self._batches(data)
        )


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a label as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t")) and not is_number(cell) else cell


class Predictor(Trained):
    def __init__(
        self, checkpoint: Checkpoint, model: Model, changes: Mapping[str, ParamSettings], terms: Terms
    ) -> None:
        super().__init__(checkpoint, model, changes)
        self._terms, self.classes = terms, terms.info.classes

    def predict(self, x: Any) -> Array:
        """For raw inputs as an array or a SciPy sparse matrix: probabilities in the order of `classes`, or values."""
        if hasattr(x, "tocsr") or self._terms.info.sparse:
            x = in_form(x, self._terms.info)
        else:
            x = self._terms.scaled(np.asarray(x))
        batch = Batch(x, None, np.arange(x.shape[0]), x.shape[0])
        return self.model.predict(self._weights_for(batch), batch)

    def _write(self, data: Dataset, path: Path | None) -> None:
        """CSV with a row for each example, to a file or to standard output."""
        with text_output(path) as stream:
            out, names = csv.writer(stream, lineterminator="\n"), [_as_text(name) for name in self.classes or ()]
            for number, (weights, batch) in enumerate(self._batches(data)):
                values = self.model.predict(weights, batch).reshape(batch.size, -1)
                classified = values.shape[1] == len(names)
                if number == 0:
                    columns = (
                        [f"p_{name}" for name in self.classes or ()]
                        if classified
                        else [f"output_{i}" for i in range(values.shape[1])]
                    )
                    out.writerow(["prediction"] * classified + columns)
                out.writerows(
                    ([names[row.argmax()]] if classified else []) + [f"{value:.7g}" for value in row] for row in values
                )
