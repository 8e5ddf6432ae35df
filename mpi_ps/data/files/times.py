"""The column that says when each row happened, and the cut by date between training and test."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Count, Formerly
from mpi_ps.data.files.cells import Cell, Notation, read_cell
from mpi_ps.data.files.dialect import DelimitedSettings
from mpi_ps.data.files.rows import Rows, first_true, shown

if TYPE_CHECKING:
    from mpi_ps.data.files.typed_rows import TypedRows

NO_TIME = "none"
LATEST_SECONDS = 1e11  # A larger time is in milliseconds or finer.
SERIAL_DAYS = (25_569, 73_051)  # How spreadsheets store the first days of 1970 and of 2100.


def as_seconds(times: Array, notation: int = Notation.PLAIN) -> Array:
    if notation & Notation.SERIAL:
        return (times - SERIAL_DAYS[0]) * 86_400
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        times = np.where(np.abs(times) > LATEST_SECONDS, times / 1000, times)
    return times


def _moment(text: str) -> str:
    if read_cell(text)[0] not in (Cell.DATE, Cell.WHOLE, Cell.PADDED, Cell.DECIMAL):
        raise ValueError('should be a date such as "2024-03-01" or "2024-03-01 12:00", or a number')
    return text


class TimedSettings(DelimitedSettings):
    time: Annotated[Count | str | None, Formerly(NO_TIME)] = None
    """The column that says when a row happened, or `"none"`. With one, the latest rows are those to validate on.
    Unset, a column of times with a name such as time, timestamp or date."""
    split_at: Annotated[str, BeforeValidator(str), AfterValidator(_moment)] | None = None
    """A date, or a number like those of `data.time`. Earlier rows of `data.path` train, and the others test."""
    period: Literal["before", "after"] = "before"
    """With `after`, the rows from `data.split_at` on are the ones to read."""
    day_first: bool | None = None
    """Whether 03/04/2024 is the third of April. Unset, a day above 12 in the same column decides."""

    def deciding(self, *others: str) -> dict[str, Any]:
        unused = [key for key in ("split_at", "day_first") if getattr(self, key) is None]
        unused += ["period"] * (self.split_at is None)
        unused += ["time"] * (not self.time_decides)
        return super().deciding(*others, *unused)

    @property
    def time_decides(self) -> bool:
        """Whether data.time changes what is prepared."""
        return self.time not in (None, NO_TIME)

    def for_other_files(self) -> Self:
        """data.split_at is about data.path alone."""
        return self.model_copy(update={"split_at": None})

    def after_split(self) -> Self:
        return self.model_copy(update={"period": "after"})


@dataclass
class TimeColumn:
    column: int
    label: str  # For messages.
    notation: Notation
    split_at: str | None
    period: str

    def seconds(self, rows: "Rows | TypedRows") -> Array:
        """A row without a time is earlier than all others, unless the data is cut by time."""
        times = np.full(len(rows), np.nan)
        present = rows.counts > self.column
        times[present] = (rows if present.all() else rows[present]).values([self.column], [self.notation])[:, 0]
        if (bad := first_true(~np.isfinite(times) if self.split_at else np.isinf(times))) is not None:
            raise rows.error(
                bad,
                f"{shown(rows.cell(bad, self.column))} in {self.label} is no time like those of the first rows; "
                "correct or remove the row, or set data.day_first or data.time",
            )
        return np.where(np.isnan(times), -np.inf, as_seconds(times, self.notation))

    def in_period(self, rows: "Rows | TypedRows") -> Array:
        assert self.split_at
        found, value = read_cell(self.split_at, Notation.DATES)
        cut = value if found == Cell.DATE else as_seconds(np.array(value), self.notation)
        return (self.seconds(rows) < cut) == (self.period == "before")
