"""The type of a column and the notation of its values. Each rule is a function that is named for what it finds."""

import re

import numpy as np

from mpi_ps.data.files.cells import Cell, Notation, cell_of
from mpi_ps.data.files.head import Head, plain
from mpi_ps.data.files.profile import ColumnProfile
from mpi_ps.data.files.times import SERIAL_DAYS, TimedSettings, as_seconds
from mpi_ps.data.questions import Reading
from mpi_ps.data.schema import names

# Stored runs have these words.
NUMBER = "number"
DATE = "date"
CATEGORY = "category"
CODE = "code"  # A category that is written as a number.
CASELESS = "caseless"  # A category that is spelled in several letter cases.
CATEGORIES = "categories"  # Several, with data.list_separator between them.
LIST = "list"  # Several, in brackets.
WORDS = "words"

VALUE_TYPES = (NUMBER, DATE)
SINGLE_TYPES = (CATEGORY, CODE, CASELESS)
CATEGORY_TYPES = (*SINGLE_TYPES, CATEGORIES, LIST, WORDS)  # In the order of the kernels' modes.

FEW_VALUES = 20
VARIED_TEXTS = 5
STRAY_SHARE = 0.05  # Rarer cells of another kind are taken for mistakes.
UNIX_SECONDS = (3e8, 4e9)  # From 1979 to 2096.
FAR_FROM_ZERO = 10_000  # Values so many times larger than their range would lose their differences in a float32.


def present_values(head: Head, column: int) -> list[str]:
    return [value for value in head.values(column) if cell_of(value) != Cell.MISSING]


def is_truths(column: ColumnProfile) -> bool:
    """True and false, or yes and no, perhaps beside 0 and 1."""
    ones_and_zeros = not column.numbers or (
        column.numbers == column.count(Cell.WHOLE) and 0 <= column.low <= column.high <= 1
    )
    return (
        column.count(Cell.TRUTH) > 0 and column.count(Cell.TRUTH) + column.numbers == column.present and ones_and_zeros
    )


def is_text(column: ColumnProfile) -> bool:
    """Whether its texts are its content, and not mistakes or markers among numbers."""
    values = column.numbers + column.dates
    if not column.texts or is_truths(column):
        return False
    if values <= STRAY_SHARE * column.present:
        return True
    are_most = column.texts >= values
    are_common = column.texts >= max(3, STRAY_SHARE * column.present)
    if column.distinct_values <= FEW_VALUES:
        return are_most or are_common
    are_measured = 2 * (column.count(Cell.DECIMAL, Cell.AMOUNT) + column.dates) > values
    return column.distinct_texts >= VARIED_TEXTS and (are_most or (are_common and not are_measured))


def is_dates(column: ColumnProfile) -> bool:
    return column.dates > column.numbers and not is_text(column)


def is_unix_times(column: ColumnProfile) -> bool:
    low, high = as_seconds(np.array([column.low, column.high]))
    return bool(2 * column.numbers > column.present and UNIX_SECONDS[0] < low <= high < UNIX_SECONDS[1])


def is_time(column: ColumnProfile) -> bool:
    return is_dates(column) or is_unix_times(column)


def is_serial_days(column: ColumnProfile) -> bool:
    return 0 < column.numbers == column.present and SERIAL_DAYS[0] <= column.low <= column.high < SERIAL_DAYS[1]


def is_named_time(column: ColumnProfile, name: str) -> bool:
    """Numbers that could be anything else count as times under a time's name."""
    is_named = names.TIME.fullmatch(plain(name)) is not None
    return is_named and (is_time(column) or ("date" in name.lower() and is_serial_days(column)))


def is_named_clock(column: ColumnProfile, name: str) -> bool:
    """Numbers in any unit and from any start, under a time's name."""
    return 0 < column.numbers == column.present and names.TIME.fullmatch(plain(name)) is not None


def is_far_from_zero(column: ColumnProfile) -> bool:
    return 0 < FAR_FROM_ZERO * (column.high - column.low) < abs(column.low)


def is_codes(column: ColumnProfile, name: str) -> bool:
    """Whole numbers that are named as codes, or written as no quantity is."""
    return column.is_whole and (names.is_code_name(name) or column.count(Cell.PADDED) > 0)


