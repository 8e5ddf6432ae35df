"""Decides where an edge list's rows begin, and which columns hold the source, the target and the weight."""

import logging
import re
from dataclasses import dataclass

from mpi_ps.data.text import MAX_TITLE_ROWS, Rows, is_number, shown
from mpi_ps.errors import suggestion

log = logging.getLogger(__name__)

_STEM = "(node|vertex|id|user|item|protein|gene|name|v|n)"
_SOURCE = re.compile(rf"(source|src|from|start|origin|head)(node)?(id)?|{_STEM}(id)?[1a]|u")
_TARGET = re.compile(rf"(target|tgt|dst|dest|destination|to|end|tail)(node)?(id)?|{_STEM}(id)?[2b]|v")
_WEIGHT = re.compile(r"(edge)?weights?|w|wt|value|count|strength|score")
_NO_WEIGHT = re.compile(r".*(time|date|year|id|type|label|key|sign).*|ts?")
SAMPLE_ROWS = 1000


@dataclass
class EdgeColumns:
    skipped_rows: int
    source: int
    target: int
    weight: int | None
    named: bool
    width: int


def _find(pattern: re.Pattern[str], names: list[str]) -> int | None:
    found = (i for i, name in enumerate(names) if pattern.fullmatch(re.sub(r"[\W_]", "", name.lower())))
    return next(found, None)


def _names_both_ends(row: list[str]) -> bool:
    return _find(_SOURCE, row) is not None and _find(_TARGET, row) is not None


def _is_heading(row: list[str], below: list[list[str]]) -> bool:
    """True if the row's ids occur nowhere below, and it has known column names or breaks the pattern of the rows."""
    if not (set(row[:2]) - {""}).isdisjoint(field for other in below for field in other[:2]):
        return False
    if _names_both_ends(row):
        return True
    body = below[min(MAX_TITLE_ROWS, len(below) // 2) :]
    if not body or all(map(is_number, row[:2])):
        return False
    if len(row) not in map(len, body) and not (len(row) in (2, 3) and all(map(is_number, row[2:]))):
        return True
    numeric = [all(len(other) > i and is_number(other[i]) for other in body) for i in range(len(row))]
    misfits = [wanted and not is_number(field) for wanted, field in zip(numeric, row, strict=True)]
    return all(misfits[:2]) or any(misfits[2:]) or (len(row) != len(below[0]) and _names_both_ends(below[0]))


def _pick(rows: Rows, row: int, choice: str | int, names: list[str]) -> int:
    if isinstance(choice, int):
        return choice - 1
    lowered = [name.lower() for name in names]
    if choice.lower() not in lowered:
        raise rows.error(row, f"data.columns names {shown(choice)}, which is no column; {suggestion(choice, names)}")
    return lowered.index(choice.lower())


def find_columns(rows: Rows, header: bool | None, weighted: bool | None, chosen: list[str | int]) -> EdgeColumns:
    sample = [rows.strings(i) for i in range(min(len(rows), SAMPLE_ROWS))]
    skipped = 0
    while header is not False and skipped < min(len(sample), MAX_TITLE_ROWS):
        if not _is_heading(sample[skipped], sample[skipped + 1 :]):
            break
        skipped += 1
    if header or any(isinstance(choice, str) for choice in chosen):
        skipped = max(skipped, 1)
    width = len(sample[min(skipped, len(sample) - 1)])
    # A row of units may follow the header.
    named_row = next((row for row in range(skipped) if _names_both_ends(sample[row])), max(skipped - 1, 0))
    names = sample[named_row] if skipped else []
    if len(names) != width and not _names_both_ends(names):
        names = []
    for row in range(skipped):
        role = "the header" if names and row == named_row else "a title"
        log.info(f"{rows.path}:{rows.lines[row]}: read as {role}, not as an edge (data.header = false overrides)")
    ids = {field for other in sample[1:] for field in other[:2]}
    if header is None and not skipped and ids.isdisjoint(sample[0][:2]) and not any(map(is_number, sample[0])):
        log.info(f"{rows.path}:{rows.lines[0]}: read as an edge, not as a header (data.header = true overrides)")

    source, target = (_find(_SOURCE, names), _find(_TARGET, names)) if _names_both_ends(names) else (0, 1)
    lowered = {name.lower() for name in names}
    if not chosen and not _names_both_ends(names) and lowered & {"source", "target"} and lowered & {"type", "weight"}:
        raise rows.error(named_row, "the header names only one end of an edge; add the other, or set data.columns")
    weight = _find(_WEIGHT, names) if names else 2
    if chosen:
        source, target, *rest = (_pick(rows, named_row, choice, names) for choice in chosen)
        weight = rest[0] if rest else None
    elif weight in (source, target):
        weight = None
    if weight is None and not chosen and len(names) == 3 and {source, target} == {0, 1}:
        numeric = all(len(row) > 2 and is_number(row[2]) for row in sample[skipped:])
        if weighted or (weighted is None and numeric and _find(_NO_WEIGHT, names[2:]) is None):
            log.info(f"{rows.path}: column {shown(names[2])} is the weight (data.weighted = false overrides)")
            weight = 2
    if weight is None and weighted:
        raise rows.error(0, "data.weighted is set, but no column is named weight; name it in data.columns")
    if weight is None and weighted is None and len(names) > 2 and not chosen:
        log.info(f"{rows.path}: no column is named weight, so all edges weigh 1 (data.columns picks one)")
    assert source is not None and target is not None
    weight = None if weighted is False else weight
    return EdgeColumns(skipped, source, target, weight, bool(names or chosen), max(width, len(names)))
