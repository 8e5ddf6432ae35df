import json

import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from support import Run, assert_same_bits, cli, errors

import mpi_ps
from mpi_ps.checkpoint.reader import Checkpoint


def rows_of(*paths):
    return [tuple(line.split()) for path in paths for line in path.read_text().splitlines()]


def all_scores(model, score, entity, relation):
    h, r, t = (np.array(own, float) for own in (model[entity], relation, model.vectors))
    if score in ("complex", "rotate"):
        h, r, t = (own.view(complex) for own in (h, r, t))
    if score in ("complex", "distmult"):
        return np.real(t.conj() @ (h * r))
    return -np.linalg.norm((h + r if score == "transe" else h * r / abs(r)) - t, axis=1)


@pytest.mark.parametrize(("score", "ranks"), [("complex", 2), ("distmult", 0), ("transe", 3), ("rotate", 2)])
def test_the_structure_is_learned_and_ranks_are_filtered_by_every_split(triples, facts, tmp_path, score, ranks):
    (tmp_path / "test.tsv").write_text((facts / "test.tsv").read_text() + "new\tr0\te1\ne1\tnew\te2\n")
    triples.train(ranks, model__score=score, data__valid=facts / "valid.tsv", data__test=tmp_path / "test.tsv")
    model, true, places = mpi_ps.load(triples.dir), rows_of(*facts.glob("*.tsv")), [np.inf] * 4
    answers = {}
    for h, r, t in true:
        answers.setdefault((h, r, "relations"), []).append(model.index[t])
        answers.setdefault((t, r, "reverse-relations"), []).append(model.index[h])
    for h, r, t in rows_of(facts / "test.tsv"):
        for given, table, wanted in [(h, "relations", t), (t, "reverse-relations", h)]:
            scores = all_scores(model, score, given, model.tables[table][r])
            places.append(1 + (np.delete(scores, answers[given, r, table]) > scores[model.index[wanted]]).sum())
    found, places = triples.score(), np.array(places)
    expected = {"mrr": np.mean(1 / places)} | {f"hits_at_{k}": np.mean(places <= k) for k in (1, 3, 10)}
    expected |= {"triples": len(places) // 2, "triples_unknown": 2, "triples_seen": 0}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-3)
    # Chance is 0.025. DistMult cannot tell a head from a tail. TransE must lay 40 groups along one line, and reaches
    # 0.48 when plain PyTorch trains it on a full softmax.
    assert found["hits_at_10"] > {"distmult": 0.6, "transe": 0.45}.get(score, 0.9)
    recorded = next(record for record in triples.metrics() if record["step"] == model.step)
    assert triples.score("--data", facts / "valid.tsv")["mrr"] == pytest.approx(recorded["valid_mrr"], abs=1e-9)
    assert model.score([("e5", "r1", "e17")]) == pytest.approx(
        all_scores(model, score, "e5", model.relations["r1"])[model.index["e17"]], abs=1e-4
    )


def test_transe_learns_relations_that_are_translations(triples, tmp_path):
    """The groups are corners of a cube, and relation r leads along its edge r."""
    head, relation, member = np.random.default_rng(0).integers([320, 3, 10], size=(12_000, 3)).T
    group, edge = head // 10, 1 << relation
    rows = np.column_stack([head, relation, (group | edge) * 10 + member])[group & edge == 0]
    rows = np.random.default_rng(0).permutation(np.unique(rows, axis=0))
    np.savetxt(tmp_path / "test.tsv", rows[:300], "e%d\tr%d\te%d")
    np.savetxt(tmp_path / "train.tsv", rows[300:], "e%d\tr%d\te%d")
    triples.train(3, model__score="transe", data__path=tmp_path / "train.tsv", data__test=tmp_path / "test.tsv")
    assert triples.score()["hits_at_10"] > 0.95


@pytest.mark.parametrize("ranks", [0, 3])
def test_a_stop_and_the_way_between_nodes_change_no_bit_and_other_ranks_resume(triples, facts, ranks):
    triples.train(ranks)
    stopped = triples.fork("stopped", cluster__ranks_per_node=1)
    stopped.train(ranks, code=75, run__stop_at_step=37)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), triples.arrays())
    assert triples.metrics()[-1]["samples"] == 12 * 2 * len(rows_of(facts / "train.tsv"))
    stopped.train(2, train__epochs=13)
    assert stopped.score("--data", facts / "test.tsv")["hits_at_10"] > 0.9


