"""Where data could be read in two ways, the job stops and asks which is meant."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mpi_ps.errors import DataError

MOST_READINGS = 8


def key_lines(keys: dict[str, Any]) -> Iterator[str]:
    """As TOML, which reads these values as JSON writes them."""
    for key, value in keys.items():
        written = json.dumps(value, ensure_ascii=False)
        yield f"{key} = " + "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in written)


@dataclass(frozen=True)
class Reading:
    meaning: str
    keys: dict[str, Any]  # Of the data section.

    def lines(self) -> list[str]:
        return [f"# {self.meaning}", *key_lines(self.keys)]


class Question(DataError):
    doubt: str
    readings: list[Reading]


def question(place: str, doubt: str, readings: Iterable[Reading]) -> Question:
    shown = list(readings)[:MOST_READINGS]
    choices = ["\n".join(f"    {line}" for line in reading.lines()) for reading in shown]
    request = "Add one of these to the config's [data] section, or pass it as --set data.KEY=VALUE:"
    asked = Question("\n\n".join([f"{place}: {doubt}. {request}", *choices]))
    asked.doubt = doubt
    asked.readings = shown
    return asked
