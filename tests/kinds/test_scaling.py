"""Inputs and targets of any size train as scaled ones do, and users see the data's own units."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import r2_score, root_mean_squared_error
from support import Run, assert_same_bits, cli

import mpi_ps

VALUES = {"data__task": "regression", "train__epochs": 40, "train__batch": 32}


def houses(path, unit=1.0, offset=0.0):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"area": random.integers(40, 200, 400), "rooms": random.integers(1, 7, 400)})
    table["price"] = offset + unit * (2 * table["area"] + 5 * table["rooms"] + random.normal(0, 4, 400))
    table.to_csv(path, index=False)
    return table


@pytest.mark.parametrize(
    ("kind", "unit", "offset"), [("logreg", 1e3, 0), ("logreg", 1, 1e12), ("fm", 1e-12, 0), ("mlp", 1e25, 0)]
)
def test_targets_of_any_size_are_predicted_and_scored_in_their_own_units(tmp_path, kind, unit, offset):
    table = houses(tmp_path / "houses.csv", unit, offset)
    run = Run(kind, tmp_path / "run", data__path=tmp_path / "houses.csv", **VALUES)
    run.train(2)
    cli("predict", run.dir, "--data", tmp_path / "houses.csv", "-o", tmp_path / "p.csv")
    predicted = pd.read_csv(tmp_path / "p.csv")["output_0"]
    scores = run.score("--data", tmp_path / "houses.csv")
    assert scores["rmse"] / unit < 6
    assert scores["rmse"] / root_mean_squared_error(table["price"], predicted) == pytest.approx(1, abs=1e-3)
    assert scores["r2"] == pytest.approx(r2_score(table["price"], predicted), abs=1e-4)
    assert scores["trivial_rmse"] / table["price"].std(ddof=0) == pytest.approx(1)


def test_exported_weights_are_in_the_units_of_the_target(tmp_path):
    table = houses(tmp_path / "houses.csv", 1000)
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "houses.csv", **VALUES)
    run.train()
    cli("export", run.dir, tmp_path / "w.csv")
    weights = pd.read_csv(tmp_path / "w.csv", index_col="feature")
    columns = weights.loc[["area", "rooms"]]
    inputs = (table[["area", "rooms"]] - columns["shift"]) * columns["scale"]
    by_hand = inputs @ columns["weight"] + weights["weight"]["(bias)"]
    assert mpi_ps.load(run.dir).predict(table)[:, 0] == pytest.approx(by_hand, rel=1e-5)
    assert (columns["weight"] * columns["scale"])["area"] == pytest.approx(2000, rel=0.02)


def test_fine_tuning_on_other_targets_starts_from_the_predictions_of_the_source(tmp_path):
    table = houses(tmp_path / "old.csv", 1000)
    table[table["area"] > 150].to_csv(tmp_path / "new.csv", index=False)
    source = Run("logreg", tmp_path / "source", data__path=tmp_path / "old.csv", **VALUES)
    source.train()
    tuned = source.fork("tuned", data__path=tmp_path / "new.csv", model__init_from=source.dir, optimizer__lr=1e-9)
    tuned.train(2)
    assert mpi_ps.load(tuned.dir).predict(table) == pytest.approx(mpi_ps.load(source.dir).predict(table), rel=1e-4)


@pytest.fixture
def incomes(tmp_path):
    """The same rows as raw.libsvm, where one feature is from 1e5 to 1e6, and as scaled.libsvm."""
    random = np.random.default_rng(0)
    x = random.random((2000, 8)) * (random.random((2000, 8)) < 0.6)
    x[:, 0] = random.uniform(0.1, 1, 2000)
    y = 4 * x[:, 0] + 3 * x[:, 1] - 3 * x[:, 2] + random.logistic(size=2000) / 2 > 2.2
    dump_svmlight_file(x, y, str(tmp_path / "scaled.libsvm"))
    x[:, 0] *= 1e6
    dump_svmlight_file(x, y, str(tmp_path / "raw.libsvm"))
    return x


@pytest.mark.parametrize(("kind", "servers"), [("logreg", 0), ("logreg", 1), ("fm", 0), ("mlp", 0)])
def test_one_huge_libsvm_feature_trains_as_a_scaled_one(incomes, tmp_path, kind, servers):
    scores = {}
    for name in ("raw", "scaled"):
        run = Run(kind, tmp_path / name, data__path=tmp_path / f"{name}.libsvm", cluster__servers=servers)
        run.train(2)
        scores[name] = run.score("--data", tmp_path / f"{name}.libsvm")
    assert scores["raw"]["auc"] > max(0.9, scores["scaled"]["auc"] - 0.01)
    assert scores["raw"]["log_loss"] < scores["scaled"]["log_loss"] + 0.02


def test_a_run_on_scaled_rows_resumes_to_the_same_bits_and_its_weights_suit_raw_rows(incomes, tmp_path):
    whole = Run("logreg", tmp_path / "whole", data__path=tmp_path / "raw.libsvm")
    whole.train()
    stopped = whole.fork("stopped")
    stopped.train(code=75, run__stop_at_step=11)
    stopped.train()
    assert_same_bits(stopped.arrays(), whole.arrays())
    model = mpi_ps.load(whole.dir)
    logits = incomes @ model.weights["weight"] + model.weights["bias"]
    assert model.predict(csr_array(incomes))[:, 1:] == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-5)
