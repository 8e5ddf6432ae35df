"""A weekly update: new data that has some new ids, and lacks some old ones."""

import shutil

import h5py
import networkx
import numpy as np
import pytest
from support import assert_same_bits, on_threads

import mpi_ps
from mpi_ps.base.arrays import as_slice
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.index import write_index
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.checkpoint.shard import write_shard
from mpi_ps.engines.embedding.old_tables import OldTable
from mpi_ps.engines.embedding.warm_start import Match, copy_rows


@pytest.mark.parametrize(
    ("kind", "settings", "ranks"),
    [
        ("line", {"model__order": "both"}, 2),
        ("line", {"train__engine": "columns"}, 2),
        ("word2vec", {"model__mode": "cbow", "data__min_count": 1}, 2),
        ("recommend", {}, 3),
        ("triples", {}, 2),
    ],
)
def test_missing_ids_are_kept_old_rows_stay_and_new_ones_learn_also_across_a_stop(
    request, tmp_path, kind, settings, ranks
):
    old = request.getfixturevalue(kind).fork("old", **settings)
    old.train()
    before = mpi_ps.load(old.dir)
    before.origin.tables.hold()
    renamed = {table.ids[1]: f"new-{table.ids[1]}" for table in before.tables.values()}
    with (tmp_path / "week").open("w") as week:
        for line in old.settings["data__path"].read_text().splitlines():
            words = [renamed.get(word, word) for word in line.split()]
            week.write(" ".join(words) + "\n")
    keys = {"model__keep_missing": True, "model__freeze_old": True, "model__init_from": old.dir}
    whole = old.fork("whole", data__path=tmp_path / "week", **keys)
    stopped = old.fork("stopped", data__path=tmp_path / "week", **keys)
    assert "kept though the data lacks them" in whole.train(ranks).err
    stopped.train(ranks, code=75, run__stop_at_step=23)
    assert "no new id" in old.fork("same", **keys).train(code=2).err
    shutil.rmtree(old.dir)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), whole.arrays())
    after = mpi_ps.load(whole.dir)
    for name, table in before.tables.items():
        np.testing.assert_array_equal([after.tables[name][old_id] for old_id in table], table.vectors)
    old_id = before.ids[1]
    assert old_id in dict(after.neighbours(renamed[old_id], len(after) // 4))


def piece_of(table, rank, ranks, by_columns):
    if by_columns:
        width = table.shape[1] // ranks
        first = rank * width
        return Piece("vectors", table.shape, range(len(table)), table[:, first : first + width], first)
    rows = range(rank, len(table), ranks)
    return Piece("vectors", table.shape, rows, table[as_slice(rows)])


@pytest.mark.parametrize("new_by_columns", [False, True])
@pytest.mark.parametrize("old_by_columns", [False, True])
@pytest.mark.parametrize(("old_ranks", "new_ranks"), [(16, 16), (8, 2), (2, 8)])
def test_each_old_shard_is_opened_once_and_every_row_reaches_its_owner(
    tmp_path, monkeypatch, old_ranks, new_ranks, old_by_columns, new_by_columns
):
    random = np.random.default_rng(0)
    old = random.random((500, 16), np.float32)
    shards = [
        write_shard(tmp_path / f"shard-{rank}.h5", [piece_of(old, rank, old_ranks, old_by_columns)])
        for rank in range(old_ranks)
    ]
    write_index(tmp_path, shards, {"config": {}, "identity": {}, "facts": {}, "state": {"step": 1}})
    new_rows = random.permutation(600)[:500]
    new_rows[::7] = -1
    match = Match(Checkpoint(tmp_path), {"vectors": OldTable("vectors")}, {"ids": new_rows})
    new = np.zeros((600, 16), np.float32)
    opened = []
    open_file = h5py.File

    def open_and_record(path, **options):
        opened.append(path.name)
        return open_file(path, **options)

    def copy_on_rank(ranks):
        piece = piece_of(new, ranks.rank, new_ranks, new_by_columns)
        copy_rows(match, [piece], ranks)

    monkeypatch.setattr(h5py, "File", open_and_record)
    on_threads(new_ranks, copy_on_rank)
    expected = np.zeros_like(new)
    expected[new_rows[new_rows >= 0]] = old[new_rows >= 0]
    np.testing.assert_array_equal(new, expected)
    assert sorted(opened) == sorted(shard.name for shard in shards)


def rows_of(path):
    return [tuple(line.split()) for line in path.read_text().splitlines()]


def updated_twice(run, tmp_path, rows, ranks=2, **settings):
    """Trains on most rows, and then on two weeks of the rest in turn. Only the last run's folder stays."""
    weeks = np.split(np.array(rows), [len(rows) * 8 // 10, len(rows) * 9 // 10])
    last = None
    for number, week in enumerate(weeks):
        np.savetxt(tmp_path / f"week-{number}", week, "%s")
        this = run.fork(f"run-{number}", data__path=tmp_path / f"week-{number}", **settings)
        if last:
            this.train(ranks, model__init_from=last.dir, model__keep_missing=True)
            shutil.rmtree(last.dir)
        else:
            this.train()
            first = mpi_ps.load(this.dir)
            first.origin.tables.hold()
            assert first.origin.graph
        last = this
    return first, mpi_ps.load(last.dir)


def test_updates_remember_what_users_saw_and_what_is_popular_and_get_no_worse(recommend, tastes, tmp_path):
    rows = rows_of(tastes / "train.tsv")
    first, model = updated_twice(recommend, tmp_path, rows, data__holdout=0.05)
    for user, items in model.recommend_all(400):
        seen = {item for row_user, item in rows if row_user == user}
        assert dict(items).keys() == set(model.ids) - seen
    before = first.evaluate(tastes / "test.tsv", k=3)
    after = model.evaluate(tastes / "test.tsv", k=3)
    assert after["recall_at_3"] >= before["recall_at_3"]
    assert model.evaluate(rows_of(tastes / "test.tsv") + rows, k=3) == after | {"pairs_seen": len(rows)}


def test_an_update_has_the_popularity_of_all_data_and_the_last_word_on_a_rating(tmp_path):
    old = [
        ("ann", "tea", 5),
        ("bob", "tea", 5),
        ("cy", "tea", 4),
        ("ann", "ham", 1),
        ("bob", "jam", 1),
        ("cy", "jam", 5),
    ]
    week = [
        ("bob", "jam", 3),
        ("cy", "tea", 2),
        ("di", "egg", 3),
        ("ann", "tea", 3),
        ("di", "jam", 3),
        ("bob", "egg", 2),
    ]
    mpi_ps.fit("recommend", old, {"model.dim": 4, "run.dir": tmp_path / "old"})
    keys = {"model.dim": 4, "model.init_from": tmp_path / "old", "model.keep_missing": True, "model.popularity": 1}
    model = mpi_ps.fit("recommend", week, keys)
    lists = {user: dict(items).keys() for user, items in model.recommend_all()}
    assert lists == {"ann": {"jam", "egg"}, "bob": {"ham"}, "cy": {"egg", "ham"}, "di": {"tea", "ham"}}
    user = model.users["ann"] / np.linalg.norm(model.users["ann"])
    for item, fans in {"tea": 2, "jam": 3, "egg": 1}.items():
        cosine = user @ model[item] / np.linalg.norm(model[item])
        assert model.score([("ann", item)]) == pytest.approx(cosine + np.log(fans), abs=1e-5)


def test_updates_of_a_graph_remember_its_edges_and_degrees(line, communities, tmp_path):
    rows = sorted({tuple(sorted(row)) for row in rows_of(communities / "edges.txt")})
    rows = np.random.default_rng(0).permutation(rows).tolist()
    _, model = updated_twice(line, tmp_path, rows[100:], train__samples=20_000)
    graph = networkx.Graph(rows[100:])
    for node in model.ids[::50]:
        assert dict(model.recommend(node, 1000)).keys() == set(networkx.non_neighbors(graph, node))
    degrees = model.origin.graph["degree"]
    expected = np.array([len(graph[node]) for node in model])
    np.testing.assert_allclose(degrees / degrees[0], expected / expected[0])
    assert model.evaluate([row[::-1] for row in rows])["links_seen"] == len(rows) - 100


@pytest.mark.parametrize(("kind", "settings"), [("line", {"train.samples": 300_000}), ("deepwalk", {"train.walks": 4})])
def test_an_update_of_a_graph_does_not_forget_the_old_edges(tmp_path, kind, settings):
    """The week's few edges join random nodes, and so say nothing of the communities."""
    graph = networkx.planted_partition_graph(5, 60, 0.3, 0.002, seed=0)
    edges = np.random.default_rng(0).permutation(graph.edges)
    week = np.random.default_rng(1).permutation(300).reshape(-1, 2)
    settings = settings | {"model.dim": 8}
    mpi_ps.fit(kind, edges[300:], settings | {"run.dir": tmp_path / "old"})
    update = mpi_ps.fit(kind, week, settings | {"model.init_from": tmp_path / "old"})
    fresh = mpi_ps.fit(kind, np.vstack([edges[300:], week]), settings)
    of_fresh = fresh.evaluate(edges[:300])["link_auc"]
    assert of_fresh > 0.85
    assert update.evaluate(edges[:300])["link_auc"] > of_fresh - 0.03  # On the week alone, DeepWalk loses 0.28.


def test_updates_of_triples_filter_by_all_of_them_and_get_no_worse(triples, facts, tmp_path):
    rows = rows_of(facts / "train.tsv")
    first, model = updated_twice(triples, tmp_path, rows)
    new = dict(model.complete("e205", "r2", None, 400, new=True))
    known = {tail for head, relation, tail in rows if (head, relation) == ("e205", "r2")}
    assert new.keys() == set(model.ids) - known
    scores = model.evaluate(rows_of(facts / "test.tsv") + rows)
    assert scores["triples_seen"] == len(rows)
    assert scores["mrr"] >= first.evaluate(facts / "test.tsv")["mrr"]


def test_a_lost_history_is_built_again_the_same_on_other_ranks_or_else_refused(recommend, tastes):
    old = recommend.fork("old", train__epochs=1)
    old.train()
    keys = {"data__path": tastes / "valid.tsv", "model__init_from": old.dir, "model__keep_missing": True}
    update = recommend.fork("update", **keys)
    update.train(3, code=75, run__stop_at_step=5)
    [history] = update.dir.glob("prepared/history-*")
    shutil.rmtree(history)
    update.train(code=75, run__stop_at_step=10)
    shutil.rmtree(history)
    shutil.rmtree(old.dir / "prepared")
    assert "data.history = false" in recommend.fork("other", **keys).train(code=65).err
    shutil.rmtree(old.dir)
    assert "restore one of them" in update.train(code=65).err
