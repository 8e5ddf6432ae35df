"""A model of table data gives the same answers from a file, from a dict and from ONNX."""

import json
import re
from datetime import datetime

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse
from support import ROOT, Run, cli, errors

import mpi_ps
from mpi_ps.checkpoint.reader import open_run

SMALL = {
    "logreg": {},
    "fm": {"optimizer.weight_decay": 0, "model.spread": 0.3},
    "mlp": {"model.hidden": [6], "model.branches": [[5], [4, 3]], "model.activation": "tanh"},
    "deepfm": {"model.hidden": [6, 5], "model.cross": 2, "model.dim": 3, "model.params.field_rows.scale": 0.4},
}
TEXTS = ["town", "shade", "store_id", "tags"]


def shop_table(rows, seed):
    """A column of every type, with missing and new values."""
    random = np.random.default_rng(seed)
    floor = random.integers(12, size=rows)
    table = pd.DataFrame(
        {
            "price": np.where(random.random(rows) < 0.1, np.nan, random.normal(50, 9, rows)),
            "views": np.exp(random.normal(3, 3, rows)),
            "floor": floor,
            "when": pd.to_datetime(random.integers(-(10**8), 10**9, rows), unit="s").where(random.random(rows) > 0.05),
            "town": random.choice(["Oslo", "Bergen", "Tromsø", "", f"new{seed}"], rows),
            "shade": random.choice(["green", "GREEN", "yellow", "Yellow"], rows),
            "store_id": random.integers(5 + seed, size=rows),
            "tags": ["|".join(random.choice(list("abcde"), random.integers(4), False)) for _ in range(rows)],
            "items": [[f"i{n}" for n in random.integers(9, size=random.integers(4))] for _ in range(rows)],
            "note": [" ".join(f"Word{n}," for n in random.integers(40, size=6)) for _ in range(rows)],
        }
    )
    table["label"] = (random.random(rows) < 0.15 + 0.7 * (floor % 2)).astype(int)
    return table


def filled_up(lists, filler, dtype):
    longest = max(1, *map(len, lists))
    return np.array([[*items, *[filler] * (longest - len(items))] for items in lists], dtype)


