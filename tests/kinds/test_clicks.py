import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score
from support import Run, assert_same_bits, cli, errors

import mpi_ps


def like(run, kind, **settings):
    return Run(kind, run.dir.with_name(kind), **run.settings | settings)


@pytest.mark.parametrize("topology", ["allreduce", "sandblaster", "downpour", "hogwild"])
def test_a_factorisation_machine_finds_the_pairs_under_every_topology(fm, visits, topology):
    fm.train(3, cluster__topology=topology, cluster__ranks_per_node=2)
    assert fm.score("--data", visits / "test.csv")["auc"] > 0.85


def test_a_linear_model_cannot_and_a_perceptron_can(fm, visits):
    linear, mlp = like(fm, "logreg"), like(fm, "mlp", optimizer__lr=0.01, model__hidden="[32]")
    wide = mlp.fork("wide", data__hash_features=100_000)
    for run, low, high in [(linear, 0.5, 0.62), (mlp, 0.85, 1), (wide, 0.85, 1)]:
        run.train(2)
        assert low < run.score("--data", visits / "test.csv")["auc"] < high


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_a_stopped_run_resumes_to_the_same_bits(fm, optimizer):
    whole, stopped = (fm.fork(name, optimizer__kind=optimizer) for name in ("whole", "stopped"))
    whole.train(2)
    stopped.train(2, code=75, run__stop_at_step=57)
    stopped.train(2)
    assert_same_bits(stopped.arrays(), whole.arrays())
    assert ("optimizer/weight/z" in whole.arrays()) == (optimizer == "ftrl")
    assert "optimizer/factors/squares" in whole.arrays()


@pytest.mark.parametrize("weight", ["", "views"])
def test_scores_on_any_ranks_are_those_of_the_predictions(fm, visits, tmp_path, weight):
    fm.train(3, data__valid=visits / "test.csv", train__monitor="auc", data__weight=weight, cluster__servers=1)
    test = pd.read_csv(visits / "test.csv")
    test.drop(columns="click").iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    cli("predict", fm.dir, "--data", tmp_path / "new.csv", "-o", tmp_path / "p.csv", ranks=3)
    found, weights = pd.read_csv(tmp_path / "p.csv"), test.get(weight)
    assert found["id"].tolist() == test["id"].tolist()
    expected = [score(test["click"], found["p_1"], sample_weight=weights) for score in (roc_auc_score, log_loss)]
    scores = json.loads(cli("eval", fm.dir, "--json", ranks=2).out)
    assert [scores["auc"], scores["log_loss"]] == pytest.approx(expected, abs=1e-4)
    assert max(record.get("valid_auc", 0) for record in fm.metrics()) == pytest.approx(expected[0], abs=1e-4)
    assert mpi_ps.load(fm.dir).predict(test)[:, 1] == pytest.approx(found["p_1"], abs=1e-5)


def test_exported_names_and_weights_give_the_predictions_of_the_formula(fm, tmp_path):
    fm.train()
    cli("export", fm.dir, tmp_path / "w.csv")
    table = pd.read_csv(tmp_path / "w.csv", index_col="feature")
    rows = pd.DataFrame({"site": ["s3", "never seen"], "ad": ["a1", "a2"], "age": [30, None], "views": [2, 1]})
    inputs = [{"site=s3": 1, "ad=a1": 1, "age": 30, "views": 2}, {"ad=a2": 1, "age is missing": 1, "views": 1}]
    for chance, given in zip(mpi_ps.load(fm.dir).predict(rows)[:, 1], inputs, strict=True):
        own = table.loc[list(given)]
        x = ((list(given.values()) - own["shift"]) * own["scale"]).to_numpy()
        factors = own.filter(like="factor_").to_numpy() * x[:, None]
        logit = table["weight"]["(bias)"] + own["weight"] @ x + np.triu(factors @ factors.T, 1).sum()
        assert chance == pytest.approx(expit(logit), abs=1e-5)


@pytest.mark.parametrize("topology", ["allreduce", "hogwild"])
def test_l1_leaves_useless_weights_at_zero_and_replicas_keep_what_was_learnt(logreg, clicks, topology):
    settings = {"optimizer__kind": "ftrl", "cluster__topology": topology, "cluster__ranks_per_node": 1}
    kept = []
    for l1 in (0, 6):
        (run := logreg.fork(f"l{l1}", optimizer__l1=l1, **settings)).train(2)
        arrays = run.arrays()
        kept.append(np.count_nonzero(arrays["weights/weight"]))
        assert ((arrays["weights/weight"] != 0) == (abs(arrays["optimizer/weight/z"]) > l1)).all()
        assert run.score("--data", clicks)["auc"] > 0.9
    assert kept[1] < 0.8 * kept[0]


def test_a_models_own_score_is_merged_and_watched_in_its_own_direction(fm, visits):
    run = like(fm, "logreg", model__kind="plugins:WithWorst", data__valid=visits / "test.csv", train__monitor="worst")
    assert "lowest validation worst" in run.train(3).err
    test = pd.read_csv(visits / "test.csv")
    chances = mpi_ps.load(run.dir).predict(test)[range(len(test)), test["click"]]
    best = min(record["valid_worst"] for record in run.metrics() if "valid_worst" in record)
    assert best == pytest.approx(1 - chances.min(), abs=1e-5)


def test_weights_that_a_model_would_ignore_are_refused(fm):
    run = like(fm, "logreg", model__kind="plugins:WithWorst", data__weight="views")
    assert "takes no notice of data.weight" in errors(run.train(2, code=2))[0]


def test_a_large_table_is_scored_from_the_rows_that_are_needed(fm, visits, monkeypatch):
    from mpi_ps.checkpoint.reader import Checkpoint
    from mpi_ps.cli import main

    fm.train(3, cluster__servers=2, data__hash_features=1_100_000)
    read, names = Checkpoint.read, []
    monkeypatch.setattr(Checkpoint, "read", lambda self, name, *more: names.append(name) or read(self, name, *more))
    assert not main(["predict", str(fm.dir), "--data", str(visits / "test.csv"), "-o", str(fm.dir / "p.csv")])
    assert "weights/bias" in names and "weights/factors" not in names
    whole = mpi_ps.load(fm.dir).predict(pd.read_csv(visits / "test.csv"))
    assert pd.read_csv(fm.dir / "p.csv")["p_1"].to_numpy() == pytest.approx(whole[:, 1], abs=1e-5)


def test_ids_are_kept_beside_numbers_and_a_run_on_data_without_them_resumes(logreg, tmp_path):
    rows = [f"{i % 7},{i % 5},{i % 2}" for i in range(200)]
    (tmp_path / "plain.csv").write_text("a,b,label\n" + "\n".join(rows))
    (tmp_path / "named.csv").write_text("id,a,b,label\n" + "\n".join(f"r{i},{row}" for i, row in enumerate(rows)))
    logreg.train(code=75, data__path=tmp_path / "plain.csv", run__stop_at_step=5)
    logreg.train(data__path=tmp_path / "named.csv", train__outputs=tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv")["id"].tolist() == [f"r{i}" for i in range(200)]


def test_a_long_table_that_is_not_validated_gets_one_epoch_and_no_penalty_on_its_factors(visits, tmp_path):
    run = Run("fm", tmp_path / "run", data__path=visits / "train.csv", data__valid_share=0, train__batch=2)
    assert "chosen for this table: train.epochs = 1\n" in run.train().err
