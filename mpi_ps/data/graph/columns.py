"""Which columns of an edge list hold the source, the target and the weight, and whether it has two sides."""

import logging
import re
from dataclasses import dataclass

from mpi_ps.data.files.head import Head, find, plain
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.graph.settings import GraphSettings, RatedSettings

log = logging.getLogger(__name__)

_STEM = "(node|vertex|id|user|item|protein|gene|name|v|n)"
_SOURCE = re.compile(rf"(source|src|from|start|origin|head)(node)?(id)?|{_STEM}(id)?[1a]|u")
_TARGET = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail)(node)?(id)?|{_STEM}(id)?[2b]|v")
_USER = re.compile(r"(user|customer|member|reviewer|visitor|buyer|reader|author|session|playlist|u)(id|idx|name)?")
_THINGS = "item|movie|film|anime|product|song|track|artist|book|game|business|venue|place|poi|video|recipe|paper"
_ITEM = re.compile(rf"({_THINGS}|article|tag)(id|idx|name)?|asin|isbn|sku|iid")
_WEIGHT = re.compile(r"(edge)?weights?|w|wt|value|count|strength|(combined)?score")
_NO_WEIGHT = re.compile(r".*(time|date|year|id|type|label|key|sign).*|ts?")
_ABOUT_AN_EDGE = re.compile(rf"{_WEIGHT.pattern}|ratings?|stars|event|.*(time|date).*|")
_RATING = re.compile(r"ratings?|stars|plays|playcount|quantity")
RATING_NAMES = re.compile(r".*ratings?|stars?|grade|overall|vote|review|r")
_LABEL = re.compile(r"label|target|y|(is|has|was)?(click|clicked|like|liked|bought|purchased|converted|relevant)")
TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_NO_END = re.compile(r"(edge)?weights?|type")


def _ends(names: Row) -> tuple[int, int] | None:
    source, target = find(_SOURCE, names), find(_TARGET, names)
    if source is not None and target is not None:
        return source, target
    user, item = find(_USER, names), find(_ITEM, names)
    if user is None or item is None:
        return None
    first, last = sorted([user, item])
    # In "author, coauthor, paper" the edge is the first two.
    return (first, last) if all(_ABOUT_AN_EDGE.fullmatch(plain(name)) for name in names[first + 1 : last]) else None


def _is_known(row: Row) -> bool:
    return bool(_ends(row)) or (find(_NO_END, row) is not None and bool({"source", "target"} & set(map(plain, row))))


EDGES = Form(2, _is_known)


@dataclass
class EdgeColumns:
    source: int
    target: int
    weight: int | None
    widest: int
    optional_weight: bool = False
    users: int | None = None  # Which end is the side of the users, where there are two.


def _are_times(values: list[str]) -> bool:
    """Unix times, in seconds, milliseconds or finer, from 1980 to 2096."""
    return bool(values) and all(
        value.isdecimal() and len(value) < 20 and any(3e8 < int(value) / unit < 4e9 for unit in (1, 1e3, 1e6, 1e9))
        for value in values
    )


def _weight(head: Head, ends: tuple[int, int], weighted: bool | None) -> int | None:
    others = [column for column in head.columns if column not in ends]
    if (named := find(_WEIGHT, head.names)) in others:
        return named
    third = others[0] if others else 2
    if head.names and not ((len(others) == 1 or (others and head.in_comment)) and max(ends) < third < len(head.names)):
        return None
    values = head.values(third)
    if weighted:
        return third
    if head.names and (find(_NO_WEIGHT, [head.names[third]]) is not None or not all(map(is_number, values))):
        return None
    if weighted is None and _are_times(values):
        log.warning(
            f"{head.sample.path}: {head.label(third)} looks like Unix times, so it is not the weight; "
            "data.weighted = true makes it"
        )
        return None
    return third


def has_truths(head: Head, column: int) -> bool:
    """Whether it has words such as true and false."""
    values = head.values(column)
    return bool(values) and all(value.lower() in TRUTHS for value in values)


