"""The shard of the arrays that never change. Each checkpoint has it as a hard link, so the disk holds it once."""

from contextlib import suppress
from pathlib import Path

from mpi_ps.base.files import file_checksum
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.index import read_index
from mpi_ps.checkpoint.shard import ShardRecord, seal_shard, write_shard

FIXED_SHARD = "fixed.h5"


def _link(earlier: Path, folder: Path, names: set[str]) -> ShardRecord | None:
    """None if the earlier checkpoint has other arrays or a damaged file, or if the file system has no hard links."""
    with suppress(OSError):
        _, shards = read_index(earlier)
        for shard in shards:
            is_alike = shard.name == FIXED_SHARD and shard.arrays.keys() == names
            if is_alike and file_checksum(earlier / FIXED_SHARD) == shard.checksum:
                (folder / FIXED_SHARD).hardlink_to(earlier / FIXED_SHARD)
                return shard
    return None


def store_fixed(folder: Path, pieces: list[Piece], earlier: Path | None) -> ShardRecord:
    """`earlier` is the checkpoint that these pieces were last saved to, or loaded from."""
    linked = _link(earlier, folder, {piece.name for piece in pieces}) if earlier else None
    return linked or seal_shard(folder, write_shard(folder / FIXED_SHARD, pieces))
