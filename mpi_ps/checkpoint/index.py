"""A checkpoint's index: its header, and which shard holds what.

The index also has a virtual dataset for each array, so any HDF5 program can read the array whole.
"""

import io
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.files import file_checksum, naming, sync
from mpi_ps.checkpoint.shard import Box, ShardRecord
from mpi_ps.errors import DataError

FORMAT_VERSION = 2
INDEX = "index.h5"
INDEX_CHECKSUM = "index.xxh3"
HDF5_FORMAT = "v110"  # Older formats store each row of a strided mapping.
BOX_COLUMNS = 7  # Of `meta/boxes`. `_box_table` says what they are.

# To read any row of a strided mapping, HDF5 lists all of its rows. So a long one is cut into
# mappings of MAPPED_ROWS, or into longer ones if an array would get more than about MAX_MAPPINGS.
MAPPED_ROWS = 100_000
MAX_MAPPINGS = 1024

ShardBoxes = tuple[ShardRecord, list[Box]]  # A shard, and its boxes of one array.


def _select(
    space: h5py.h5s.SpaceID,
    rows: range,
    first_column: int,
    stored_shape: Sequence[int],
    operation: int,
) -> None:
    """Selects some rows of a dataspace, as wide as those that the shard stores."""
    dimensions = len(stored_shape)
    start = [0] * dimensions
    count = [1] * dimensions
    stride = [1] * dimensions
    block = list(stored_shape)
    start[0] = rows.start
    if dimensions > 1:
        start[1] = first_column
    if rows.step == 1:  # All the rows are one block.
        block[0] = len(rows)
    else:  # Each row is a block.
        block[0] = 1
        count[0] = len(rows)
        stride[0] = rows.step
    space.select_hyperslab(tuple(start), tuple(count), tuple(stride), tuple(block), operation)


def _mappings(boxes: list[Box], max_per_box: int) -> Iterator[tuple[list[range], int]]:
    """Yields ranges of the array's rows that adjoin in a shard, and their first row there."""
    if all(box.step == 1 for box in boxes):
        yield [box.rows for box in boxes], 0
        return
    for box in boxes:
        size = max(MAPPED_ROWS, math.ceil(len(box.rows) / max_per_box))
        for start in range(0, len(box.rows), size):
            yield [box.rows[start : start + size]], box.offset + start


def _map_shard(
    properties: h5py.h5p.PropDCID,
    name: str,
    shard: ShardRecord,
    boxes: list[Box],
    max_per_box: int,
) -> None:
    """Tells a virtual dataset where one shard's rows belong in the whole array."""
    shape = tuple(shard.arrays[name]["shape"])
    stored_shape = tuple(shard.arrays[name]["stored"])
    # A bare file name is looked up beside the index, so the folder can be moved.
    file_name = shard.name.encode()
    dataset_name = name.replace("%", "%%").encode()  # A single % would start a pattern.
    for row_ranges, offset in _mappings(boxes, max_per_box):
        in_array = h5py.h5s.create_simple(shape)
        operation = h5py.h5s.SELECT_SET
        for rows in row_ranges:
            _select(in_array, rows, boxes[0].first_column, stored_shape, operation)
            operation = h5py.h5s.SELECT_OR
        in_shard = h5py.h5s.create_simple(stored_shape)
        row_count = sum(len(rows) for rows in row_ranges)
        _select(in_shard, range(offset, offset + row_count), 0, stored_shape, h5py.h5s.SELECT_SET)
        properties.set_virtual(in_array, file_name, dataset_name, in_shard)


