import numpy as np
import pytest
from gensim.models import KeyedVectors
from support import assert_same_bits, cli, errors

import mpi_ps


def purity(model, group):
    return np.mean([group(other) == group(name) for name in model for other, _ in model.neighbours(name, 3)])


@pytest.mark.parametrize(
    ("mode", "engine"), [("skipgram", ""), ("skipgram", "columns"), ("cbow", ""), ("cbow", "columns")]
)
def test_topics_are_found_with_steady_norms_on_more_ranks(word2vec, mode, engine):
    norms = []
    for ranks in (1, 5):
        run = word2vec.fork(f"on{ranks}", model__mode=mode, train__engine=engine, run__log_every=20)
        run.train(ranks)
        model, losses = mpi_ps.load(run.dir), [record["loss"] for record in run.metrics()]
        assert purity(model, lambda word: word[0]) == 1 and losses[-1] < losses[1] < losses[0]
        norms.append(np.linalg.norm(model.vectors, axis=1).mean())
    assert norms[1] == pytest.approx(norms[0], rel=0.15)


def test_the_end_of_a_huge_line_is_trained_and_odd_spaces_survive_export(word2vec, tmp_path, topics):
    odd = ["x\u00a0y", "x\u3000y", "x\u0085y", "x\u2028y"]
    (tmp_path / "t").write_text(topics.read_text().replace("\n", " ") * 2 + " ".join(odd * 100))
    word2vec.train(2, data__path=tmp_path / "t", train__epochs=3)
    for name in ("v.txt", "v.bin"):
        cli("export", word2vec.dir, tmp_path / name)
        vectors = KeyedVectors.load_word2vec_format(tmp_path / name, binary=name == "v.bin")
        assert {word for word, _ in vectors.most_similar(odd[0], topn=3)} == set(odd[1:])
    assert (
        "324 ids kept"
        in word2vec.fork("again")
        .train(data__path=tmp_path / "t", model__init_from=tmp_path / "v.txt", train__epochs=1)
        .err
    )


def test_an_empty_vocabulary_says_so(word2vec):
    assert "lower data.min_count" in errors(word2vec.train(2, code=65, data__min_count=10**6))[0]


def test_similarity_and_analogy_scores_agree_with_gensim(word2vec, tmp_path):
    word2vec.train(data__max_vocabulary=300)
    cli("export", word2vec.dir, tmp_path / "v.txt")
    vectors, random = KeyedVectors.load_word2vec_format(tmp_path / "v.txt"), np.random.default_rng(0)
    triples = [random.choice(vectors.index_to_key, 3, replace=False).tolist() for _ in range(60)]
    answers = [vectors.most_similar([b, c], [a])[i % 3 == 0][0] for i, (a, b, c) in enumerate(triples)]
    (tmp_path / "q").write_text(
        ": all\n" + "".join(f"{' '.join(t)} {d}\n".upper() for t, d in zip(triples, answers, strict=True))
    )
    (tmp_path / "s").write_text(
        "Word 1\tWord 2\tScore\n" + "".join(f"{a}\t{b}\t{i}\n" for i, (a, b, _) in enumerate(triples))
    )
    scores = word2vec.score("--similarity", tmp_path / "s", "--analogies", tmp_path / "q")
    assert len(vectors) == 300 and scores["analogy"] == vectors.evaluate_word_analogies(str(tmp_path / "q"))[0] == 2 / 3
    assert scores["similarity"] == pytest.approx(vectors.evaluate_word_pairs(str(tmp_path / "s"))[1][0], abs=1e-3)
    assert cli("neighbours", word2vec.dir, triples[0][0]).out.split()[0] == vectors.most_similar(triples[0][0])[0][0]


def test_cbow_trains_on_every_rank_of_a_node_and_resumes_to_the_same_bits(word2vec):
    whole, stopped = (word2vec.fork(name, model__mode="cbow") for name in ("whole", "stopped"))
    whole.train(3)
    stopped.train(3, code=75, run__stop_at_step=37)
    stopped.train(3)
    assert_same_bits(stopped.arrays(), whole.arrays())
    samples = [rank["samples"] for rank in whole.status()["ranks"]]
    assert samples == pytest.approx([sum(samples) / 3] * 3, rel=0.02)


def test_a_run_begun_with_the_earlier_default_rate_keeps_it(word2vec):
    word2vec.train(code=75, optimizer__lr=0.025, schedule__kind="fixed", run__stop_at_step=50)
    for _ in range(2):
        word2vec.train(schedule__kind="fixed")
    assert {record["lr"] for record in word2vec.metrics()} == {0.025}
