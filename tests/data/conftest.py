import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import edges_of, on_threads, prepared_graph

from mpi_ps.data.inputs import Inputs
from mpi_ps.data.prepared import write_prepared
from mpi_ps.data.table.examples import Preprocessing, TableDataset
from mpi_ps.data.table.readers import load_table, prepare_table
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.sources import any_split


@pytest.fixture
def save(tmp_path):
    def save(content, name):
        """None leaves what is there."""
        if content is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def read_graph(tmp_path, save):
    def read(content, name="edges.txt", **settings):
        return edges_of(prepared_graph(save(content, name), tmp_path / ".prepared", **{"directed": True} | settings))

    return read


@pytest.fixture
def read_table(tmp_path, save):
    def read(content, name="table", preprocessing=None, split="train", ranks=1, labelled=True, **settings):
        """The inputs as lists, the labels by name, and the terms."""
        options = TableSettings(path=str(save(content, name)), **{"scaling": "none"} | settings)

        def load(job_ranks):
            inputs = Inputs(tmp_path / ".run", job_ranks, tmp_path / ".prepared")
            return load_table(options.path, split, options, preprocessing and preprocessing.trained, inputs)

        prepared = on_threads(ranks, load)
        preprocessing = preprocessing or Preprocessing.of(prepared, options)
        table = TableDataset(prepared, preprocessing, name, labelled)
        batch = table.take(np.arange(len(table)))
        labels = labelled and (
            [preprocessing.info.classes[i] for i in batch.y] if preprocessing.info.classes else batch.y.tolist()
        )
        return (batch.x.toarray() if preprocessing.info.sparse else batch.x).tolist(), labels, preprocessing

    return read


@pytest.fixture
def read_features(tmp_path_factory):
    """Each row as {feature: value}, the table, and its terms. Content that is no text goes to Parquet."""

    def read(content, preprocessing=None, ranks=1, **keys):
        folder = tmp_path_factory.mktemp("table")
        path = folder / "table.txt"
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            pq.write_table(pa.table(content), path, row_group_size=7)
        settings = TableSettings(**{"path": str(path), "min_count": 1, "scaling": "none"} | keys)
        sources = any_split(str(path), settings, "train")

        def build(staging):
            return prepare_table(sources, settings, preprocessing and preprocessing.trained, staging)

        prepared = on_threads(ranks, lambda job_ranks: write_prepared(folder / "out", "table", build, job_ranks, 10**9))
        preprocessing = preprocessing or Preprocessing.of(prepared, settings)
        table = TableDataset(prepared, preprocessing, str(path))
        x, names = (
            table.take(np.arange(len(table))).x,
            preprocessing.features(range(preprocessing.info.features))["feature"],
        )
        rows = [
            {names[i]: row[i] for i in np.flatnonzero(row)} for row in (x.toarray() if preprocessing.info.sparse else x)
        ]
        return rows, table, preprocessing

    return read
