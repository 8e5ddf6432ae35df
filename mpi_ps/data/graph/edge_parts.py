"""Some edges with their ids still as text, and the checks on the rows that they come from."""

from dataclasses import dataclass, replace

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.cells import Cell, Notation, cell_of
from mpi_ps.data.files.rows import LINE_BREAK, Rows, comma_advice, first_true, name_spans, shown
from mpi_ps.data.files.tabular import AnyRows
from mpi_ps.data.graph.columns import EdgeColumns
from mpi_ps.data.graph.settings import SIDES
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MAX_WEIGHT = 1e30
_NO_WEIGHTS = "set data.weighted = false"


@dataclass
class EdgePart:
    text: Array
    spans: Array  # Of ids, in the order in which they are numbered.
    pairs: Array | None = None  # Each edge's two places among them. None: every two are an edge.
    weights: Array | None = None  # None where all are 1.
    ends: Array | None = None  # For each id, whether it is a target. None: every second is.
    times: Array | None = None

    def tagged(self, users: int) -> "EdgePart":
        """With each id marked as a user's or an item's."""
        ends = np.arange(len(self.spans)) % 2 if self.ends is None else self.ends
        text, _ = native.join_spans(
            self.text, self.spans, [side.encode() for side in SIDES], (ends != users).view(np.uint8)
        )
        return replace(self, text=text, spans=name_spans(text))

    @property
    def edge_count(self) -> int:
        return len(self.spans) // 2 if self.pairs is None else len(self.pairs)

    def edges(self, numbers: Array) -> Array:
        return numbers.reshape(-1, 2) if self.pairs is None else numbers[self.pairs]


def checked_ids(rows: Rows, spans: Array, owner: Array | None = None) -> Array:
    def error(bad: int, message: str) -> DataError:
        return rows.error(bad * len(rows) // len(spans) if owner is None else owner[bad], message)

    if (bad := first_true(spans[:, 0] == spans[:, 1])) is not None:
        raise error(bad, "an id is empty; fill it in or remove the row")
    if len(breaks := np.flatnonzero(rows.text == LINE_BREAK)):
        before_start, before_stop = np.searchsorted(breaks, spans).T
        if (bad := first_true(before_start < before_stop)) is not None:
            raise error(bad, "an id holds a line break; remove it, or close the quote that lets it in")
    return spans


def _weight_error(rows: AnyRows, row: int, text: str, value: float, notation: int) -> DataError:
    if np.isnan(value):
        cause = "is missing"
    elif np.isfinite(value):
        cause = "is negative" if value < 0 else f"is above {MAX_WEIGHT:g}"
    else:
        cause = "is not a finite number"
    is_marked = cell_of(text, notation) in (Cell.UNCLEAR, Cell.OTHER_MARK)
    advice = comma_advice(text, "," if notation & Notation.COMMA else ".") if is_marked else None
    return rows.error(row, f"weight {shown(text)} {cause}; {advice or 'correct or remove the row'}, or {_NO_WEIGHTS}")


def checked_weights(rows: AnyRows, column: int, notation: int, optional: bool) -> Array | None:
    """True and false count as 1 and 0."""
    present = rows.counts > column
    if not optional and (bad := first_true(~present)) is not None:
        raise rows.error(bad, f"the weight is missing; fill it in or {_NO_WEIGHTS}")
    if not present.any():
        return None
    rows = rows if present.all() else rows[present]
    values = rows.values([column], [notation])[:, 0]
    if (bad := first_true(~((values >= 0) & (values <= MAX_WEIGHT)))) is not None:
        raise _weight_error(rows, bad, rows.cell(bad, column), values[bad], notation)
    weights = np.ones(len(present), np.float32)
    weights[present] = values
    return weights


def check_widths(rows: AnyRows, columns: EdgeColumns) -> None:
    if not isinstance(rows, Rows):
        return
    if (bad := first_true(rows.counts <= max(columns.source, columns.target))) is not None:
        raise rows.error(
            bad,
            f"{shown(' '.join(rows.strings(bad)))} has too few fields for an edge; "
            "complete or remove the row, or set data.separator or data.format",
        )
    if (bad := first_true(rows.counts > columns.widest)) is not None:
        raise rows.error(
            bad,
            f"{rows.counts[bad]} fields where an edge has at most {columns.widest}; quote ids that hold the separator, "
            'or set data.format = "adjacency" if each row lists neighbours',
        )
