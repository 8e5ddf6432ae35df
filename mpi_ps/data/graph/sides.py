"""Users and items are ordered together, users first, and then each side is numbered from 0."""

from dataclasses import replace

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.graph.settings import SIDES
from mpi_ps.data.spill.names import Measure, Ordering, Segment
from mpi_ps.data.spill.staging import Staging

_LEAST = 1e-100


def users_first(degrees: Measure) -> Measure:
    """A user's value is its degree, and an item's minus the inverse of that."""

    def sums(segment: Segment) -> Array:
        initials = segment.names.read()[segment.starts.read()[:-1]]
        return np.column_stack([degrees.sums(segment), initials == ord(SIDES[0][0])])

    def value(sums: Array) -> Array:
        degree = degrees.value(sums)
        return np.where(sums[:, -1], degree, -1 / np.maximum(degree, _LEAST))

    return replace(degrees, sums=sums, value=value)


class _BySide(Ordering):
    """`count` is that of the users."""

    def rows_of(self, segment: Segment) -> Array:
        rows = super().rows_of(segment)
        return np.where(rows < self.count, rows, rows - self.count)


def write_sides(staging: Staging, nodes: Ordering) -> Ordering:
    """Collective. Writes `user_ids`, the items' `ids` and the items' `degree`."""

    def split() -> int:
        users, items, rest = staging.writer("user_ids", np.uint8), staging.writer("ids", np.uint8), b""
        for part in nodes.names.parts():
            lines, _, rest = (rest + part.tobytes()).rpartition(b"\n")
            first, tag, second = (b"\n" + lines).partition(b"\n" + SIDES[1].encode())
            for out, side, text in zip([users, items], SIDES, [first, tag + second], strict=True):
                if lines and text:
                    out.append(np.frombuffer(text.replace(b"\n" + side.encode(), b"\n")[1:] + b"\n", np.uint8))
        degree = staging.writer("degree", float)
        for values in nodes.values.parts():
            degree.append(-1 / values[values < 0] / nodes.highest)
        staging.contribute("user_ids", users.stored)
        staging.contribute("ids", items.stored)
        staging.contribute("degree", degree.stored)
        return degree.rows

    item_count = sum(staging.ranks.on_all(split))
    return _BySide(nodes.count - item_count, origins=nodes.origins, rows=nodes.rows)
