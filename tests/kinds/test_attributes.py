"""Items and users with attributes, and nodes with features."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from support import assert_same_bits, cli, errors

import mpi_ps


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.fixture
def described(recommend, catalogue):
    return recommend.fork("run", data__items=catalogue / "items.csv", data__users=catalogue / "users.csv")


@pytest.mark.parametrize(("ranks", "per_node"), [(0, ""), (3, ""), (2, 1)])
def test_untouched_items_and_users_find_their_kind_and_a_stop_changes_no_bit(described, ranks, per_node):
    described.train(ranks, cluster__ranks_per_node=per_node)
    stopped = described.fork("stopped", cluster__ranks_per_node=per_node)
    stopped.train(ranks, code=75, run__stop_at_step=37)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), described.arrays())
    model = mpi_ps.load(described.dir)
    untouched = model.filtered(allow=range(400, 420))
    assert [untouched.recommend(user, 1)[0][0] for user in range(20)] == [str(400 + user) for user in range(20)]
    for user in range(500, 520):
        assert {int(item) % 20 for item, _ in model.recommend(user, 10)} == {user % 20}


def test_an_item_or_user_that_comes_after_training_gets_the_vector_that_it_would_have_had(described, tmp_path):
    (tmp_path / "test.csv").write_text("7,later\n7,407\n")
    described.train(2, data__test=tmp_path / "test.csv")
    model = mpi_ps.load(described.dir)
    items = pd.DataFrame({"price": [1.5, 99], "tags": ["b", "b"], "shelf": ["S7", "s3"], "item_id": ["late", "3"]})
    extended = model.extended(items=items, users=pd.DataFrame({"user_id": ["guest"], "club": ["c7"]}))
    assert extended.ids == [*model.ids, "late"]
    np.testing.assert_allclose(unit(extended["late"]), unit(model["407"]), atol=1e-5)
    np.testing.assert_array_equal(extended["3"], model["3"])
    assert dict(extended.recommend("guest", 30)) == pytest.approx(dict(extended.recommend(507, 30)), abs=1e-5)
    assert [item for item, _ in extended.filtered(where="price>50").recommend(0)] == ["3"]
    assert extended.evaluate()["pairs_unknown"] == 1, "a new item must not pass for the test data's unknown one"

    items.to_csv(tmp_path / "new.csv", index=False)
    shutil.rmtree(next(described.dir.glob("prepared/attributes-*")))
    nearest = json.loads(cli("neighbours", described.dir, "late", "--new-items", tmp_path / "new.csv", "--json").out)
    assert next(iter(nearest)) == "407"


def test_frozen_rows_stay_in_an_update_with_attributes(recommend, catalogue, tmp_path):
    recommend.train(train__epochs=2)
    (tmp_path / "week.tsv").write_text("fresh\t7\n")
    keys = {"model__init_from": recommend.dir, "model__keep_missing": True, "model__freeze_old": True}
    update = recommend.fork("update", data__path=tmp_path / "week.tsv", data__items=catalogue / "items.csv", **keys)
    update.train(2, code=75, run__stop_at_step=2)
    update.train(2)
    old, new = mpi_ps.load(recommend.dir), mpi_ps.load(update.dir)
    assert len(new) == 420
    np.testing.assert_array_equal([new[item] for item in old.ids], old.vectors)


def test_attributes_that_do_not_fit_the_run_are_refused(recommend, catalogue, tmp_path):
    (tmp_path / "other.csv").write_text("sku,colour\nx1,red\nx2,red\n")
    assert 'such as "x1", is among the items' in errors(recommend.train(code=65, data__items=tmp_path / "other.csv"))[0]
    keys = {"data__items": catalogue / "items.csv"}
    assert "did you mean price" in errors(recommend.train(code=2, data__ignore="prize", **keys))[0]
    recommend.train(code=75, run__stop_at_step=2, **keys)
    assert "data.items and how it is read) has changed" in errors(recommend.train(code=2))[0]
    with pytest.raises(mpi_ps.ConfigError, match=r"train it with data\.users"):
        mpi_ps.load(recommend.dir).extended(users=catalogue / "users.csv")


def test_fit_takes_attributes_in_memory(tastes, catalogue):
    items = pd.read_csv(catalogue / "items.csv")
    model = mpi_ps.fit("recommend", np.loadtxt(tastes / "train.tsv", int), {"model.dim": 20}, items=items)
    assert {int(item) % 20 for item, _ in model.filtered(where="tags=sale").neighbours(407, 5)} == {7}


@pytest.mark.parametrize(("ranks", "per_node"), [(3, ""), (2, 1)])
def test_node_features_give_the_labels_and_a_stop_changes_no_bit(nodes, profiles, ranks, per_node):
    assert '"label", "split" would give labels away' in nodes.train(ranks, cluster__ranks_per_node=per_node).err
    stopped = nodes.fork("stopped", cluster__ranks_per_node=per_node)
    stopped.train(ranks, code=75, run__stop_at_step=11)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), nodes.arrays())

    scores = nodes.score("--labels", profiles)
    table = pd.read_csv(profiles, dtype=str).set_index("id")
    cli("predict", nodes.dir, "--labels", profiles, "-o", nodes.dir / "labels.csv", ranks=2)
    predicted = pd.read_csv(nodes.dir / "labels.csv", dtype=str).set_index("id").label
    assert sorted(predicted.index) == sorted(table.index)
    tested = table[table.split == "test"]
    assert scores["accuracy"] == pytest.approx((predicted[tested.index] == tested.label).mean())
    assert scores["accuracy"] > 0.95 and scores["test_nodes"] == len(tested)


def test_smoothing_is_the_manuals_formula_on_any_ranks(node2vec, communities):
    node2vec.train(3, model__hops=3, train__walks=2)
    model, arrays = mpi_ps.load(node2vec.dir), node2vec.arrays()
    ends = np.array([model.rows_of(line.split()) for line in (communities / "edges.txt").read_text().splitlines()])
    weights = np.zeros((len(model), len(model)))
    np.add.at(weights, tuple(ends.T), 1)
    weights += weights.T - np.diag(weights.diagonal())
    degrees = np.count_nonzero(weights, axis=1)[:, None]
    means = (np.eye(len(model)) + degrees * weights / weights.sum(axis=1, keepdims=True)) / (1 + degrees)
    directions = unit(arrays["vertex"])
    vectors = first = unit(directions - directions.mean(axis=0)) / np.sqrt(1 + degrees)
    for _ in range(3):
        vectors = 0.05 * first + 0.95 * means @ vectors
    np.testing.assert_allclose(model.vectors, unit(vectors), atol=1e-4)


def test_useless_features_leave_the_vectors_alone(nodes, profiles, tmp_path):
    table = pd.read_csv(profiles)
    table.assign(words=np.random.default_rng(0).permutation(table.words)).to_csv(tmp_path / "noise.csv", index=False)
    nodes.train(data__nodes=tmp_path / "noise.csv")
    plain = nodes.fork("plain", data__nodes="")
    plain.train()
    assert (nodes.arrays()["node"] * plain.arrays()["node"]).sum(axis=1).min() > 0.99


def test_a_new_node_gets_its_label_from_its_words_or_from_its_neighbours(nodes, profiles):
    nodes.train()
    table = pd.read_csv(profiles, dtype=str)
    first, second = sorted(set(table.label))[:2]
    friends = table.id[table.label == second][:3].tolist()
    described = pd.DataFrame({"id": ["writer"], "words": [f"w{first}x1 w{first}x2 w{first}x3 unheard"]})
    edges = [*(("friend", node) for node in friends), ("friend of friend", "friend")]
    model = mpi_ps.load(nodes.dir).extended(nodes=described, edges=edges)
    labels = model.predict_labels(profiles)
    assert [labels[node][0][0] for node in ("writer", "friend", "friend of friend")] == [first, second, second]
    assert set(friends).isdisjoint(dict(model.recommend("friend", 600)))


def test_labels_that_were_features_are_not_scored(nodes, profiles):
    nodes.train(data__categorical="label", train__walks=1)
    assert "has seen these labels" in errors(cli("eval", nodes.dir, "--labels", profiles, code=65))[0]
