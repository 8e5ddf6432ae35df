"""A trained model of table data: its predictions and scores."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import Batch, Dataset
from mpi_ps.data.table.streams import TableStream
from mpi_ps.data.table.unknown import described
from mpi_ps.models.contract import Weights
from mpi_ps.models.scores import Sums, add_sums, means
from mpi_ps.results.listing import NamedColumns, write_listing
from mpi_ps.results.parts import map_parts
from mpi_ps.results.weights import TrainedModel, with_all_digits

log = logging.getLogger(__name__)

BATCHES_IN_A_PART = 8  # A rank scores this many between two exchanges with the others.


class Predictor:
    """A trained model of table data, as `load` returns it."""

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
        """Probabilities in the order of `classes`, or values. `x` is a dict, a DataFrame, or a matrix of numbers."""
        inputs = self._as_input(x)
        size = _count_examples(inputs)
        batch = Batch(inputs, None, np.arange(size), size)
        return _predict_batch(self, batch)


def mean_scores(trained: TrainedModel, data: Dataset, ranks: Ranks) -> dict[str, float]:
    """Collective. The model's scores over all the examples."""

    def score_part(examples: range) -> Sums:
        sums = Sums()
        for _, batch in scored_batches(data, examples):
            scores = trained.model.evaluate(trained.weights_for(batch), batch)
            sums = add_sums(sums, {**scores, "size": batch.size})
        return sums

    parts = _cut(range(len(data)), BATCHES_IN_A_PART * data.evaluation_batch)
    total = Sums()
    for sums in map_parts(ranks, score_part, parts, "scoring"):
        total = add_sums(total, sums)
    return ranks.on_root(lambda: means([total]))


def write_predictions(predictor: Predictor, data: Dataset | TableStream, path: Path | None, ranks: Ranks) -> None:
    """Collective. Writes a row for each example."""
    if isinstance(data, Dataset):
        parts = _cut(range(len(data)), data.evaluation_batch)
        predict_part = partial(_prediction_columns, predictor, data)
        write_listing(path, predict_part, parts, "predicting", ranks)
        return

    def predict_share(number: int) -> NamedColumns:
        with data.share(number) as table:
            if not table:
                return {}
            return _prediction_columns(predictor, table, range(len(table)))

    write_listing(path, predict_share, data.shares, "predicting", ranks)
    if unknown := sum(ranks.gather(data.unknown), Counter[str]()):
        log.info(f"{data.place}: {described(unknown)}")


def _count_examples(inputs: Any) -> int:
    """Inputs are an array, or dicts and tuples of arrays. Every array has a row for each example."""
    if isinstance(inputs, dict):
        return _count_examples(next(iter(inputs.values())))
    if isinstance(inputs, tuple):
        return _count_examples(inputs[0])
    return inputs.shape[0]


def _predict_batch(predictor: Predictor, batch: Batch) -> Array:
    return predictor.model.predict(predictor.trained.weights_for(batch), batch)


def _cut(examples: range, size: int) -> list[range]:
    return [examples[start : start + size] for start in range(0, len(examples), size)]


def scored_batches(data: Dataset, examples: range) -> Iterator[tuple[Array, Batch]]:
    """Each batch, after the numbers of its examples."""
    for part in _cut(examples, data.evaluation_batch):
        numbers = np.arange(part.start, part.stop)
        yield numbers, data.take(numbers)


def _prediction_columns(predictor: Predictor, data: Dataset, examples: range) -> NamedColumns:
    id_columns: dict[str, list[Any]] = defaultdict(list)
    outputs = []
    for numbers, batch in scored_batches(data, examples):
        for name, ids in data.ids(numbers).items():
            id_columns[name].extend(ids)
        outputs.append(_predict_batch(predictor, batch))
    values = np.concatenate(outputs).reshape(len(examples), -1)
    return dict(id_columns) | _output_columns(values, predictor.classes or [])


def _output_columns(values: Array, classes: list[str]) -> dict[str, Any]:
    """A classifier's likeliest class and its probabilities, or any other model's outputs."""
    if values.shape[1] != len(classes):
        outputs = with_all_digits(values).T
        return {f"output_{i}": column for i, column in enumerate(outputs)}
    likeliest = [classes[i] for i in values.argmax(axis=1).tolist()]
    probabilities = {f"p_{name}": column for name, column in zip(classes, values.T, strict=True)}
    return {"prediction": likeliest} | probabilities
