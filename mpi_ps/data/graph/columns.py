"""The role of each column of an edge list. A weight is named as one, or is the only other number that could be."""

import re
from dataclasses import dataclass

from mpi_ps.data.files.cells import Cell
from mpi_ps.data.files.head import Head, plain
from mpi_ps.data.graph.ends import Ends, find_ends, side_of_users
from mpi_ps.data.graph.settings import GraphSettings, OrderedSettings, RatedSettings
from mpi_ps.data.questions import Question, Reading
from mpi_ps.data.schema import names
from mpi_ps.data.schema.time_role import find_time
from mpi_ps.data.schema.types import is_time, is_truths

LEAST_CODE = 1000  # Beside a user and an item, whole numbers that are all as high are no counts or ratings.


@dataclass
class EdgeColumns:
    source: int
    target: int
    weight: int | None
    widest: int
    optional_weight: bool = False
    users: int | None = None  # Which end is the side of the users, where there are two.
    time: int | None = None


def _is_named(head: Head, column: int, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(plain(head.name(column))) for pattern in patterns)


def _has_numbers(head: Head, index: int) -> bool:
    column = head.profile[index]
    return column.numbers >= max(1, column.texts) and not is_time(column)


def is_binary(head: Head, index: int) -> bool:
    """Only zeros and ones, or truths."""
    column = head.profile[index]
    return is_truths(column) or (column.count(Cell.WHOLE) == column.present > 0 and 0 <= column.low <= column.high <= 1)


def _ask_for_weight(head: Head, ends: Ends, numbers: list[int], others: list[int]) -> Question:
    pair = list(map(head.reference, ends))
    readings = [Reading(f"All links of {head.label(ends[0])} to {head.label(ends[1])} count alike", {"columns": pair})]
    for column in numbers[:3]:
        readings.append(Reading(f"{head.label(column)} is the weight", {"columns": [*pair, head.reference(column)]}))
    if not head.names and all(head.profile[column].is_whole for column in others):
        readings.append(Reading("Each row lists the items or neighbours of its first id", {"format": "adjacency"}))
    return head.ask(f"it is unclear whether {head.listed(numbers)} says how strong a link is", readings)


def _value_of_pairs(head: Head, others: list[int]) -> int | None:
    """A column that is named as ratings, or as labels and has only two."""
    ratings = [column for column in others if _is_named(head, column, names.RATING) and _has_numbers(head, column)]
    labels = [column for column in others if _is_named(head, column, names.TRUTH) and is_binary(head, column)]
    return next(iter(ratings + labels), None)


def _named_weight(head: Head, ends: Ends, others: list[int], is_pairs: bool) -> int | None:
    for column in others:
        if _is_named(head, column, names.WEIGHT):
            return column
    numbers = [column for column in others if _has_numbers(head, column)]
    numbers = [column for column in numbers if not _is_named(head, column, names.NO_WEIGHT)]
    costs = [column for column in numbers if _is_named(head, column, names.COST)]
    is_third = bool(numbers) and numbers[0] == others[0] > max(ends) and (len(others) == 1 or head.in_comment)
    if is_third and not costs:
        return numbers[0]
    amounts = [column for column in numbers if _is_named(head, column, names.RATING, names.COUNT)]
    if not is_pairs and (doubtful := costs if is_third else amounts):
        raise _ask_for_weight(head, ends, doubtful, others)
    return None


def _unnamed_weight(head: Head, ends: Ends, others: list[int], is_pairs: bool) -> int | None:
    widest = max(3, len(head.body[0]))  # A longer row is an error.
    others = [column for column in others if column < widest and not is_time(head.profile[column])]
    numbers = [column for column in others if _has_numbers(head, column)]
    if not head.values(2) or (others == [2] and not numbers):
        return 2  # Later rows may have one, and text there is an error.
    if not numbers:
        return None
    third = head.profile[2]
    if others == [2] and not (is_pairs and third.is_whole and third.low >= LEAST_CODE):
        return 2
    raise _ask_for_weight(head, ends, numbers, others)


def _weight(head: Head, ends: Ends, settings: GraphSettings) -> int | None:
    time = str(settings.time).lower()  # A file to score may lack that column.
    others = [i for i in head.columns if i not in ends and time not in (head.name(i).lower(), str(i + 1))]
    is_pairs = isinstance(settings, RatedSettings)
    if is_pairs and (value := _value_of_pairs(head, others)) is not None:
        return value
    if settings.weighted and not head.names:
        return 2
    if settings.weighted and len(others) == 1:
        return others[0]
    if head.names:
        return _named_weight(head, ends, others, is_pairs)
    return _unnamed_weight(head, ends, others, is_pairs)


def edge_columns(head: Head, settings: GraphSettings) -> EdgeColumns:
    if len(settings.columns) == 1:
        raise head.error("data.columns names one column; give the source and the target")
    told = [head.pick(choice, "data.columns") for choice in settings.columns]
    ends = (told[0], told[1]) if told else find_ends(head, two_sides=bool(settings.bipartite))
    time = None
    if settings.needs_times:
        free = [column for column in head.columns if column not in (*ends, *told)]
        unnamed = not head.names and not settings.weighted
        time = find_time(head, settings, free, unnamed, for_order=isinstance(settings, OrderedSettings))
    if settings.weighted is False:
        weight = None
    else:
        weight = next(iter(told[2:]), None) if told else _weight(head, ends, settings)
    if weight is None and settings.weighted:
        raise head.error("data.weighted is set, but no column is named weight; name it in data.columns")
    named = bool(head.names or told) and not head.in_comment
    present = [weight] if weight is not None and (named or head.values(weight)) else []
    head.use("source", "data.columns", ends[0])
    head.use("target", "data.columns", ends[1])
    head.use("weight", "data.columns, data.weighted", *present)
    if time is not None:
        head.use("time", "data.time", time)
    widest = max(len(head.body[0]) if head.body else 0, len(head.names), 3 * (not named))
    optional = not named and not settings.weighted
    return EdgeColumns(*ends, weight, widest, optional, side_of_users(head, ends, settings), time)