def _rating(head: Head, ends: tuple[int, int]) -> int | None:
    """A column that is named as ratings, or as labels and has only zeros and ones, or truths."""
    rating = find(RATING_NAMES, head.names)
    if rating is not None and rating not in ends and head.is_numeric(rating):
        return rating
    label = find(_LABEL, head.names)
    if label is None or label in ends:
        return None
    is_binary = set(head.values(label)) <= {"0", "1", "0.0", "1.0"}
    return label if is_binary or has_truths(head, label) else None


def _point_to_ratings(head: Head, weight: int | None, weighted: bool | None) -> None:
    """Beside two ids alone, a clean column of ratings would have been the weight."""
    if weight is None and weighted is None and (column := find(_RATING, head.names)) is not None:
        log.warning(
            f"{head.sample.path}: {head.label(column)} is not used, so all rows count alike; name it third in "
            "data.columns to make it the weight, or set data.weighted = false"
        )


def _users(head: Head, ends: tuple[int, int], settings: GraphSettings) -> int | None:
    names = [head.names[end] if end < len(head.names) else "" for end in ends]
    user, item = find(_USER, names), find(_ITEM, names)
    spaces = {space for name in names for space in re.findall(r"_ID\((.+)\)$", name)}  # Neo4j's.
    konect = any(re.match(r"%\s*bip\b", comment) for comment in head.sample.comments[:1])
    told = konect or len(spaces) == 2 or (user is not None and item is not None)
    if settings.bipartite or (settings.bipartite is None and told):
        return int(user == 1 and item == 0)
    if (
        settings.bipartite is None
        and _may_be_two_sides(names)
        and set(head.values(ends[0])) & set(head.values(ends[1]))
    ):
        log.warning(
            f"{head.sample.path}: an id in {head.label(ends[0])} and the same id in {head.label(ends[1])} are one "
            "node; set data.bipartite to say whether they are two"
        )
    return None


def _may_be_two_sides(names: Row) -> bool:
    """Such as gene_id and disease_id, but not follower_id and followee_id."""
    first, second = (re.sub(r"\d|id$", "", plain(name)) for name in names)
    unalike = first[:5] not in second and second[:5] not in first
    return unalike and all(plain(name).endswith("id") for name in names) and not _ends(names)


def _default_ends(head: Head) -> tuple[int, int]:
    for pattern in (_SOURCE, _TARGET, _WEIGHT):
        head.refuse_partitions(pattern)
    if ends := _ends(head.names):
        return ends
    if _is_known(head.names):
        raise head.error("the header names only one end of an edge; add the other, or set data.columns")
    return (head.columns[0], head.columns[1]) if len(head.columns) > 1 else (0, 1)


def edge_columns(head: Head, settings: GraphSettings) -> EdgeColumns:
    if len(settings.columns) == 1:
        raise head.error("data.columns names one column; give the source and the target")
    if settings.columns:
        source, target, *rest = (head.pick(choice, "data.columns") for choice in settings.columns)
        ends, weight = (source, target), rest[0] if rest else None
    else:
        ends = _default_ends(head)
        weight = _rating(head, ends) if isinstance(settings, RatedSettings) else None
        if weight is None:
            weight = _weight(head, ends, settings.weighted)
        _point_to_ratings(head, weight, settings.weighted)
    if weight is None and settings.weighted:
        raise head.error("data.weighted is set, but no column is named weight; name it in data.columns")
    weight = None if settings.weighted is False else weight
    named = bool(head.names or settings.columns) and not head.in_comment
    present = [weight] if weight is not None and (named or head.values(weight)) else []
    head.use("source", "data.columns", ends[0])
    head.use("target", "data.columns", ends[1])
    head.use("weight", "data.columns, data.weighted", *present)
    widest = max(len(head.body[0]) if head.body else 0, len(head.names), 3 * (not named))
    return EdgeColumns(*ends, weight, widest, not named and not settings.weighted, _users(head, ends, settings))
