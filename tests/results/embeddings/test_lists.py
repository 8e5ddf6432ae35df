"""Filters, baskets, visitors and the export for serving."""

import json

import numpy as np
import pandas as pd
import pytest
from support import Run, cli, errors

import mpi_ps

TEXT_IDS = {"user": str, "basket": str, "item": str}


@pytest.fixture(scope="module")
def shop(tmp_path_factory, tastes, catalogue):
    settings = {"data__path": tastes / "train.tsv", "data__valid": tastes / "valid.tsv", "model__dim": 20}
    run = Run("recommend", tmp_path_factory.mktemp("shop") / "run", data__items=catalogue / "items.csv", **settings)
    run.train(2, train__epochs=8, model__negatives=32)
    return run


def pairs_in(*paths):
    return {tuple(line.split()) for path in paths for line in path.read_text().splitlines()}


def lists_in(path, owner="user"):
    return pd.read_csv(path, dtype=TEXT_IDS).groupby(owner)["item"].agg(list).to_dict()


@pytest.mark.parametrize("seen", [False, True])
def test_filtered_lists_are_the_best_that_pass_and_eval_scores_those(shop, tastes, tmp_path, seen):
    (tmp_path / "allow.txt").write_text("\n".join(map(str, range(50, 420))))
    (tmp_path / "deny.csv").write_text("item_id,why\n107,sold out\n999,gone\n")
    (tmp_path / "stock.csv").write_text("sku,stock\n" + "".join(f"{i},{i % 9}\n" for i in range(420)))
    options = ["--allow-list", tmp_path / "allow.txt", "--deny-list", tmp_path / "deny.csv", "-k", 5]
    options += ["--where", "price<5", "--where", "stock>0", "--attributes", tmp_path / "stock.csv", *["--seen"] * seen]
    passing = [str(i) for i in range(50, 420) if i != 107 and i % 7 < 5 and i % 9]
    cli("recommend", shop.dir, "-o", tmp_path / "lists.csv", *options, ranks=2)
    lists = lists_in(tmp_path / "lists.csv")

    model = mpi_ps.load(shop.dir)
    known = pairs_in(tastes / "train.tsv", tastes / "valid.tsv")
    for user in model.users.ids[::25]:
        candidates = [item for item in passing if seen or (user, item) not in known]
        scores = model.score([(user, item) for item in candidates])
        assert lists[user] == [candidates[place] for place in np.argsort(-scores)[:5]]

    later = pairs_in(tastes / "test.tsv") | set(sorted(known)[::9])
    (tmp_path / "later.tsv").write_text("".join(f"{user}\t{item}\n" for user, item in sorted(later)))
    wanted = pd.DataFrame(sorted(later if seen else later - known), columns=["user", "item"])
    recalls = [items.isin(lists[user]).mean() for user, items in wanted.groupby("user").item]
    scores = shop.score("--data", tmp_path / "later.tsv", *options)
    assert scores["recall_at_5"] == pytest.approx(np.mean(recalls))
    assert scores["pairs_filtered"] == (~wanted.item.isin(passing)).sum()


def test_baskets_get_their_kind_and_any_other_visitor_the_popular_items_marked_as_such(shop, tastes, tmp_path):
    model = mpi_ps.load(shop.dir)
    best = model.recommend(basket=[3, 23, "no such"], count=10)
    assert best.basis == "basket" and {int(item) % 20 for item, _ in best} == {3}
    assert {"3", "23"}.isdisjoint(dict(best)) and "3" in dict(model.filtered(seen=True).recommend(basket=[3]))

    counts = pd.Series([item for _, item in pairs_in(tastes / "train.tsv")]).value_counts()
    answer = json.loads(cli("recommend", shop.dir, "stranger", "-k", 5, "--json").out)
    assert answer["basis"] == "popular" and counts[list(answer["items"])].tolist() == counts[:5].tolist()
    assert model.recommend("stranger").basis == "popular" and model.recommend(7).basis == "user"
    assert cli("recommend", shop.dir, "stranger").out.startswith("popular items")

    (tmp_path / "baskets.csv").write_text("basket,item\n7,3\nlost,no such\n7,23\n")
    options = ["--baskets", tmp_path / "baskets.csv", "-k", 10]
    cli("recommend", shop.dir, "-o", tmp_path / "lists.csv", *options, ranks=2)
    lists = lists_in(tmp_path / "lists.csv", "basket")
    assert lists["7"] == list(dict(best)) and lists["lost"][:5] == list(answer["items"])
    bases = pd.read_csv(tmp_path / "lists.csv", dtype=TEXT_IDS).groupby("basket").basis.first()
    assert bases.to_dict() == {"7": "basket", "lost": "popular"}
    (tmp_path / "next.csv").write_text(f"basket,item\n7,{best[9][0]}\n7,4\n7,3\n")
    scores = shop.score("--data", tmp_path / "next.csv", *options)
    assert (scores["recall_at_10"], scores["pairs_seen"]) == (0.5, 1)


