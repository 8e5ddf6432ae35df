"""With no key but the task and the label, a small table gives as good a model as the textbook method."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import Run, assert_same_bits

import mpi_ps


def on_table(kind, table, folder, task):
    table.to_csv(folder / "train.csv", index=False)
    return Run(kind, folder / kind, data__path=folder / "train.csv", data__label="y", data__task=task)


def values(rows, curved):
    random = np.random.default_rng(rows)
    x = random.normal(size=(rows, 4))
    x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    y = x @ [3, -2, 1, 0] + curved * 2 * np.abs(x[:, 3]) + random.normal(0, 0.3, rows)
    return pd.DataFrame(x * [1, 100, 1e-3, 5]).add_prefix("x").assign(y=3e5 + 4e4 * y)


def rmse_over_ridges(kind, rows, curved, folder):
    table = values(rows, curved)
    test = values(3000, curved)
    run = on_table(kind, table, folder, "regression")
    run.train(2)
    ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-4, 4, 17))).fit(table.drop(columns="y"), table["y"])
    ours = root_mean_squared_error(test["y"], mpi_ps.load(run.dir).predict(test)[:, 0])
    return ours / root_mean_squared_error(test["y"], ridge.predict(test.drop(columns="y")))


@pytest.mark.parametrize("rows", [400, 40_000])
def test_a_linear_model_of_values_is_as_good_as_ridge_regression(tmp_path, rows):
    assert rmse_over_ridges("logreg", rows, False, tmp_path) < 1.02


@pytest.mark.parametrize("rows", [400, 40_000])
def test_an_mlp_beats_ridge_regression_on_a_target_that_is_not_linear(tmp_path, rows):
    assert rmse_over_ridges("mlp", rows, True, tmp_path) < 0.6


def test_a_resume_keeps_what_was_chosen_for_the_table(tmp_path):
    whole = on_table("fm", values(400, False), tmp_path, "regression")
    assert "chosen for this table" in whole.train().err
    stopped = whole.fork("stopped")
    stopped.train(code=75, run__stop_at_step=11)
    stopped.train()
    assert_same_bits(stopped.arrays(), whole.arrays())


def clicks(rows, bias):
    random = np.random.default_rng(rows)
    site, ad = random.integers([100, 40], size=(rows, 2)).T
    clicked = random.random(rows) < expit(bias + np.sin(site) + 0.5 * np.cos(ad))
    return pd.DataFrame({"site": [f"s{s}" for s in site], "ad": [f"a{a}" for a in ad], "y": clicked.astype(int)})


@pytest.mark.parametrize(("rows", "bias"), [(40_000, -7.2), (5000, -1)], ids=["rare", "common"])
def test_a_factorisation_machine_on_a_small_table_is_calibrated_and_no_worse_than_a_linear_model(tmp_path, rows, bias):
    table = clicks(rows, bias)
    test = clicks(100_000, bias)
    test.to_csv(tmp_path / "test.csv", index=False)
    runs = {kind: on_table(kind, table, tmp_path, "classification") for kind in ("fm", "logreg")}
    losses = {}
    for kind, run in runs.items():
        run.train(2)
        losses[kind] = run.score("--data", tmp_path / "test.csv")["log_loss"]
    assert losses["fm"] < 1.005 * losses["logreg"]
    assert mpi_ps.load(runs["fm"].dir).predict(test)[:, 1].mean() == pytest.approx(table["y"].mean(), rel=0.15)
    assert not any("valid_loss" in record for record in runs["fm"].metrics())


def test_a_factorisation_machine_that_is_given_patience_validates_on_a_small_table_too(tmp_path):
    run = on_table("fm", clicks(1000, -1), tmp_path, "classification")
    run.train(train__patience=2)
    assert "valid_loss" in run.metrics()[-1]
