import numpy as np
import pytest

from mpi_ps import kernels
from mpi_ps.engines.ps import optimizers
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.kernels import native

KINDS = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "adamw"]
UNSCALED = np.ones((1, 2), np.float32)


def reference(kind, w, gradients, rate, decay):
    """The weights w after a step on each gradient. The optimiser's states are a and b."""
    a = np.zeros_like(w)
    b = np.zeros_like(w)
    for t, g in enumerate(gradients, 1):
        if kind == "adamw":
            w = w * (1 - rate * decay)
        else:
            g = g + decay * w
        if kind in ("momentum", "nesterov"):
            a = 0.9 * a + g
            g = a if kind == "momentum" else g + 0.9 * a
        elif kind == "adagrad":
            a = a + g * g
            g = g / (np.sqrt(a) + 1e-10)
        elif kind == "rmsprop":
            a = 0.99 * a + 0.01 * g * g
            g = g / (np.sqrt(a) + 1e-8)
        elif kind == "adadelta":
            a = 0.9 * a + 0.1 * g * g
            g = np.sqrt(b + 1e-6) / np.sqrt(a + 1e-6) * g
            b = 0.9 * b + 0.1 * g * g
        elif kind in ("adam", "adamw"):
            a = 0.9 * a + 0.1 * g
            b = 0.999 * b + 0.001 * g * g
            g = a / (1 - 0.9**t) / (np.sqrt(b / (1 - 0.999**t)) + 1e-8)
        w = w - rate * g
    return w


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@pytest.mark.parametrize("kind", KINDS)
def test_each_optimiser_sums_clips_scales_and_follows_its_formula(monkeypatch, isa, kind):
    monkeypatch.setattr(optimizers, "native", kernels.build_for(isa))
    random = np.random.default_rng(0)
    settings = OptimizerSettings(kind=kind, weight_decay=0.1, clip_value=0.6)
    start = random.normal(size=60).astype(np.float32)
    memory = np.zeros((1 + len(settings.state_names), 60), np.float32)
    memory[0] = start
    steps = random.normal(size=(6, 3, 40)).astype(np.float32)  # Each has three workers' gradients.
    runs = np.array([[2, 3, 37], [50, 0, 3]])
    scales = np.array([[1, 1], [0.5, 0]], np.float32)
    for t, gradients in enumerate(steps, 1):
        assert settings.update(memory, list(gradients), runs, scales, 1 / 3, 0.05, t) == -1

    means = steps.astype(np.float64).mean(axis=1).clip(-0.6, 0.6)
    expected = start.astype(np.float64)
    expected[2:39] = reference(kind, expected[2:39], means[:, 3:], 0.05, 0.1)
    expected[50:53] = reference(kind, expected[50:53], means[:, :3], 0.025, 0)
    np.testing.assert_allclose(memory[0], expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize(("place", "run"), [(0, 0), (20, 1), (22, 1)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_reported_even_when_clipped(place, run, value):
    memory = np.zeros((3, 23), np.float32)
    gradient = np.zeros(23, np.float32)
    gradient[place] = value
    runs = np.array([[0, 0, 2], [2, 2, 21]])
    settings = OptimizerSettings(clip_value=1)
    assert settings.update(memory, [gradient], runs, UNSCALED, 1, 0.1, 1) == run


def test_repeated_rows_are_summed():
    rows = np.random.default_rng(0).integers(50, size=400) << 33
    values = np.ones((400, 3), np.float32)
    distinct, sums = native.merge_rows([(rows[:7], values[:7]), (rows[7:], values[7:])])
    expected_rows, counts = np.unique(rows, return_counts=True)
    order = np.argsort(distinct)
    np.testing.assert_array_equal(distinct[order], expected_rows)
    np.testing.assert_array_equal(sums[order, 2], counts)


def test_bfloat16_rounds_to_nearest_and_keeps_nan():
    large = np.random.default_rng(0).normal(size=999) * 1e20
    values = np.append(large, np.nan).astype(np.float32)
    bits = native.to_bfloat16(values).astype(np.uint32) << 16
    np.testing.assert_allclose(bits.view(np.float32), values, rtol=2**-8)


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@pytest.mark.parametrize("width", [1, 3, 16, 37])
def test_cross_entropy_matches_numpy(isa, width):
    logits = np.random.default_rng(0).normal(100, 8, (5, width)).astype(np.float32)
    targets = np.arange(5) % width
    log_sums = np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)
    chances = np.exp(logits - log_sums)
    losses = kernels.build_for(isa).cross_entropy(logits, targets)
    np.testing.assert_allclose(losses, -np.log(chances[range(5), targets]), atol=1e-5)
    np.testing.assert_allclose(logits, chances - np.eye(width)[targets], atol=1e-6)


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
def test_ftrl_follows_its_formula_on_the_summed_gradient(monkeypatch, isa):
    monkeypatch.setattr(optimizers, "native", kernels.build_for(isa))
    settings = OptimizerSettings(kind="ftrl", l1=1.5, beta=2, weight_decay=0.3)
    memory = np.zeros((3, 37), np.float32)
    runs = np.array([[0, 0, 37]])
    gradients = np.random.default_rng(0).normal(size=(8, 37)).astype(np.float32)
    w, z, n = np.zeros((3, 37))
    for t, g in enumerate(gradients, 1):
        settings.update(memory, [g], runs, UNSCALED, 1 / 4, 0.1, t)
        z = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) / 0.1 * w
        n = n + g * g
        shrunk = (np.sign(z) * 1.5 - z) / ((2 + np.sqrt(n)) / 0.1 + 0.3)
        w = np.where(abs(z) > 1.5, shrunk, 0)
    np.testing.assert_allclose(memory, [w, z, n], rtol=1e-4, atol=1e-6)
    assert 5 < np.count_nonzero(w) < 32
