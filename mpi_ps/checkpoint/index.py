"""A checkpoint's index: its header, which shard holds what, and virtual datasets that show each array whole."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from mpi_ps.base.files import file_checksum, naming, sync
from mpi_ps.checkpoint.shard import Box, ShardRecord
from mpi_ps.errors import DataError

FORMAT_VERSION = 2
INDEX = "index.h5"
INDEX_CHECKSUM = "index.xxh3"
# To read any row of a strided mapping, HDF5 lists all of its rows. So long ones are cut, up to a limit for each array.
MAPPED_ROWS, MAX_MAPPINGS = 100_000, 1024


def _select(space: h5py.h5s.SpaceID, rows: range, first_column: int, stored: Sequence[int], operation: int) -> None:
    corner = (rows.start, first_column, *[0] * len(stored))[: len(stored)]
    ones = (1,) * (len(stored) - 1)
    if rows.step == 1:
        space.select_hyperslab(corner, (1, *ones), None, (len(rows), *stored[1:]), operation)
    else:
        space.select_hyperslab(corner, (len(rows), *ones), (rows.step, *ones), (1, *stored[1:]), operation)


def _mappings(boxes: list[Box], cuts: int) -> Iterator[tuple[list[range], int]]:
    """Rows of the array that lie one after another in a shard, and where they start there."""
    if all(box.step == 1 for box in boxes):
        yield [box.rows for box in boxes], 0
        return
    for box in boxes:
        size = max(MAPPED_ROWS, -(-len(box.rows) // cuts))
        for at in range(0, len(box.rows), size):
            yield [box.rows[at : at + size]], box.offset + at


def _add_virtual(file: h5py.File, name: str, holders: list[tuple[ShardRecord, list[Box]]]) -> None:
    shape, dtype = (holders[0][0].arrays[name][key] for key in ("shape", "dtype"))
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    cuts = max(1, MAX_MAPPINGS // sum(len(own) for _, own in holders))
    creation.set_layout(h5py.h5d.VIRTUAL)
    if np.dtype(dtype).kind == "f":  # What HDF5 gives for a shard that it cannot open.
        creation.set_fill_value(np.array([np.nan], dtype))
    for shard, boxes in holders:
        stored = shard.arrays[name]["stored"]
        for runs, offset in _mappings(boxes, cuts):
            virtual, source = (h5py.h5s.create_simple(tuple(extent)) for extent in (shape, stored))
            for i, rows in enumerate(runs):
                _select(virtual, rows, boxes[0].first_column, stored, h5py.h5s.SELECT_OR if i else h5py.h5s.SELECT_SET)
            _select(source, range(offset, offset + sum(map(len, runs))), 0, stored, h5py.h5s.SELECT_SET)
            # A bare file name is looked up beside the index, so the folder can be moved. % would start a pattern.
            creation.set_virtual(virtual, shard.name.encode(), name.replace("%", "%%").encode(), source)
    folder, _, last = name.rpartition("/")
    kind, space = h5py.h5t.py_create(np.dtype(dtype)), h5py.h5s.create_simple(tuple(shape))
    h5py.h5d.create((file.require_group(folder) if folder else file).id, last.encode(), kind, space, dcpl=creation)


def write_index(folder: Path, shards: list[ShardRecord], header: dict[str, Any]) -> None:
    holders, table = defaultdict[str, list[tuple[ShardRecord, list[Box]]]](list), []
    for number, shard in enumerate(shards):
        for place, (name, own) in enumerate(groupby(shard.boxes, lambda box: box.name)):
            holders[name].append((shard, boxes := list(own)))
            table += [(number, place, box.start, box.stop, box.step, box.first_column, box.offset) for box in boxes]
    manifest = [{"name": shard.name, "arrays": shard.arrays, "checksum": shard.checksum} for shard in shards]
    image = io.BytesIO()
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # Older formats list each row of a strided mapping.
        file.attrs["format_version"] = FORMAT_VERSION
        for name, value in {**header, "manifest": manifest}.items():
            file[f"meta/{name}"] = json.dumps(value)
        file.create_dataset(
            "meta/boxes", data=np.array(table, np.int64).reshape(-1, 7), compression="gzip", shuffle=True
        )
        for name, own_holders in holders.items():
            _add_virtual(file, name, own_holders)
    with naming(folder / INDEX):
        (folder / INDEX).write_bytes(image.getvalue())
        (folder / INDEX_CHECKSUM).write_text(file_checksum(folder / INDEX) + "\n")
        for path in (folder / INDEX, folder / INDEX_CHECKSUM, folder):
            sync(path)


def read_index(folder: Path) -> tuple[dict[str, Any], list[ShardRecord]]:
    """The header and the shards, of any format version so far."""
    with h5py.File(folder / INDEX, locking=False) as file:
        if (version := file.attrs["format_version"]) > FORMAT_VERSION:
            raise DataError(f"{folder}: written by a newer mpi_ps; upgrade to read it")
        header = {name: json.loads(value[()]) for name, value in file["meta"].items() if name != "boxes"}
        table = file["meta/boxes"][()].tolist() if version > 1 else []
    shards = [
        ShardRecord(own["name"], own["arrays"], [Box(**box) for box in own.get("boxes", ())], own["checksum"])
        for own in header.pop("manifest")
    ]
    names = [list(shard.arrays) for shard in shards]
    for number, place, *rows in table:
        shards[number].boxes.append(Box(shards[number].name, names[number][place], *rows))
    return header, shards