def may_be_codes(values: list[str]) -> bool:
    """Whole numbers that recur, and lie far apart without being round."""
    if len(values) < FEW_VALUES or not all(value.isascii() and value.isdigit() and len(value) < 19 for value in values):
        return False
    distinct = set(map(int, values))
    scattered = min(distinct) >= 100 and max(distinct) - min(distinct) > 5 * len(distinct)
    unround = 2 * sum(value % 5 == 0 or value % 10 == 9 for value in distinct) < len(distinct)
    return 2 < len(distinct) <= len(values) / 2 and scattered and unround


def is_lists(values: list[str]) -> bool:
    return bool(values) and all(value.startswith("[") and value.endswith("]") for value in values)


def is_separated(values: list[str], separator: str) -> bool:
    """Many cells have several values, and those recur."""
    parts = [part for value in values for part in value.split(separator)]
    return 5 * sum(separator in value for value in values) > len(values) and 2 * len(set(parts)) <= len(parts)


def is_free_text(values: list[str]) -> bool:
    """Several words in a cell, and most cells differ."""
    words = sum(len(value.split()) for value in values)
    return len(values) > 3 and words > 2.5 * len(values) and len(set(values)) > min(len(values) / 2, 200)


def has_twins(column: ColumnProfile, values: list[str]) -> bool:
    """Among thousands of short codes, some differ only in case by chance."""
    return column.has_twins and (column.distinct <= FEW_VALUES or sum(map(len, values)) > 4 * len(values))


def category_type(column: ColumnProfile, values: list[str]) -> str:
    if not column.texts and column.numbers:
        return CODE
    return CASELESS if has_twins(column, values) else CATEGORY


def _text_type(head: Head, index: int, column: ColumnProfile, separator: str) -> str:
    values = present_values(head, index)
    if is_lists(values):
        if 2 * sum(bool(re.match(r"\[\s*-?\d*\.\d", value)) for value in values) > len(values):
            raise head.error(
                f"column {head.label(index)} holds lists of measurements as text; give each place a column, "
                "save the table as Parquet, or name the column in data.ignore"
            )
        return LIST
    if is_separated(values, separator):
        return CATEGORIES
    return WORDS if is_free_text(values) else category_type(column, values)


def type_of(head: Head, index: int, column: ColumnProfile, separator: str, numbers_stay: bool) -> str:
    """The profile tells values from text, and the first rows tell one kind of text from another."""
    name = head.name(index)
    if is_text(column) or (is_truths(column) and column.present < column.rows):
        return _text_type(head, index, column, separator)
    if is_dates(column):
        return DATE
    if numbers_stay:
        return NUMBER
    if is_named_time(column, name):
        return DATE
    return CODE if is_codes(column, name) else NUMBER


def is_order_open(column: ColumnProfile) -> bool:
    """Whether nothing shows if the day or the month comes first."""
    return column.count(Cell.EITHER_ORDER) > 0 and not column.count(Cell.DAY_FIRST, Cell.MONTH_FIRST)


def notation_of(head: Head, column: ColumnProfile, settings: TimedSettings, dates: bool) -> Notation:
    notation = head.notation
    if settings.decimal or (column.count(Cell.UNCLEAR) and column.count(Cell.DECIMAL)):
        notation |= Notation.THOUSANDS
    if dates:
        shown = column.count(Cell.DAY_FIRST) > column.count(Cell.MONTH_FIRST)
        day_first = shown if settings.day_first is None else settings.day_first
        notation |= Notation.DATES | (Notation.DAY_FIRST if day_first else Notation.PLAIN)
        notation |= Notation.SERIAL if is_serial_days(column) else Notation.PLAIN
    return notation


def require_order(head: Head, index: int, column: ColumnProfile, settings: TimedSettings) -> None:
    if settings.day_first is None and is_order_open(column):
        raise head.ask(
            f"the dates in {head.label(index)} do not show whether the day or the month comes first",
            [
                Reading("03/04/2024 is the third of April", {"day_first": True}),
                Reading("03/04/2024 is the fourth of March", {"day_first": False}),
            ],
        )
