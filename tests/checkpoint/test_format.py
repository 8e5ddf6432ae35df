import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpi_ps import TrainingError
from mpi_ps.base.arrays import as_slice, even_part
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.format import seal_shard, write_index, write_shard
from mpi_ps.checkpoint.reader import Damaged, common_rows, open_verified

SPLITS = st.tuples(st.sampled_from(["stripes", "runs", "columns"]), st.integers(1, 7))
HEADER = {"config": {}, "identity": {}, "facts": {}, "state": {"step": 1}}


def split(table, way, parts):
    rows, width = table.shape
    for part in range(parts):
        own = {"stripes": range(part, rows, parts), "runs": even_part(rows, part, parts), "columns": range(rows)}[way]
        columns = even_part(width, part, parts) if way == "columns" else range(width)
        yield Piece("layer/table", table.shape, own, table[as_slice(own), as_slice(columns)], columns.start)


def save(folder, pieces):
    records = [seal_shard(folder, write_shard(folder / f"shard-{i}.h5", [piece])) for i, piece in enumerate(pieces)]
    write_index(folder, records, HEADER)


@given(st.integers(1, 30), st.integers(1, 9), SPLITS, SPLITS)
def test_any_split_reads_what_any_other_wrote(rows, width, writers, readers):
    table = np.arange(rows * width, dtype=np.float32).reshape(rows, width) + 1
    with tempfile.TemporaryDirectory() as name:
        save(Path(name), split(table, *writers))
        loaded = np.zeros_like(table)
        open_verified(Path(name)).fill(split(loaded, *readers))
        np.testing.assert_array_equal(loaded, table)
        with h5py.File(Path(name, "index.h5")) as file:
            np.testing.assert_array_equal(file["layer/table"], table)


@given(
    st.sampled_from(["index.h5", "index.xxh3", "shard-0.h5", "shard-1.h5"]), st.floats(0, 0.999), st.integers(1, 255)
)
def test_any_flipped_byte_is_noticed(file, place, flip):
    with tempfile.TemporaryDirectory() as name:
        save(Path(name), split(np.ones((9, 4), np.float32), "stripes", 2))
        data = bytearray(Path(name, file).read_bytes())
        data[int(place * len(data))] ^= flip
        Path(name, file).write_bytes(data)
        with pytest.raises(Damaged):
            open_verified(Path(name))


@given(*[st.builds(range, st.integers(0, 20), st.integers(0, 90), st.integers(1, 9))] * 2)
def test_common_rows_is_the_intersection(a, b):
    assert list(common_rows(a, b)) == sorted(set(a) & set(b))


def test_a_nan_is_never_sealed(tmp_path):
    with pytest.raises(TrainingError, match="layer/table holds a NaN"):
        save(tmp_path, split(np.array([[1, np.nan]], np.float32), "runs", 1))
