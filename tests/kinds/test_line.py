import json

import h5py
import numpy as np
import pytest
from gensim.models import KeyedVectors
from support import assert_same_bits, cli, errors, python

import mpi_ps
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.graph.generate import write_communities
from mpi_ps.engines.embedding.samples.edges import CACHED_TABLE_BYTES
from mpi_ps.results.embeddings.node_scores import classify_nodes


def community_f1(run):
    model = mpi_ps.load(run.dir)
    return classify_nodes(model.vectors, [{str(int(name) % 4)} for name in model.ids], 0.5)["micro_f1"]


@pytest.mark.parametrize(
    ("ranks", "engine", "servers", "order"),
    [
        (0, "blocks", 0, 2),
        (2, "blocks", 0, 1),
        (4, "blocks", 0, "both"),
        (0, "columns", 0, 1),
        (3, "columns", 0, 2),
        (4, "columns", 2, "both"),
    ],
)
@pytest.mark.mpi
def test_planted_communities_are_found(line, ranks, engine, servers, order):
    line.train(ranks, train__engine=engine, cluster__servers=servers, model__order=order, train__samples=2_000_000)
    assert community_f1(line) > 0.95
    assert line.metrics()[-1]["samples"] == pytest.approx(2_000_000 * (1 + (order == "both")), rel=1e-3)


# The column engine damps a row that one batch touches often, which in so small a table is every row.
@pytest.mark.parametrize(("ranks", "engine", "tolerance"), [(0, "blocks", 0.065), (2, "columns", 0.15)])
def test_scores_reach_their_closed_form(line, tmp_path, ranks, engine, tolerance):
    """With enough dimensions, vertex . context = log(w_uv / (k * out_u * noise_v))."""
    weights = np.random.default_rng(0).integers(1, 9, (20, 20))
    weights[:, :5] *= 4  # With degrees so uneven, a wrong power of the noise shows.
    (tmp_path / "g").write_text("".join(f"{u} {v} {w}\n" for (u, v), w in np.ndenumerate(weights)))
    line.train(
        ranks,
        data__path=tmp_path / "g",
        data__directed=True,
        train__engine=engine,
        train__samples=1_500_000,
        optimizer__lr=0.015,
        train__column_batch=64,
        model__decay=0,
    )
    noise = (weights.sum(axis=0) + weights.sum(axis=1) - weights.diagonal()) ** 0.75
    expected = np.log(weights / (5 * weights.sum(axis=1, keepdims=True) * noise / noise.sum()))
    arrays, rows = line.arrays(), np.argsort(np.array(mpi_ps.load(line.dir).ids, int))
    misses = arrays["vertex"][rows] @ arrays["context"][rows].T - expected
    assert np.abs(misses).mean() < tolerance


@pytest.mark.parametrize("ranks", [2, 3])
def test_scores_reach_their_closed_form_while_blocks_rotate(line, tmp_path, ranks):
    """Negatives come from the target's block, so out_u and noise_v are taken within that block."""
    kinds = np.arange(192) % 6
    weights = np.random.default_rng(0).integers(1, 9, (6, 6))[np.ix_(kinds, kinds)]
    (tmp_path / "g").write_text("".join(f"{u} {v} {w}\n" for (u, v), w in np.ndenumerate(weights)))
    line.settings |= {"model__decay": 0}
    line.train(ranks, data__path=tmp_path / "g", data__directed=True, train__samples=6_000_000, optimizer__lr=0.015)
    assert all(rank["samples"] for rank in line.status()["ranks"])
    nodes = np.array(mpi_ps.load(line.dir).ids, int)
    weights, blocks = weights[np.ix_(nodes, nodes)], np.arange(192) % (2 * ranks)
    noise = (weights.sum(axis=0) + weights.sum(axis=1) - weights.diagonal()) ** 0.75
    together = blocks[:, None] == blocks
    expected, arrays = np.log(weights / (5 * (weights @ together) * noise / (noise @ together))), line.arrays()
    assert np.abs(arrays["vertex"] @ arrays["context"].T - expected).mean() < 0.2 * expected.std()


