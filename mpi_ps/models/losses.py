"""Losses on a model's last layer. Each returns the summed loss and its gradient, and may overwrite the outputs."""

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.batches import Batch, DataInfo
from mpi_ps.kernels import native
from mpi_ps.models.layers import sigmoid
from mpi_ps.models.scores import R2, Auc, CalibrationError, PrAuc, Rmse, Sums

UNEVEN = 4  # The commonest class is so many times as common as the rarest.


def log_softmax(logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def cross_entropy(logits: Array, targets: Array) -> tuple[Array, Array]:
    """Each row's loss, and the gradient."""
    logits = np.ascontiguousarray(logits, np.float32)
    return native.cross_entropy(logits, np.ascontiguousarray(targets, np.int64)), logits


def _total(losses: Array, gradient: Array, weight: Array | None) -> tuple[float, Array]:
    """The summed loss and its gradient. `weight` says how much each row counts."""
    if weight is not None:
        losses = losses.reshape(len(weight), -1) * weight[:, None]
        gradient = gradient * weight[:, None]
    return float(losses.sum(dtype=np.float64)), gradient


def logistic(logits: Array, targets: Array, weight: Array | None = None) -> tuple[float, Array]:
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return _total(softplus - logits * targets, sigmoid(logits) - targets, weight)


def squared_error(outputs: Array, targets: Array, weight: Array | None = None) -> tuple[float, Array]:
    errors = outputs - targets
    return _total(np.square(errors), 2 * errors, weight)


def loss_name(info: DataInfo, outputs: int) -> str:
    """Squared error for regression; for classes the softmax or, with one output for two classes, the logistic loss."""
    if not info.classes:
        return "squares"
    return "logistic" if outputs == 1 else "softmax"


def supervised(outputs: Array, batch: Batch, info: DataInfo) -> tuple[float, Array]:
    """The loss that `loss_name` names, with the batch's weights if it has any."""
    match loss_name(info, outputs.shape[1]):
        case "squares":
            return squared_error(outputs, batch.y, batch.weight)
        case "logistic":
            return logistic(outputs, batch.y[:, None].astype(np.float32), batch.weight)
        case _:
            losses, gradient = cross_entropy(outputs, batch.y)
            return _total(losses, gradient, batch.weight)


def reported(loss: float, info: DataInfo) -> float:
    """A training loss in the target's own units. Its gradient stays that of the standardised target."""
    return loss * info.target.variance if info.target else loss


def first_bias(info: DataInfo, outputs: int) -> Array | None:
    """The output bias that predicts the classes' shares. None where they are even enough to start from zero.

    Small steps take long to reach the bias of a rare class, and meanwhile every other weight stands in for it.
    """
    if not info.shares or max(info.shares) <= UNEVEN * min(info.shares):
        return None
    return bias_for(info.shares, outputs)


def bias_for(shares: list[float], outputs: int) -> Array:
    logs = np.log(np.clip(shares, 1e-9, 1)).astype(np.float32)
    return logs[1:] - logs[:1] if outputs == 1 else logs - logs.mean()


def predictions(outputs: Array, info: DataInfo) -> Array:
    if not info.classes:
        return info.target.restored(outputs) if info.target else outputs
    return sigmoid(np.hstack([-outputs, outputs])) if outputs.shape[1] == 1 else np.exp(log_softmax(outputs))


def _regression_scores(outputs: Array, batch: Batch, info: DataInfo) -> Sums:
    targets = np.reshape(batch.y, outputs.shape).astype(np.float64)
    weights = np.ones(batch.size) if batch.weight is None else batch.weight.astype(np.float64)
    squared_errors = weights @ np.square(outputs - targets)
    in_units = squared_errors * np.square(info.target.spread) if info.target else squared_errors
    return {
        "loss": float(in_units.sum()),
        "rmse": Rmse(in_units, float(weights.sum())),
        "r2": R2(squared_errors, targets, weights),
    }


def calibration_of(chances: Array, batch: Batch) -> CalibrationError:
    """Of the second of two classes, or else of the likeliest."""
    if chances.shape[1] == 2:
        return CalibrationError(chances[:, 1], batch.y == 1, batch.weight)
    return CalibrationError(chances.max(axis=1), chances.argmax(axis=1) == batch.y, batch.weight)


def scores(outputs: Array, batch: Batch, info: DataInfo) -> Sums:
    if not info.classes:
        return _regression_scores(outputs, batch, info)
    chances = predictions(outputs, info)
    right = chances.argmax(axis=1) == batch.y
    found: Sums = {"accuracy": float(right.sum() if batch.weight is None else batch.weight @ right)}
    if info.outputs == 2:
        log_odds = outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]
        found["auc"] = Auc(log_odds, batch.y, batch.weight)
        found["pr_auc"] = PrAuc(log_odds, batch.y, batch.weight)
    found["calibration_error"] = calibration_of(chances, batch)
    loss = supervised(outputs, batch, info)[0]
    return {"loss": loss, **found, "log_loss": loss}
