"""A trained model of table data: its predictions and scores."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.data.table.streams import TableStream
from mpi_ps.models.contract import Weights
from mpi_ps.models.scores import Sums, add_sums, means
from mpi_ps.results.listing import NamedColumns, write_listing
from mpi_ps.results.parts import map_parts
from mpi_ps.results.weights import TrainedModel, with_all_digits


class Predictor:
    def __init__(
        self,
        trained: TrainedModel,
        classes: list[str] | None,
        as_input: Callable[[Any], Any],
        in_data_units: Callable[[Weights], Weights],
    ) -> None:
        self.model = trained.model
        self.step = trained.step
        self.classes = classes
        self.trained = trained  # Its weights are those of scaled inputs and targets.
        self._as_input = as_input
        self._in_data_units = in_data_units

    @cached_property
    def weights(self) -> Weights:
        """Each parameter by its name, in the units of the data."""
        return self._in_data_units(self.trained.weights)

    def predict(self, x: Any) -> Array:
        """For raw inputs as an array or a SciPy sparse matrix: probabilities in the order of `classes`, or values."""
        first = x = self._as_input(x)
        while isinstance(first, dict | tuple):
            first = next(iter(first.values() if isinstance(first, dict) else first))
        batch = Batch(x, None, np.arange(first.shape[0]), first.shape[0])
        return self.model.predict(_weights_for(self, batch), batch)


def _weights_for(model: Predictor, batch: Batch) -> Weights:
    stored = model.trained.weights
    return stored | {name: stored[name][rows] for name, rows in model.model.lookups(batch).items()}


def _cut(examples: range, size: int) -> list[range]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def _batches(data: Dataset, examples: range) -> Iterator[tuple[Array, Batch]]:
    for part in _cut(examples, data.evaluation_batch):
        yield (numbers := np.arange(part.start, part.stop)), data.take(numbers)


def mean_scores(model: Predictor, data: Dataset, ranks: Ranks) -> dict[str, float]:
    def sums(examples: range) -> Sums:
        found = (
            {**model.model.evaluate(_weights_for(model, own), own), "size": own.size}
            for _, own in _batches(data, examples)
        )
        return reduce(add_sums, found, Sums())

    parts = map_parts(ranks, sums, _cut(range(len(data)), 8 * data.evaluation_batch), "scoring")
    total = reduce(add_sums, parts, Sums())
    return ranks.on_root(lambda: means([total]))


def _predictions(model: Predictor, data: Dataset, examples: range) -> NamedColumns:
    batches = (
        (data.ids(numbers), model.model.predict(_weights_for(model, batch), batch))
        for numbers, batch in _batches(data, examples)
    )
    ids, outputs = zip(*batches, strict=True)
    values, names = np.concatenate(outputs).reshape(len(examples), -1), model.classes or []
    kept = {name: list(chain.from_iterable(own[name] for own in ids)) for name in ids[0]}
    if values.shape[1] != len(names):
        return kept | {f"output_{i}": column for i, column in enumerate(with_all_digits(values).T)}
    best = [names[i] for i in values.argmax(axis=1).tolist()]
    return kept | {"prediction": best} | {f"p_{name}": column for name, column in zip(names, values.T, strict=True)}


def write_predictions(model: Predictor, data: Dataset | TableStream, path: Path | None, ranks: Ranks) -> None:
    """A row for each example."""
    if isinstance(data, Dataset):
        parts = _cut(range(len(data)), data.evaluation_batch)
        write_listing(path, partial(_predictions, model, data), parts, "predicting", ranks)
        return

    def of_share(number: int) -> NamedColumns:
        with data.share(number) as table:
            return _predictions(model, table, range(len(table))) if table else {}

    write_listing(path, of_share, data.shares, "predicting", ranks)
