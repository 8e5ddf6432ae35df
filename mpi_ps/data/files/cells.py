"""What one cell of a table holds. `kernels/cells.pxi` reads cells, and names the same numbers."""

from enum import IntEnum, IntFlag

from mpi_ps.kernels import native


class Cell(IntEnum):
    MISSING = 0  # Empty, or such as NA, null, ? and -.
    WHOLE = 1
    PADDED = 2  # Digits that no quantity has: 007, or more than a double holds.
    DECIMAL = 3  # It shows which mark is the decimal one.
    AMOUNT = 4  # With a currency or a percent sign.
    UNCLEAR = 5  # Such as 1,787.
    OTHER_MARK = 6  # A number if the decimal mark were the other one.
    DATE = 7
    DAY_FIRST = 8  # Such as 25/03/2024.
    MONTH_FIRST = 9
    EITHER_ORDER = 10
    ERROR = 11  # A spreadsheet's, or an infinite number.
    TRUTH = 12
    TEXT = 13


NUMBER_CELLS = (Cell.WHOLE, Cell.PADDED, Cell.DECIMAL, Cell.AMOUNT, Cell.UNCLEAR, Cell.OTHER_MARK)
DATE_CELLS = (Cell.DATE, Cell.DAY_FIRST, Cell.MONTH_FIRST, Cell.EITHER_ORDER)


class Notation(IntFlag):
    """How a column writes its values."""

    PLAIN = 0
    COMMA = 1  # The decimal mark.
    THOUSANDS = 2  # The other mark stands between thousands.
    DATES = 4
    DAY_FIRST = 8
    SERIAL = 16  # Dates are a spreadsheet's numbers of days. The kernels leave those as they are.


_CELLS = list(Cell)  # Calling an enum takes longer than reading a cell.


def read_cell(text: str, notation: int = Notation.PLAIN) -> tuple[Cell, float]:
    """The value is NaN for a missing cell, and infinite for one that has none in this notation."""
    found, value = native.read_one_cell(text.encode(errors="surrogateescape"), notation)
    return _CELLS[found], value


def cell_of(text: str, notation: int = Notation.PLAIN) -> Cell:
    return read_cell(text, notation)[0]


def is_amount(text: str) -> bool:
    """A number, with either decimal mark, and any thousands marks, currency or percent sign."""
    return cell_of(text) in NUMBER_CELLS


def is_date(text: str) -> bool:
    return cell_of(text) in DATE_CELLS