def test_heads_and_tails_are_completed_and_every_table_exports(triples, facts, tmp_path):
    triples.train()
    model, trained = mpi_ps.load(triples.dir), set(rows_of(facts / "train.tsv"))
    tails = json.loads(cli("complete", triples.dir, "e205", "r2", "?", "--json", "-k", 5).out)
    heads = json.loads(cli("complete", triples.dir, "?", "r2", "e205", "--json", "-k", 5).out)
    assert {name[:-1] for name in tails} == {"e22"} and {name[:-1] for name in heads} == {"e18"}
    assert tails == dict(model.complete("e205", "r2", None, 5))
    new = model.complete("e205", "r2", None, 400, new=True)
    assert {name for name, _ in new} == {name for name in model if ("e205", "r2", name) not in trained}
    assert "did you mean 'r2'" in errors(cli("complete", triples.dir, "e1", "r22", code=65))[0]
    assert "either its head or its tail" in errors(cli("complete", triples.dir, "e1", "r2", "e3", code=2))[0]
    for name, table in model.tables.items():
        cli("export", triples.dir, tmp_path / "v.bin", "--table", name)
        vectors = KeyedVectors.load_word2vec_format(tmp_path / "v.bin", binary=True)
        assert vectors.index_to_key == table.ids and np.array_equal(vectors.vectors, table.vectors)
    cli("score", triples.dir, "--data", facts / "test.tsv", "-o", tmp_path / "s.tsv", ranks=2)
    table = pd.read_csv(tmp_path / "s.tsv", sep="\t")
    assert table["score"].tolist() == pytest.approx(model.score(rows_of(facts / "test.tsv")), rel=1e-5)


def test_a_model_that_scores_all_alike_gets_the_mean_rank(triples, tmp_path):
    (tmp_path / "t.tsv").write_text("".join(f"e{i}\tr\te{i + 1}\n" for i in range(10)))
    triples.train(data__path=tmp_path / "t.tsv")
    model = mpi_ps.load(triples.dir)
    model.vectors[:] = 0
    assert model.evaluate([("e3", "r", "e7")])["mrr"] == pytest.approx(1 / 5.5)  # Of 11, one other is true.


def test_fit_takes_rows_and_holds_some_out(facts):
    model = mpi_ps.fit(
        "triples", rows_of(facts / "train.tsv"), {"model.dim": 32, "train.epochs": 8, "data.holdout": 0.1}, ranks=2
    )
    assert model.relations.ids == ["r0", "r1", "r2"] and model.evaluate()["hits_at_10"] > 0.9


def settings_of(run):
    return Checkpoint(run.checkpoints()[0]).config


def test_a_sparse_graph_gets_a_higher_penalty_and_more_negatives_and_an_update_keeps_its_runs(facts, tmp_path):
    few_triples = tmp_path / "few.tsv"
    few_triples.write_text("".join((facts / "train.tsv").read_text().splitlines(keepends=True)[:300]))
    starts = {
        "dense": {"data__path": facts / "train.tsv"},
        "sparse": {"data__path": few_triples},
        "update": {"data__path": few_triples, "model__init_from": tmp_path / "dense"},
    }
    chosen = {}
    for name, settings in starts.items():
        run = Run("triples", tmp_path / name, model__dim=8, train__epochs=1, **settings)
        run.train(0)
        model = settings_of(run)["model"]
        chosen[name] = model["penalty"], model["negatives"]
    assert chosen == {"dense": (0.013, 256), "sparse": (0.13, 1024), "update": (0.013, 256)}


def test_a_large_dense_graph_gets_more_negatives_and_shorter_vectors(tmp_path):
    ends = np.random.default_rng(0).integers(10_000, size=(90_000, 2))
    (tmp_path / "large.tsv").write_text("".join(f"e{head}\tr{head % 3}\te{tail}\n" for head, tail in ends.tolist()))
    run = Run("triples", tmp_path / "run", data__path=tmp_path / "large.tsv", train__batch=1024)
    run.train(code=75, run__stop_at_step=1)
    model = settings_of(run)["model"]
    assert (model["dim"], model["negatives"]) == (512, 1024)


@pytest.mark.parametrize(("score", "rate"), [("transe", 0.15), ("rotate", 0.7)])
def test_a_distance_has_its_own_rate_and_almost_no_penalty(triples, score, rate):
    triples.train(0, model__score=score, train__epochs=1)
    settings = settings_of(triples)
    assert (settings["optimizer"]["lr"], settings["model"]["penalty"]) == (rate, 0.0005)


def test_predicting_the_relation_too_tells_the_relations_apart_on_two_ranks(triples, facts):
    triples.train(2, model__relation_weight=1)
    model = mpi_ps.load(triples.dir)
    rows = rows_of(facts / "test.tsv")
    scores = np.array([model.score([(h, relation, t) for h, _, t in rows]) for relation in model.relations.ids])
    likeliest = np.array(model.relations.ids)[scores.argmax(axis=0)]
    assert np.mean(likeliest == [relation for _, relation, _ in rows]) > 0.9
