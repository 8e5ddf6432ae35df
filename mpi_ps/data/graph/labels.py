"""Which columns of a file of node labels hold the id and the labels."""

from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from mpi_ps.data.files.head import Head, find, plain
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.rows import is_number
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.graph.settings import NO_SPLIT, ScoringSettings
from mpi_ps.data.schema.names import NODE, NODE_LABEL, SPLIT

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(["valid", "val", "validation", "dev"], "valid")


@dataclass
class _KnownLabels:
    nodes: Container[str]

    def __call__(self, row: Row) -> bool:
        return row[0] not in self.nodes and any(find(pattern, row) is not None for pattern in (NODE, NODE_LABEL))


def _could_be_classes(head: Head, column: int) -> bool:
    values = head.values(column)
    return 1 < len(set(values)) < len(values) or len(values) < 4


def _label_columns(head: Head, others: list[int]) -> list[int] | None:
    """None where every field after the id is a label."""
    if not head.names:
        rectangular = all(len(row) == head.width for row in head.body)
        repeats = any(len(set(row[1:])) < len(row[1:]) for row in head.body)
        unique = any(len(set(head.values(i))) == len(head.body) > 3 for i in others)
        if len(others) < 2 or not rectangular or not (repeats or unique):
            return None
        choices = [i for i in others if _could_be_classes(head, i) and not any(map(is_number, head.values(i)))]
    elif len(others) == 1:
        return others if all(len(row) <= len(head.names) for row in head.body) or others != [1] else None
    else:
        choices = [i for i in others if _could_be_classes(head, i)]
        named = [i for i in others if i < len(head.names) and NODE_LABEL.fullmatch(plain(head.names[i]))]
        if any(i in choices for i in named):  # Gephi's Label is a node's name.
            return named
    if len(choices) != 1:
        raise head.error(
            f"the label could be in any of {head.listed(choices or others)}; name one with --set data.label=COLUMN"
        )
    return choices


def _id_column(head: Head, nodes: Container[str]) -> int:
    if (named := find(NODE, head.names)) is not None:
        return named
    after_index = head.columns[:1] == [1] and len(head.columns) > 1 and "".join(head.values(1)[:1]) in nodes
    return int(after_index or find(NODE_LABEL, head.names) == 0)


def _split_column(head: Head, others: list[int], settings: ScoringSettings) -> int | None:
    """A column that says which nodes train and which test."""
    if settings.split == NO_SPLIT:
        return None
    if settings.split:
        return head.pick(settings.split, "data.split")
    for column in head.columns_named(SPLIT, others):
        if not SPLITS.keys().isdisjoint(value.lower() for value in head.values(column)):
            return column
    return None


def label_head(
    paths: list[Path], settings: ScoringSettings, nodes: Container[str] = ()
) -> tuple[Tabular, int, list[int] | None, int | None]:
    """The files, their column of ids, those of the labels, and any of the split."""
    head = Tabular(paths, settings, Form(1, _KnownLabels(nodes)), isinstance(settings.label, str))
    if nodes and head.body and not (head.names or head.titles) and settings.header is None:
        first, below = head.body[0], {field for row in head.body[1:] for field in row}
        if first[0] not in nodes and below.isdisjoint(first) and len(first) > 1:  # A header in words of its own.
            head = Tabular(paths, settings, head.form, True)
    key = _id_column(head, nodes)
    others = [i for i in head.columns if i != key]
    split = _split_column(head, others, settings)
    if split is not None:
        others = [column for column in others if column != split]
        head.use("split", "data.split", split)
    labels = [head.pick(settings.label, "data.label")] if settings.label else _label_columns(head, others)
    if labels is None and split is not None:
        labels = others
    head.use("id", "", key)
    head.use("labels", "data.label", *others if labels is None else labels)
    return head, key, labels, split
