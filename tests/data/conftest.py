import numpy as np
import pytest
from support import edges_of, on_threads, prepared_graph

from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.examples import Preprocessing, TableDataset
from mpi_ps.data.table.readers import load_table
from mpi_ps.data.table.settings import TableSettings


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
