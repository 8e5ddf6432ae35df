def test_walks_find_the_planted_communities(node2vec, communities):
    node2vec.train(3)
    assert node2vec.score("--labels", communities / "labels.txt")["micro_f1"] > 0.95
