"""Predicts the next item from a weighted sum of the last ones, by a softmax over cosines."""

from dataclasses import dataclass

import numpy as np

from mpi_ps.base import rng
from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch
from mpi_ps.kernels import native
from mpi_ps.models.contract import Model, Param, Step, Weights

ITEMS = "item"
PLACES = "place"  # A weight for each place in a history, and each coordinate.
FIRST_BOUND = 0.1
FIRST_DECAY = 0.7  # From one place to the one before it.
PLACE_LR_SCALE = 0.3


@dataclass(frozen=True)
class HistoryDesign:
    dim: int
    places: int
    temperature: float
    dropout: float
    has_repeats: bool  # Whether an item of a history may come again, and so competes with the target.


class HistoryModel(Model):
    works_on_bags = True

    def __init__(self, items: int, design: HistoryDesign) -> None:
        self.design = design
        first_weights = np.outer(FIRST_DECAY ** np.arange(design.places), np.ones(design.dim))
        self.params = {
            PLACES: Param(first_weights.shape, first_weights, lr_scale=PLACE_LR_SCALE),
            ITEMS: Param((items, design.dim), "uniform", FIRST_BOUND, sparse=True),
        }

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {ITEMS: batch.x.rows}

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        design = self.design
        histories = batch.x
        kernel = native.HistoryPass(
            weights[ITEMS],
            weights[PLACES],
            grads[ITEMS],
            grads[PLACES],
            1 / design.temperature,
            design.dropout,
            design.has_repeats,
            rng.key(step.seed, "dropout", step.number),
        )
        loss = 0.0
        for group in histories.groups:
            loss += kernel.add_group(
                histories.last[group.examples],
                histories.targets[group.examples],
                group.negatives,
                group.log_weights,
                step.first_example + group.examples.start,
            )
        return loss
