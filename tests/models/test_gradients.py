import numpy as np
import pytest
from scipy.sparse import random_array

from mpi_ps import Batch, DataInfo, Step
from mpi_ps.base.raw_config import RawConfig
from mpi_ps.data.corpus.sentences import Vocabulary, Words
from mpi_ps.kinds import kind_for

RANDOM = np.random.default_rng(0)


def built(kind, **settings):
    return kind_for(RawConfig({"run": {"dir": "."}, "data": {"path": "."}, "model": {"kind": kind, **settings}})).build


def some_weights(model, batch):
    rows, random = model.lookups(batch), np.random.default_rng(1)
    shapes = {name: (*rows[name].shape, *p.shape[1:]) if p.sparse else p.shape for name, p in model.params.items()}
    dtype = np.float32 if isinstance(batch.x, Words) else np.float64  # Language models run kernels.
    return {name: random.normal(0, 0.4, shape).astype(dtype) for name, shape in shapes.items()}


def gradient(model, weights, batch, step=None):
    grads = {name: np.full_like(values, np.nan) for name, values in weights.items()}
    return model.gradient(weights, batch, grads, step or Step()), grads


def check(weights, grads, loss):
    """Compares each gradient with a finite difference along a random direction."""
    for name, values in weights.items():
        direction = np.random.default_rng(2).normal(size=values.shape).astype(values.dtype)
        step = 3e-4 if values.dtype == np.float64 else 2e-3
        above, below = (loss(weights | {name: values + size * direction}) for size in (step, -step))
        slope = (above - below) / (2 * step)
        assert slope == pytest.approx((grads[name] * direction).sum(), rel=0.01, abs=0.02), name


def table_batch(info):
    x = (
        random_array((7, info.features), density=0.2, format="csr", rng=0)
        if info.sparse
        else RANDOM.random((7, *info.shape))
    )
    y = RANDOM.integers(info.outputs, size=7) if info.classes else RANDOM.normal(size=(7, info.outputs))
    return Batch(x, y, np.arange(7), 7)


@pytest.mark.parametrize(
    ("build", "info"),
    [
        (built("linear"), DataInfo((9,), 2, ["a", "b"], sparse=True)),
        (built("linear"), DataInfo((9,), 3, list("abc"))),
        (built("linear"), DataInfo((9,), 2, sparse=True)),
        (built("mlp", hidden=[6, 5], dropout=0.3), DataInfo((3, 3), 3, list("abc"))),
        (built("mlp", hidden=[4], branches=[[3], [5, 2]], activation="sigmoid"), DataInfo((9,), 1)),
        (
            built("convnet", channels=[2, 3], hidden=[4], activation="tanh"),
            DataInfo((7, 8), 3, list("abc")),
        ),
        (built("convnet", channels=[2], hidden=[], kernel=5), DataInfo((4, 4, 3), 2)),
        (built("autoencoder", hidden=[5, 3]), DataInfo((9,), 1)),
    ],
)
def test_a_table_models_gradient_matches_finite_differences(build, info):
    model, batch = build(info), table_batch(info)
    weights = some_weights(model, batch)
    check(weights, gradient(model, weights, batch)[1], lambda changed: gradient(model, changed, batch)[0])


@pytest.mark.parametrize("level", [0, 1])
def test_contrastive_divergence_is_the_gradient_of_a_free_energy_difference(level):
    info, step = DataInfo((9,), 1), Step(number=level, total=2)
    model, batch = built("rbm", hidden=[5, 3], gibbs_steps=2)(info), table_batch(info)
    weights = some_weights(model, batch)
    _, data, sample = model.chain(weights, batch, step)

    def free_energy(w, visible):
        inputs = visible @ w[f"encoder{level}_weight"] + w[f"encoder{level}_bias"]
        return (
            -(visible @ w[f"decoder{level}_bias"]).sum() - (inputs**2 / 2 if level else np.logaddexp(0, inputs)).sum()
        )

    check(weights, gradient(model, weights, batch, step)[1], lambda w: free_energy(w, data) - free_energy(w, sample))


def language(kind, **settings):
    vocabulary = Vocabulary(["</s>", "<unk>", *"abcdefgh"], np.arange(10, 0, -1))
    shape = {"order": 3, "hidden": [6]} if kind == "cslm" else {"hidden": 6}
    contexts = RANDOM.integers(11, size=(9, 2 if kind == "cslm" else 1))
    words = Words(contexts, RANDOM.normal(size=(9, 2)).astype(np.float32), np.array([2, 4, 3]))
    return built(kind, **shape, **settings)(vocabulary, 2), Batch(words, RANDOM.integers(10, size=9), np.arange(3), 9)


@pytest.mark.parametrize("kind", ["cslm", "rnnlm"])
@pytest.mark.parametrize("softmax", ["full", "class", "shortlist"])
def test_a_language_models_gradient_matches_finite_differences(kind, softmax):
    model, batch = language(kind, dim=4, dropout=0.2, softmax=softmax, classes=3, shortlist=6)
    weights = some_weights(model, batch)
    check(weights, gradient(model, weights, batch)[1], lambda changed: gradient(model, changed, batch)[0])


def test_truncation_cuts_the_gradient_and_not_the_state():
    model, batch = language("rnnlm", dim=4)
    weights = some_weights(model, batch)
    loss, whole = gradient(model, weights, batch)
    model.bptt = 2
    cut_loss, cut = gradient(model, weights, batch)
    same = np.isclose(cut["projection"], whole["projection"]).all(axis=(1, 2))
    assert cut_loss == loss and same.tolist() == [True, True, False, False, True, True, False, False, True]
