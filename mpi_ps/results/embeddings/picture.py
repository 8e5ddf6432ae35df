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
    axes.set(xticks=[], yticks=[])
    axes.margins(0.1)
    axes.figure.draw_without_rendering()
    frame, taken, middle = axes.get_window_extent(), list[Any](), np.mean(axes.get_xlim())
    for name, point in zip(split_names(checkpoint.read("ids"))[: 8 * NAMED_POINTS], points, strict=False):
        text, side = "".join(filter(str.isprintable, name))[:24], "right" if point[0] > middle else "left"
        label = axes.annotate(text, point, fontsize=8, in_layout=False, horizontalalignment=side)
        box = label.get_window_extent().expanded(1.25, 1.4)  # A browser's font may be wider.
        if (
            len(taken) == NAMED_POINTS
            or box.count_overlaps(taken)
            or not all(frame.contains(*end) for end in box.get_points())
        ):
            label.remove()
        else:
            taken.append(box)
