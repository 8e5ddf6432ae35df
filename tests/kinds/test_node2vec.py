from mpi_ps.data.graph.generate import write_communities
from mpi_ps.engines.embedding.samples.windows import MOST_SCANNING


def test_walks_find_the_planted_communities(node2vec, communities):
    node2vec.train(3)
    assert node2vec.score("--labels", communities / "labels.txt")["micro_f1"] > 0.95


def test_pairs_that_are_sent_to_their_ranks_find_the_communities(node2vec, tmp_path):
    write_communities(tmp_path, nodes=1300, communities=4, mixing=0.3)  # Enough for five ranks.
    node2vec.train(MOST_SCANNING + 1, data__path=tmp_path / "edges.txt", train__batch=26_000)
    assert all(rank["samples"] and rank["bytes_sent"] for rank in node2vec.status()["ranks"])
    assert node2vec.score("--labels", tmp_path / "labels.txt")["micro_f1"] > 0.95
