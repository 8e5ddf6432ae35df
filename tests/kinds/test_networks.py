import numpy as np
from support import Run

import mpi_ps
from mpi_ps.models.params import tied_views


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
