import gzip
from collections import Counter

import numpy as np
import pytest
from gensim.models import KeyedVectors
from hypothesis import given
from hypothesis import strategies as st
from support import cli, errors

import mpi_ps
from mpi_ps import rng
from mpi_ps.data import text
from mpi_ps.data.corpus import prepare_corpus, text_files
from mpi_ps.data.prepared import split_names, write_prepared
from mpi_ps.embedding.windows import Epochs, WindowSamples
from mpi_ps.kernels import native


def prepared(folder, pattern):
    return write_prepared(
        folder / ".prepared", "corpus", lambda out: prepare_corpus(text_files(str(folder / pattern)), "utf-8", out)
    )


def purity(model, group):
    return np.mean([group(other) == group(name) for name in model for other, _ in model.neighbours(name, 3)])


@given(
    st.lists(st.lists(st.text("ab\u00a0\u3000\u0085\u2028\x1c", min_size=1, max_size=9), max_size=12)),
    st.integers(4, 60),
)
def test_any_lines_come_back_at_any_chunk_size(tmp_path, monkeypatch, lines, chunk):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", chunk)
    (tmp_path / "1.txt").write_bytes("\r\n".join(" \t".join(words) for words in lines).encode())
    (tmp_path / "2.txt.gz").write_bytes(gzip.compress(b"<s> last </s>\n"))
    corpus = prepared(tmp_path, "*.txt*")
    words = [*split_names(corpus["ids"]), "\n"]
    assert [words[i] for i in corpus["tokens"]] == [
        word for line in [*lines, ["last"]] if line for word in [*line, "\n"]
    ]
    assert corpus["line_ends"].tolist() == np.flatnonzero(corpus["tokens"] < 0).tolist()
    assert (np.diff(corpus["counts"]) <= 0).all() and corpus["counts"].sum() == (corpus["tokens"] >= 0).sum()


def test_windows_have_uniform_widths_stop_at_line_ends_and_do_not_depend_on_the_split(tmp_path):
    (tmp_path / "t").write_text("a b c d\n" * 3000)
    corpus = prepared(tmp_path, "t")
    pairs, bags = (WindowSamples(Epochs(corpus, 2), corpus["counts"], 0, 3, bag, 100, 0) for bag in (False, True))
    whole = pairs.between(0, pairs.length)
    np.testing.assert_array_equal(np.concatenate([pairs.for_worker(i, 7)(0, pairs.length) for i in range(7)]), whole)
    counts = Counter(map(tuple, whole.tolist()))
    assert counts == {
        (a, b): pytest.approx(2000 * (4 - abs(a - b)), rel=0.06) for a in range(4) for b in range(4) if a != b
    }
    assert Counter((a, row[-1]) for row in bags.between(0, bags.length).tolist() for a in row[:-1] if a >= 0) == counts


def test_subsampling_keeps_words_by_the_formula_and_drops_rare_ones(tmp_path):
    (tmp_path / "t").write_text("a a a a a a a a a b " * 5000 + "rare")
    corpus = prepared(tmp_path, "t")
    samples = WindowSamples(Epochs(corpus, 1), corpus["counts"][:2], 0.01, 1, True, 100, 0)
    expected = [count * (np.sqrt(share / 0.01) + 1) * 0.01 / share for count, share in [(45_000, 0.9), (5000, 0.1)]]
    assert np.bincount(samples.between(0, samples.length)[:, -1]) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.1, 2), (4, 0.25)])
def test_walks_follow_node2vecs_weights_and_end_at_sinks(weighted, p, q):
    # From 0 the walk goes to 1 or 2. From 1 it can go back, to 2 (a neighbour of 0), or to the sink 3.
    offsets, targets = np.array([0, 2, 5, 6, 6]), np.array([1, 2, 0, 2, 3, 0], np.int32)
    weights, alias = np.array([1, 1, 1, 2, 3, 1] if weighted else [1] * 6, np.float32), np.empty((6, 2), np.uint32)
    native.build_row_aliases(offsets, weights, alias)
    walks = np.empty((100_000, 5), np.int32)
    native.walk(
        offsets, targets, alias if weighted else None, np.zeros(len(walks), np.int64), 0, p, q, rng.key(1), walks
    )
    expected, third = weights[2:5] / [p, 1, q], walks[walks[:, 1] == 1, 2]
    assert np.bincount(third)[[0, 2, 3]] / len(third) == pytest.approx(expected / expected.sum(), abs=0.01)
    assert (walks[walks[:, 2] == 3, 3] == -1).all() and (walks[:, 4] == -1).all()


@pytest.mark.parametrize(
    ("mode", "engine"), [("skipgram", ""), ("skipgram", "columns"), ("cbow", ""), ("cbow", "columns")]
)
def test_topics_are_found_with_steady_norms_on_more_ranks(word2vec, mode, engine):
    norms = []
    for ranks in (1, 4):
        run = word2vec.fork(f"on{ranks}", model__mode=mode, train__engine=engine, run__log_every=20)
        run.train(ranks)
        model, losses = mpi_ps.load(run.dir), [record["loss"] for record in run.metrics()]
        assert purity(model, lambda word: word[0]) == 1 and losses[-1] < losses[1] < losses[0]
        norms.append(np.linalg.norm(model.vectors, axis=1).mean())
    assert norms[1] == pytest.approx(norms[0], rel=0.15)


@pytest.mark.mpi
def test_walks_find_the_planted_communities(node2vec, communities):
    node2vec.train(3)
    assert node2vec.score("--labels", communities / "labels.txt")["micro_f1"] > 0.95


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