@pytest.mark.mpi
def test_blocks_give_the_same_bits_passed_in_memory_or_between_nodes_in_many_parts(line, tmp_path):
    """With both orders and short spans, one model's block is still on its way when the other's set out."""
    write_communities(tmp_path, nodes=1300, communities=4, mixing=0.3)  # Enough for five ranks.
    settings = {"model__order": "both", "model__dim": 19, "train__samples": 1_100_000, "train__passes": 6}
    line = line.fork("together", data__path=tmp_path / "edges.txt", run__log_every=1, **settings)
    line.train(5)
    assert all(rank["samples"] and not rank["bytes_sent"] for rank in line.status()["ranks"])
    small = "from mpi_ps.engines.embedding import rotation; rotation.PART_BYTES = 200\n"
    small += "from mpi_ps.cli import main; exit(main())"
    for per_node in (1, 2):
        apart = line.fork(f"{per_node}", cluster__ranks_per_node=per_node)
        python("-c", small, "train", *apart.words(), ranks=5)
        assert_same_bits(apart.arrays(), line.arrays())


@pytest.mark.parametrize("order", [1, 2])
def test_16_bit_transfer_halves_the_traffic_keeps_the_quality_and_resumes_to_the_same_bits(line, order):
    settings = {"model__order": order, "model__dim": 32, "cluster__ranks_per_node": 1}
    line.train(3, **settings)
    whole, stopped = (line.fork(name, **settings, cluster__wire="bfloat16") for name in ("whole", "stopped"))
    whole.train(3)
    stopped.train(3, code=75, run__stop_at_step=37)
    stopped.train(3)
    assert_same_bits(stopped.arrays(), whole.arrays())
    halved, full = (sum(record["bytes_sent"] for record in run.metrics()) for run in (whole, line))
    assert halved / full == pytest.approx((64 + 8) / (128 + 8), abs=0.02) and community_f1(whole) > 0.95


def test_a_table_too_large_for_the_cache_finds_the_communities(line):
    line.train(model__dim=3600, train__samples=300_000, optimizer__lr=0.05)
    assert CACHED_TABLE_BYTES < 600 * 3600 * 4 and community_f1(line) > 0.95


@pytest.mark.parametrize("engine", ["blocks", "columns"])
@pytest.mark.parametrize(
    "edges", ["a b\n", "a a\n", "".join(f"hub {i}\n" for i in range(500))], ids=["one edge", "one loop", "star"]
)
def test_tiny_and_lopsided_graphs_train_on_more_ranks_than_columns(line, tmp_path, engine, edges):
    (tmp_path / "g").write_text(edges)
    line.train(
        4, data__path=tmp_path / "g", train__engine=engine, model__dim=3, model__order="both", train__samples=20_000
    )
    arrays = line.arrays()
    assert len(arrays["vertex"]) == len(set(edges.split()))
    assert all(0 < np.abs(arrays[name]).max() < 10 for name in ("first_order", "vertex", "context"))


