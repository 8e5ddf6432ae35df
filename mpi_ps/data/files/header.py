"""The one rule for which leading rows are titles or a header, in graphs, labels, tables and scoring files alike."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import mode

from mpi_ps.data.files.cells import Cell, cell_of, is_amount, is_date
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.files.sample import MAX_TITLE_ROWS, FileSample

Row = list[str]


@dataclass(frozen=True)
class Form:
    """What a kind of file looks like."""

    ids: int  # The leading columns that hold ids, which may be any text.
    known: Callable[[Row], bool]  # Whether a row has column names that this kind of file is known to use.
    whole_lists: bool = False  # Whether a list of numbers is one cell, and not a column for each place.
    may_have_units: bool = True  # Whether a row of them may follow the names.

    def is_heading(self, row: Row, below: list[Row]) -> bool:
        """True if the row's ids occur nowhere below, and it has known names or breaks the pattern of the rows."""
        ids, known, numbers = self.ids, self.known(row), list(map(is_number, row))
        names_only = not any(numbers) or row[1:] == [*map(str, range(len(row) - 1))]
        if row[0] == "" and names_only and all(other[0] for other in below):
            return True  # pandas and R give the column of row names no name.
        below = [other for other in below if not (known and other == row)]  # Joined parts repeat their header.
        if not (set(row[:ids]) - {""}).isdisjoint(field for other in below for field in other[:ids]):
            return False
        body = _past_titles(below)
        if known or not body or (ids and all(numbers[:ids])):
            return known or not (ids or any(numbers))
        plausible = len(row) in (ids, ids + 1) and all(numbers[ids:]) if ids else 2 * sum(numbers) > len(row)
        if (len(row) not in map(len, body) and not plausible) or (len(row) != len(below[0]) and self.known(below[0])):
            return True

        def misfits(i: int) -> bool:
            if i >= len(row) or numbers[i] or is_amount(row[i]) or cell_of(row[i]) == Cell.MISSING:
                return False
            cells = [other[i] for other in body if len(other) > i]
            dates = 0 if is_date(row[i]) else sum(map(is_date, cells))
            share = (sum(map(is_amount, cells)) + dates) / len(body)
            return share == 1 if i < ids else share > 0.5

        if not ids and not any(numbers) and _is_new_to_its_columns(row, body):
            return True
        return (ids > 0 and all(map(misfits, range(ids)))) or any(map(misfits, range(ids, len(row))))

    def split(self, sample: FileSample, header: bool | None) -> tuple[int, Row, int | None]:
        """The number of leading rows that are no data, the columns' names, and the row that has them."""
        rows, count = sample.rows, 0
        width = mode(map(len, _past_titles(rows)))
        while count < min(len(rows), MAX_TITLE_ROWS) and self.is_heading(row := rows[count], rows[count + 1 :]):
            under_names = any(len(title) >= width for title in rows[:count])  # Units may follow, but no faulty data.
            is_data = under_names and not (self.may_have_units and _could_be_units(row, rows[count + 1 :]))
            if (header is False and (self.ids or len(row) >= width)) or (is_data and not self.known(row)):
                break
            count += 1
        found = count > 0 and (self.ids > 0 or max(map(len, rows[:count])) >= width - 1)
        if not found and count < len(rows) and (header or (header is None and sample.repeated and not count)):
            count += 1
        if not count:
            names = sample.last_comment() if header is None else []
            return 0, names if len(names) == width and self.known(names) else [], None
        # Known names come first, then the last row that is wide enough and has no units.
        at = max(
            range(count),
            key=lambda i: (self.known(rows[i]) * (count - i), len(rows[i]) >= width, "(" not in "".join(rows[i]), i),
        )
        names = [""] * (len(rows[at]) == width - 1 and _has_row_names(sample, at, count, self.ids)) + rows[at]
        fits = len(names) == width or (len(names) > width and not self.ids)
        return (count, names, at) if fits or self.known(names) else (count, [], None)


def _past_titles(rows: list[Row]) -> list[Row]:
    return rows[min(MAX_TITLE_ROWS, len(rows) // 2) :]


def _could_be_units(row: Row, below: list[Row]) -> bool:
    """Of a row under the header: it has no number, no spreadsheet's error and no value of the rows below."""
    if any(is_number(field) or cell_of(field) == Cell.ERROR for field in row):
        return False
    return not any(field and field == cell for other in below for field, cell in zip(row, other, strict=False))


def _is_new_to_its_columns(row: Row, body: list[Row]) -> bool:
    """For a table of text alone: some columns have few values, and none of those has the row's."""
    columns = ({other[i] for other in body if len(other) > i} for i in range(len(row)))
    few = [(name, values) for name, values in zip(row, columns, strict=True) if 4 * len(values) <= len(body)]
    return len(few) > 1 and not any(name in values for name, values in few)


def _has_row_names(sample: FileSample, header: int, count: int, ids: int) -> bool:
    """R writes them under a header that is one name short."""
    first = [row[0] for row in sample.rows[count:]]
    quoted = all(sample.text[line - 1].startswith('"') for line in sample.lines[header:])
    return len(set(first)) == len(first) and (quoted or (not ids and first == [str(i + 1) for i in range(len(first))]))
