import numpy as np
import pytest

from mpi_ps import kernels
from mpi_ps.engines.ps import optimizers
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.kernels import native

KINDS = ["sgd", "momentum", "nesterov", "adagrad", "rmsprop", "adadelta", "adam", "adamw"]


def reference(kind, w, gradients, lr, decay):
    a, b = np.zeros_like(w), np.zeros_like(w)
    for t, g in enumerate(gradients, 1):
        if kind == "adamw":
            w = w * (1 - lr * decay)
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
        elif kind != "sgd":
            a, b = 0.9 * a + 0.1 * g, 0.999 * b + 0.001 * g * g
            g = a / (1 - 0.9**t) / (np.sqrt(b / (1 - 0.999**t)) + 1e-8)
        w = w - lr * g
    return w


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@pytest.mark.parametrize("kind", KINDS)
def test_each_optimiser_sums_clips_scales_and_follows_its_formula(monkeypatch, isa, kind):
    monkeypatch.setattr(optimizers, "native", kernels.build_for(isa))
    random, settings = np.random.default_rng(0), OptimizerSettings(kind=kind, weight_decay=0.1, clip_value=0.6)
    memory = np.zeros((1 + len(settings.state_names), 60), np.float32)
    memory[0] = start = random.normal(size=60).astype(np.float32)
    parts = random.normal(size=(6, 3, 40)).astype(np.float32)
    runs, scales = np.array([[2, 3, 37], [50, 0, 3]]), np.array([[1, 1], [0.5, 0]], np.float32)
    for t, gradients in enumerate(parts, 1):
        assert settings.update(memory, list(gradients), runs, scales, 1 / 3, 0.05, t) == -1
    means, expected = parts.astype(np.float64).mean(axis=1).clip(-0.6, 0.6), start.astype(np.float64)
    expected[2:39] = reference(kind, expected[2:39], means[:, 3:], 0.05, 0.1)
    expected[50:53] = reference(kind, expected[50:53], means[:, :3], 0.025, 0)
    np.testing.assert_allclose(memory[0], expected, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("place", [0, 20, 22])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gradient_that_is_not_finite_is_reported_even_when_clipped(place, value):
    gradient, runs = np.zeros(23, np.float32), np.array([[0, 0, 2], [2, 2, 21]])
    gradient[place] = value
    arguments = np.zeros((3, 23), np.float32), [gradient], runs, np.ones((1, 2), np.float32)
    assert OptimizerSettings(clip_value=1).update(*arguments, 1, 0.1, 1) == (place >= 2)


def test_repeated_rows_are_summed():
    rows, values = np.random.default_rng(0).integers(50, size=400) << 33, np.ones((400, 3), np.float32)
    distinct, sums = native.merge_rows([(rows[:7], values[:7]), (rows[7:], values[7:])])
    assert dict(zip(distinct, sums[:, 2], strict=True)) == dict(zip(*np.unique(rows, return_counts=True), strict=True))


def test_bfloat16_rounds_to_nearest_and_keeps_nan():
    values = np.append(np.random.default_rng(0).normal(size=999) * 1e20, np.nan).astype(np.float32)
    back = (native.to_bfloat16(values).astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_allclose(back, values, rtol=2**-8)


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
@pytest.mark.parametrize("width", [1, 3, 16, 37])
def test_cross_entropy_matches_numpy(isa, width):
    logits, targets = np.random.default_rng(0).normal(100, 8, (5, width)).astype(np.float32), np.arange(5) % width
    chances = np.exp(logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True))
    losses = kernels.build_for(isa).cross_entropy(logits, targets)
    np.testing.assert_allclose(losses, -np.log(chances[range(5), targets]), atol=1e-5)
    np.testing.assert_allclose(logits, chances - np.eye(width)[targets], atol=1e-6)


@pytest.mark.parametrize("isa", kernels.SUPPORTED)
def test_ftrl_follows_its_formula_on_the_summed_gradient(monkeypatch, isa):
    monkeypatch.setattr(optimizers, "native", kernels.build_for(isa))
    settings, memory = OptimizerSettings(kind="ftrl", l1=1.5, beta=2, weight_decay=0.3), np.zeros((3, 37), np.float32)
    w, z, n = np.zeros((3, 37))
    for t, g in enumerate(np.random.default_rng(0).normal(size=(8, 37)).astype(np.float32), 1):
        settings.update(memory, [g], np.array([[0, 0, 37]]), np.ones((1, 2), np.float32), 1 / 4, 0.1, t)
        z, n = z + g - (np.sqrt(n + g * g) - np.sqrt(n)) / 0.1 * w, n + g * g
        w = np.where(abs(z) > 1.5, (np.sign(z) * 1.5 - z) / ((2 + np.sqrt(n)) / 0.1 + 0.3), 0)
    np.testing.assert_allclose(memory, [w, z, n], rtol=1e-4, atol=1e-6)
    assert 5 < np.count_nonzero(w) < 32
