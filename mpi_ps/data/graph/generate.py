"""A graph with known communities, for the demo and for tests."""

from pathlib import Path

import numpy as np

from mpi_ps.base import rng


def write_communities(
    folder: Path, nodes: int = 4000, communities: int = 8, degree: int = 20, mixing: float = 0.5
) -> None:
    """Writes edges.txt and labels.txt. An edge stays inside its community, or with chance `mixing` goes anywhere."""
    random = rng.generator("communities")
    source = np.repeat(np.arange(nodes), degree // 2)
    inside = random.integers(nodes // communities, size=len(source)) * communities + source % communities
    target = np.where(random.random(len(source)) < mixing, random.integers(nodes, size=len(source)), inside)
    folder.mkdir(parents=True, exist_ok=True)
    np.savetxt(folder / "edges.txt", np.column_stack([source, target]), "%d")
    np.savetxt(folder / "labels.txt", np.column_stack([np.arange(nodes), np.arange(nodes) % communities]), "%d")