def _add_virtual_dataset(file: h5py.File, name: str, holders: list[ShardBoxes]) -> None:
    first_shard, _ = holders[0]
    shape = tuple(first_shard.arrays[name]["shape"])
    dtype = np.dtype(first_shard.arrays[name]["dtype"])
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_layout(h5py.h5d.VIRTUAL)
    if dtype.kind == "f":  # HDF5 gives the fill value for a shard that it cannot open.
        properties.set_fill_value(np.array([np.nan], dtype))
    box_count = sum(len(boxes) for _, boxes in holders)
    max_per_box = max(1, MAX_MAPPINGS // box_count)
    for shard, boxes in holders:
        _map_shard(properties, name, shard, boxes, max_per_box)

    group_name, _, base_name = name.rpartition("/")
    group = file.require_group(group_name) if group_name else file
    hdf5_type = h5py.h5t.py_create(dtype)
    space = h5py.h5s.create_simple(shape)
    h5py.h5d.create(group.id, base_name.encode(), hdf5_type, space, dcpl=properties)


def _boxes_by_array(shard: ShardRecord) -> Iterator[tuple[str, list[Box]]]:
    """The arrays come in the order of `shard.arrays`."""
    for name, boxes in groupby(shard.boxes, lambda box: box.name):
        yield name, list(boxes)


def _box_table(shards: list[ShardRecord]) -> Array:
    """A row for each box: its shard's number, its array's number there, and its five integers."""
    table = []
    for shard_number, shard in enumerate(shards):
        for array_number, (_, boxes) in enumerate(_boxes_by_array(shard)):
            for box in boxes:
                integers = (box.start, box.stop, box.step, box.first_column, box.offset)
                table.append((shard_number, array_number, *integers))
    return np.array(table, np.int64).reshape(-1, BOX_COLUMNS)


def _index_bytes(shards: list[ShardRecord], header: dict[str, Any]) -> bytes:
    """Builds the file in memory, since HDF5 can crash when a write fails."""
    manifest = []
    holders_by_array: dict[str, list[ShardBoxes]] = defaultdict(list)
    for shard in shards:
        manifest.append({"name": shard.name, "arrays": shard.arrays, "checksum": shard.checksum})
        for name, boxes in _boxes_by_array(shard):
            holders_by_array[name].append((shard, boxes))
    in_memory = io.BytesIO()
    with h5py.File(in_memory, "w", libver=(HDF5_FORMAT, HDF5_FORMAT)) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        for name, value in {**header, "manifest": manifest}.items():
            file[f"meta/{name}"] = json.dumps(value)
        file.create_dataset("meta/boxes", data=_box_table(shards), compression="gzip", shuffle=True)
        for name, holders in holders_by_array.items():
            _add_virtual_dataset(file, name, holders)
    return in_memory.getvalue()


def write_index(folder: Path, shards: list[ShardRecord], header: dict[str, Any]) -> None:
    """Writes the index and its checksum, and forces them to the disk."""
    contents = _index_bytes(shards, header)
    index_path = folder / INDEX
    checksum_path = folder / INDEX_CHECKSUM
    with naming(index_path):
        index_path.write_bytes(contents)
        checksum_path.write_text(file_checksum(index_path) + "\n")
        sync(index_path)
        sync(checksum_path)
        sync(folder)


def read_index(folder: Path) -> tuple[dict[str, Any], list[ShardRecord]]:
    """The header and the shards. Format 1 has boxes in the manifest, and format 2 in a table."""
    with h5py.File(folder / INDEX, locking=False) as file:
        version = file.attrs["format_version"]
        if version > FORMAT_VERSION:
            raise DataError(f"{folder}: written by a newer mpi_ps; upgrade to read it")
        header = {}
        for name, dataset in file["meta"].items():
            if name != "boxes":
                header[name] = json.loads(dataset[()])
        box_table = file["meta/boxes"][()].tolist() if version > 1 else []

    shards = []
    for entry in header.pop("manifest"):
        boxes = [Box(**fields) for fields in entry.get("boxes", ())]
        shards.append(ShardRecord(entry["name"], entry["arrays"], boxes, entry["checksum"]))
    array_names = [list(shard.arrays) for shard in shards]
    for shard_number, array_number, *integers in box_table:
        shard = shards[shard_number]
        name = array_names[shard_number][array_number]
        shard.boxes.append(Box(shard.name, name, *integers))
    return header, shards
