"""Which columns of an edge list hold the two ends, and whether those are two sets of nodes."""

import re
from itertools import combinations

from mpi_ps.data.files.cells import Cell
from mpi_ps.data.files.head import Head, find, plain
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.graph.settings import GraphSettings
from mpi_ps.data.questions import Question, Reading
from mpi_ps.data.schema import names
from mpi_ps.data.schema.types import is_dates, is_free_text, is_text, is_time, is_truths

Ends = tuple[int, int]

_NO_END = re.compile(r"(edge)?weights?|type")
_ABOUT_AN_EDGE = (names.WEIGHT, names.RATING, names.COUNT, names.COST, names.TRUTH, names.TIME, names.ATTRIBUTE)
_NAME_OF_A_THING = re.compile(r"(s|ids?|idx|name|key|list)$")
MOST_ENDS = 6  # That a question offers pairs of.


def _all_named(row: Row, *patterns: re.Pattern[str]) -> list[int]:
    """The columns that the first pattern with any finds, one for each thing, as in track_id and track_name."""
    for pattern in patterns:
        things: dict[str, int] = {}
        for column, name in enumerate(map(plain, row)):
            if pattern.fullmatch(name):
                things.setdefault(_NAME_OF_A_THING.sub("", name), column)
        if things:
            return [things[usual] for usual in ("user", "item") if usual in things] or list(things.values())
    return []


def users_and_items(row: Row) -> tuple[list[int], list[int]]:
    return _all_named(row, names.USER, names.LIKE_A_USER), _all_named(row, names.ITEM, names.LIKE_AN_ITEM)


def _source_and_target(row: Row) -> Ends | None:
    source, target = find(names.SOURCE, row), find(names.TARGET, row)
    return None if source is None or target is None else (source, target)


def _names_ends(row: Row) -> bool:
    return bool(_source_and_target(row)) or all(users_and_items(row))


def _is_known(row: Row) -> bool:
    return _names_ends(row) or (find(_NO_END, row) is not None and bool({"source", "target"} & set(map(plain, row))))


EDGES = Form(2, _is_known, whole_lists=True)


def share_ids(head: Head, first: int, second: int) -> bool:
    return not set(head.values(first)).isdisjoint(head.values(second))


def _could_be_ids(head: Head, index: int) -> bool:
    column = head.profile[index]
    if column.present < column.rows or is_time(column) or is_truths(column) or column.distinct < min(2, column.rows):
        return False
    if any(pattern.fullmatch(plain(head.name(index))) for pattern in _ABOUT_AN_EDGE):
        return False
    return column.is_whole or (is_text(column) and not is_free_text(head.values(index)))


def _list_readings(head: Head) -> list[Reading]:
    readings = []
    others = [head.profile[column] for column in head.columns[1:]]
    if all(column.numbers == column.present for column in others) and head.names:
        readings.append(Reading("Each column is an item or a node, and each cell a value", {"format": "grid"}))
    if not any(column.dates or column.count(Cell.DECIMAL) for column in others) and not head.names:
        readings.append(Reading("Each row lists the items or neighbours of its first id", {"format": "adjacency"}))
    return readings


def ask_for_ends(head: Head, doubt: str, choices: list[Ends]) -> Question:
    readings = _list_readings(head) if len(head.columns) > 3 or is_ragged(head) else []
    for first, second in choices:
        meaning = f"Each row links {head.label(first)} to {head.label(second)}, and all count alike"
        readings.append(Reading(meaning, {"columns": [head.reference(first), head.reference(second)]}))
    return head.ask(doubt, readings)


def is_ragged(head: Head) -> bool:
    """Too many rows differ in length for mistakes."""
    lengths = [len(row) for row in head.body]
    return (
        not head.names
        and max(lengths) > 3
        and len(set(lengths)) > 2
        and 4 * lengths.count(head.width) < 3 * len(lengths)
    )


