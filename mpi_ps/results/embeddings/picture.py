"""The report's picture of an embedding."""

from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, unit_length
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.prepared import split_names

MAX_POINTS = 2000
MAX_LABELS = 25
LABELS_TO_TRY = 8 * MAX_LABELS  # Most would overlap another.
MAX_LABEL_LENGTH = 24
LABEL_SLACK = (1.25, 1.4)  # Factors on a label's width and height, since a browser's font may be larger.


def draw_vectors(checkpoint: Checkpoint, axes: Any) -> None:
    """Draws the commonest ids on Matplotlib axes, by their first two principal components."""
    tables = [checkpoint.read(name, slice(MAX_POINTS)) for name in checkpoint.facts["vectors"]]
    vectors = np.hstack([unit_length(table) for table in tables])
    points = _principal_components(vectors)
    axes.scatter(points[:, 0], points[:, 1], s=5, alpha=0.5, linewidths=0)
    axes.set(xticks=[], yticks=[])
    axes.margins(0.1)
    ids = split_names(checkpoint.read("ids"))
    _label_points(axes, ids[:LABELS_TO_TRY], points)


def _principal_components(vectors: Array) -> Array:
    """[vector, component]: the first two."""
    centred = vectors - vectors.mean(axis=0)
    centred = np.pad(centred, [(0, 0), (0, 1)])  # Vectors of one dimension need a second.
    _, directions = np.linalg.eigh(centred.T @ centred)
    largest_first = directions[:, ::-1]
    return centred @ largest_first[:, :2]


def _label_points(axes: Any, ids: list[str], points: Array) -> None:
    """Labels the first points whose labels lie inside the frame and overlap no other."""
    axes.figure.draw_without_rendering()  # This fixes the layout, so that labels can be measured.
    frame = axes.get_window_extent()
    middle = np.mean(axes.get_xlim())
    boxes: list[Any] = []
    for name, point in zip(ids, points, strict=False):
        text = "".join(filter(str.isprintable, name))[:MAX_LABEL_LENGTH]
        alignment = "right" if point[0] > middle else "left"
        label = axes.annotate(text, point, fontsize=8, in_layout=False, horizontalalignment=alignment)
        box = label.get_window_extent().expanded(*LABEL_SLACK)
        is_inside = all(frame.contains(x, y) for x, y in box.get_points())
        if not is_inside or box.count_overlaps(boxes):
            label.remove()
            continue
        boxes.append(box)
        if len(boxes) == MAX_LABELS:
            return