def test_a_stranger_gets_the_popular_items_when_scores_are_cosines_alone():
    pairs = [(user, item) for item in range(6) for user in range(item + 1)]
    model = mpi_ps.fit("recommend", pairs, {"model.dim": 4, "model.popularity": 0})
    assert [item for item, _ in model.recommend("stranger")] == list("543210")


@pytest.mark.parametrize("kind", ["shop", "next_item", "node2vec"])
def test_an_inner_product_search_of_the_export_gives_the_lists(kind, request, tmp_path):
    run = request.getfixturevalue(kind)
    if kind != "shop":
        run.train()
    (tmp_path / "deny.txt").write_text("7\n8\n")
    for _ in ("first", "over the first"):
        cli("export", run.dir, tmp_path / "out", "--format", "serving", "--deny-list", tmp_path / "deny.txt")
    users, items, seen = (pd.read_parquet(tmp_path / f"out/{name}.parquet") for name in ("users", "items", "seen"))
    scores = pd.DataFrame(np.stack(users.vector) @ np.stack(items.vector).T, users.id, items.id)
    seen_by = seen.groupby("user").item.agg(list)
    for user, listed in mpi_ps.load(run.dir).filtered(deny=[7, 8]).recommend_all(10):
        found = scores.loc[user].drop(seen_by[user], errors="ignore")
        assert found[list(dict(listed))].tolist() == pytest.approx(found.nlargest(10).tolist(), abs=1e-5)
        assert found[list(dict(listed))].tolist() == pytest.approx(list(dict(listed).values()), abs=1e-5)


def test_neighbours_take_the_same_filters(shop, tmp_path):
    model = mpi_ps.load(shop.dir)
    expected = [item for item, _ in model.neighbours(7, 420) if int(item) % 3 == 0][:4]
    assert list(json.loads(cli("neighbours", shop.dir, 7, "-k", 4, "--where", "tags=sale", "--json").out)) == expected
    assert list(dict(dict(model.filtered(where="tags=sale").all_neighbours(4))["7"])) == expected
    assert {user for user, _ in model.users.filtered(allow=[1, 2]).neighbours(7)} == {"1", "2"}


def test_complete_keeps_to_the_entities_of_a_relation_and_eval_scores_that(tmp_path):
    rows = [(f"drug{i}", "treats", f"ill{i % 5}") for i in range(20)]
    rows += [(f"drug{i}", "binds", f"gene{i % 7}") for i in range(20)]
    model = mpi_ps.fit("triples", rows, {"model.dim": 8, "train.epochs": 1, "run.dir": tmp_path / "run"})
    everything = [entity for entity, _ in model.complete("drug3", "treats", None, 99)]
    diseases = [entity for entity in everything if entity.startswith("ill")]
    assert list(json.loads(cli("complete", tmp_path / "run", "drug3", "treats", "--typed", "--json").out)) == diseases
    typed = model.filtered(typed=True)
    assert {entity[:4] for entity, _ in typed.complete(None, "binds", "gene1", 99)} == {"drug"}
    assert "ill2" not in dict(typed.filtered(deny=["ill2"]).complete("drug3", "treats", None))

    tails = [entity for entity, _ in typed.complete("drug3", "treats", None, 99, new=True)]
    heads = [entity for entity, _ in typed.complete(None, "treats", "ill1", 99, new=True)]
    mrr = (1 / (1 + tails.index("ill1")) + 1 / (1 + heads.index("drug3"))) / 2
    assert typed.evaluate([("drug3", "treats", "ill1")])["mrr"] == pytest.approx(mrr)
    assert typed.evaluate([("ill1", "treats", "drug3")])["mrr"] == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["recommend", "7", "--where", "prize<5"], "did you mean price"),
        (["recommend", "7", "--where", "tags=sael"], "did you mean sale"),
        (["recommend", "7", "--basket", "1"], "leave out the user"),
        (["eval", "--typed"], "lists of complete"),
        (["export", "vectors.txt", "--seen"], "only --format serving"),
        (["recommend", "--new-edges", "edges.txt"], "has no edges"),
    ],
)
def test_an_option_that_cannot_be_heeded_is_refused(shop, words, message, tmp_path):
    command, *others = words
    [error] = errors(cli(command, shop.dir, *others, code=2, cwd=tmp_path))
    assert message in error
