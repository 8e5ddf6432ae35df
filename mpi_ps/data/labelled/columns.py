"""Which columns of a table hold the texts, their labels and their ids."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mpi_ps.data.files.head import find
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.tabular import Tabular
from mpi_ps.data.labelled.settings import LabelledSettings
from mpi_ps.data.questions import Reading
from mpi_ps.data.schema import names
from mpi_ps.data.schema.types import is_text
from mpi_ps.errors import DataError

_LABELS = re.compile(r"labels?|class|target|y")
_LIKE_LABELS = re.compile(r"tags?|categor(y|ies)|topics?|sentiment|intent|lang(uage)?|genres?")
_ID = re.compile(r"(doc|document|text|row|example|sample|uu)?id")
WORDS_IN_TEXT = 2.5  # On average, in a column of free text.


def _is_known(row: Row) -> bool:
    return find(names.TEXT, row) is not None or find(_LABELS, row) is not None


_TEXTS = Form(0, _is_known, whole_lists=True, may_have_units=False)


class NoTexts(DataError):
    pass


class TextColumns:
    """A later file is read by the names that training found, where it has those."""

    def __init__(
        self, paths: list[Path], settings: LabelledSettings, needs_labels: bool, trained: Mapping[str, Any]
    ) -> None:
        self.settings = settings
        self.needs_labels = needs_labels
        self.trained = trained
        self.head = Tabular(paths, settings, _TEXTS, by_name=settings.header is not False)
        if settings.header is None and not self.head.sample.layout and self._first_row_is_data():
            self.head = Tabular(paths, settings.model_copy(update={"header": False}), _TEXTS)
        if not self.head.body:
            raise NoTexts(f"{self.head.place}: no texts found; give a file with one on each row")
        self.id = self._given("id") or self._named(_ID)
        self.label = self._given("label") if needs_labels else []
        self.text = self._given("text") or self._find_text()
        if needs_labels and not self.label:
            self.label = self._find_label()
        for role, columns in [("text", self.text), ("label", self.label), ("id", self.id)]:
            if columns:
                self.head.use(role, f"data.{role}", *columns)

    def _first_row_is_data(self) -> bool:
        """It has a value of the rows below it, or a sentence."""
        head = self.head
        recurs = any(name and name in head.values(column) for column, name in enumerate(head.names))
        return not _is_known(head.names) and (recurs or any(len(name.split()) > 6 for name in head.names))

    def _given(self, key: str) -> list[int]:
        head = self.head
        told = getattr(self.settings, key)
        if told is None:
            choices = self.trained.get(key, [])
            if not all(map(self._has, choices)):
                return []
        else:
            choices = told if isinstance(told, list) else [told]
            if key == "id" and self.needs_labels and not self._has(told):  # Only predictions use it.
                return []
        return [head.pick(choice, f"data.{key}") for choice in choices]

    def _has(self, column: str | int) -> bool:
        if isinstance(column, int):
            return not self.head.names and column <= self.head.width
        return column.lower() in map(str.lower, self.head.names)

    def _named(self, pattern: re.Pattern[str]) -> list[int]:
        return self.head.columns_named(pattern, self.head.columns)

    def _the_one(self, key: str, candidates: list[int], *more: Reading) -> list[int]:
        head = self.head
        if len(candidates) == 1:
            return candidates
        shown = candidates or [column for column in head.columns if column not in self.id]
        readings = [Reading(f"The {key} is {head.label(column)}", {key: head.reference(column)}) for column in shown]
        doubt = f"no column looks like the {key}"
        if candidates:
            doubt = f"the {key} could be in any of {head.listed(shown)}"
        raise head.ask(doubt, [*more, *readings])

    def _find_text(self) -> list[int]:
        head = self.head
        if len(named := self._named(names.TEXT)) == 1:
            return named
        others = [*self.id, *self.label, *self._named(_LABELS), *self._named(_LIKE_LABELS)]
        texts = [column for column in head.columns if column not in others and is_text(head.profile[column])]
        least_words = WORDS_IN_TEXT * len(head.body)
        wordy = [column for column in texts if len(" ".join(head.values(column)).split()) > least_words]
        joined = [Reading("They all are, joined", {"text": list(map(head.reference, wordy))})] if len(wordy) > 1 else []
        return self._the_one("text", wordy or texts, *joined)

    def _find_label(self) -> list[int]:
        head = self.head
        head.refuse_partitions(_LABELS)
        free = [column for column in head.columns if column not in (*self.text, *self.id)]
        if not free:
            raise head.error("no column of labels beside the text; add one, or check data.separator")
        named = head.columns_named(_LABELS, free)
        recurring = [column for column in free if 2 * head.profile[column].distinct <= len(head.body)]
        like_labels = head.columns_named(_LIKE_LABELS, free)
        candidates = sorted({*recurring, *like_labels})
        return self._the_one("label", named or (free if len(free) == 1 else candidates))

    def keys(self) -> dict[str, Any]:
        """Those that spell this reading out, each with a list."""
        columns = {"text": self.text, "label": self.label, "id": self.id}
        return {key: list(map(self.head.reference, found)) for key, found in columns.items() if found}