def test_a_sample_count_past_two_to_the_31_is_scheduled_whole(line):
    line.train(2, code=75, train__samples=2**40, run__stop_at_step=3)
    assert line.status()["total_steps"] == -(-(2**40) // 10_000)
    assert sum(rank["samples"] for rank in line.status()["ranks"]) == pytest.approx(30_000, rel=0.1)


def test_column_traffic_is_within_the_protocols_bound_whatever_the_dim(line):
    per_edge = []
    for dim in (32, 256):
        run = line.fork(f"dim{dim}")
        run.train(3, train__engine="columns", cluster__servers=2, model__dim=dim, train__samples=100_000)
        per_edge.append(sum(record["bytes_sent"] for record in run.metrics()) / 100_000)
    assert per_edge == [2 * (8 + 8 * 6)] * 2


def test_block_traffic_is_half_a_table_for_each_node_and_pass(line):
    line.train(2, train__passes=7, model__dim=32, cluster__ranks_per_node=1)
    sent = sum(record["bytes_sent"] for record in line.metrics())
    assert sent == pytest.approx(7 * 600 * (32 * 4 + 8), rel=0.01)


def test_first_values_do_not_depend_on_ranks_or_engine(line):
    still = {"optimizer__lr": 1e-30, "train__samples": 100}
    line.train(**still)
    for engine in ("blocks", "columns"):
        line.fork(engine).train(3, train__engine=engine, **still)
        np.testing.assert_array_equal(line.fork(engine).arrays()["vertex"], line.arrays()["vertex"])
    assert np.abs(line.arrays()["vertex"]).max() == pytest.approx(0.5 / 20, rel=0.01)


@pytest.mark.parametrize("source", ["run", "vectors.txt", "vectors.bin"])
def test_warm_start_keeps_old_vectors_and_adds_new_nodes(line, tmp_path, communities, source):
    line.train()
    if source != "run":
        cli("export", line.dir, tmp_path / source)
    (tmp_path / "more").write_text((communities / "edges.txt").read_text() + "new 1\nnew 5\n")
    later = line.fork("later", data__path=tmp_path / "more", model__init_from=tmp_path / source, optimizer__lr=1e-30)
    assert "600 ids kept, 1 new" in later.train(2, train__engine="columns" if source == "vectors.bin" else "blocks").err
    old, new = mpi_ps.load(line.dir), mpi_ps.load(later.dir)
    np.testing.assert_array_equal([new[name] for name in old], old.vectors)
    assert 0 < np.abs(new["new"]).max() <= 0.5 / 20
    assert "length 20, not 8" in later.fork("narrow").train(code=2, model__dim=8).err


def test_every_export_format_gives_the_same_bits(line, tmp_path):
    line.train(2, model__order="both", train__samples=50_000)
    model = mpi_ps.load(line.dir)
    np.testing.assert_allclose(np.linalg.norm(model.vectors.reshape(600, 2, 20), axis=2), 1, rtol=1e-5)
    for suffix in ("txt", "bin", "npy", "h5", "tsv"):
        cli("export", line.dir, tmp_path / f"v.{suffix}")
    found = [
        ((tmp_path / "v.ids.txt").read_text().split(), np.load(tmp_path / "v.npy")),
        ((tmp_path / "v.metadata.tsv").read_text().split(), np.loadtxt(tmp_path / "v.tsv", np.float32)),
    ]
    with h5py.File(tmp_path / "v.h5") as file:
        found.append((list(file["ids"].asstr()), file["vectors"][:]))
    for suffix in ("txt", "bin"):
        vectors = KeyedVectors.load_word2vec_format(tmp_path / f"v.{suffix}", binary=suffix == "bin")
        found.append((vectors.index_to_key, vectors.vectors))
    for ids, values in found:
        assert ids == model.ids
        np.testing.assert_array_equal(values, model.vectors)
    assert [name for name, _ in model.neighbours(7, 5)] == [name for name, _ in vectors.most_similar("7", topn=5)]


def test_an_id_with_a_space_is_refused_by_word2vec_export_with_a_way_out(line, tmp_path):
    (tmp_path / "g.csv").write_text("New York,Boston\nBoston,Salem\n")
    line.train(data__path=tmp_path / "g.csv", train__samples=100)
    assert '"New York" has white space' in (message := cli("export", line.dir, tmp_path / "v.txt", code=65).err)
    assert "--format npy" in message and not (tmp_path / "v.txt").exists()
    cli("export", line.dir, tmp_path / "v.npy")
    assert "New York" in (tmp_path / "v.ids.txt").read_text().splitlines()


def test_eval_scores_labels_and_held_out_links(line, tmp_path, communities):
    line.train(data__holdout=0.1, model__order=1)
    rows = (communities / "labels.txt").read_text().replace(" ", ";").replace("\n", "\r\n")
    (tmp_path / "labels.csv").write_text("\ufeffCommunities\r\nnode;label\r\n" + rows)
    (tmp_path / "named.csv").write_text("Remark,Label,ID\n" + "".join(f"ok,{i % 4},{i}\n" for i in range(600)))
    scores = line.score("--labels", communities / "labels.txt")
    assert scores == line.score("--labels", tmp_path / "named.csv")
    assert scores == line.score("--labels", tmp_path / "labels.csv")
    # At best, links within a community (77.5%) rank above the three quarters of other pairs that cross one.
    assert scores["micro_f1"] > 0.95 and 0.6 < scores["link_auc"] < 0.82
    assert line.score("--edges", communities / "edges.txt")["link_auc"] > scores["link_auc"]


def test_classification_agrees_with_liblinear():
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import normalize

    random = np.random.default_rng(0)
    classes = random.integers(5, size=500)
    vectors = (random.normal(size=(500, 12)) + np.eye(12)[classes] * 1.5 + 1).astype(np.float32)
    expected = []
    for seed in range(5):
        train, test = np.split(np.random.default_rng(seed).permutation(500), 2)
        model = OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear")).fit(
            normalize(vectors[train]), classes[train]
        )
        expected.append(
            [f1_score(classes[test], model.predict(normalize(vectors[test])), average=a) for a in ("micro", "macro")]
        )
    scores = classify_nodes(vectors, [{str(label)} for label in classes], 0.5)
    assert [scores["micro_f1"], scores["macro_f1"]] == pytest.approx(np.mean(expected, axis=0), abs=0.003)


