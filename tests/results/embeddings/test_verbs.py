"""What can be asked of every embedding."""

import json
import re

import networkx
import numpy as np
import pandas as pd
import pytest
from gensim.models import KeyedVectors
from sklearn.metrics import roc_auc_score
from support import cli, errors, python

import mpi_ps

# The command, made to read its targets again for each of many small parts.
STREAMING_COMMAND = """
from mpi_ps.cli import main
from mpi_ps.results.embeddings import search

search.KEPT_BYTES = 0
search.PART_QUERIES_IF_READ = 70
exit(main())
"""


@pytest.mark.mpi
@pytest.mark.parametrize("engine", ["blocks", "columns"])
def test_all_neighbours_are_those_of_each_whether_streamed_on_ranks_or_not(line, tmp_path, engine):
    line.train(2, model__order="both", train__samples=100_000, train__engine=engine)
    model = mpi_ps.load(line.dir)
    cli("neighbours", line.dir, "--all", "-k", 3, "-o", tmp_path / "a.csv")
    streamed = python("-c", STREAMING_COMMAND, "neighbours", line.dir, "--all", "-k3", ranks=3)
    assert streamed.out == (tmp_path / "a.csv").read_text()

    table = pd.read_csv(tmp_path / "a.csv", dtype={"id": str, "neighbour": str})
    expected = [pair for name in model for pair in model.neighbours(name, 3)]
    assert table["cosine"].tolist() == pytest.approx([cosine for _, cosine in expected], abs=1e-5)
    assert np.mean(table["neighbour"] == [name for name, _ in expected]) > 0.99
    listed = [name for _, neighbours in model.all_neighbours(3) for name, _ in neighbours]
    assert listed == table["neighbour"].tolist()

    [message] = errors(cli("neighbours", line.dir, "--all", "-o", tmp_path / "no/a.csv", ranks=2, code=2))
    assert "cannot write" in message
    full_disk = cli("neighbours", line.dir, "--all", "-o", "/dev/full", ranks=2, code=74)
    assert "No space left" in errors(full_disk)[0]


def test_contexts_export_word_pairs_get_cosines_and_a_vectors_file_scores_as_its_run(word2vec, tmp_path):
    word2vec.train(train__epochs=1)
    cli("export", word2vec.dir, tmp_path / "c.npy", "--table", "context")
    np.testing.assert_array_equal(np.load(tmp_path / "c.npy"), word2vec.arrays()["context"])
    cli("export", word2vec.dir, tmp_path / "v.txt")
    theirs = KeyedVectors.load_word2vec_format(tmp_path / "v.txt")
    theirs.save_word2vec_format(tmp_path / "theirs.bin", binary=True)
    (tmp_path / "p.tsv").write_text("a1\ta2\t9\na1\tb1\t0\nc1\tc2\t8\nc1\tunknown\t1\n")
    cli("score", word2vec.dir, "--data", tmp_path / "p.tsv", "-o", tmp_path / "s.csv")
    expected = [theirs.similarity(*pair) for pair in [("a1", "a2"), ("a1", "b1"), ("c1", "c2")]]
    scores = pd.read_csv(tmp_path / "s.csv")["score"].tolist()
    assert scores == pytest.approx([*expected, np.nan], abs=1e-5, nan_ok=True)

    options = ["--similarity", tmp_path / "p.tsv"]
    of_file = cli("eval", tmp_path / "theirs.bin", *options, "--json")
    assert json.loads(of_file.out) == word2vec.score(*options)
    misspelt = cli("export", word2vec.dir, tmp_path / "x", "--table", "contexts", code=2)
    assert "did you mean context" in misspelt.err


@pytest.fixture
def hubs(tmp_path):
    """A graph whose degrees and communities both tell links."""
    random = np.random.default_rng(0)
    weights = 1 / np.arange(5, 805) ** 0.9
    pairs = random.choice(800, (40_000, 2), p=weights / weights.sum())
    sources, targets = pairs.T
    is_edge = (sources % 4 == targets % 4) & (sources != targets)
    edges = np.unique(np.sort(pairs[is_edge]), axis=0)
    np.savetxt(tmp_path / "hubs.txt", edges, "%d")
    return tmp_path / "hubs.txt"


