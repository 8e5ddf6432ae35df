"""Quick fits to a sample of the training data, which tell where a model starts and how strongly it is held back.

Inputs are a dense array or a SciPy CSR array. Penalties are on sums over the examples, as in ridge regression.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array

RIDGE_PENALTIES = np.logspace(-5, 5, 41)
FOLDS = 10
JUDGED_ROWS = 4000  # Folds are held out in turn, until they add up to so many rows.
DIRECTIONS = (20, 100)  # The least and the most in which a solution is looked for.
BASIS_VALUES = 1 << 22
NOISE_TRIALS = 4
CLEARLY_ABOVE_NOISE = 1.3


@dataclass
class Ridge:
    penalty: float
    weight: Array
    bias: float
    error: float  # The mean squared error on rows that were held out.


def _ridge_path(x: Any, y: Array, importance: Array, penalties: Array) -> tuple[Array, Array]:
    """The weights, as a column for each penalty, and the biases.

    The solutions for all penalties lie near one Krylov space, so they cost as much as one run of conjugate gradients.
    """
    mean_x = x.T @ importance / importance.sum()
    mean_y = y @ importance / importance.sum()
    features = x.shape[1]
    basis = np.zeros((min(features, np.clip(BASIS_VALUES // features, *DIRECTIONS)), features))
    images = np.zeros_like(basis)  # Under the covariance matrix.
    direction = correlations = x.T @ (importance * (y - mean_y))
    for i in range(len(basis)):
        before = np.linalg.norm(direction)
        for _ in range(2):  # Once leaves too much rounding error.
            direction = direction - basis[:i].T @ (basis[:i] @ direction)
        length = np.linalg.norm(direction)
        if length <= 1e-10 * before:
            break
        basis[i] = direction / length
        direction = images[i] = x.T @ (importance * (x @ basis[i] - mean_x @ basis[i]))
    squares, axes = np.linalg.eigh(basis @ images.T)
    along = axes.T @ (basis @ correlations)
    weights = basis.T @ (axes @ (along[:, None] / (squares.clip(0)[:, None] + penalties)))
    return weights, mean_y - mean_x @ weights


def best_ridge(x: Any, y: Array, importance: Array) -> Ridge:
    """Ridge regression with the penalty that cross-validation picks. The rows are in a random order."""
    folds = min(FOLDS, len(y))
    errors = np.zeros(len(RIDGE_PENALTIES))
    judged = np.zeros(len(y), bool)
    for fold in range(folds):
        held = np.arange(len(y)) % folds == fold
        if judged.sum() >= JUDGED_ROWS or not importance[~held].any():
            continue
        weights, biases = _ridge_path(x, y, np.where(held, 0, importance), RIDGE_PENALTIES)
        errors += importance[held] @ np.square(x[held] @ weights + biases - y[held, None])
        judged |= held
    best = int(errors.argmin())
    weights, biases = _ridge_path(x, y, importance, RIDGE_PENALTIES[[best]])
    return Ridge(RIDGE_PENALTIES[best], weights[:, 0], biases[0], errors[best] / (importance[judged].sum() or 1))


def logistic_slopes(x: Any, y: Array, importance: Array, penalty: float) -> Array:
    """The log loss's slope by each example's output, at the best linear model."""
    from scipy.optimize import minimize
    from scipy.special import expit

    def loss_and_slopes(weights: Array) -> tuple[float, Array]:
        outputs = x @ weights[1:] + weights[0]
        loss = importance @ (np.logaddexp(0, outputs) - outputs * y)
        return float(loss), importance * (expit(outputs) - y)

    def objective(weights: Array) -> tuple[float, Array]:
        loss, slopes = loss_and_slopes(weights)
        gradient = np.append(slopes.sum(), x.T @ slopes + penalty * weights[1:])
        return loss + float(penalty * weights[1:] @ weights[1:]) / 2, gradient

    best = minimize(objective, np.zeros(1 + x.shape[1]), jac=True, method="L-BFGS-B", options={"maxiter": 60})
    return loss_and_slopes(best.x)[1]


def _pull(x: Any, slopes: Array) -> float:
    """How hard these slopes pull a factorisation machine's factors away from zero. A larger penalty holds them there.

    It is the largest eigenvalue of -X' diag(slopes) X, without the diagonal, as no feature pairs with itself.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    diagonal = x.power(2).T @ slopes
    size = x.shape[1]
    if size <= 64:
        return float(np.linalg.eigvalsh(np.diag(diagonal) - (x.T @ x.multiply(slopes[:, None])).toarray())[-1])
    # The eigenvalues are all raised by 1, since the solver fails on a matrix of zeros.
    matrix = LinearOperator((size, size), lambda v: (diagonal + 1) * v - x.T @ (slopes * (x @ v)), dtype=np.float64)
    start = np.random.default_rng(0).normal(size=size)
    return float(eigsh(matrix, 1, which="LA", v0=start, tol=0.01, return_eigenvectors=False)[0]) - 1


def pull_of_noise(x: Any, slopes: Array) -> float:
    """The pull where the slopes have random signs, so that no pair of features can explain them."""
    random = np.random.default_rng(0)
    return float(np.mean([_pull(x, slopes * random.choice([-1, 1], len(slopes))) for _ in range(NOISE_TRIALS)]))


def pairs_matter(x: Any, slopes: Array) -> bool:
    """Whether pairs of features explain clearly more of what the linear model misses than they would of noise."""
    # The commonest features would have most of the noise, so all but the rarest are brought to one size.
    sizes = x.power(2).sum(axis=0) + 0.02 * x.shape[0]
    even = x.multiply(np.sqrt(x.shape[0] / sizes)).tocsr()
    return _pull(even, slopes) > CLEARLY_ABOVE_NOISE * pull_of_noise(even, slopes)
