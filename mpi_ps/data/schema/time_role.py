"""Which column says when a row happened."""

from collections.abc import Collection

from mpi_ps.data.files.head import Head
from mpi_ps.data.files.times import NO_TIME, TimeColumn, TimedSettings
from mpi_ps.data.questions import Reading
from mpi_ps.data.schema.types import is_named_clock, is_named_time, is_time, notation_of, require_order


def find_time(
    head: Head, settings: TimedSettings, free: Collection[int], unnamed: bool = False, for_order: bool = False
) -> int | None:
    """Among the columns that have no other role. With `unnamed`, the only column of times needs no known name.

    With `for_order`, any numbers under a time's name will do, such as the days since a shop opened.
    """
    if settings.time not in (None, NO_TIME):
        assert settings.time
        return head.pick(settings.time, "data.time")
    free = free if settings.time is None else []
    times = [column for column in free if is_time(head.profile[column])]
    known = [column for column in free if is_named_time(head.profile[column], head.name(column))]
    if for_order and not known:
        known = [column for column in free if is_named_clock(head.profile[column], head.name(column))]
    if known:
        return known[0]
    if len(times) == 1 and (unnamed or settings.split_at):
        return times[0]
    if not settings.split_at:
        return None
    if not times:
        raise head.error("data.split_at needs a column of times, and none was found; name it in data.time")
    readings = [Reading(f"By {head.label(column)}", {"time": head.reference(column)}) for column in times]
    raise head.ask(f"data.split_at could cut by any of {head.listed(times)}", readings)


def time_column(head: Head, column: int, settings: TimedSettings) -> TimeColumn:
    """It is read as the first rows write it."""
    profile = head.profile[column]
    require_order(head, column, profile, settings)
    notation = notation_of(head, profile, settings, dates=True)
    return TimeColumn(column, head.label(column), notation, settings.split_at, settings.period)
