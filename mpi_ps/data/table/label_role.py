"""Which column of a table is the label."""

from mpi_ps.data.files.cells import Cell
from mpi_ps.data.files.head import Head
from mpi_ps.data.questions import Question, Reading
from mpi_ps.data.schema import names
from mpi_ps.data.schema.types import FEW_VALUES, is_free_text, is_text, is_truths


def _could_be_classes(head: Head, index: int, many: bool = False) -> bool:
    """Text, or whole numbers that recur, with few values. One value will do, as the rows may be sorted."""
    column = head.profile[index]
    most = max(FEW_VALUES, column.rows // 4) if many or column.texts else FEW_VALUES
    if 4 * column.present < 3 * column.rows or column.distinct > most:
        return False
    if is_text(column):
        return not is_free_text(head.values(index))
    return is_truths(column) or (column.is_whole and column.distinct < max(2, column.rows))


def _could_be_values(head: Head, index: int) -> bool:
    column = head.profile[index]
    return 2 * column.numbers > column.rows


def _is_flag(head: Head, index: int) -> bool:
    column = head.profile[index]
    return column.is_whole and column.distinct <= 2 and column.high <= 1


def _class_at_an_end(head: Head, columns: list[int]) -> int | None:
    """Tables without a header have the label first or last."""
    first, last = columns[0], columns[-1]
    texts = [column for column in columns if is_text(head.profile[column])]
    if not _could_be_classes(head, last, many=True):
        return first if _could_be_classes(head, first) else None
    is_only_text = texts == [last] and not _is_flag(head, first)
    return last if is_only_text or not _could_be_classes(head, first) else None


def _ask(head: Head, columns: list[int], candidates: list[int], task: str) -> Question:
    ends = [columns[-1], columns[0]]
    likeliest = sorted(candidates or ends, key=lambda column: (column not in ends, head.profile[column].distinct))
    readings = []
    for column in dict.fromkeys(likeliest):
        keys = {"label": head.reference(column)}
        if task == "classification" and not candidates and _could_be_values(head, column):
            readings.append(Reading(f"Predict the value of {head.label(column)}", keys | {"task": "regression"}))
        readings.append(Reading(f"The label is {head.label(column)}", keys))
    if candidates:
        return head.ask(f"the label could be any of {head.listed(candidates)}", readings)
    return head.ask(f"no column is named as the label, or looks like one for {task}", readings)


def _find_classes(head: Head, columns: list[int]) -> int:
    candidates = [column for column in columns if _could_be_classes(head, column)]
    outcomes = head.columns_named(names.OUTCOME, candidates)
    if len(outcomes) == 1:
        return outcomes[0]
    if not head.names and (end := _class_at_an_end(head, columns)) is not None:
        return end
    if _could_be_classes(head, columns[-1], many=True) and columns[-1] not in candidates:
        candidates.append(columns[-1])
    # A flag or a code in the middle of measurements is more often an input of a regression.
    if len(candidates) == 1 and (candidates[0] in (columns[0], columns[-1]) or head.profile[candidates[0]].texts):
        return candidates[0]
    raise _ask(head, columns, candidates, "classification")


def _find_values(head: Head, columns: list[int]) -> int:
    candidates = [column for column in columns if _could_be_values(head, column)]
    outcomes = head.columns_named(names.MEASURED_OUTCOME, candidates) or head.columns_named(names.OUTCOME, candidates)
    if len(candidates) == 1 or (columns[-1] in candidates and not head.names):
        return candidates[-1]
    if len(outcomes) == 1 and outcomes[0] in (columns[0], columns[-1]):
        return outcomes[0]
    raise _ask(head, columns, candidates, "regression")


def named_label(head: Head, columns: list[int]) -> int | None:
    head.refuse_partitions(names.LABEL)
    return max(head.columns_named(names.LABEL, columns), default=None)


def find_label(head: Head, columns: list[int], task: str) -> int | None:
    """One with a known name, or the only one that could be it. Otherwise it asks."""
    if (named := named_label(head, columns)) is not None:
        return named
    if task == "unlabelled":  # Images may come with the name of their class.
        texts = [column for column in columns if head.profile[column].count(Cell.TEXT)]
        return texts[0] if len(texts) == 1 and is_text(head.profile[texts[0]]) else None
    return _find_classes(head, columns) if task == "classification" else _find_values(head, columns)