def test_links_are_ranked_with_degrees_beside_baselines_that_networkx_agrees_with(line, hubs, tmp_path):
    edges = np.random.default_rng(0).permutation(np.loadtxt(hubs, int))
    for name, part in zip(["valid", "test", "train"], np.split(edges, [300, 900]), strict=True):
        np.savetxt(tmp_path / name, part, "%d")
    line.train(2, data__path=tmp_path / "train", data__valid=tmp_path / "valid")
    scores = line.score("--edges", tmp_path / "test")
    model = mpi_ps.load(line.dir)

    graph = networkx.read_edgelist(tmp_path / "train")
    links = [edge for edge in networkx.read_edgelist(tmp_path / "test").edges if set(edge) <= set(graph)]
    others = np.random.default_rng(1).choice(model.ids, (20_000, 2)).tolist()
    pairs = links + [(u, v) for u, v in others if u != v and not graph.has_edge(u, v)]
    is_link = np.arange(len(pairs)) < len(links)
    pair_scores = {
        "link_auc": model.score(pairs),
        "trivial_link_auc": [graph.degree[u] * graph.degree[v] for u, v in pairs],
        "link_auc_common_neighbours": [len(networkx.common_neighbors(graph, u, v)) for u, v in pairs],
    }
    for name, values in pair_scores.items():
        assert scores[name] == pytest.approx(roc_auc_score(is_link, values), abs=0.015)
    assert scores["link_auc"] > scores["trivial_link_auc"] + 0.03 > 0.8

    recommended = dict(model.recommend(40, 5))
    valid = networkx.read_edgelist(tmp_path / "valid")
    free = [v for v in model if v != "40" and not graph.has_edge("40", v) and not valid.has_edge("40", v)]
    best_first = sorted(model.score([(40, v) for v in free]), reverse=True)
    assert list(recommended.values()) == pytest.approx(best_first[:5], abs=1e-4)


@pytest.mark.parametrize("engine", ["blocks", "columns"])
def test_patience_validates_on_half_of_the_held_out_edges_and_leaves_the_rest_for_eval(line, hubs, engine):
    line = line.fork("run", data__path=hubs, data__holdout=0.2, train__engine=engine)
    line.fork("plain").train(train__samples=10_000)
    settings = {"train__patience": 2, "train__validate_every": 10, "train__samples": 10**9}
    assert "ended by train.patience" in line.train(2, **settings).err
    scores = {record["step"]: record["valid_link_auc"] for record in line.metrics()}
    assert mpi_ps.load(line.dir).step == max(scores, key=scores.get) == max(scores) - 20
    assert line.score()["links"] == line.fork("plain").score()["links"] // 2
    cli("report", line.dir)
    page = (line.dir / "report.html").read_text().partition("<svg")[0]
    assert "ended early by train.patience" in page
    assert f"The best model, of step {max(scores) - 20}" in page
    assert f"{max(scores.values()):.4f}" in page
    assert re.search(r"compute<td>[\d.]+ s", page)


def test_a_local_sweep_resumes_and_compare_shows_what_differs(line, communities):
    sweeps = ["--sweep=model.dim=4,8", "--sweep=optimizer.lr=0.02,1e6"]
    words = ["train", *line.words(train__samples=200_000), *sweeps]
    cli(*words, "--set=run.stop_at_step=5", code=75)
    done = cli(*words, "-n", 2, code=70)
    assert len(errors(done)) == 2
    assert "resuming" in done.err
    assert done.out.split()[:6] == ["run", "model.dim", "state", "step", "loss", str(line.dir / "task-0")]

    labels = communities / "labels.txt"
    compared = cli("compare", line.dir, "--labels", labels, "--json")
    runs = json.loads(compared.out)["runs"]
    assert [run["state"] for run in runs] == ["finished", "failed"] * 2
    assert [run["settings"] for run in runs[::2]] == [{"model.dim": 4}, {"model.dim": 8}]
    expected = mpi_ps.load(line.dir / "task-2").evaluate(labels=labels)
    assert runs[2]["scores"]["micro_f1"] == expected["micro_f1"]
