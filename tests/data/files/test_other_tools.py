"""Files that the tools themselves write."""

from pathlib import Path

import duckdb
import networkx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from scipy.sparse import coo_array
from sklearn.datasets import dump_svmlight_file

from mpi_ps import DataError

TRIANGLE = {("a", "b"): 2, ("b", "c"): 1, ("c", "a"): 0.5}
EDGES = pd.DataFrame({"left": list("abc"), "right": list("bca"), "weight": [2, 1, 0.5]})
TREES = pd.DataFrame({"height": [1, 3], "girth": [2, 4.5], "kind": ["oak", "elm"]})
WRITERS = {
    "pandas": lambda frame, path: frame.to_csv(path),
    "pandas, twice": lambda frame, path: (frame.to_csv(path), pd.read_csv(path).to_csv(path)),
    "pandas, no header": lambda frame, path: frame.to_csv(path, sep="\t", header=False, index=False),
    "pandas, for a German spreadsheet": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "pandas, all quoted": lambda frame, path: frame.to_csv(path, quoting=1),
    "Parquet": lambda frame, path: frame.to_parquet(path, row_group_size=1),
    "Parquet with an index": lambda frame, path: frame.set_axis([7, 3, 9][: len(frame)]).to_parquet(path),
    "Parquet in parts": lambda frame, path: frame.assign(day=range(len(frame))).to_parquet(
        path, partition_cols=["day"]
    ),
    "DuckDB": lambda frame, path: duckdb.from_df(frame).write_csv(str(path), per_thread_output=True),
    "DuckDB, Parquet": lambda frame, path: duckdb.from_df(frame).write_parquet(str(path), per_thread_output=True),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("ranks", [1, 2])
def test_data_frames(read_graph, read_table, tmp_path, writer, ranks):
    WRITERS[writer](EDGES, tmp_path / "edges")
    WRITERS[writer](TREES, tmp_path / "trees")
    assert read_graph(None, "edges", ranks=ranks)[1] == TRIANGLE
    assert read_table(None, "trees", ranks=ranks)[:2] == ([[1, 2], [3, 4.5]], ["oak", "elm"])


@pytest.mark.parametrize("form", ["csv.csv", "csv2.csv", "table.txt", "plain.tsv"])
def test_r(read_graph, read_table, form):
    edges, trees = (
        Path(__file__).with_name("from_r").joinpath(f"{name}-{form}").read_bytes() for name in ("edges", "trees")
    )
    assert read_graph(edges)[1] == TRIANGLE
    assert read_table(trees)[:2] == ([[1, 2], [3, 4.5]], ["oak", "elm"])


def test_networkx(read_graph, tmp_path):
    graph = networkx.from_pandas_edgelist(EDGES, "left", "right", "weight", networkx.DiGraph)
    for write in (networkx.write_edgelist, networkx.write_weighted_edgelist):
        for separator in " ,\t":
            write(graph, tmp_path / "g.bz2", delimiter=separator)
            assert read_graph(None, "g.bz2")[1] == TRIANGLE
    networkx.write_adjlist(graph, tmp_path / "g.adjlist")
    assert read_graph(None, "g.adjlist")[1] == dict.fromkeys(TRIANGLE, 1)
    for form in ("Pajek", "GML", "GraphML", "GEXF"):
        getattr(networkx, f"write_{form.lower()}")(graph, tmp_path / "g")
        with pytest.raises(DataError, match=f"this is a {form} file"):
            read_graph(None, "g")


@pytest.mark.parametrize("dtype", [np.uint32, np.int64, np.float32])
def test_scipy(read_graph, tmp_path, dtype):
    scipy.io.mmwrite(tmp_path / "g.mtx", coo_array(np.array([[0, 3, 0], [0, 0, 1], [0, 0, 0]], dtype)))
    assert read_graph(None, "g.mtx", ranks=2)[1] == {("1", "2"): 3, ("2", "3"): 1}


def test_scikit_learn(read_table, tmp_path):
    x, y = np.random.default_rng(0).normal(size=(300, 7)) ** 5, np.arange(300) % 3
    dump_svmlight_file(x, y, str(tmp_path / "t"), comment="A note", query_id=y)
    assert read_table(None, "t", ranks=3)[:2] == (x.astype(np.float32).tolist(), list(map(str, y)))
    dump_svmlight_file(x, np.eye(3)[y] + np.eye(3)[0], str(tmp_path / "t"), multilabel=True)
    with pytest.raises(DataError, match="several labels"):
        read_table(None, "t")


def test_parquet_keeps_whole_numbers_spreads_vectors_and_names_a_bad_row(read_graph, read_table, tmp_path):
    ids, path = [2**53 + 1, 2**53, 7], tmp_path / "p.parquet"
    pq.write_table(pa.table({"dst": ids[1:], "src": ids[:2], "notes": [["x"], []], "text": ["a\nb", None]}), path)
    assert read_graph(None, path.name)[0] == set(map(str, ids))
    pq.write_table(pa.table({"label": [True, False], "features": [[1.0, 2.0], [3.0, 0.1]]}), path)
    assert read_table(None, path.name)[:2] == (np.float32([[1, 2], [3, 0.1]]).tolist(), ["1", "0"])
    pq.write_table(pa.table({"source": ["a"] * 9 + [None], "target": ["b"] * 10}), path, row_group_size=2)
    with pytest.raises(DataError, match=r"p\.parquet, row 10: an id is empty"):
        read_graph(None, path.name, ranks=3)
    with pytest.raises(DataError, match="not readable as Parquet"):
        read_graph(path.read_bytes()[:-9], path.name)
