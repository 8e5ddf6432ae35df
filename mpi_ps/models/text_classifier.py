"""A text is the mean of its rows, and each label has a vector to score that with (Joulin et al. 2017)."""

from collections.abc import Sequence

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.data.labelled.texts import LabelLists
from mpi_ps.kernels import native
from mpi_ps.models.contract import Model, Param, Step, Weights
from mpi_ps.models.kernel_forms import SparseForm
from mpi_ps.models.scores import Ratio, Sums

TEXT_ROWS = "text_rows"
LABEL_ROWS = "label_rows"
LABEL_BIAS = "label_bias"
BIAS_LR_SCALE = 0.1  # It starts near where it belongs.


def logits_of(vectors: Array, weights: Weights) -> Array:
    logits = vectors @ weights[LABEL_ROWS].T
    logits += weights[LABEL_BIAS]
    return logits


def likeliest(chances: Array, count: int) -> Array:
    """For each text so many labels, or all if there are fewer, with the likeliest first."""
    if count == 1:
        return chances.argmax(axis=1)[:, None]
    count = min(count, chances.shape[1])
    chosen = np.argpartition(-chances, count - 1, axis=1)[:, :count]
    order = np.lexsort([chosen, -np.take_along_axis(chances, chosen, axis=1)])
    return np.take_along_axis(chosen, order, axis=1)


def precision_and_recall(best: Array, truth: LabelLists, counts: Sequence[int]) -> Sums:
    """`best` has each text's likeliest labels."""
    are_hits = best[truth.texts] == truth.labels[:, None]
    scores: Sums = {}
    for count in counts:
        hits = int(are_hits[:, :count].sum())
        scores[f"precision_at_{count}"] = Ratio(hits, best[:, :count].size)
        scores[f"recall_at_{count}"] = Ratio(hits, truth.total)
    return scores


class BagClassifier(Model):
    works_on_bags = True

    def __init__(self, rows: int, labels: int, dim: int, has_sigmoids: bool, dropout: float) -> None:
        self.has_sigmoids = has_sigmoids
        self.dropout = dropout
        self.scored_counts: Sequence[int] = (1,)  # The k of precision and recall at k.
        self.params = {
            LABEL_ROWS: Param((labels, dim), "uniform", dim**-0.5),
            LABEL_BIAS: Param((labels,), lr_scale=BIAS_LR_SCALE),
            TEXT_ROWS: Param((rows, dim), "constant", 0.0, sparse=True, decay_scale=1),
        }

    def start_from_shares(self, shares: Array) -> None:
        """Given the share of the texts that has each label, so that no row has to stand in for the bias."""
        shares = shares.clip(1e-7, 1 - 1e-7)
        odds = shares / (1 - shares) if self.has_sigmoids else shares
        self.params[LABEL_BIAS].init = np.log(odds).astype(np.float32)

    def lookups(self, batch: Batch) -> dict[str, Array]:
        return {TEXT_ROWS: batch.x.rows}

    def kernel_form(self) -> SparseForm:
        rows, dim = self.params[TEXT_ROWS].shape
        return SparseForm(DataInfo((rows,), dim, sparse=True), [TEXT_ROWS], dim, head=self)

    def _logit_slopes(self, logits: Array, truth: LabelLists) -> float:
        """Replaces the logits by the loss's slopes. Returns the loss."""
        loss = native.to_chances(logits, self.has_sigmoids, truth.offsets, truth.labels)
        if self.has_sigmoids:
            logits[truth.texts, truth.labels] -= 1
        else:
            counts = np.diff(truth.offsets)
            logits[truth.texts, truth.labels] -= 1 / counts[truth.texts]
            logits[counts == 0] = 0
        return loss

    def head_gradient(
        self, weights: Weights, sums: Array, labels: LabelLists, grads: Weights, step: Step
    ) -> tuple[float, Array]:
        mask = np.ones(1, np.float32)
        if self.dropout:
            mask = step.uniform("dropout", sums.shape)
            native.to_dropout_mask(mask.reshape(-1), self.dropout)
        vectors = sums * mask
        slopes = logits_of(vectors, weights)
        loss = self._logit_slopes(slopes, labels)
        np.matmul(slopes.T, vectors, out=grads[LABEL_ROWS])
        grads[LABEL_BIAS][:] = np.ones(len(slopes), np.float32) @ slopes
        return loss, (slopes @ weights[LABEL_ROWS]) * mask

    def head_scores(self, weights: Weights, sums: Array, labels: LabelLists) -> Sums:
        logits = logits_of(sums, weights)
        best = likeliest(logits, max(self.scored_counts))
        loss = native.to_chances(logits, self.has_sigmoids, labels.offsets, labels.labels)
        return {"loss": loss, **precision_and_recall(best, labels, self.scored_counts)}

    def gradient(self, weights: Weights, batch: Batch, grads: Weights, step: Step) -> float:
        loss, slopes = self.head_gradient(weights, native.sum_bags(weights[TEXT_ROWS], batch.x), batch.y, grads, step)
        native.spread_bags(grads[TEXT_ROWS], batch.x, slopes)
        return loss

    def evaluate(self, weights: Weights, batch: Batch) -> Sums:
        return self.head_scores(weights, native.sum_bags(weights[TEXT_ROWS], batch.x), batch.y)
