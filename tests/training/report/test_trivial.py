"""A run ends by showing its score beside the trivial model's, with the model that it keeps."""

import json

import numpy as np
import pytest
from support import cli, python

import mpi_ps
from mpi_ps.training.report.trivial import verdict_on


def records_of(*losses, steps=1000):
    return [{"step": steps * (i + 1) // len(losses), "loss": loss} for i, loss in enumerate(losses)]


@pytest.mark.parametrize(
    ("records", "split", "cause"),
    [
        (records_of(1.0, 9.0), "test", "optimizer.lr is likely too high"),
        (records_of(1.0, 0.1), "test", "holds only for the training data"),
        (records_of(1.0, 0.99, steps=8), "train", "only 8 steps"),
        (records_of(1.0, 0.99), "test", "the inputs say little about the target"),
    ],
)
def test_a_model_that_does_no_better_is_given_a_cause_from_its_losses(records, split, cause):
    verdict = verdict_on({"rmse": 5.0, "trivial_rmse": 5.01}, records, split)
    assert "rmse 5.0000 against 5.0100" in verdict.summary
    assert "no better than always predicting the mean" in verdict.problem and cause in verdict.problem


def test_a_model_of_rare_clicks_need_not_beat_the_commonest_class():
    scores = {"accuracy": 0.999, "trivial_accuracy": 0.999, "loss": 0.006, "trivial_loss": 0.008}
    assert verdict_on(scores, records_of(1.0, 0.1)).problem is None


def test_a_model_of_noise_says_so_in_the_log_in_eval_and_in_the_report(logreg, tmp_path):
    random = np.random.default_rng(0)
    for name in ("train", "test"):
        rows = np.column_stack([random.normal(size=(5000, 2)), random.random(5000) < 0.2])
        np.savetxt(tmp_path / f"{name}.csv", rows, "%.3g", ",", header="a,b,label", comments="")
    log = logreg.train(data__path=tmp_path / "train.csv", data__test=tmp_path / "test.csv", train__epochs=1).err
    scored = cli("eval", logreg.dir, "--data", tmp_path / "test.csv").err
    cli("report", logreg.dir, "-o", tmp_path / "report.html")
    share = f"{1 - rows[:, 2].mean():.4f} for the commonest class"
    for text in (log, scored, (tmp_path / "report.html").read_text()):
        assert share in text and "does no better than the commonest class" in text


def test_a_good_model_without_test_data_ends_with_its_score_on_the_training_data(mlp, blobs, tmp_path):
    arrays = np.load(blobs)
    np.savez(tmp_path / "train.npz", x_train=arrays["x_train"], y_train=arrays["y_train"])
    log = mlp.train(data__path=tmp_path / "train.npz").err
    assert "on the training data: accuracy" in log and "no better" not in log


@pytest.fixture
def overfitting(mlp, blobs):
    mlp.settings |= {"data__valid_share": 0.3, "data__test": blobs, "optimizer__lr": 0.02, "train__epochs": 8}
    return mlp


@pytest.mark.parametrize(("ranks", "patience"), [(0, ""), (2, 2)])
def test_the_test_data_is_scored_with_the_best_model_however_the_run_ends(overfitting, blobs, ranks, patience):
    run = overfitting
    assert "on the test data: accuracy" in run.train(ranks, train__patience=patience).err
    last = run.metrics()[-1]
    assert (last["step"] < 144) == bool(patience)
    assert last["model_step"] == mpi_ps.load(run.dir).step < last["step"]
    assert last["test_loss"] == pytest.approx(run.score("--data", blobs)["loss"], rel=1e-4)


def test_a_job_that_is_killed_before_its_closing_scores_leaves_them_to_the_next(overfitting):
    run = overfitting
    killed = "import os, mpi_ps.cli as c, mpi_ps.training.trainer as t; "
    killed += "t.Trainer._score_kept_model = lambda _: os._exit(9); c.main()"
    python("-c", killed, "train", *run.words(train__patience=2), code=9)
    assert "test_loss" not in json.dumps(run.metrics())
    run.train(train__patience=2)
    assert run.metrics()[-1]["model_step"] == mpi_ps.load(run.dir).step
    assert "already finished" in run.train(train__patience=2).err
