"""Scores count only what the model has not met, and stand beside those of the trivial model."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest
from scipy.stats import rankdata

import mpi_ps
from mpi_ps.results.embeddings.node_scores import classify_nodes

QUICK = {
    "line": {"train__samples": 500_000},  # Near chance, the AUC varies much with the order of the links.
    "recommend": {"train__epochs": 1},
    "triples": {"train__epochs": 1},
}


def rows_of(path):
    return [tuple(line.split()) for line in path.read_text().splitlines()]


def save(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("kind", "score", "count"),
    [
        ("line", "link_auc", "links_seen"),
        ("recommend", "recall_at_20", "pairs_seen"),
        ("triples", "mrr", "triples_seen"),
    ],
)
def test_rows_that_were_trained_on_are_counted_and_left_out(request, tmp_path, kind, score, count):
    run = request.getfixturevalue(kind).fork("run", **QUICK[kind])
    rows = rows_of(run.settings["data__path"])
    if kind == "line":
        rows = sorted({tuple(sorted(row)) for row in rows})
    honest = rows[::20]
    trained = sorted(set(rows) - set(honest))
    leaked = trained[:150]
    if kind == "line":
        leaked = [row[::-1] for row in leaked]
    mixed = save(tmp_path / "mixed", honest + leaked)
    train_file = save(tmp_path / "train", trained)
    log = run.train(data__path=train_file, data__valid=mixed, train__validate_every=10**6).err
    assert "data.valid: left out 150 of" in log
    model = mpi_ps.load(run.dir)
    expected = model.evaluate(honest)
    assert model.evaluate(mixed) == expected | {count: 150}
    record = run.metrics()[-1]
    assert record[f"valid_trivial_{score}"] == pytest.approx(expected[f"trivial_{score}"], abs=0.03)
    assert record[f"valid_{score}"] == pytest.approx(expected[score], abs=0.03)
    with pytest.raises(mpi_ps.DataError, match="already seen all 150"):
        model.evaluate(leaked)


@pytest.mark.parametrize(("kind", "count"), [("line", "links_seen"), ("triples", "triples_seen")])
def test_rows_that_an_earlier_run_was_trained_on_are_left_out_too(request, tmp_path, kind, count):
    old = request.getfixturevalue(kind).fork("old", **QUICK[kind])
    rows = rows_of(old.settings["data__path"])
    if kind == "line":
        rows = sorted({tuple(sorted(row)) for row in rows})
    honest, week, *earlier = (rows[first::10] for first in range(10))
    leaked = earlier[0][:150]
    mixed = save(tmp_path / "mixed", honest + leaked)
    old.train(data__path=save(tmp_path / "earlier", list(chain(*earlier))))
    update = old.fork("update", data__path=save(tmp_path / "week", week), data__valid=mixed)
    log = update.train(model__init_from=old.dir, model__keep_missing=True, train__validate_every=10**6).err
    assert "data.valid: left out 150 of" in log
    model = mpi_ps.load(update.dir)
    assert model.evaluate(mixed) == model.evaluate(honest) | {count: 150}


def test_the_reverse_of_a_directed_edge_and_another_relation_are_new():
    ring = [(i, (i + 1) % 30) for i in range(30)]
    graph = mpi_ps.fit("line", ring, {"data.directed": True, "model.dim": 4, "train.samples": 10_000})
    assert graph.evaluate([(1, 0), (0, 1)])["links_seen"] == 1
    facts = mpi_ps.fit("triples", [("a", "p", "b"), ("a", "r", "b"), ("b", "q", "c")], {"model.dim": 4})
    assert facts.evaluate([("a", "q", "b"), ("b", "p", "a"), ("a", "r", "b")])["triples_seen"] == 1


def test_eval_agrees_with_the_lists_where_the_test_file_repeats_held_out_pairs(tastes):
    trained = rows_of(tastes / "train.tsv")
    fresh = rows_of(tastes / "test.tsv")
    model = mpi_ps.fit("recommend", trained, {"model.dim": 8, "train.epochs": 1, "data.holdout": 0.2})
    lists = {user: dict(items) for user, items in model.recommend_all(20)}
    wanted = Counter(user for user, _ in fresh)
    recall = sum((item in lists[user]) / wanted[user] for user, item in fresh) / len(wanted)
    scores = model.evaluate(fresh + trained)
    assert scores["recall_at_20"] == pytest.approx(recall)
    assert scores["pairs_seen"] == len(trained)


def test_the_trivial_mrr_ranks_entities_by_their_triples(facts):
    trained = rows_of(facts / "train.tsv")
    tested = rows_of(facts / "test.tsv")[:40]
    model = mpi_ps.fit("triples", trained, {"model.dim": 4, "train.epochs": 1})
    degrees = Counter(entity for head, _, tail in trained for entity in {head, tail})
    true = set(trained + tested)
    positions = []
    for head, relation, tail in tested:
        tails = [tail] + [other for other in degrees if (head, relation, other) not in true]
        heads = [head] + [other for other in degrees if (other, relation, tail) not in true]
        for rivals in (tails, heads):
            positions.append(rankdata([-degrees[entity] for entity in rivals])[0])
    assert model.evaluate(tested)["trivial_mrr"] == pytest.approx(np.mean(1 / np.array(positions)))


def test_the_trivial_micro_f1_is_the_share_of_the_commonest_label():
    labels = [{"common"}] * 700 + [{"rare"}] * 300
    vectors = np.eye(2, dtype=np.float32)[[0] * 700 + [1] * 300]
    scores = classify_nodes(vectors, labels, 0.5)
    assert scores["micro_f1"] == 1
    assert scores["trivial_micro_f1"] == pytest.approx(0.7, abs=0.02)


def test_held_out_edges_are_scored_at_the_end(line):
    line.train(2, data__holdout=0.1, train__samples=300_000)
    record = line.metrics()[-1]
    scores = mpi_ps.load(line.dir).evaluate()
    assert record["test_link_auc"] == pytest.approx(scores["link_auc"], abs=0.03)
    assert record["test_trivial_link_auc"] == pytest.approx(scores["trivial_link_auc"], abs=0.03)


@pytest.mark.parametrize("kind", ["word2vec", "fasttext"])
def test_word_vectors_have_only_their_own_verbs(kind, tmp_path):
    settings = {"model.dim": 4, "data.min_count": 1, "model.sample": 0}
    words = mpi_ps.fit(kind, ["the oak and the elm and the ash"] * 20, settings)
    path = save(tmp_path / "similarity.txt", [("oak", "elm", "9"), ("oak", "the", "1"), ("ash", "and", "2")])
    assert not hasattr(words, "recommend")
    with pytest.raises(mpi_ps.ConfigError, match="similarity="):
        words.evaluate(path)
    assert words.evaluate(similarity=path)["pairs"] == 3
