import csv
import json
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import Run, assert_same_bits, cli, errors

import mpi_ps

POPULARITY = 0.02


def by_user(*paths):
    found = defaultdict(set)
    for user, item in (line.split() for path in paths for line in path.read_text().splitlines()):
        found[user].add(item)
    return found


def unseen_in_order(model, user, seen, counts):
    cosines = model.vectors @ model.users[user] / np.linalg.norm(model.vectors, axis=1)
    scores = cosines / np.linalg.norm(model.users[user]) + POPULARITY * np.log([counts[item] for item in model.ids])
    return [model.ids[row] for row in np.argsort(-scores) if model.ids[row] not in seen[user]]


def recall_and_ndcg(lists, wanted, k):
    gains = 1 / np.log2(np.arange(2, k + 2))
    hits = {user: np.isin(lists(user)[:k], list(items)) for user, items in wanted.items()}
    recall = np.mean([hits[user].sum() / len(items) for user, items in wanted.items()])
    return recall, np.mean([hits[user] @ gains / gains[: len(items)].sum() for user, items in wanted.items()])


@pytest.mark.parametrize(("ranks", "per_node"), [(0, ""), (3, ""), (2, 1)])
def test_tastes_are_found_and_a_stop_changes_no_bit(recommend, tastes, ranks, per_node):
    whole = recommend.fork("whole", cluster__ranks_per_node=per_node, data__valid=tastes / "valid.tsv")
    whole.train(ranks)
    stopped = whole.fork("stopped")
    stopped.train(ranks, code=75, run__stop_at_step=37)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), whole.arrays())
    scores = whole.score("--data", tastes / "test.tsv")
    assert scores["recall_at_20"] > 0.95 and scores["trivial_recall_at_20"] < 0.1
    best = max(record.get("valid_recall_at_20", 0) for record in whole.metrics())
    assert whole.score()["recall_at_20"] == pytest.approx(best, abs=1e-9)


def test_scores_and_lists_are_those_of_sorting_every_unseen_item(recommend, tastes, tmp_path):
    recommend.train(2, train__epochs=1, model__popularity=POPULARITY)
    model, seen = mpi_ps.load(recommend.dir), by_user(tastes / "train.tsv")
    assert (len(model.users), len(model.items)) == (500, 400)
    (tmp_path / "test.tsv").write_text((tastes / "test.tsv").read_text() + "7\tnew\nnew\t7\nnew\t8\n")
    wanted, scores = by_user(tmp_path / "test.tsv"), recommend.score("--data", tmp_path / "test.tsv", "-k", 7)
    counts = Counter(item for items in seen.values() for item in items)
    expected = recall_and_ndcg(lambda u: unseen_in_order(model, u, seen, counts) if u != "new" else [""] * 7, wanted, 7)
    assert [scores["recall_at_7"], scores["ndcg_at_7"]] == pytest.approx(expected) and scores["pairs_unknown"] == 3
    assert [counts[item] for item in model.ids] == sorted(counts.values(), reverse=True)
    popular = recall_and_ndcg(
        lambda u: [i for i in model.ids if i not in seen[u] and u != "new"] or [""] * 7, wanted, 7
    )
    assert [scores["trivial_recall_at_7"], scores["trivial_ndcg_at_7"]] == pytest.approx(popular)
    assert (
        json.loads(cli("eval", recommend.dir, "--data", tmp_path / "test.tsv", "-k7", "--json", ranks=3).out) == scores
    )
    assert model.evaluate(tmp_path / "test.tsv", k=7) == scores

    cli("recommend", recommend.dir, "-k", 5, "-o", tmp_path / "alone.csv")
    cli("recommend", recommend.dir, "-k", 5, "-o", tmp_path / "ranks.parquet", ranks=2)
    table = pd.read_csv(tmp_path / "alone.csv", dtype={"user": str, "item": str})
    assert table.groupby("user")["item"].agg(list).to_dict() == {
        u: unseen_in_order(model, u, seen, counts)[:5] for u in model.users
    }
    assert pd.read_parquet(tmp_path / "ranks.parquet")["item"].tolist() == table["item"].tolist()
    listed = json.loads(cli("recommend", recommend.dir, "7", "-k", 1000, "--json").out)
    assert listed == dict(model.recommend(7, 1000)) and len(listed) == 400 - len(seen["7"])
    assert model.score([(7, next(iter(listed))), (7, "new")]) == pytest.approx(
        [max(listed.values()), np.nan], nan_ok=True
    )
    refused = cli("neighbours", recommend.dir, "7x", code=65, ranks=2)
    assert f"'7x' has no vector in {recommend.dir}; did you mean '7'" in errors(refused)[0]


