"""A model of table data goes on with another day's data."""

import numpy as np
import pandas as pd
import pytest
from support import Run, assert_same_bits, cli, errors

import mpi_ps

KINDS = ["logreg", "fm", "mlp", "deepfm"]
UNMOVED = {"optimizer__lr": 1e-30}


def date_at(hours):
    return pd.to_datetime(20_000 * 86_400 + 3599 * hours, unit="s").floor("s")


def write_day(path, sites, seed=0, spread=1, labels=("no", "yes"), start=0):
    """Even sites get the second label."""
    random = np.random.default_rng(seed)
    site = random.choice(sites, 600)
    table = pd.DataFrame({"site": [f"s{n}" for n in site], "hour": random.normal(0, spread, len(site))})
    table["date"] = date_at(start + random.random(len(site)))
    table["label"] = np.take(labels, 1 - site % 2)
    table.to_csv(path, index=False)
    return table


def rows_of(sites, date):
    return [{"site": f"s{n}", "hour": 0.5, "date": date} for n in sites]


def first_day(kind, folder, **settings):
    write_day(folder / "day1.csv", range(20))
    small = {"mlp": {"model__hidden": "[8]"}, "deepfm": {"model__hidden": "[8]", "model__dim": 4}}.get(kind, {})
    settings = {"train__batch": 30, "train__epochs": 3, "data__min_count": 2, **small, **settings}
    run = Run(kind, folder / "day1", data__path=folder / "day1.csv", **settings)
    run.train()
    return run


def next_day(run, name, sites, hours_later=1, **settings):
    path = run.dir.with_name(f"{name}.csv")
    write_day(path, sites, seed=1, spread=5, start=hours_later)
    return run.fork(name, data__path=path, model__init_from=run.dir, **settings)


def categories(run):
    return [name[1:] for name in run.arrays()["vocabulary"].tobytes().decode().split()]


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_starts_from_the_chances_of_its_source_whatever_the_days_order_and_scale(kind, tmp_path):
    source = first_day(kind, tmp_path)
    dense = {"model__dense_lr": 1e-30, "train__epochs": 1} if kind == "deepfm" else {}
    update = next_day(source, "day2", range(10, 40), **UNMOVED, **dense)
    assert "20 categories are kept, 20 added" in update.train(3).err
    rows = pd.read_csv(tmp_path / "day1.csv")
    np.testing.assert_allclose(mpi_ps.load(update.dir).predict(rows), mpi_ps.load(source.dir).predict(rows), atol=1e-5)


@pytest.mark.parametrize("kind", ["logreg", "fm", "deepfm"])
def test_an_update_after_a_long_gap_learns_new_categories_and_keeps_those_that_it_lacks(kind, tmp_path):
    update = next_day(first_day(kind, tmp_path), "day2", range(20, 30), hours_later=720)
    update.train(2, cluster__servers=1)
    chances = mpi_ps.load(update.dir).predict(rows_of(range(30), str(date_at(720.5))))[:, 1]
    assert (chances > 0.5).tolist() == [n % 2 == 0 for n in range(30)]


def test_the_optimisers_state_goes_on_by_name_and_follows_the_batch(tmp_path):
    source = first_day("logreg", tmp_path)
    update = next_day(source, "day2", range(18, 40), train__batch=60, data__forget_after=2)
    update.train(2)
    before, after = (
        dict(zip(categories(run), run.arrays()["optimizer/weight/squares"][-len(categories(run)) :, 0], strict=True))
        for run in (source, update)
    )
    assert [after[f"s{n}"] for n in range(18)] == pytest.approx([before[f"s{n}"] / 4 for n in range(18)])
    assert update.arrays()["versions/weight"].tolist() == [60 + 30]


def test_a_category_is_forgotten_after_so_many_updates_without_it(tmp_path):
    run = source = first_day("logreg", tmp_path, data__forget_after=2)
    found = []
    for day, sites in enumerate([range(4, 22), [0, 1, 20, 21], [20, 21]], 2):
        run = next_day(run, f"day{day}", sites, **UNMOVED)
        run.train(2)
        found.append(sorted(int(name[1:]) for name in categories(run)))
    assert found == [[*range(22)], [0, 1, *range(4, 22)], [0, 1, 20, 21]]
    rows = rows_of([0, 1], "2024-10-04")
    np.testing.assert_allclose(mpi_ps.load(run.dir).predict(rows), mpi_ps.load(source.dir).predict(rows), atol=1e-6)


def test_an_update_resumes_without_its_source_and_its_prepared_data(tmp_path):
    source = first_day("fm", tmp_path)
    whole, update = (next_day(source, name, range(10, 40), data__forget_after=1) for name in ("whole", "day2"))
    whole.train(2)
    update.train(2, code=75, run__stop_at_step=25)
    source.dir.rename(tmp_path / "gone")
    (update.dir / "prepared").rename(tmp_path / "gone-too")
    update.train(2)
    assert_same_bits(update.arrays(), whole.arrays())


def test_the_vocabulary_of_an_update_does_not_depend_on_the_ranks(tmp_path):
    source = first_day("logreg", tmp_path)
    runs = [next_day(source, f"on{ranks}", range(5, 200), data__forget_after=1) for ranks in (1, 4)]
    for run, ranks in zip(runs, (1, 4), strict=True):
        run.train(ranks)
    assert categories(runs[0]) == categories(runs[1])
    assert runs[0].metrics()[-1]["loss"] == pytest.approx(runs[1].metrics()[-1]["loss"], rel=1e-4)


def test_a_day_that_lacks_a_class_keeps_its_output(tmp_path):
    days = [write_day(tmp_path / "a.csv", range(8)), write_day(tmp_path / "b.csv", range(8, 12), labels=["x", "x"])]
    source = mpi_ps.fit("logreg", pd.concat(days), {"run.dir": tmp_path / "source"})
    update = mpi_ps.fit("logreg", days[0], {"model.init_from": tmp_path / "source", "optimizer.lr": 1e-30})
    assert update.classes == ["no", "x", "yes"]
    np.testing.assert_allclose(update.predict(days[1]), source.predict(days[1]), atol=1e-6)


@pytest.mark.parametrize("indices", [range(3), range(2, 9)], ids=["fewer", "more"])
def test_sparse_rows_keep_their_weights_when_the_highest_index_changes(indices, tmp_path):
    for name, used in [("a", range(6)), ("b", indices)]:
        (tmp_path / name).write_text("".join(f"{i % 2} {i}:1\n" for i in used) * 20)
    source = Run("logreg", tmp_path / "source", data__path=tmp_path / "a")
    source.train()
    update = source.fork("update", data__path=tmp_path / "b", model__init_from=source.dir, **UNMOVED)
    update.train(2)
    np.testing.assert_array_equal(update.arrays()["weights/weight"][:6], source.arrays()["weights/weight"])
    assert cli("eval", update.dir, "--data", tmp_path / "a").out.split()[3] == "1.0000"


def test_an_update_with_other_columns_is_refused(tmp_path):
    source = first_day("logreg", tmp_path)
    write_day(tmp_path / "other.csv", range(9)).rename(columns={"site": "town"}).to_csv(
        tmp_path / "other.csv", index=False
    )
    update = source.fork("update", data__path=tmp_path / "other.csv", model__init_from=source.dir)
    assert "read other columns" in errors(update.train(2, code=2))[0]
