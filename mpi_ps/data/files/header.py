"""The one rule for which leading rows are titles or a header, in graphs, labels, tables and scoring files alike."""

from collections.abc import Callable
from dataclasses import dataclass

from mpi_ps.data.files.rows import MISSING, is_number
from mpi_ps.data.files.sample import MAX_TITLE_ROWS, Sample

Row = list[str]


@dataclass(frozen=True)
class Form:
    """What a kind of file looks like."""

    ids: int  # The leading columns that hold ids, which may be any text.
    known: Callable[[Row], bool]  # Whether a row has column names that this kind of file is known to use.

    def is_heading(self, row: Row, below: list[Row]) -> bool:
        """True if the row's ids occur nowhere below, and it has known names or breaks the pattern of the rows."""
        ids, body, numbers = self.ids, below[min(MAX_TITLE_ROWS, len(below) // 2) :], list(map(is_number, row))
        if (
            row[0] == ""
            and (row[1:] == [*map(str, range(len(row) - 1))] or not any(numbers))
            and all(other[0] for other in below)
        ):
            return True  # pandas and R give the column of row names no name.
        below = [other for other in below if other != row] if self.known(row) else below  # Parts that were joined.
        if not (set(row[:ids]) - {""}).isdisjoint(field for other in below for field in other[:ids]):
            return False
        if self.known(row) or not body or (ids and all(numbers[:ids])):
            return self.known(row) or not (ids or any(numbers))
        plausible = len(row) in (ids, ids + 1) and all(numbers[ids:]) if ids else 2 * sum(numbers) > len(row)
        if len(row) not in map(len, body) and not plausible:
            return True
        shares = [sum(len(other) > i and is_number(other[i]) for other in body) / len(body) for i in range(len(row))]
        texts = [not number and field.lower() not in MISSING for field, number in zip(row, numbers, strict=True)]
        misfits = [
            text and (share == 1 if i < ids else share > 0.5)
            for i, (text, share) in enumerate(zip(texts, shares, strict=True))
        ]
        return (
            bool(ids and all(misfits[:ids]))
            or any(misfits[ids:])
            or (len(row) != len(below[0]) and self.known(below[0]))
        )

    def split(self, sample: Sample, header: bool | None) -> tuple[int, int | None]:
        """The number of leading rows that are no data, and the one of them that names the columns."""
        rows, count = sample.rows, 0
        widths = [len(row) for row in rows[min(MAX_TITLE_ROWS, len(rows) // 2) :]]
        width = max(set(widths), key=widths.count)
        while count < min(len(rows), MAX_TITLE_ROWS) and self.is_heading(row := rows[count], rows[count + 1 :]):
            under_names = any(len(title) >= width for title in rows[:count])  # Units may follow, but no faulty data.
            if (header is False and (self.ids or len(row) >= width)) or (under_names and any(map(is_number, row))):
                break
            count += 1
        titled = count > 0 and (self.ids > 0 or max(map(len, rows[:count])) >= width - 1)
        count += not titled and count < len(rows) and (header or (header is None and sample.repeated and not count))
        full = [
            i for i in range(count) if len(rows[i]) in (width - 1, width) or (not self.ids and len(rows[i]) > width)
        ]
        full.sort(key=lambda i: (len(rows[i]) >= width, not any("(" in name or "[" in name for name in rows[i])))
        return count, next((i for i in range(count) if self.known(rows[i])), full[-1] if full else None)