def test_held_out_pairs_validate_end_the_run_by_patience_and_are_not_recommended(recommend, tastes):
    settings = {"data__holdout": 0.1, "train__epochs": 400, "train__validate_every": 10, "train__patience": 2}
    assert "ended by train.patience" in recommend.train(2, **settings, train__monitor="ndcg_at_5").err
    scores = {record["step"]: record["valid_ndcg_at_5"] for record in recommend.metrics()}
    model, seen = mpi_ps.load(recommend.dir), by_user(tastes / "train.tsv")
    assert model.step == max(scores, key=scores.get) == max(scores) - 20
    assert all(seen[user].isdisjoint(dict(items)) for user, items in model.recommend_all())
    assert "need validation data" in recommend.fork("none").train(code=2, train__patience=2).err


def test_a_heavier_pair_ranks_higher():
    rows = [(user, item, 30 if item == user % 8 else 1) for user in range(40) for item in range(8)]
    model = mpi_ps.fit("recommend", rows, {"model.dim": 16, "train.epochs": 200, "data.values": "weights"})
    scores = model.score([row[:2] for row in rows]).reshape(40, 8)
    assert scores.argmax(axis=1).tolist() == [user % 8 for user in range(40)] and model.recommend(0) == []


def test_a_matrix_a_table_with_the_item_first_and_rows_fit_alike():
    pairs = np.unique(np.random.default_rng(0).integers(30, size=(300, 2)), axis=0)
    forms = [
        sparse.csr_array((np.ones(len(pairs)), pairs.T)),
        pd.DataFrame(pairs[:, ::-1], columns=["movieId", "userId"]),
    ]
    first, *others = (mpi_ps.fit("recommend", data, {"model.dim": 8}) for data in [pairs, *forms])
    assert all(list(other.recommend_all(3)) == list(first.recommend_all(3)) for other in others)
    assert first.evaluate([(0, first.recommend(0, 1)[0][0])], k=1)["recall_at_1"] == 1


def test_an_id_that_looks_like_a_formula_is_written_as_text(recommend, tmp_path):
    (tmp_path / "p.csv").write_text('user,item\n=1+1,a\nbob,"@x,y"\n')
    recommend.train(data__path=tmp_path / "p.csv")
    rows = list(csv.reader(cli("recommend", recommend.dir).out.splitlines()))
    assert sorted(row[:3] for row in rows[1:]) == [["'=1+1", "1", "'@x,y"], ["bob", "1", "a"]]


def test_counts_of_any_size_and_repeated_rows_train_a_model_as_good_as_plain_pairs(tastes):
    pairs = np.loadtxt(tastes / "train.tsv", int)
    plays = np.ceil(np.random.default_rng(0).lognormal(1, 2, len(pairs)))
    plays[7] = 1e7
    settings = {"model.dim": 8, "model.negatives": 32, "train.epochs": 2}
    plain = mpi_ps.fit("recommend", pairs, settings)
    counted = mpi_ps.fit("recommend", np.column_stack([pairs, plays]), settings)
    np.testing.assert_array_equal(counted.vectors, plain.vectors)
    assert counted.recommend(7) == plain.recommend(7)
    repeated = mpi_ps.fit("recommend", np.concatenate([pairs, pairs[[7] * 20_000]]), settings)
    recalls = [model.evaluate(tastes / "test.tsv")["recall_at_20"] for model in (plain, repeated)]
    assert recalls[1] == pytest.approx(recalls[0], abs=0.05)


@pytest.mark.parametrize("header", ["", "userId,movieId,rating,timestamp\n"])
def test_a_hated_genre_is_not_recommended_and_a_low_rating_is_seen_but_no_hit(tmp_path, header):
    """An item's genre is its remainder by 5. A user loves the genre of its own remainder, and hates the next."""
    random = np.random.default_rng(0)
    rows = [(300, item, 1) for item in range(5)]
    for user in range(300):
        rows += [(user, 5 * place + user % 5, 5) for place in random.choice(60, 15, replace=False)]
        rows += [(user, 5 * place + (user + 1) % 5, 1) for place in random.choice(60, 15, replace=False)]
    time = ",978300760" if header else ""
    (tmp_path / "ratings.csv").write_text(header + "".join(f"{u},{i},{rating}{time}\n" for u, i, rating in rows))
    (tmp_path / "valid.csv").write_text("0,new,5\n1,0,5\n1,3,1\n")
    run = Run("recommend", tmp_path / "run", data__path=tmp_path / "ratings.csv", data__valid=tmp_path / "valid.csv")
    run.train(train__validate_every=10**6)
    model = mpi_ps.load(run.dir)
    for user in range(300):
        assert {int(item) % 5 for item, _ in model.recommend(user)} == {user % 5}
    rated = {str(item) for user, item, _ in rows if user == 1}
    assert dict(model.recommend(1, 1000)).keys() == set(model.ids) - rated - {"0", "3"}
    by_popularity = [item for item in model.ids if int(item) >= 5]
    assert [item for item, _ in model.recommend(300)] == by_popularity[:20]
    best, second = (item for item, _ in model.recommend(0, 2))
    scores = model.evaluate([(0, best, 5), (0, second, 2)], k=1)
    assert (scores["recall_at_1"], scores["pairs"]) == (1, 1)
