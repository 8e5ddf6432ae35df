import time

import networkx
import numpy as np
import pytest
from scipy import sparse
from support import cli, python

import mpi_ps

SMALL = {"model.dim": 8, "train.samples": 300_000, "model.order": 1}


def test_importing_and_loading_do_not_start_mpi(line):
    line.train(train__samples=100)
    code = "import sys, mpi_ps; assert 'numpy' not in sys.modules\n"
    code += f"mpi_ps.load({str(line.dir)!r}); print('mpi4py.MPI' in sys.modules)"
    assert python("-c", code).out == "False\n"


@pytest.mark.parametrize(
    "form", [lambda graph: graph, networkx.to_scipy_sparse_array, lambda graph: np.array(graph.edges)]
)
def test_a_graph_in_memory_trains_on_local_ranks(form):
    model = mpi_ps.fit("line", form(networkx.ring_of_cliques(13, 10)), SMALL, ranks=2)
    assert model.vectors.shape == (130, 8)
    assert np.mean([int(model.neighbours(node, 1)[0][0]) // 10 == node // 10 for node in range(130)]) > 0.95


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_arrays_in_memory_give_a_predictor(form):
    x = np.random.default_rng(0).normal(size=(600, 5))
    model = mpi_ps.fit(
        "logreg",
        (form(x), x @ [1, -2, 0, 3, 0] + 1),
        {"data.task": "regression", "train.epochs": 200, "optimizer.lr": 1},
        ranks=2,
    )
    np.testing.assert_allclose(model.weights["weight"].ravel(), [1, -2, 0, 3, 0], atol=1e-3)
    np.testing.assert_allclose(model.predict(form(np.zeros((1, 5)))), [[1]], atol=1e-3)


def test_sentences_in_memory_and_the_ranks_errors_come_back():
    assert mpi_ps.fit("word2vec", [["a", "b"], "b c"] * 5, {"model.sample": 0}, ranks=2).ids == ["b", "a", "c"]
    with pytest.raises(mpi_ps.DataError, match="vocabulary is empty"):
        mpi_ps.fit("word2vec", ["a b"], ranks=2)


def test_fit_never_returns_a_model_that_a_time_limit_cut_short(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(time.time() + 3))
    with pytest.raises(mpi_ps.TrainingError, match="before the end"):
        mpi_ps.fit("line", networkx.karate_club_graph(), SMALL | {"train.samples": 10**13}, ranks=2)


def test_fit_says_that_a_model_stopped_on_request_is_unfinished(caplog):
    assert mpi_ps.fit("line", networkx.karate_club_graph(), SMALL | {"run.stop_at_step": 3}, ranks=2).step == 3
    assert "unfinished, at step 3 of 30" in caplog.text


def test_a_predictor_keeps_whole_numbers_as_the_command_does(logreg):
    logreg.train(model__kind="plugins:Lookup", data__format="python", data__path="plugins:id_pairs")
    printed = np.loadtxt(cli("predict", logreg.dir).out.splitlines(), skiprows=1)
    ids = np.column_stack([np.arange(20), 19 - np.arange(20)])
    np.testing.assert_allclose(mpi_ps.load(logreg.dir).predict(ids).ravel(), printed, rtol=1e-6)
