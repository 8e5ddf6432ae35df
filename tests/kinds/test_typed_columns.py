"""Whole runs on tables of dates, amounts and codes, and on data that is cut by time."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import ROOT, Run, cli

import mpi_ps
from benchmarks.orders import hand_parsed, orders


@pytest.fixture(scope="module")
def table():
    return orders(np.random.default_rng(1), 12_000)


def test_dates_dollars_and_codes_score_as_they_do_when_parsed_by_hand(table, tmp_path):
    table[:8000].to_csv(tmp_path / "train.csv", index=False)
    table[8000:].to_csv(tmp_path / "test.csv", index=False)
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "train.csv", data__label="returned")
    run.train(2)
    x, y = hand_parsed(table), table["returned"]
    peer = LogisticRegression(max_iter=1000).fit(x[:8000], y[:8000])
    auc = run.score("--data", tmp_path / "test.csv")["auc"]
    assert auc > roc_auc_score(y[8000:], peer.decision_function(x[8000:])) - 0.01
    assert roc_auc_score(y[8000:], mpi_ps.load(run.dir).predict(table[8000:])[:, 1]) == pytest.approx(auc, abs=1e-3)


def test_validation_takes_the_latest_rows_and_split_at_the_test_rows(tmp_path):
    days = np.random.default_rng(0).permutation(100)
    frame = pd.DataFrame({"date": np.datetime64("2024-01-01") + days, "x": days % 2, "y": days})
    frame.to_parquet(tmp_path / "t.parquet", row_group_size=30)
    keys = {"data__task": "regression", "data__valid_share": 0.25, "data__split_at": "2024-03-21", "train__epochs": 1}
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "t.parquet", **keys)
    run.train(2)
    training_mean = np.arange(80).mean()
    last = run.metrics()[-1]
    assert last["valid_trivial_rmse"] == pytest.approx(np.sqrt(np.mean((np.arange(60, 80) - training_mean) ** 2)))
    assert run.score()["trivial_rmse"] == pytest.approx(np.sqrt(np.mean((np.arange(80, 100) - training_mean) ** 2)))
    assert run.score("--data", tmp_path / "t.parquet")["examples"] == 100


def test_a_recommender_is_tested_on_the_rows_after_the_cut_and_lists_for_an_id_like_an_option(tmp_path):
    rows = [f"--u{i % 20},i{(i + i // 20) % 20},{np.datetime64('2024-01-01') + i}\n" for i in range(200)]
    (tmp_path / "log.csv").write_text("user,item,date\n" + "".join(rows))
    keys = {"data__split_at": "2024-06-29", "train__epochs": 1, "model__dim": 8}
    run = Run("recommend", tmp_path / "run", data__path=tmp_path / "log.csv", **keys)
    assert "180 pairs" in run.train().err
    assert run.score()["pairs"] == 20
    assert len(json.loads(cli("recommend", run.dir, "-k", 2, "--json", "--", "--u1").out)) == 2


def test_eval_and_predict_count_unknown_values(tmp_path):
    (tmp_path / "train.csv").write_text("city,label\n" + "Oslo,0\nLima,1\n" * 5)
    (tmp_path / "test.csv").write_text("city,label\nOslo,0\nRome,1\nBern,1\n")
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "train.csv")
    run.train()
    assert run.score("--data", tmp_path / "test.csv")["unknown_values"] == 2
    assert '2 in "city"' in cli("predict", run.dir, "--data", tmp_path / "test.csv", ranks=2).err


def test_a_model_whose_numbers_have_logarithms_and_levels_takes_a_matrix_and_can_be_fine_tuned(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"views": random.lognormal(4, 2, 2000).round(), "slot": random.integers(9, size=2000)})
    frame["label"] = np.log1p(frame["views"]) + 3 * (frame["slot"] % 2) > 5.5
    frame.to_csv(tmp_path / "all.csv", index=False)
    frame[:30].to_csv(tmp_path / "few.csv", index=False)
    run = Run("logreg", tmp_path / "run", data__path=tmp_path / "all.csv")
    run.train()
    chances = mpi_ps.load(run.dir).predict(frame[["views", "slot"]].to_numpy())
    assert roc_auc_score(frame["label"], chances[:, 1]) > 0.99
    tuned = run.fork("tuned", data__path=tmp_path / "few.csv", model__init_from=run.dir, optimizer__lr=1e-30)
    tuned.train()
    np.testing.assert_allclose(mpi_ps.load(tuned.dir).predict(frame), chances, atol=1e-6)


@pytest.mark.parametrize("form", ["corpus.jsonl", "corpus.parquet", "corpus.csv"])
def test_text_may_be_a_field_of_a_table(form, tmp_path):
    frame = pd.DataFrame({"id": range(40), "text": 'the "café"\nis open', "source": "web"})
    writers = {
        "corpus.jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "corpus.parquet": frame.to_parquet,
        "corpus.csv": frame.to_csv,
    }
    writers[form](tmp_path / form)
    log = cli(
        "prepare", ROOT / "configs/word2vec.toml", tmp_path / "out", f"--set=data.path={tmp_path / form}", ranks=2
    ).err
    assert "160 words, 4 distinct" in log
    assert json.loads(cli("inspect", tmp_path / "out", "--json").out)["lines"] == 80
