"""The head of a table: its columns' names, the roles that a reader gives them, and how to tell the user so."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import mode

import numpy as np

from mpi_ps.data.files.cells import Notation
from mpi_ps.data.files.dialect import DelimitedSettings, find_decimal
from mpi_ps.data.files.header import Form, Row
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.profile import Profile
from mpi_ps.data.files.rows import Rows, is_number, name_spans, shown
from mpi_ps.data.files.sample import sample_of
from mpi_ps.data.questions import Question, Reading, question
from mpi_ps.errors import DataError, suggestion

_INDEX = re.compile(r"unnamed\d*|rownames?|indexlevel\d+")


@dataclass(frozen=True)
class Note:
    """One thing that was decided about a file."""

    what: str
    value: str
    key: str = ""  # That changes it.


def summary(paths: list[Path], notes: list[Note]) -> str:
    return f"{named(paths)}: " + "; ".join(
        f"{note.what} {note.value}" + f" ({note.key})" * bool(note.key) for note in notes
    )


def plain(name: str) -> str:
    """A column's name without its case, its punctuation, and the type that Neo4j's and RecBole's files add."""
    return re.sub(r"(?<=\w):(double|float|int|long|string|token)(_seq)?$|(?<=_id)\(.*\)$|[\W_]", "", name.lower())


def find(pattern: re.Pattern[str], names: Row) -> int | None:
    return next((i for i, name in enumerate(names) if pattern.fullmatch(plain(name))), None)


