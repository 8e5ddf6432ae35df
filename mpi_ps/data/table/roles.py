"""What each column of a table is for, from the settings and the first rows, or as in the training data."""

from dataclasses import dataclass

from mpi_ps.base.arrays import Array
from mpi_ps.data.files.head import Head, find, plain
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.rows import is_number, shown
from mpi_ps.data.schema import names
from mpi_ps.data.schema.time_role import find_time
from mpi_ps.data.schema.types import is_text
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.label_role import find_label, named_label
from mpi_ps.data.table.settings import COLUMN_KEYS, Column, TableSettings


def _is_known(row: Row) -> bool:
    by_pandas = row == [*map(str, range(max(3, len(row))))]  # What it writes when it has no names.
    has_label = find(names.LABEL, row) is not None or any(plain(name) in ("click", "clicked") for name in row)
    return by_pandas or (has_label and not any(map(is_number, row)))


TABLES = Form(0, _is_known)


@dataclass(frozen=True)
class TrainingSchema:
    """What the training data has settled. Later files are held against it."""

    features: int
    columns: list[str] | None
    encoding: Encoding | None = None
    label: Column | None = None  # Older runs did not store it.
    idle_updates: Array | None = None  # By category, the updates in a row that have not seen it. None for zeros.
    is_updated: bool = False  # Whether the data is that of an update of the run.

    @property
    def grows(self) -> bool:
        """Whether the data's new categories join the vocabulary."""
        return self.is_updated and self.encoding is not None and self.encoding.vocabulary is not None


@dataclass
class Roles:
    inputs: list[int]
    label: int | None
    id: int | None
    weight: int | None
    time: int | None = None
    unused: int = 0  # The columns of a later file that have no role.


def picked(head: Head, settings: TableSettings, key: str, optional: bool = False) -> list[int]:
    """A later file may lack a named column that training had."""
    present = {head.name(column).lower() for column in range(len(head.names))}
    choices = [
        choice
        for choice in settings.listed(key)
        if isinstance(choice, int) or not optional or choice.lower() in present
    ]
    return [head.pick(choice, f"data.{key}") for choice in choices]


def _counts_rows(head: Head, column: int) -> bool:
    values = head.values(column)
    start = int(values[0]) if len(values) > 3 and values[0] in ("0", "1") else None
    return start is not None and values == [str(start + i) for i in range(len(values))]


def _without_row_numbers(head: Head, width: int, label: object) -> list[int]:
    """Those that pandas and R add."""
    index = {name for name in head.sample.layout.index if name != label} if head.sample.layout else set()
    columns = head.columns if head.names else range(width)
    return [column for column in columns if column < width and head.name(column) not in index]


def _default_id(head: Head, free: list[int], first: int, numbers_stay: bool) -> int | None:
    """A first column that counts the rows, or one named id whose values all differ."""
    is_named = names.ROW_NUMBER.fullmatch(plain(head.name(first))) if head.names else not numbers_stay
    if len(free) > 1 and first in free and is_named and _counts_rows(head, first):
        return first
    column = find(names.ROW_ID, head.names)
    if column is None or column not in free or len(set(head.values(column))) < len(head.body):
        return None
    return column if is_text(head.profile[column]) or not numbers_stay else None


def _training_roles(head: Head, columns: list[int], settings: TableSettings) -> Roles:
    told = {key: picked(head, settings, key) for key in (*COLUMN_KEYS, "label")}
    label, row_id, weight = (next(iter(told[key]), None) for key in ("label", "id", "weight"))
    if row_id is None and columns:
        taken = {column for chosen in told.values() for column in chosen}
        free = [column for column in columns if column not in taken]
        if len(columns) > 2 or head.names:
            row_id = _default_id(head, free, columns[0], settings.numbers_stay)
    others = [row_id, weight, *told["ignore"]]
    columns = [column for column in columns if column not in others]
    if label is None and len(columns) > 1:
        label = find_label(head, columns, settings.task)
    elif label is None and settings.task != "unlabelled":
        columns = []
    if label is not None and label in others:
        raise head.error(f"{head.label(label)} is the label, and has another role too; keep one of the two")
    inputs = [column for column in columns if column != label]
    return Roles(inputs, label, row_id, weight)


