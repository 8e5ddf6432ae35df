import shutil
import subprocess

import numpy as np
import pytest
from gensim.models.fasttext import load_facebook_vectors
from support import TIMEOUT, assert_same_bits, cli, errors

import mpi_ps

WORDS = ["a17", "d3", "a1799", "naïve€", "b"]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (0, {}),
        (3, {"model__mode": "cbow"}),
        (4, {"cluster__ranks_per_node": 2}),
        (2, {"train__engine": "columns"}),
    ],
    ids=["one rank", "CBOW", "two nodes", "columns"],
)
def test_an_unseen_word_joins_its_topic_and_a_stop_changes_no_bit(fasttext, ranks, settings):
    whole, stopped = (fasttext.fork(name, **settings) for name in ("whole", "stopped"))
    whole.train(ranks)
    stopped.train(ranks, code=75, run__stop_at_step=37)
    stopped.train(ranks)
    assert_same_bits(stopped.arrays(), whole.arrays())
    model = mpi_ps.load(whole.dir)
    assert "c123" not in model and {word[0] for word, _ in model.neighbours("c123")} == {"c"}
    assert all(model.neighbours(word, 1)[0][0][0] == word[0] for word in model)


@pytest.fixture
def exported(fasttext, topics, tmp_path):
    (tmp_path / "text").write_text(topics.read_text() + "naïve a1 a2\n" * 9)
    fasttext.train(2, code=75, data__path=tmp_path / "text", run__stop_at_step=40)
    fasttext.train(3, data__path=tmp_path / "text")
    cli("export", fasttext.dir, tmp_path / "model.bin", "--format", "fasttext")
    return tmp_path / "model.bin", np.array([mpi_ps.load(fasttext.dir)[word] for word in WORDS])


def test_gensim_reads_the_model_to_the_same_vectors(exported):
    np.testing.assert_allclose(load_facebook_vectors(exported[0])[WORDS], exported[1], atol=1e-6)


@pytest.mark.skipif(not shutil.which("fasttext"), reason="fastText is not installed")
def test_fasttext_reads_the_model_to_the_same_vectors(exported):
    command = ["fasttext", "print-word-vectors", exported[0]]
    lines = subprocess.check_output(command, input="\n".join(WORDS), text=True, timeout=TIMEOUT).splitlines()
    np.testing.assert_allclose([[*map(float, line.split()[1:])] for line in lines], exported[1], 1e-4, 1e-6)


def test_raw_text_trains_as_its_clean_form_does_and_queries_follow_its_rules(fasttext, topics, tmp_path):
    lines = topics.read_text().splitlines()
    raw = "".join(f'"{line.title().replace(" ", ", ", 3)}."\n' for line in lines).encode()
    (tmp_path / "raw").write_bytes(raw + b"caf\xe9\n")
    (tmp_path / "clean").write_text("\n".join([*lines, "caf\ufffd\n"]))
    run, clean = (
        fasttext.fork("raw.run", data__path=tmp_path / "raw"),
        fasttext.fork("c", data__path=tmp_path / "clean"),
    )
    assert (
        "raw:5001" in (error := errors(run.train(2, code=65, data__punctuation="keep"))[0]) and "data.errors" in error
    )
    assert 'punctuation = "drop"' in run.fork("kept").train(data__errors="replace", code=65).err
    run.train(2, data__errors="replace", data__lowercase="true", data__punctuation="drop")
    clean.train(2)
    assert_same_bits(run.arrays(), clean.arrays())
    assert cli("neighbours", run.dir, "(B123!)").out == cli("neighbours", clean.dir, "b123").out