def test_prepared_data_and_python_give_the_commands_result(line, tmp_path, communities):
    line.train(2)
    cli("prepare", communities / "edges.txt", tmp_path / "graph")
    config = {
        "run": {"dir": str(tmp_path / "api")},
        "data": {"path": str(tmp_path / "graph")},
        "model": {"kind": "line", "dim": 20},
        "train": {"samples": 10**6, "batch": 10**4},
    }
    python("-c", f"import mpi_ps; assert mpi_ps.train({json.dumps(config)}).finished", ranks=2)
    assert_same_bits(line.fork("api").arrays(), line.arrays())


def test_bad_data_is_one_message_and_exit_65_on_many_ranks(line, tmp_path):
    (tmp_path / "g").write_text("a b 1\nb c -1\n")
    [message] = errors(line.train(3, code=65, data__path=tmp_path / "g"))
    assert 'g:2: weight "-1" is negative' in message


def test_a_diverging_rate_stops_with_exit_70_and_saves_nothing(line):
    [message] = errors(line.train(2, code=70, optimizer__lr=1e6))
    assert "lower optimizer.lr" in message and not line.checkpoints()


def test_a_checkpoint_records_the_length_and_the_batch_that_followed_from_the_graph(line, tmp_path):
    (tmp_path / "ring").write_text("".join(f"{i} {(i + 1) % 400}\n" for i in range(400)))
    unset = {"train__samples": "", "train__batch": ""}
    line.train(code=75, data__path=tmp_path / "ring", model__dim=4, run__stop_at_step=1, **unset)
    train = Checkpoint(line.checkpoints()[0]).config["train"]
    assert (train["samples"], train["batch"]) == (4000 * 400, 10_000)


def test_a_run_ten_times_as_long_is_no_worse(line, tmp_path):
    """The graph is sparse and its communities are faint, so there is much noise to learn."""
    write_communities(tmp_path, nodes=600, communities=4, mixing=0.3, degree=5)
    line.settings |= {"data__path": tmp_path / "edges.txt", "model__dim": 64}
    scores = []
    for samples in (1_500_000, 15_000_000):
        run = line.fork(str(samples), train__samples=samples)
        run.train()
        scores.append(community_f1(run))
    assert scores[1] > scores[0] - 0.02 > 0.5
