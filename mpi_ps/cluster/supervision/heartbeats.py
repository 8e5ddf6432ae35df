"""Signs of life. The ranks of a node see each other's in shared memory, and its first rank writes them to one file."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.files import naming
from mpi_ps.base.job_folder import job_folders
from mpi_ps.cluster.mpi.team import Team, find_nodes
from mpi_ps.cluster.mpi.world import World

Beat = dict[str, Any]

BEAT_BYTES = 384  # Beats are rewritten in place, so that they need no free space.
MAX_TEXT = 140  # Characters of a host's name, and of an activity.


def _parsed(line: bytes) -> Beat | None:
    """None for one that is being written."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(line))
    return None


def _beats_in(path: Path) -> list[Beat | None]:
    with suppress(OSError):
        return [_parsed(line) for line in path.read_bytes().splitlines()]
    return []


def last_beats(run_dir: Path) -> dict[int, Beat]:
    """By rank, those of the job that runs in this folder, or that was killed there."""
    paths = [path for folder in job_folders(run_dir) for path in folder.glob("node-*.jsonl")]
    return {beat["rank"]: beat for path in paths for beat in _beats_in(path) if beat}


class Heartbeats:
    """Each rank listens to the next one on its node, and each node's first rank also to that of the next node."""

    def __init__(self, world: World, folder: Path | None, ranks_per_node: int | None) -> None:
        """Collective. Without a folder that they share, the nodes do not hear each other."""
        nodes = find_nodes(world, ranks_per_node)
        self.world = world
        self.team = Team(world, [rank for rank, node in enumerate(nodes) if node == nodes[world.rank]])
        self.board = self.team.zeros((self.team.size, BEAT_BYTES), np.uint8)
        self.count = 0
        self.own_file: Path | None = None
        self.next_file: Path | None = None
        self.descriptor: int | None = None
        if folder and self.team.index == 0:
            firsts = sorted(set(nodes))
            following = firsts[(firsts.index(world.rank) + 1) % len(firsts)]
            self.own_file = folder / f"node-{world.rank}.jsonl"
            if following != world.rank:
                self.next_file = folder / f"node-{following}.jsonl"
        self._post()
        self.team.barrier()

    def _post(self) -> None:
        world = self.world
        self.count += 1
        beat = {
            "rank": world.rank,
            "beat": self.count,
            "host": world.host[:MAX_TEXT],
            "pid": os.getpid(),
            "activity": world.activity[:MAX_TEXT],
        }
        line = json.dumps(beat).encode()[: BEAT_BYTES - 1].ljust(BEAT_BYTES - 1) + b"\n"
        self.board[self.team.index] = np.frombuffer(line, np.uint8)

    def beat(self) -> None:
        self._post()
        if self.own_file:
            with naming(self.own_file):
                if self.descriptor is None:
                    self.descriptor = os.open(self.own_file, os.O_WRONLY | os.O_CREAT, 0o666)
                os.pwrite(self.descriptor, self.board.tobytes(), 0)
                os.close(os.dup(self.descriptor))  # NFS sends a file's changes when it is closed.

    def heard(self) -> list[Beat]:
        """The last beats of the ranks that this one listens to."""
        beats = []
        if self.team.size > 1:
            beats.append(_parsed(self.board[(self.team.index + 1) % self.team.size].tobytes()))
        if self.next_file:
            beats += _beats_in(self.next_file)[:1]
        return [beat for beat in beats if beat]

    def close_file(self) -> None:
        if self.descriptor is not None:
            with suppress(OSError):
                os.close(self.descriptor)