class Head:
    def __init__(self, paths: list[Path], settings: DelimitedSettings, form: Form, by_name: bool = False) -> None:
        """`by_name` says that the user names a column, so there must be a header."""
        self.paths, self.form, self.roles = paths, form, dict[tuple[str, str], list[int]]()
        self.sample = sample = sample_of(paths, settings, form.whole_lists, marked_rows=not form.ids)
        self.header = True if by_name else settings.header
        count, self.names, self.names_row = 0, Row(), None
        if sample.rows:
            typed = 1, sample.rows[0], 0
            count, self.names, self.names_row = typed if sample.layout else form.split(sample, self.header)
        self.titles, self.in_comment = sample.rows[:count], bool(self.names) and not count
        self.recurs = bool(count and self.names) and form.known(self.names) and not any(map(is_number, self.names))
        self.body = [row for row in sample.rows[count:] if not (self.recurs and row == self.names)]
        self.width = mode([len(row) for row in self.body[::-1]] or [0])
        self.decimal: str = settings.decimal or "."
        if sample.dialect:
            fields = [field for row in self.body for field in row[form.ids :] if "," in field or "." in field]
            self.decimal = settings.decimal or find_decimal(fields, sample.dialect.separator)

    @cached_property
    def columns(self) -> list[int]:
        """All but spacers and the row numbers that pandas and R add."""
        names = self.names
        return [
            i
            for i in range(max(self.width, len(names)))
            if i >= len(names) or (names[i] and not _INDEX.fullmatch(plain(names[i])))
        ]

    @property
    def notation(self) -> Notation:
        """What all its columns share."""
        return Notation.COMMA if self.decimal == "," else Notation.PLAIN

    @cached_property
    def profile(self) -> Profile:
        """Of the first rows."""
        width = max([len(self.names), *map(len, self.body)])
        cells = "".join(f"{cell}\n" for row in self.body for cell in row + [""] * (width - len(row)))
        text = np.frombuffer(cells.encode(errors="surrogateescape") or b" ", np.uint8)
        spans = name_spans(text).reshape(len(self.body), width, 2)
        profile = Profile(width + 3)  # A short row may be asked for the columns of an edge.
        Rows.of(str, np.arange(len(spans)), text, spans).observe(range(width), [self.notation] * width, profile)
        return profile

    def columns_named(self, pattern: re.Pattern[str], among: Iterable[int]) -> list[int]:
        return [column for column in among if pattern.fullmatch(plain(self.name(column)))]

    def name(self, column: int) -> str:
        """Empty without a header."""
        name = self.names[column] if column < len(self.names) else ""
        dialect = self.sample.dialect
        return name.lstrip(dialect.comments) or name if dialect and not column else name

    def reference(self, column: int) -> str | int:
        """How a config names a column."""
        name = self.name(column)
        return name if name and not name.isdecimal() and self._name_counts[name.lower()] < 2 else column + 1

    @cached_property
    def _name_counts(self) -> Counter[str]:
        return Counter(name.lower() for name in self.names)

    def values(self, column: int) -> list[str]:
        return [row[column] for row in self.body if len(row) > column]

    def is_numeric(self, column: int) -> bool:
        return 2 * sum(map(is_number, values := self.values(column))) > len(values)

    def label(self, column: int) -> str:
        return shown(self.names[column]) if self.names[column : column + 1] > [""] else f"column {column + 1}"

    @property
    def place(self) -> str:
        return self.sample.place(len(self.titles) if self.names_row is None else self.names_row)

    def error(self, message: str) -> DataError:
        return DataError(f"{self.place}: {message}")

    def ask(self, doubt: str, readings: Iterable[Reading]) -> Question:
        return question(self.place, doubt, readings)

    def pick(self, choice: str | int, key: str) -> int:
        """A column that the user gives by name, or counted from 1."""
        self.refuse_partitions(re.compile(re.escape(plain(str(choice)))))
        lowered = [self.name(column).lower() for column in range(len(self.names))]
        options = lowered if isinstance(choice, str) else [str(i + 1) for i in range(max(self.width, len(lowered)))]
        if str(choice).lower() not in options:
            raise self.error(
                f"{key} names {shown(str(choice))}, which is no column; {suggestion(str(choice), options)}"
            )
        return options.index(str(choice).lower())

    def refuse_partitions(self, pattern: re.Pattern[str]) -> None:
        """Hive's layout takes a column out of the files, and puts it in the folders' names."""
        for folder in self.sample.path.parent.parts:
            key, equals, _ = folder.partition("=")
            if equals and pattern.fullmatch(plain(key)) and find(pattern, self.names) is None:
                raise self.error(
                    f"the column {shown(key)} is only in the folders' names; write the data without partitioning by it"
                )

    def use(self, role: str, key: str, *columns: int) -> None:
        unreadable = self.sample.layout.unreadable if self.sample.layout else {}
        for column in filter(unreadable.__contains__, columns):
            raise self.error(
                f"column {self.label(column)} holds {unreadable[column]}, and cannot be read; "
                "store it as plain columns, or leave it out"
            )
        self.roles[role, key] = list(columns)

    @property
    def used(self) -> list[int]:
        return sorted({column for columns in self.roles.values() for column in columns})

    def listed(self, columns: list[int]) -> str:
        more = f" and {len(columns) - 6:,} more" * (len(columns) > 6)
        return ", ".join(map(self.label, columns[:6])) + more or "none"

    def _text_notes(self, separator: str) -> Iterator[Note]:
        lines = dict(enumerate(self.sample.lines[: len(self.titles)]))
        header = "in the last comment" if self.in_comment else "none"
        yield Note("separator", separator, "data.separator")
        yield Note(
            "header", header if self.names_row is None else f"on line {lines.pop(self.names_row)}", "data.header"
        )
        if lines:
            yield Note("title", f"on line {', '.join(map(str, lines.values()))}", "data.header")
        if self.decimal == ",":
            yield Note("decimal mark", "comma", "data.decimal")

    def notes(self) -> list[Note]:
        dialect, layout = self.sample.dialect, self.sample.layout
        notes = list(self._text_notes(dialect.separator_name)) if dialect else []
        notes += [Note("format", layout.format)] if layout else []
        notes += [Note(role, self.listed(columns), key) for (role, key), columns in self.roles.items()]
        unused = sorted(set(range(max(self.width, len(self.names)))) - set(self.used))
        return notes + [Note("unused", self.listed(unused))] * bool(unused and self.roles)
