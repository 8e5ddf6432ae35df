import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, log_loss
from support import Run, assert_same_bits, errors, train_in_turn

import mpi_ps


def test_the_shipped_config_learns_pairs_and_eval_agrees_with_scikit_learn(tmp_path, visits):
    run = Run("deepfm", tmp_path / "run", data__path=visits / "train.csv", data__test=visits / "test.csv")
    assert "compiled steps on bags of rows" in run.train(2).err
    test = pd.read_csv(visits / "test.csv")
    chances = mpi_ps.load(run.dir).predict(test)[:, 1]
    scores = run.score()
    assert scores["auc"] > 0.88
    assert scores["log_loss"] == pytest.approx(log_loss(test.click, chances), abs=1e-5)
    assert scores["log_loss"] == pytest.approx(run.metrics()[-1]["test_log_loss"], abs=1e-5)
    assert scores["pr_auc"] == pytest.approx(average_precision_score(test.click, chances), abs=1e-3)
    assert scores["trivial_pr_auc"] == pytest.approx(test.click.mean())
    assert scores["calibration_error"] < 0.04


def test_chances_are_calibrated_after_the_training_rows_were_learnt_by_heart():
    random = np.random.default_rng(0)
    table = pd.DataFrame({f"c{i}": [f"v{n}" for n in random.integers(300, size=9000)] for i in range(4)})
    table["label"] = (random.random(len(table)) < 0.3).astype(int)
    settings = {"model.hidden": [32], "train.epochs": 15, "train.validate_every": 10**6, "train.patience": None}
    model = mpi_ps.fit("deepfm", table[:5000], settings)
    chances = model.predict(table[5000:])[:, 1]
    assert model.model.calibration.spread[0] < 0.2
    assert log_loss(table.label[5000:], chances) < 1.01 * log_loss(table.label[5000:], np.full(4000, 0.3))


def test_every_exact_layout_gives_the_model_of_one_rank(deepfm):
    deepfm.settings |= {"train__epochs": 2, "model__dropout": 0.2, "run__stop_at_step": 12, "data__valid_share": 0}
    deepfm.train(code=75)
    layouts = [{}, {"cluster__servers": 2}, {"cluster__ranks_per_node": 2}, {"optimizer__clip_norm": 1e9}]
    runs = [deepfm.fork(f"layout{number}", **layout) for number, layout in enumerate(layouts)]
    train_in_turn(3, *(run.words() for run in runs))
    for run in runs:
        for name, values in deepfm.arrays().items():
            np.testing.assert_allclose(run.arrays()[name], values, atol=3e-4, err_msg=f"{name} {run.settings}")


def test_every_other_topology_and_rule_learns(deepfm):
    layouts = [{"cluster__topology": name} for name in ("downpour", "hogwild")]
    layouts += [{"cluster__consistency": name, "cluster__ranks_per_node": 2} for name in ("ssp", "averaging", "local")]
    runs = [deepfm.fork(f"layout{number}", train__epochs=6, **layout) for number, layout in enumerate(layouts)]
    train_in_turn(3, *(run.words() for run in runs))
    assert [run.settings for run in runs if run.metrics()[-1]["valid_auc"] < 0.85] == []


def test_a_stop_between_two_validations_changes_no_bit(deepfm):
    whole = deepfm.fork("whole")
    whole.train(2)
    deepfm.train(2, code=75, run__stop_at_step=50)
    deepfm.train(2, code=75, run__stop_at_step=55)
    whole_at_55 = deepfm.fork("at55")
    whole_at_55.train(2, code=75, run__stop_at_step=55)
    assert_same_bits(deepfm.arrays(), whole_at_55.arrays())
    deepfm.train(2)
    assert_same_bits(deepfm.arrays(), whole.arrays())


def test_regression_on_a_product_of_two_columns_is_in_the_targets_units():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"size": random.uniform(20, 200, 3000), "town": random.choice(list("abcd"), 3000)})
    table["target"] = table["size"] * table.town.map({"a": 1000, "b": 2000, "c": 3000, "d": 8000})
    model = mpi_ps.fit("deepfm", table[:2500], {"data.task": "regression", "model.hidden": [32]})
    errors = model.predict(table[2500:])[:, 0] - table.target[2500:]
    assert errors.std() < 0.06 * table.target.std()


def test_a_matrix_with_three_classes_is_learnt(blobs):
    data = np.load(blobs)
    model = mpi_ps.fit("deepfm", (data["x_train"], data["y_train"]), {"model.dim": 4, "model.hidden": [16]})
    assert np.mean(model.predict(data["x_test"]).argmax(axis=1) == data["y_test"]) > 0.9


def test_sparse_rows_without_fields_are_refused_with_the_way_out(deepfm, tmp_path):
    rows = (np.sort(np.random.default_rng(i).choice(10**5, 300, replace=False)) for i in range(200))
    lines = (f"{i % 2} " + " ".join(f"{j}:1" for j in row) + "\n" for i, row in enumerate(rows))
    (tmp_path / "words.libsvm").write_text("".join(lines))
    [error] = errors(deepfm.train(code=65, data__path=tmp_path / "words.libsvm"))
    assert "up to 1,000 fields" in error and "fm" in error