def onnx_inputs(table):
    feed = {name: table[name].to_numpy(np.float64) for name in ("price", "views", "floor")}
    feed["when"] = (table.when - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    feed |= {name: table[name].astype(str).to_numpy(object) for name in TEXTS}
    feed["items"] = filled_up(table["items"], "", object)
    feed["note"] = filled_up([re.findall(r"\w+", note.lower()) for note in table.note], "", object)
    return feed


def trained(kind, data, folder, **settings):
    common = {"run.dir": folder / "run", "train.epochs": 2, "train.batch": 100}
    return mpi_ps.fit(kind, data, common | SMALL[kind] | {key.replace("__", "."): v for key, v in settings.items()})


def served(folder, feed):
    cli("export", folder / "run", folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)[0]


def predicted_from_file(folder, table):
    table.to_parquet(folder / "rows.parquet")
    cli("predict", folder / "run", "--data", folder / "rows.parquet", "-o", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet").filter(regex="^(p_|output_)").to_numpy()


@pytest.mark.parametrize("kind", SMALL)
def test_columns_of_every_type_give_the_same_chances_in_every_form(kind, tmp_path):
    model = trained(kind, shop_table(3000, 0), tmp_path, data__time="none")
    encoding = open_run(tmp_path / "run").facts["terms"]["encoding"]
    assert set(encoding["roles"]) == {"number", "date", "category", "caseless", "code", "categories", "list", "words"}
    assert encoding["gaps"] and encoding["logs"] and len(encoding["levels"]) == 4

    rows = shop_table(400, 1)
    expected = predicted_from_file(tmp_path, rows)
    assert expected[:, 1].std() > 0.02
    np.testing.assert_allclose(served(tmp_path, onnx_inputs(rows)), expected, atol=1e-5)
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(rows[:99]), expected[:99], atol=1e-6)
    np.testing.assert_allclose(model.predict(rows[:9].to_dict("list")), expected[:9], atol=1e-6)
    np.testing.assert_allclose(model.predict(rows[:9].to_dict("records")), expected[:9], atol=1e-6)
    one_by_one = [model.predict(row)[0] for row in rows[:99].to_dict("records")]
    np.testing.assert_allclose(one_by_one, expected[:99], atol=1e-6)


def test_a_plain_row_is_read_without_a_file_and_in_any_usual_spelling(tmp_path, monkeypatch):
    model = trained("fm", shop_table(1000, 0), tmp_path, data__time="none")
    row = shop_table(1, 0).to_dict("records")[0] | {"price": 1250.5, "when": datetime(1999, 3, 4, 5), "store_id": 3}
    row["town"] = "Oslo"
    expected = predicted_from_file(tmp_path, pd.DataFrame([row]))
    monkeypatch.setattr("tempfile.TemporaryDirectory", None)
    respelled = [{"price": "$1,250.50"}, {"when": "1999-03-04T06:00:00+01:00"}, {"store_id": 3.0}, {"town": "OSLO"}]
    for change in respelled:
        np.testing.assert_allclose(model.predict(row | change), expected, atol=1e-6, err_msg=str(change))
    np.testing.assert_allclose(model.predict({name.upper(): cell for name, cell in row.items()}), expected, atol=1e-6)


def test_a_faulty_row_gets_an_error_that_names_its_column(tmp_path):
    model = trained("logreg", shop_table(500, 0), tmp_path, data__time="none")
    row = shop_table(1, 0).to_dict("records")[0]
    with pytest.raises(mpi_ps.DataError, match=r"price.*cheap"):
        model.predict(row | {"price": "cheap"})
    del row["town"]
    with pytest.raises(mpi_ps.DataError, match='no column "town"'):
        model.predict(row)


@pytest.mark.parametrize("kind", SMALL)
def test_sparse_rows_with_odd_scales_give_the_same_values_from_onnx(kind, tmp_path):
    random = np.random.default_rng(0)
    indices = random.integers([0, 5, 10], [5, 10, 11], (600, 3))
    values = random.normal([1, 300, 2000], [0.1, 90, 5], (600, 3)).astype(np.float32)
    x = scipy.sparse.csr_array((values.ravel(), indices.ravel(), 3 * np.arange(601)))
    model = trained(kind, (x, 1000 + values[:, 1] + 50 * indices[:, 0]), tmp_path, data__task="regression")
    feed = {"indices": np.column_stack([indices, [-1] * 600, [99] * 600]), "values": np.pad(values, [(0, 0), (0, 2)])}
    np.testing.assert_allclose(served(tmp_path, feed), model.predict(x), rtol=1e-5)


@pytest.mark.parametrize("kind", ["logreg", "mlp", "deepfm"])
def test_a_matrix_with_three_classes_gives_the_same_chances_from_onnx(kind, blobs, tmp_path):
    x = np.load(blobs)["x_train"].astype(np.float64) * 30
    model = trained(kind, (x, np.load(blobs)["y_train"]), tmp_path)
    np.testing.assert_allclose(served(tmp_path, {"x": x}), model.predict(x), atol=1e-5)
    assert json.loads(onnx.load(tmp_path / "model.onnx").metadata_props[0].value) == ["0", "1", "2"]


def test_the_manuals_hash_gives_the_buckets_that_onnx_takes(tmp_path):
    recipe = {}
    exec(re.search(r"```python\n(def bucket.*?)```", (ROOT / "docs/serving.md").read_text(), re.DOTALL)[1], recipe)
    table = shop_table(800, 0)[["price", "town", "store_id", "label"]].replace("Oslo", "A name of many bytes")
    model = trained("deepfm", table, tmp_path, data__hash_features=1000)
    feed = {"price": table.price.to_numpy()}
    for number, name in enumerate(["town", "store_id"]):
        feed[name] = np.array([[recipe["bucket"](number, str(cell), 1000)] for cell in table[name]])
    np.testing.assert_allclose(served(tmp_path, feed), model.predict(table), atol=1e-5)
    np.testing.assert_allclose(model.predict(table[:5]), model.predict(table)[:5], atol=1e-6)


def test_export_says_what_each_input_must_be_and_refuses_other_kinds(tmp_path, blobs):
    trained("logreg", shop_table(500, 0), tmp_path, data__time="none")
    assert 'input "when": seconds since 1970' in cli("export", tmp_path / "run", tmp_path / "model.onnx").err
    rbm = Run("rbm", tmp_path / "rbm", data__path=blobs, model__hidden="[3]", train__epochs=1)
    rbm.train()
    assert "only linear, fm, mlp and deepfm" in errors(cli("export", rbm.dir, tmp_path / "rbm.onnx", code=2))[0]