def _later_label(head: Head, spare: list[int], settings: TableSettings, trained: TrainingSchema) -> int | None:
    """Among the columns that are no inputs of the model."""
    if not spare:
        return None
    if settings.label is not None:
        return next(iter(picked(head, settings, "label", optional=True)), None)
    for column in spare:
        if str(head.reference(column)).lower() == str(trained.label).lower():
            return column
    if (named := named_label(head, spare)) is not None:
        return named
    return spare[-1] if len(spare) == 1 or not trained.label else None


def _unnamed_inputs(head: Head, columns: list[int], settings: TableSettings, trained: TrainingSchema) -> list[int]:
    """By their places, where this file or the training data has no header."""
    if len(columns) != trained.features + 1:
        return columns
    if settings.label is not None:
        label = head.pick(settings.label, "data.label")
    elif isinstance(trained.label, int):
        label = trained.label - 1
    elif trained.encoding and not trained.columns:
        label = next(column for column in columns if str(column + 1) not in trained.encoding.names)
    else:
        label = find_label(head, columns, "classification" if settings.task == "unlabelled" else settings.task) or 0
    return [column for column in columns if column != label]


def _later_roles(head: Head, columns: list[int], settings: TableSettings, trained: TrainingSchema) -> Roles:
    lowered = [head.name(column).lower() for column in range(len(head.names))]
    wanted = trained.columns or []
    by_name = bool(wanted) and set(wanted) <= set(lowered)
    if trained.encoding and lowered and wanted and not by_name:
        missing = shown(min(set(wanted) - set(lowered)))
        raise head.error(f"no column {missing}, which the training data has; add or rename it")
    told = {key: picked(head, settings, key, optional=True) for key in ("id", "weight", "ignore", "label")}
    row_id, weight = (next(iter(told[key]), None) for key in ("id", "weight"))
    taken = {column for chosen in told.values() for column in chosen}
    known = {*wanted, str(trained.label).lower()}
    free = [column for column in columns if column not in taken and head.name(column).lower() not in known]
    if row_id is None and by_name:
        first_id = columns[0] in free and names.ROW_NUMBER.fullmatch(plain(lowered[columns[0]]))
        row_id = columns[0] if first_id else _default_id(head, free, columns[0], numbers_stay=False)
    elif row_id is None and len(free) + len(told["label"]) > trained.features + 1:
        row_id = columns[0] if _counts_rows(head, columns[0]) or isinstance(trained.label, int) else None
    columns = [column for column in columns if column not in (row_id, weight, *told["ignore"])]
    if not by_name:
        inputs = _unnamed_inputs(head, columns, settings, trained)
    elif len(set(wanted)) == len(wanted):
        inputs = [lowered.index(name) for name in wanted]
    else:
        inputs = [column for column, name in enumerate(lowered) if name in wanted]
    if len(inputs) != trained.features:
        raise head.error(
            f"{len(inputs)} columns of features, where the training data has {trained.features}; "
            "give data of the same form"
        )
    spare = sorted(set(columns) - set(inputs))
    label = _later_label(head, spare, settings, trained)
    return Roles(inputs, label, row_id, weight, unused=len(set(spare) - {label}))


def roles_of(head: Head, width: int, settings: TableSettings, trained: TrainingSchema | None) -> Roles:
    columns = _without_row_numbers(head, width, settings.label)
    if trained and columns:
        return _later_roles(head, columns, settings, trained)
    return _training_roles(head, columns, settings)


def time_role(head: Head, roles: Roles, settings: TableSettings) -> int | None:
    """The column may be an input too, or else be ignored."""
    free = [*roles.inputs, *picked(head, settings, "ignore", optional=True)]
    return find_time(head, settings, free if head.names or settings.split_at else [])
