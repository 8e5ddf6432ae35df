"""Which columns of an edge list hold the source, the target and the weight, and whether it has two sides."""

import logging
import re
from dataclasses import dataclass
from itertools import pairwise

from mpi_ps.data.files.head import Head, find, plain
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.graph.settings import GraphSettings

log = logging.getLogger(__name__)

_STEM = "(node|vertex|id|user|item|protein|gene|name|v|n)"
_SOURCE = re.compile(rf"(source|src|from|start|origin|head)(node)?(id)?|{_STEM}(id)?[1a]|u")
_TARGET = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail)(node)?(id)?|{_STEM}(id)?[2b]|v")
_USER = re.compile(r"(user|customer|member|reviewer|visitor|buyer|reader|author|session|playlist|u)(id|idx|name)?")
_ITEM = re.compile(
    r"(item|movie|film|anime|product|song|track|artist|book|game|business|venue|place|poi|video|recipe|article|paper|tag)"
    r"(id|idx|name)?|asin|isbn|sku|iid"
)
_WEIGHT = re.compile(r"(edge)?weights?|w|wt|value|count|strength|(combined)?score")
_NO_WEIGHT = re.compile(r".*(time|date|year|id|type|label|key|sign).*|ts?")
_NO_END = re.compile(r"(edge)?weights?|type")


def _ends(names: Row) -> tuple[int, int] | None:
    for patterns in [(_SOURCE, _TARGET), (_USER, _ITEM)]:
        source, target = (find(pattern, names) for pattern in patterns)
        if source is not None and target is not None:
            return (source, target) if patterns[0] is _SOURCE else (min(source, target), max(source, target))
    return None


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


def _users(head: Head, ends: tuple[int, int], settings: GraphSettings) -> int | None:
    names = [head.names[end] if end < len(head.names) else "" for end in ends]
    user, item = find(_USER, names), find(_ITEM, names)
    spaces = {space for name in names for space in re.findall(r"_ID\((.+)\)$", name)}  # Neo4j's.
    konect = any(re.match(r"%\s*bip\b", comment) for comment in head.sample.comments[:1])
    told = konect or len(spaces) == 2 or (user is not None and item is not None)
    if settings.bipartite or (settings.bipartite is None and told):
        return int(user == 1 and item == 0)
    stems = [re.sub(r"\d|ids?$", "", plain(name)) for name in names]
    unalike = all(plain(name).endswith("id") for name in names) and not any(
        a[:5] in b for a, b in pairwise([*stems, stems[0]])
    )
    if (
        settings.bipartite is None
        and unalike
        and not _ends(names)
        and set(head.values(ends[0])) & set(head.values(ends[1]))
    ):
        log.warning(
            f"{head.sample.path}: an id in {head.label(ends[0])} and the same id in {head.label(ends[1])} are one "
            "node; "
            "set data.bipartite to say whether they are two"
        )
    return None


def edge_columns(head: Head, settings: GraphSettings) -> EdgeColumns:
    if len(settings.columns) == 1:
        raise head.error("data.columns names one column; give the source and the target")
    if settings.columns:
        source, target, *rest = (head.pick(choice, "data.columns") for choice in settings.columns)
        ends, weight = (source, target), rest[0] if rest else None
    else:
        for pattern in (_SOURCE, _TARGET, _WEIGHT):
            head.refuse_partitions(pattern)
        first = (*head.columns, 0, 1)[:2] if len(head.columns) > 1 else (0, 1)
        ends = _ends(head.names) or (first[0], first[1])
        if (
            not _ends(head.names)
            and head.names
            and _is_known(head.names)
            and not (plain(head.names[ends[0]]) == "source" and find(_NO_END, head.names) not in ends)
        ):
            raise head.error("the header names only one end of an edge; add the other, or set data.columns")
        weight = _weight(head, ends, settings.weighted)
    if weight is None and settings.weighted:
        raise head.error("data.weighted is set, but no column is named weight; name it in data.columns")
    weight, named = (
        None if settings.weighted is False else weight,
        bool(head.names or settings.columns) and not head.in_comment,
    )
    head.use("source", "data.columns", ends[0])
    head.use("target", "data.columns", ends[1])
    head.use(
        "weight",
        "data.columns, data.weighted",
        *[weight] if weight is not None and (named or head.values(weight)) else [],
    )
    widest = max(len(head.body[0]) if head.body else 0, len(head.names), 3 * (not named))
    return EdgeColumns(*ends, weight, widest, not named and not settings.weighted, _users(head, ends, settings))
