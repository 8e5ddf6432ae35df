"""The report's picture of an embedding."""

from typing import Any

import numpy as np

from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.prepared import split_names
from mpi_ps.results.embeddings.vectors import unit_length

POINTS, NAMED_POINTS = 2000, 25


def draw_vectors(checkpoint: Checkpoint, axes: Any) -> None:
    vectors = np.hstack([unit_length(checkpoint.read(name, slice(POINTS))) for name in checkpoint.facts["vectors"]])
    vectors = np.pad(vectors - vectors.mean(axis=0), [(0, 0), (0, 1)])
    points = vectors @ np.linalg.eigh(vectors.T @ vectors)[1][:, :-3:-1]
    axes.scatter(points[:, 0], points[:, 1], s=5, alpha=0.5, linewidths=0)
    for name, point in zip(split_names(checkpoint.read("ids"))[:NAMED_POINTS], points, strict=False):
        axes.annotate("".join(filter(str.isprintable, name))[:24], point, fontsize=8)
    axes.set(xticks=[], yticks=[])
