"""What the report shows of a model of table data: how honest its chances are, and which columns it relies on."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array, starts_of
from mpi_ps.data.batches import Batch, Dataset, random_sample
from mpi_ps.data.files.rows import shown
from mpi_ps.data.table.examples import TableDataset
from mpi_ps.data.table.field_layout import Entries, FieldLayout
from mpi_ps.models.losses import calibration_of
from mpi_ps.models.scores import CalibrationError
from mpi_ps.results.predictor import scored_batches
from mpi_ps.results.weights import TrainedModel

CALIBRATED_ROWS = 200_000
SHUFFLED_ROWS = 8192
SHUFFLED_ENTRIES = 1 << 24  # Over all the columns that are tried.
MOST_COLUMNS = 300
SHOWN_COLUMNS = 15


def calibration(trained: TrainedModel, data: Dataset) -> CalibrationError:
    sample = random_sample(data, CALIBRATED_ROWS)
    parts = []
    for _, batch in scored_batches(sample, range(len(sample))):
        parts.append(calibration_of(trained.model.predict(trained.weights_for(batch), batch), batch))
    return sum(parts[1:], parts[0])


def draw_calibration(found: CalibrationError, classes: list[str], axes: Any) -> None:
    _, chances, shares = found.groups()
    low = 0.95 * min(chances.min(), shares.min())
    high = 1.05 * max(chances.max(), shares.max())
    axes.plot([low, high], [low, high], color="#999", linestyle="--", label="perfectly calibrated")
    axes.plot(chances, shares, marker="o", label="a tenth of the rows")
    subject = shown(classes[1], 30) if len(classes) == 2 else "the likeliest class"
    axes.set(xlabel=f"predicted chance of {subject}", ylabel="share in which it came true")
    axes.legend(frameon=False)


def _shuffled(entries: Entries, is_moved: Array, order: Array) -> Entries:
    """The moved entries of example i go to example order[i]."""
    examples = np.repeat(np.arange(len(order)), np.diff(entries.offsets))
    examples[is_moved] = order[examples[is_moved]]
    places = np.argsort(examples, kind="stable")
    columns = None if entries.hashed_columns is None else entries.hashed_columns[places]
    offsets = starts_of(np.bincount(examples, minlength=len(order)))
    return Entries(offsets, entries.features[places], entries.values[places], columns)


def importances(trained: TrainedModel, data: Dataset, layout: FieldLayout) -> dict[str, float]:
    """By column, how much the mean loss rises when its values are shuffled among the rows (Breiman 2001)."""
    rows = min(SHUFFLED_ROWS, SHUFFLED_ENTRIES // len(layout) ** 2)
    sample = random_sample(data, rows)
    table, examples = sample.stored(np.arange(len(sample)))
    assert isinstance(table, TableDataset)
    batch = table.take(examples)
    entries = table.entries(examples)
    columns = layout.column_of_field[layout.fields_of(entries)]
    order = rng.generator("importance").permutation(batch.size)

    def loss_of(changed: Batch) -> float:
        loss = trained.model.evaluate(trained.weights_for(changed), changed)["loss"]
        assert isinstance(loss, float)
        return loss / changed.size

    unchanged = loss_of(batch)
    found = {}
    for column, name in enumerate(layout.column_names):
        x = table.preprocessing.in_form(_shuffled(entries, columns == column, order))
        found[name] = loss_of(replace(batch, x=x)) - unchanged
    return found


def draw_importances(found: dict[str, float], axes: Any) -> None:
    names = sorted(found, key=found.__getitem__)[-SHOWN_COLUMNS:]
    axes.barh(range(len(names)), [found[name] for name in names], tick_label=[shown(name, 24)[1:-1] for name in names])
    more = f", for the first {len(names)} of {len(found):,}" if len(names) < len(found) else ""
    axes.set_xlabel(f"rise in the loss when it is shuffled{more}")
    axes.locator_params(axis="x", nbins=5)
