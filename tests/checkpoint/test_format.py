import json
import tempfile
from itertools import product
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import python

from mpi_ps import TrainingError
from mpi_ps.base.arrays import as_slice, even_part
from mpi_ps.base.pieces import Piece, common_rows
from mpi_ps.checkpoint.index import read_index, write_index
from mpi_ps.checkpoint.reader import Damaged, open_verified
from mpi_ps.checkpoint.shard import Box, ShardRecord, seal_shard, write_shard
from mpi_ps.engines.ps.placement import Slices
from mpi_ps.models.contract import Param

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


LOADING = """
import sys
from itertools import product
from pathlib import Path
import numpy as np
from checkpoint.test_format import split
from mpi_ps.checkpoint import loading
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.cluster.mpi.session import session

loading.ROUND_BYTES = 500
opens = []
sys.addaudithook(lambda event, arguments: event == "open" and opens.append(str(arguments[0])))
table = np.load(sys.argv[1])
with session() as world:
    for folder, way in product(sys.argv[2:], ["stripes", "runs", "columns"]):
        piece = list(split(np.zeros_like(table), way, world.size))[world.rank]
        checkpoint = Checkpoint(Path(folder))
        checkpoint.fill = lambda pieces, fill=checkpoint.fill: (
            opens.extend(checkpoint.overlaps(pieces)), fill(pieces)  # HDF5 opens files unseen by Python.
        )
        opens.clear()
        loading.load_pieces(checkpoint, [piece], world)
        np.testing.assert_array_equal(piece.data, list(split(table, way, world.size))[world.rank].data)
        counts = world.gather(sum("shard-" in path for path in opens))
        if world.is_root:
            print(sum(counts))
"""


@pytest.mark.mpi
def test_six_ranks_load_any_split_of_eleven_shards_without_each_opening_all(tmp_path):
    table = np.arange(97 * 23, dtype=np.float32).reshape(97, 23) + 1
    np.save(tmp_path / "table.npy", table)
    folders = [tmp_path / way for way in ("stripes", "runs", "columns")]
    for folder in folders:
        folder.mkdir()
        save(folder, split(table, folder.name, 11))
    opens = python("-c", LOADING, tmp_path / "table.npy", *folders, ranks=6).out.split()
    assert len(opens) == 9 and all(11 <= int(count) <= 11 + 6 for count in opens)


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


def test_many_shards_are_read_with_few_files_open(tmp_path):
    table = np.arange(300, dtype=np.float32).reshape(100, 3)
    save(tmp_path, split(table, "stripes", 100))
    code = "import resource, sys, pathlib; from mpi_ps.checkpoint.reader import open_verified\n"
    code += "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))\n"
    code += "print(open_verified(pathlib.Path(sys.argv[1])).read('layer/table').tolist())"
    assert json.loads(python("-c", code, tmp_path).out) == table.tolist()


def test_plain_h5py_shows_a_shard_that_it_cannot_open_as_nan(tmp_path):
    save(tmp_path, split(np.ones((4, 2), np.float32), "stripes", 2))
    (tmp_path / "shard-1.h5").unlink()
    with h5py.File(tmp_path / "index.h5") as file:
        assert np.isnan(file["layer/table"][:]).all(axis=1).tolist() == [False, True] * 2


@pytest.mark.parametrize("way", ["blocks", "slices"])
def test_the_index_of_twenty_million_rows_is_small(tmp_path, way):
    rows, slices = 20_000_000, Slices({"table": Param((20_000_000, 16), sparse=True)})
    shards, owners = [ShardRecord(f"shard-{rank}.h5", {}, []) for rank in range(2)], slices.place(2)
    for (rank, shard), name in product(enumerate(shards), ["weights", "mean", "squares"]):
        runs = [
            range(slices.rows[run.start].start, slices.rows[run[-1]].stop)
            for run in slices.adjacent(np.flatnonzero(owners == rank))
        ]
        stored = 0
        for own in runs if way == "slices" else [range(2 * rank + block, rows, 4) for block in range(2)]:
            shard.boxes.append(Box(shard.name, name, own.start, own.stop, own.step, 0, stored))
            stored += len(own)
        shard.arrays[name] = {"shape": (rows, 16), "dtype": "<f4", "stored": (stored, 16)}
    write_index(tmp_path, shards, HEADER)
    assert (tmp_path / "index.h5").stat().st_size < 300_000
    assert [shard.boxes for shard in read_index(tmp_path)[1]] == [shard.boxes for shard in shards]


@given(st.integers(1, 60), st.integers(1, 4), st.integers(1, 9), st.randoms())
def test_plain_h5py_reads_long_stripes_and_scattered_runs(monkeypatch, rows, ranks, cut, random):
    monkeypatch.setattr("mpi_ps.checkpoint.index.MAPPED_ROWS", cut)
    table, held = np.arange(rows * 6, dtype=np.float32).reshape(rows, 3, 2), [[] for _ in range(ranks)]
    for name, way, parts in [("50% striped", "stripes", 2 * ranks), ("runs", "runs", 11)]:
        for part in random.sample(range(parts), parts):
            own = range(part, rows, parts) if way == "stripes" else even_part(rows, part, parts)
            random.choice(held).append(Piece(name, table.shape, own, table[as_slice(own)]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_index(
            folder, [seal_shard(folder, write_shard(folder / f"{i}.h5", own)) for i, own in enumerate(held)], HEADER
        )
        with h5py.File(folder / "index.h5") as file:
            for name in ("50% striped", "runs"):
                np.testing.assert_array_equal(file[name], table)
