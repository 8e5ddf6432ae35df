import json

import numpy as np
import pandas as pd
import pytest
from support import assert_same_bits, cli, errors

import mpi_ps


@pytest.fixture(scope="module")
def histories(events):
    rows = pd.read_csv(events, dtype=str).sort_values("date")
    return rows.groupby("user")["item"].agg(list).to_dict()


def ranked(arrays, model, history, seen=False):
    """The formula of the manual, from the arrays of a checkpoint."""
    last = arrays["item"][[model.index[item] for item in history[::-1][:3]]]
    scores = arrays["item"] @ (last * arrays["place"][: len(last)]).sum(axis=0) / np.linalg.norm(arrays["item"], axis=1)
    return [model.ids[row] for row in np.argsort(-scores) if seen or model.ids[row] not in history]


def scores_of(arrays, model, cases, k):
    positions = np.array([1 + ranked(arrays, model, history).index(item) for history, item in cases])
    return pytest.approx([np.mean(positions <= k), np.mean((positions <= k) / np.log2(positions + 1))])


@pytest.mark.parametrize(("ranks", "layout"), [(2, {}), (3, {"cluster__ranks_per_node": 2, "cluster__servers": 1})])
def test_the_order_is_learnt_and_a_stop_changes_no_bit(next_item, catalogue, ranks, layout):
    whole = next_item.fork("whole", data__leave_one_out=True, data__items=catalogue / "items.csv", **layout)
    whole.train(ranks)
    stopped = whole.fork("stopped")
    stopped.train(ranks, code=75, run__stop_at_step=37)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), whole.arrays())
    scores = whole.score("-k", 4)
    assert scores["hit_rate_at_4"] > 0.85 and scores["trivial_hit_rate_at_4"] < 0.1


def test_any_number_of_ranks_takes_the_same_steps(next_item):
    runs = [next_item.fork(f"on-{ranks}", train__epochs=1, run__log_every=1) for ranks in (1, 3)]
    runs[0].train()
    runs[1].train(3, code=75, run__stop_at_step=3)
    runs[1].train(2)
    first, second = ([record["loss"] for record in run.metrics()] for run in runs)
    assert len(first) == 9 and first == pytest.approx(second, rel=1e-3)


def test_leave_one_out_trains_on_neither_of_the_last_two_and_scores_each_from_the_items_before(next_item, histories):
    next_item.train(data__leave_one_out=True, train__epochs=2, train__validate_every=10**6)
    model, arrays, last = mpi_ps.load(next_item.dir), next_item.arrays(), next_item.metrics()[-1]
    assert last["samples"] == 2 * sum(len(items) - 3 for items in histories.values())
    test_cases = [(items[:-1], items[-1]) for items in histories.values()]
    valid_cases = [(items[:-2], items[-2]) for items in histories.values()]
    scores = next_item.score()
    assert [scores["hit_rate_at_10"], scores["ndcg_at_10"]] == scores_of(arrays, model, test_cases, 10)
    assert last["test_ndcg_at_10"] == pytest.approx(scores["ndcg_at_10"])
    assert [last["valid_hit_rate_at_10"], last["valid_ndcg_at_10"]] == scores_of(arrays, model, valid_cases, 10)

    for user, listed in model.recommend_all(5):
        assert [item for item, _ in listed] == ranked(arrays, model, histories[user])[:5]
    again = model.filtered(seen=True).recommend(7, 100)
    assert [item for item, _ in again] == ranked(arrays, model, histories["7"], seen=True)
    listed = json.loads(cli("recommend", next_item.dir, "--json", "-k", 5, "--basket", 40, "no such", 9, 3).out)
    assert list(listed) == ranked(arrays, model, ["40", "9", "3"])[:5]


def test_a_split_by_date_scores_each_users_first_later_item(next_item, histories):
    next_item.train(2, data__split_at="2024-03-05", train__epochs=2)
    model, scores = mpi_ps.load(next_item.dir), next_item.score()
    cases = [(items[:4], items[4]) for items in histories.values() if len(items) > 4]
    assert scores["users"] == len(cases)
    assert [scores["hit_rate_at_10"], scores["ndcg_at_10"]] == scores_of(next_item.arrays(), model, cases, 10)


def test_a_file_of_next_items_follows_the_validation_file_which_follows_the_lines(next_item, histories, tmp_path):
    (tmp_path / "lines.txt").write_text("".join(f"{user} {' '.join(own[:-2])}\n" for user, own in histories.items()))
    for name, place in [("valid", -2), ("test", -1)]:
        (tmp_path / name).write_text("".join(f"{user},{own[place]}\n" for user, own in histories.items()))
    common = {"train__epochs": 2, "train__validate_every": 10**6}
    next_item.train(data__path=tmp_path / "lines.txt", data__valid=tmp_path / "valid", **common)
    model, arrays = mpi_ps.load(next_item.dir), next_item.arrays()
    for name, place in [("valid", -2), ("test", -1)]:
        scores = model.evaluate(tmp_path / name)
        cases = [(items[:place], items[place]) for items in histories.values()]
        assert [scores["hit_rate_at_10"], scores["ndcg_at_10"]] == scores_of(arrays, model, cases, 10)


def test_a_low_rating_is_no_event_and_a_repeat_is_one():
    rows = [("ann", "tea", 5), ("ann", "ham", 1), ("ann", "jam", 4), ("ann", "tea", 5), ("bob", "ham", 5)]
    frame = pd.DataFrame([*rows, ("bob", "pie", 4)], columns=["user", "item", "rating"])
    model = mpi_ps.fit("next-item", frame, {"model.dim": 8, "train.epochs": 60})
    assert [item for item, _ in model.recommend("ann")] == ["pie"]
    assert {item for item, _ in model.filtered(seen=True).recommend("ann")} == {"tea", "jam", "pie"}
    assert model.filtered(seen=True).recommend(basket=["tea", "jam"])[0][0] == "tea"


def test_an_update_starts_from_the_items_and_the_places(next_item):
    next_item.train(train__epochs=2)
    update = next_item.fork("update", model__init_from=next_item.dir, optimizer__lr=1e-9, train__epochs=1)
    update.train(2)
    for name in ("item", "place"):
        np.testing.assert_allclose(update.arrays()[name], next_item.arrays()[name], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "settings", "code", "message"),
    [
        ("ann,tea\nbob,jam\n", {}, 65, "no user has two items"),
        ("ann,tea\nann,jam\n", {"data__holdout": 0.1}, 2, "use data.leave_one_out or data.split_at"),
        ("user,item,date\nann,tea,2024-03-01\nann,jam,2024-03-02\nann,ham,soon\n", {"data__time": "date"}, 65, "log:4"),
    ],
)
def test_data_without_an_order_to_learn_is_refused(next_item, tmp_path, text, settings, code, message):
    (tmp_path / "log").write_text(text)
    [error] = errors(next_item.train(code=code, data__path=tmp_path / "log", **settings))
    assert message in error