def _is_grid(head: Head) -> bool:
    first, *others = head.columns
    keys = head.values(first)
    if not head.names or len(others) < 3 or len(set(keys)) < len(keys) or find(names.WEIGHT, head.names):
        return False
    return all(head.profile[column].numbers == head.profile[column].present for column in others)


def _unnamed_ends(head: Head, two_sides: bool) -> Ends:
    """The first two, where nothing else could be an end."""
    first, second, *others = head.columns
    if is_ragged(head) or _is_grid(head):
        raise ask_for_ends(head, "a row seems to hold more than one link", [(first, second)])
    has_dates = is_dates(head.profile[first]) or is_dates(head.profile[second])
    rivals = [
        column
        for column in others
        if _could_be_ids(head, column) and (head.profile[column].texts or names.is_code_name(head.name(column)))
    ]
    if not head.names and len(others) == 1:
        rivals = []  # Text there is a bad weight, which has its own error.
    if not has_dates and not (rivals and (two_sides or not share_ids(head, first, second))):
        return first, second
    ids = [column for column in head.columns if _could_be_ids(head, column)][:MOST_ENDS]
    if len(ids) == 2 and head.names:
        return ids[0], ids[1]
    choices = list(combinations(ids, 2)) or [(first, second)]
    raise ask_for_ends(head, f"the two ids of a row could be in any of {head.listed(ids or head.columns)}", choices)


def find_ends(head: Head, two_sides: bool) -> Ends:
    for pattern in (names.SOURCE, names.TARGET, names.WEIGHT):
        head.refuse_partitions(pattern)
    if ends := _source_and_target(head.names):
        return ends
    users, items = users_and_items(head.names)
    if users and items:
        first, second, *_ = head.columns
        # In "author, coauthor, paper" the edge is the first two.
        if (
            not two_sides
            and second not in users + items
            and _could_be_ids(head, second)
            and not head.profile[second].numbers
            and share_ids(head, first, second)
        ):
            return first, second
        if len(users) == len(items) == 1:
            return min(*users, *items), max(*users, *items)
        choices = [(user, item) for user in users for item in items]
        raise ask_for_ends(head, f"the user and the item could be any of {head.listed(users + items)}", choices)
    if _is_known(head.names):
        raise head.error("the header names only one end of an edge; add the other, or set data.columns")
    if len(head.columns) > 2 or is_ragged(head):
        return _unnamed_ends(head, two_sides) if len(head.columns) > 1 else (0, 1)
    return (head.columns[0], head.columns[1]) if len(head.columns) > 1 else (0, 1)


def _may_be_two_sides(row: Row) -> bool:
    """Such as gene_id and disease_id, but not follower_id and followee_id."""
    first, second = (re.sub(r"\d|id$", "", plain(name)) for name in row)
    unalike = first[:5] not in second and second[:5] not in first
    return unalike and all(plain(name).endswith("id") for name in row) and not _names_ends(row)


def side_of_users(head: Head, ends: Ends, settings: GraphSettings) -> int | None:
    """Which end has the users, where there are two sides."""
    row = [head.name(end) for end in ends]
    users, items = users_and_items(row)
    spaces = {space for name in row for space in re.findall(r"_ID\((.+)\)$", name)}  # Neo4j's.
    konect = any(re.match(r"%\s*bip\b", comment) for comment in head.sample.comments[:1])
    told = konect or len(spaces) == 2 or (users and items)
    if settings.bipartite or (settings.bipartite is None and told):
        user_is_second = users == [1] and not (settings.columns and not items)
        return int(user_is_second)
    if settings.bipartite is None and _may_be_two_sides(row) and share_ids(head, *ends):
        raise head.ask(
            f"{head.label(ends[0])} and {head.label(ends[1])} have ids in common",
            [
                Reading("The same id in both is one node", {"bipartite": False}),
                Reading("It is two", {"bipartite": True}),
            ],
        )
    return None
