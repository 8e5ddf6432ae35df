"""The commands, on files as other tools write and read them."""

import gzip
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import ROOT, cli, errors, python

import mpi_ps
from mpi_ps.cli import main
from mpi_ps.data.prepared import open_prepared


def test_prepare_gives_the_same_data_on_any_ranks_and_one_error(tmp_path, communities, topics, clicks):
    for kind, config, path in [
        ("graph", "line", communities / "edges.txt"),
        ("corpus", "word2vec", topics),
        ("table", "logreg", clicks),
    ]:
        words = "prepare", ROOT / f"configs/{config}.toml", f"--set=data.path={path}"
        assert main([*map(str, words[:2]), str(tmp_path / kind), words[2]]) == 0
        assert cli(*words[:2], tmp_path / "many", words[2], "--set=data.memory=1MB", ranks=5).out.count("prepared") == 1
        assert open_prepared(tmp_path / "many", kind).checksums == open_prepared(tmp_path / kind, kind).checksums
    assert json.loads(cli("inspect", tmp_path / "many", "--json").out)["examples"] == 800
    (tmp_path / "bad").write_text("1 2\n" * 5000 + "3\n" + "1 2\n" * 10)
    [message] = errors(cli("prepare", "-n", 2, "bad", cwd=tmp_path, code=65))
    assert "bad:5001:" in message and not list(tmp_path.glob("*bad.prepared*"))


@pytest.mark.parametrize(
    ("content", "words", "kind", "first", "note"),
    [
        (
            "userId;movieId;rating;time\n1;1;4;9\n",
            [],
            "pairs",
            ["user:1", "item:1", "4"],
            ("unused", '"time"'),
        ),
        ("a b 0.5\nb c 1\n", ["--set=data.weighted=false"], "graph", ["a", "b", "1"], ("separator", "space")),
        ("a,b,label\n1.5,2,oak\n", [], "table", ["oak", "1.5", "2"], ("header", "on line 1")),
        ("1 2 3\n4 5 6\n", ["--as=table", "--set=data.label=1"], "table", ["1", "2", "3"], ("label", "column 1")),
        ("1 3:1 7:0.5\n", [], "table", ["1", "3:1 7:0.5"], ("read as", "LIBSVM")),
        (
            'it is "so\nwe go\nand so on and on\n',
            [],
            "text",
            ['it | is | "so'],
            ("words", "split at ASCII white space"),
        ),
        ("node,class\n7,red\n", ["--as=labels"], "labels", ["7", "red"], ("labels", '"class"')),
    ],
)
def test_inspect_shows_how_a_file_will_be_read(tmp_path, capsys, content, words, kind, first, note):
    (tmp_path / "data").write_text(content)
    assert main(["inspect", str(tmp_path / "data"), "--json", *words]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["kind"], found["rows"][1]) == (kind, first)
    assert note in [(own["what"], own["value"]) for own in found["notes"]]
    assert main(["inspect", str(tmp_path / "data"), *words]) == 0 and note[1] in capsys.readouterr().out


def test_vectors_go_to_parquet_and_compressed_files_and_come_back(line, tmp_path):
    (tmp_path / "g").write_text("=1+1 @SUM(A1)\n-1 café\n")
    line.settings |= {"data__path": tmp_path / "g", "train__samples": 1000}
    line.train()
    model = mpi_ps.load(line.dir)
    for name in ("v.parquet", "v.txt.gz", "v.tsv.xz"):
        assert main(["export", str(line.dir), str(tmp_path / name)]) == 0
    assert main(["export", str(line.dir), str(tmp_path / "v.h5.gz")]) == 2
    frame = pd.read_parquet(tmp_path / "v.parquet")
    assert frame["id"].tolist() == model.ids and (np.stack(frame["vector"]) == model.vectors).all()
    assert set((tmp_path / "v.metadata.tsv").read_text().split()) == {"'=1+1", "'@SUM(A1)", "-1", "café"}
    text = gzip.decompress((tmp_path / "v.txt.gz").read_bytes()).decode()
    cut = ("é" * 49).encode()[:-1] + b" 1" * 20 + b"\n"  # As the C word2vec leaves a long word.
    (tmp_path / "cut.vec").write_bytes(text.partition("\n")[2].encode() + cut)
    (tmp_path / "latin.vec").write_bytes(text.partition("\n")[2].encode("latin-1"))
    (tmp_path / "latin").write_bytes((tmp_path / "g").read_text().encode("latin-1"))
    for name, settings in [
        ("v.parquet", {}),
        ("cut.vec", {}),
        (
            "latin.vec",
            {"data__path": tmp_path / "latin", "data__encoding": "latin-1", "model__init_encoding": "latin-1"},
        ),
    ]:
        warm = line.fork(f"from-{name}", model__init_from=tmp_path / name, optimizer__lr=1e-30, **settings)
        warm.train()
        np.testing.assert_array_equal(mpi_ps.load(warm.dir).vectors, model.vectors)
    undeclared = line.fork("undeclared", model__init_from=tmp_path / "latin.vec")
    assert "not valid utf-8; set model.init_encoding" in undeclared.train(code=65).err


def test_fit_and_predict_take_data_frames_and_predictions_go_to_parquet(tmp_path):
    code = """
import sys, mpi_ps, numpy as np, pandas as pd, pyarrow as pa
frame = pd.DataFrame({"a": np.arange(40.0), "label": ["low"] * 20 + ["high"] * 20, "b": np.arange(40) % 3})
frame.to_parquet("t.parquet")
mpi_ps.fit("logreg", frame, {"run.dir": "run"})
pairs = pa.table({"when": [5, 6], "user": [1, 2], "item": [1, 1]})
print(*sorted(mpi_ps.fit("line", pairs, {"train.samples": 99}).ids))
print(*sorted(mpi_ps.fit("word2vec", pa.table({"text": ["x y"] * 9}), {"model.sample": 0}).ids))
"""
    assert python("-c", code, cwd=tmp_path).out == "item:1 user:1 user:2\nx y\n"
    assert (
        main(["predict", str(tmp_path / "run"), f"--data={tmp_path / 't.parquet'}", f"-o{tmp_path / 'p.parquet'}"]) == 0
    )
    frame, found = pd.read_parquet(tmp_path / "t.parquet"), pd.read_parquet(tmp_path / "p.parquet")
    assert (found["prediction"] == frame["label"]).mean() > 0.9
    for table in (frame[["b", "a"]], pa.table(frame)):
        np.testing.assert_allclose(mpi_ps.load(tmp_path / "run").predict(table), found[["p_high", "p_low"]], atol=1e-6)


def test_the_original_tools_commands_split_bytes_at_white_space(tmp_path):
    ids = [b'"a', b'b,1"', b"c|d", b"caf\xe9"]
    (tmp_path / "g").write_bytes(b"%s %s 1\n%s %s 2\n" % tuple(ids))
    cli("line", "-train", "g", "-output", "line", "-samples", 0.01, cwd=tmp_path)
    cli("word2vec", "-train", "g", "-output", "words", "-min-count", 0, "-sample", 0, "-threads", 1, cwd=tmp_path)
    for name, more in [("line", []), ("words", [b"</s>", b"1", b"2"])]:
        assert {row.split()[0] for row in (tmp_path / name).read_bytes().splitlines()[1:]} == {*ids, *more}
