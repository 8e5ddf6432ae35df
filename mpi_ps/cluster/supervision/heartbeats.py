"""Heartbeats: each rank regularly says that it is alive, and what it is doing.

The ranks of a node see each other's beats in shared memory. The node's first rank also writes
them to one file, for the other nodes and for `mpi-ps status`.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.files import naming
from mpi_ps.base.job_folder import job_folders
from mpi_ps.cluster.mpi.team import Team, find_nodes, ranks_on_this_node
from mpi_ps.cluster.mpi.world import World

Beat = dict[str, Any]  # One line of JSON. `Heartbeats._publish` gives its keys.

BEAT_BYTES = 384  # Beats are rewritten in place, so that they need no free space.
MAX_TEXT_LENGTH = 140  # Of a host's name, and of an activity.
FILE_MODE = 0o666  # Before the umask.


def _parsed(line: bytes) -> Beat | None:
    """None for a beat that is being written."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(line))
    return None


def _beats_in(path: Path) -> list[Beat | None]:
    with suppress(OSError):
        return [_parsed(line) for line in path.read_bytes().splitlines()]
    return []


def last_beats(run_dir: Path) -> dict[int, Beat]:
    """By rank, the last beats of the job that runs in this folder, or that was killed there."""
    paths: list[Path] = []
    for folder in job_folders(run_dir):
        with suppress(FileNotFoundError):  # A new job removes the folder of the last.
            paths += folder.glob("node-*.jsonl")
    by_rank = {}
    for path in paths:
        for beat in _beats_in(path):
            if beat:
                by_rank[beat["rank"]] = beat
    return by_rank


class Heartbeats:
    """Sends this rank's beats, and listens to its neighbours'.

    Each rank listens to the next rank of its node. A node's first rank also listens to the first
    rank of the next node.
    """

    def __init__(self, world: World, folder: Path | None, ranks_per_node: int | None) -> None:
        """Collective. Without a folder that they share, the nodes do not hear each other."""
        nodes = find_nodes(world, ranks_per_node)
        self.world = world
        self.team = Team(world, ranks_on_this_node(world, nodes))
        self.node_beats = self.team.zeros((self.team.size, BEAT_BYTES), np.uint8)  # A line each.
        self.count = 0
        self.node_file: Path | None = None
        self.next_node_file: Path | None = None
        self.descriptor: int | None = None  # Of `node_file`, once it is open.
        if folder and self.team.index == 0:
            first_ranks = sorted(set(nodes))
            node_index = first_ranks.index(world.rank)
            next_node = first_ranks[(node_index + 1) % len(first_ranks)]
            self.node_file = folder / f"node-{world.rank}.jsonl"
            if next_node != world.rank:
                self.next_node_file = folder / f"node-{next_node}.jsonl"
        self._publish()
        self.team.barrier()

    def _publish(self) -> None:
        """Puts a new beat into the node's shared memory."""
        self.count += 1
        beat = {
            "rank": self.world.rank,
            "beat": self.count,
            "host": self.world.host[:MAX_TEXT_LENGTH],
            "pid": os.getpid(),
            "activity": self.world.activity[:MAX_TEXT_LENGTH],
        }
        width = BEAT_BYTES - 1  # The last byte ends the line.
        text = json.dumps(beat).encode()
        line = text[:width].ljust(width) + b"\n"
        self.node_beats[self.team.index] = np.frombuffer(line, np.uint8)

    def beat(self) -> None:
        self._publish()
        if not self.node_file:
            return
        with naming(self.node_file):
            if self.descriptor is None:
                self.descriptor = os.open(self.node_file, os.O_WRONLY | os.O_CREAT, FILE_MODE)
            os.pwrite(self.descriptor, self.node_beats.tobytes(), 0)
            os.close(os.dup(self.descriptor))  # NFS sends a file's changes when it is closed.

    def heard(self) -> list[Beat]:
        """The last beats of the ranks that this one listens to."""
        beats = []
        if self.team.size > 1:
            next_member = (self.team.index + 1) % self.team.size
            beats.append(_parsed(self.node_beats[next_member].tobytes()))
        if self.next_node_file:
            beats += _beats_in(self.next_node_file)[:1]
        return [beat for beat in beats if beat]

    def close_file(self) -> None:
        if self.descriptor is not None:
            with suppress(OSError):
                os.close(self.descriptor)
