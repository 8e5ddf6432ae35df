"""The type and notation of each input of a table, from the settings, the header and a profile."""

from dataclasses import dataclass, replace
from typing import Any

from mpi_ps.data.files.cells import Notation
from mpi_ps.data.files.head import Head
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.questions import Question, Reading, question
from mpi_ps.data.schema import types
from mpi_ps.data.schema.types import CATEGORIES, CATEGORY_TYPES, DATE, LIST, NUMBER, VALUE_TYPES, WORDS
from mpi_ps.data.table.encoding import MAX_CATEGORY_COLUMNS, Encoding
from mpi_ps.data.table.roles import TrainingSchema, picked
from mpi_ps.data.table.settings import Column, TableSettings

# Each key that gives columns a type: what the log calls them, and the types that it covers.
TYPE_KEYS = {
    "numeric": ("numbers", [NUMBER]),
    "dates": ("dates", [DATE]),
    "categorical": ("categories", [*types.SINGLE_TYPES]),
    "multi_categorical": ("several categories", [CATEGORIES, LIST]),
    "text": ("free text", [WORDS]),
}


@dataclass(frozen=True)
class Field:
    column: int
    type: str
    notation: Notation


@dataclass(frozen=True)
class Schema:
    fields: list[Field]
    precise: bool = False  # Whether float32 would lose the differences within some column.

    def of_types(self, *wanted: str) -> list[Field]:
        return [field for field in self.fields if field.type in wanted]

    @property
    def is_dense(self) -> bool:
        return not self.precise and all(field.type == NUMBER for field in self.fields)

    def encoding(self, names: list[str], settings: TableSettings) -> Encoding:
        buckets = settings.hash_features if self.of_types(*CATEGORY_TYPES) else None
        encoding = Encoding(
            names, [field.type for field in self.fields], settings.list_separator, buckets, self.precise
        )
        if dates := self.of_types(DATE):
            encoding.day_first = any(field.notation & Notation.DAY_FIRST for field in dates)
        return encoding


def with_column(settings: TableSettings, key: str, *columns: Column) -> dict[str, Any]:
    """The line of a config that adds these to a key's."""
    return {key: [*settings.listed(key), *columns]}


def ask_if_codes(place: str, listed: str, columns: list[Column], settings: TableSettings) -> Question:
    return question(
        place,
        f"the whole numbers in {listed} could be codes or quantities",
        [
            Reading("They are codes, such as ids", with_column(settings, "categorical", *columns)),
            Reading("They are quantities", with_column(settings, "numeric", *columns)),
        ],
    )


class SchemaMaker:
    def __init__(self, head: Head, inputs: list[int], settings: TableSettings) -> None:
        self.head = head
        self.inputs = inputs
        self.settings = settings

    def _told(self) -> dict[int, str]:
        """By column, the key that names it."""
        told: dict[int, str] = {}
        for key in TYPE_KEYS:
            for column in picked(self.head, self.settings, key):
                if column not in self.inputs or told.setdefault(column, key) != key:
                    raise self.head.error(
                        f"{self.head.label(column)} is named in data.{key}, but has another role; keep one of the two"
                    )
        return dict.fromkeys(self.inputs if self.settings.categorical == "all" else [], "categorical") | told

    def _type(self, index: int, key: str | None, profile: Profile) -> str:
        head = self.head
        if key is None:
            return types.type_of(head, index, profile[index], self.settings.list_separator, self.settings.numbers_stay)
        if key == "categorical":
            return types.category_type(profile[index], types.present_values(head, index))
        if key == "multi_categorical":
            return LIST if types.is_lists(types.present_values(head, index)) else CATEGORIES
        return TYPE_KEYS[key][1][0]

    def _field(self, index: int, found: str, profile: Profile, settings: TableSettings) -> Field:
        if found not in VALUE_TYPES:
            return Field(index, found, self.head.notation)
        return Field(index, found, types.notation_of(self.head, profile[index], settings, found == DATE))

    def for_training(self, profile: Profile) -> Schema:
        told = self._told()
        fields = [self._field(i, self._type(i, told.get(i), profile), profile, self.settings) for i in self.inputs]
        schema = Schema(fields)
        if len(schema.of_types(*CATEGORY_TYPES)) > MAX_CATEGORY_COLUMNS:
            raise self.head.error(
                f"over {MAX_CATEGORY_COLUMNS:,} columns of categories, which is the limit; check data.separator"
            )
        may_shift = not self.settings.numbers_stay and self.settings.scaling != "none"
        far = may_shift and any(types.is_far_from_zero(profile[field.column]) for field in schema.of_types(NUMBER))
        return replace(schema, precise=far or bool(schema.of_types(DATE)))

    def like(self, trained: TrainingSchema) -> Schema:
        """The types are those of training, but this file may write its values in another way."""
        encoding = trained.encoding
        profile = self.head.profile
        fields = []
        for index, found in zip(self.inputs, encoding.roles if encoding else [NUMBER] * len(self.inputs), strict=True):
            settings = self.settings
            if encoding and found == DATE and settings.day_first is None and not self._shows_order(index):
                settings = settings.model_copy(update={"day_first": encoding.day_first})
            fields.append(self._field(index, found, profile, settings))
        return Schema(fields, bool(encoding and encoding.precise))

    def _shows_order(self, index: int) -> bool:
        column = self.head.profile[index]
        return column.dates > 0 and not types.is_order_open(column)

    def ask_about(self, schema: Schema, profile: Profile) -> None:
        """Raises the first doubt that is not about one cell."""
        head = self.head
        for field in schema.of_types(DATE):
            types.require_order(head, field.column, profile[field.column], self.settings)
        told = self._told()
        numbers = [] if self.settings.numbers_stay or self.settings.categorical else schema.of_types(NUMBER)
        whole = [field.column for field in numbers if field.column not in told and profile[field.column].is_whole]
        if doubtful := [column for column in whole if types.may_be_codes(types.present_values(head, column))]:
            raise ask_if_codes(head.place, head.listed(doubtful), list(map(head.reference, doubtful)), self.settings)
