import numpy as np
import pytest
from scipy.sparse import random_array
from support import Run

import mpi_ps
from mpi_ps import Batch, DataInfo, Step
from mpi_ps.data.sentences import Vocabulary, Words
from mpi_ps.models.language import CslmSettings
from mpi_ps.models.linear import LinearSettings
from mpi_ps.models.networks import ConvnetSettings, MlpSettings
from mpi_ps.models.rbm import AutoencoderSettings, RbmSettings
from mpi_ps.models.recurrent import RnnlmSettings
from mpi_ps.params import tied_views

RANDOM = np.random.default_rng(0)


def some_weights(model, batch):
    rows, random = model.lookups(batch), np.random.default_rng(1)
    shapes = {name: (*rows[name].shape, *p.shape[1:]) if p.sparse else p.shape for name, p in model.params.items()}
    return {name: random.normal(0, 0.4, shape) for name, shape in shapes.items()}


def gradient(model, weights, batch, step=None):
    grads = {name: np.full_like(values, np.nan) for name, values in weights.items()}
    return model.gradient(weights, batch, grads, step or Step()), grads


def check(weights, grads, loss):
    """Compares each gradient with a finite difference along a random direction."""
    for name, values in weights.items():
        direction = np.random.default_rng(2).normal(size=values.shape)
        above, below = (loss(weights | {name: values + size * direction}) for size in (3e-4, -3e-4))
        assert (above - below) / 6e-4 == pytest.approx((grads[name] * direction).sum(), rel=0.01, abs=0.02), name


def table_batch(info):
    x = (
        random_array((7, info.features), density=0.2, format="csr", rng=0)
        if info.sparse
        else RANDOM.random((7, *info.shape))
    )
    y = RANDOM.integers(info.outputs, size=7) if info.classes else RANDOM.normal(size=(7, info.outputs))
    return Batch(x, y, np.arange(7), 7)


@pytest.mark.parametrize(
    ("settings", "info"),
    [
        (LinearSettings(kind="linear"), DataInfo((9,), 2, ["a", "b"], sparse=True)),
        (LinearSettings(kind="linear"), DataInfo((9,), 3, list("abc"))),
        (LinearSettings(kind="linear"), DataInfo((9,), 2, sparse=True)),
        (MlpSettings(kind="mlp", hidden=[6, 5], dropout=0.3), DataInfo((3, 3), 3, list("abc"))),
        (MlpSettings(kind="mlp", hidden=[4], branches=[[3], [5, 2]], activation="sigmoid"), DataInfo((9,), 1)),
        (
            ConvnetSettings(kind="convnet", channels=[2, 3], hidden=[4], activation="tanh"),
            DataInfo((7, 8), 3, list("abc")),
        ),
        (ConvnetSettings(kind="convnet", channels=[2], hidden=[], kernel=5), DataInfo((4, 4, 3), 2)),
        (AutoencoderSettings(kind="autoencoder", hidden=[5, 3]), DataInfo((9,), 1)),
    ],
)
def test_table_models(settings, info):
    model, batch = settings.build(info), table_batch(info)
    weights = some_weights(model, batch)
    check(weights, gradient(model, weights, batch)[1], lambda changed: gradient(model, changed, batch)[0])


@pytest.mark.parametrize("level", [0, 1])
def test_contrastive_divergence_is_the_gradient_of_a_free_energy_difference(level):
    info, step = DataInfo((9,), 1), Step(number=level, total=2)
    model, batch = RbmSettings(kind="rbm", hidden=[5, 3], gibbs_steps=2).build(info), table_batch(info)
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
    own = (
        CslmSettings(kind=kind, order=3, hidden=[6], **settings)
        if kind == "cslm"
        else RnnlmSettings(kind=kind, hidden=6, **settings)
    )
    words = Words(RANDOM.integers(11, size=(9, own.context or 1)), RANDOM.normal(size=(9, 2)), np.array([2, 4, 3]))
    return own.build(vocabulary, 2), Batch(words, RANDOM.integers(10, size=9), np.arange(3), 9)


@pytest.mark.parametrize("kind", ["cslm", "rnnlm"])
@pytest.mark.parametrize("softmax", ["full", "class", "shortlist"])
def test_language_models(kind, softmax):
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


def test_an_rbm_stack_unrolls_into_a_tied_autoencoder_that_improves_on_it(tmp_path):
    random = np.random.default_rng(0)
    x = (random.random((6, 64)) < 0.5)[random.integers(6, size=600)].astype(np.float32).reshape(-1, 8, 8)
    np.save(tmp_path / "x.npy", x)
    rbm = Run("rbm", tmp_path / "rbm", data__path=tmp_path / "x.npy", model__hidden="[32, 6]", train__batch=10)
    rbm.train(2)
    tuned = Run("autoencoder", tmp_path / "tuned", **rbm.settings, model__init_from=rbm.dir)
    tuned.train(3, cluster__servers=1)
    first, second = (run.score("--data", tmp_path / "x.npy")["error"] for run in (rbm, tuned))
    assert second < first < x.var(axis=0).sum() / 2
    model = mpi_ps.load(tuned.dir)
    assert set(tied_views(model.model.params, model.weights)) == {"decoder0_weight", "decoder1_weight"}
    assert model.predict(x[:5]).shape == (5, 6)


def test_the_convnet_tells_stripes_apart(tmp_path):
    random = np.random.default_rng(0)
    y, x = random.integers(2, size=400), random.integers(256, size=(400, 8, 1), dtype=np.uint8).repeat(8, axis=2)
    np.savez(tmp_path / "d.npz", x=np.where(y[:, None, None], x, x.transpose(0, 2, 1)), y=y)
    run = Run("convnet", tmp_path / "run", data__path=tmp_path / "d.npz")
    run.train(2)
    assert run.score("--data", tmp_path / "d.npz")["accuracy"] > 0.97
