"""What each column of a table is for, from the settings and the first rows."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass

from mpi_ps.data.files.head import Head, find, plain
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.rows import MISSING, is_number, shown, warn_of_lookalikes
from mpi_ps.data.table.encoding import CATEGORIES, CATEGORY, MAX_CATEGORY_COLUMNS, NUMBER
from mpi_ps.data.table.sources import TableSettings, TrainingSchema

log = logging.getLogger(__name__)

_LABEL = re.compile(r"label|class|target|y")
_ROW_NUMBER = re.compile(r"(row)?(id|index|number|no)|row")
_CLICK = re.compile(r"(is)?click(ed)?")
_ID = re.compile(r"(row|example|sample)?id")
_CODE = re.compile(r"(.*[^a-z])?(id|code|zip|zipcode|postcode|type|category|cat)([^a-z].*)?|.*(Id|Code)")
MANY_CLASSES = 20


def _is_known(row: Row) -> bool:
    by_pandas = row == [*map(str, range(max(3, len(row))))]  # What it writes when it has no names.
    return by_pandas or (any(find(own, row) is not None for own in (_LABEL, _CLICK)) and not any(map(is_number, row)))


TABLES = Form(0, _is_known)


def _present(head: Head, column: int) -> list[str]:
    return [value for value in head.values(column) if value.lower() not in MISSING]


def _is_text(head: Head, column: int) -> bool:
    values = _present(head, column)
    return bool(values) and 2 * sum(map(is_number, values)) <= len(values)


def _is_binary(head: Head, column: int) -> bool:
    return set(head.values(column)) in ({"0", "1"}, {"-1", "1"})


def _looks_like_codes(head: Head, column: int) -> bool:
    """Whole numbers that recur, and are named as codes or lie far apart without being round."""
    values = _present(head, column)
    if len(values) < 20 or not all(value.isascii() and value.isdigit() and len(value) < 19 for value in values):
        return False
    distinct, name = set(map(int, values)), "".join(head.names[column : column + 1])
    scattered = min(distinct) >= 100 and max(distinct) - min(distinct) > 5 * len(distinct)
    unround = 2 * sum(value % 5 == 0 for value in distinct) < len(distinct)
    named = any(map(_CODE.fullmatch, [name, name.lower()]))
    return 2 < len(distinct) <= 0.8 * len(values) and (named or (scattered and unround))


def _counts_rows(head: Head, column: int) -> bool:
    values = head.values(column)
    start = int(values[0]) if len(values) > 3 and values[0] in ("0", "1") else None
    return start is not None and values == [str(start + i) for i in range(len(values))]


def _label(head: Head, columns: list[int], settings: TableSettings) -> int | None:
    if settings.label is not None:
        return head.pick(settings.label, "data.label")
    head.refuse_partitions(_LABEL)
    usual = [i for i in columns if head.names[i : i + 1] and _LABEL.fullmatch(head.names[i].lower())]
    textual = [i for i in columns if _is_text(head, i)]
    clicks = [i for i in columns if head.names[i : i + 1] and _CLICK.fullmatch(plain(head.names[i]))]
    if usual or (settings.task == "unlabelled" and len(textual) != 1):
        return max(usual, default=None)
    if textual and clicks:
        return clicks[0]
    if len(textual) == 1 and settings.task != "regression":
        if _is_binary(head, columns[-1]) and settings.task == "classification":
            log.warning(
                f"{head.sample.path}: {head.label(textual[0])} is taken for the label, as the only column of text, but "
                f"{head.label(columns[-1])} could be it; name the label in data.label"
            )
        return textual[0]
    last = _present(head, columns[-1])
    if textual and _is_binary(head, columns[0]) and (len(set(last)) > 2 or len(last) < len(head.body)):
        return columns[0]  # As in Criteo's logs.
    values = set(head.values(columns[-1]))
    fractions = any(is_number(value) and float(value.replace(",", ".")) % 1 for value in values)
    if settings.task == "classification" and not textual and (fractions or len(values) > MANY_CLASSES):
        log.warning(
            f"{head.sample.path}: the last column is taken for the classes, but it looks like measurements; name the "
            'label in data.label, or set data.task = "regression"'
        )
    return columns[-1]


def _without_row_numbers(head: Head, width: int, label: object) -> list[int]:
    """Those that pandas and R add."""
    index = {name for name in head.sample.index if name != label}
    return [
        i
        for i in (head.columns if head.names else range(width))
        if i < width and not (head.names and head.names[i] in index)
    ]


def _default_id(head: Head, columns: list[int], taken: list[int]) -> int | None:
    """A first column that is named like one and counts the rows, or one named id that has text."""
    if len(columns) > 2 and _counts_rows(head, columns[0]) and columns[0] not in taken:
        if find(_ROW_NUMBER, head.names) == columns[0]:
            return columns[0]
        if not head.names:
            log.warning(
                f"{head.sample.path}: the first column counts the rows, yet it is a feature; "
                "if it is none, set data.id = 1"
            )
    column = find(_ID, head.names)
    if column is None or column not in columns or column in taken or len(set(head.values(column))) < len(head.body):
        return None
    if not _is_text(head, column):
        log.warning(f"{head.sample.path}: {head.label(column)} is a feature; if it is none, name it in data.id")
    return column if _is_text(head, column) else None


@dataclass
class Roles:
    inputs: list[int]
    kinds: list[str]  # Of each input: a number, a category, or several.
    label: int | None
    id: int | None
    weight: int | None


def _picked(head: Head, choices: Iterable[str | int | None], key: str, optional: bool) -> list[int]:
    """A file to score may lack a named column that training had."""
    lowered = [name.lower() for name in head.names]
    wanted = [own for own in choices if own and not (optional and isinstance(own, str) and own.lower() not in lowered)]
    return [head.pick(choice, key) for choice in wanted]


def _kinds(head: Head, inputs: list[int], settings: TableSettings) -> list[str]:
    everything = settings.categorical == "all"
    told = inputs if everything else _picked(head, settings.categorical, "data.categorical", False)
    several = _picked(head, settings.multi_categorical, "data.multi_categorical", False)
    if stray := [column for column in told + several if column not in inputs]:
        raise head.error(f"{head.label(stray[0])} is named as a category, but has another role; keep one of the two")
    kinds = [CATEGORIES if i in several else CATEGORY if i in told or _is_text(head, i) else NUMBER for i in inputs]
    codes = [
        i for i, kind in zip(inputs, kinds, strict=True) if kind == NUMBER and not told and _looks_like_codes(head, i)
    ]
    if codes:
        log.warning(
            f"{head.sample.path}: {head.listed(codes)} may hold codes, but are read as quantities; name the columns of "
            'codes in data.categorical, or set it to "all"'
        )
    for column in (i for i, kind in zip(inputs, kinds, strict=True) if kind == CATEGORY):
        words = {value for value in head.values(column) if len(value) > 2}
        warn_of_lookalikes(words, head.sample.path, f"categories of {head.label(column)}")
    if len(kinds) - kinds.count(NUMBER) > MAX_CATEGORY_COLUMNS:
        raise head.error(
            f"over {MAX_CATEGORY_COLUMNS:,} columns of categories, which is the limit; check data.separator"
        )
    return kinds


def roles_of(head: Head, width: int, settings: TableSettings, trained: TrainingSchema | None) -> Roles:
    lowered, later = [name.lower() for name in head.names], trained is not None
    columns, wanted = _without_row_numbers(head, width, settings.label), (trained and trained.columns) or []
    by_name = bool(wanted) and set(wanted) <= set(lowered)
    ids, weights = (_picked(head, [getattr(settings, key)], f"data.{key}", later) for key in ("id", "weight"))
    ignored = _picked(head, settings.ignore, "data.ignore", later)
    if settings.id is None:
        listed = [] if settings.categorical == "all" else settings.categorical
        taken = ignored + weights + _picked(head, [settings.label, *listed], "data.label or data.categorical", True)
        taken += [i for i, name in enumerate(lowered) if name in wanted]
        spare = [i for i in columns if by_name and i not in taken and (i == 0 and _ROW_NUMBER.fullmatch(lowered[0]))]
        ids = spare or [own for own in [_default_id(head, columns, taken)] if own is not None]
    columns = [i for i in columns if i not in ids + weights + ignored]
    if by_name:
        others = [i for i in columns if lowered[i] not in wanted]
        label = _label(head, others, settings) if others else None
        inputs = [i for i, name in enumerate(lowered) if name in wanted and i != label]
    else:
        label = (
            None if not columns or (trained and len(columns) == trained.features) else _label(head, columns, settings)
        )
        inputs = [i for i in columns if i != label]
    if label in ids + weights + ignored:
        raise head.error(f"{head.label(label or 0)} is the label, and has another role too; keep one of the two")
    if trained and trained.encoding:
        if lowered and wanted and not by_name:
            missing = shown(min(set(wanted) - set(lowered)))
            raise head.error(f"no column {missing}, which the training data has; add or rename it")
        inputs = [lowered.index(name) for name in wanted] if by_name and len(set(wanted)) == len(wanted) else inputs
        if len(inputs) != trained.features:
            raise head.error(
                f"{len(inputs)} columns of features, where the training data has {trained.features}; give the same"
            )
    kinds = (
        trained.encoding.roles
        if trained and trained.encoding
        else [NUMBER] * len(inputs)
        if later
        else _kinds(head, inputs, settings)
    )
    return Roles(inputs, kinds, label, next(iter(ids), None), next(iter(weights), None))
