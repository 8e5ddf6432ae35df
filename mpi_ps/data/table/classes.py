"""Which spellings of a label are one class, within the training data and in later files."""

import re

from mpi_ps.data.files.cells import Cell, read_cell
from mpi_ps.data.files.rows import folded, is_number, main_spellings, shown
from mpi_ps.errors import DataError

_PLAIN_WHOLE = re.compile(r"[-+]?(0|[1-9]\d{0,14})(\.0+)?")
_BINARY = (["-1", "1"], ["0", "1"], ["1", "2"])  # Two-class files come in these, and mean the same.


def _is_float(label: str) -> bool:
    return is_number(label) and "," not in label


def _class_names(labels: list[str]) -> dict[str, str]:
    """+1, 1 and 1.0 are one class. But codes such as 007, or 250.0 beside 250.00, stay as they are written."""
    if all(map(_PLAIN_WHOLE.fullmatch, labels)):
        pointed = [float(label) for label in labels if "." in label]
        if len(set(pointed)) == len(pointed):
            return {label: str(int(float(label))) for label in labels}
    return main_spellings(labels)


def classes_of(labels: list[str]) -> list[str]:
    names = set(_class_names(labels).values())
    return sorted(sorted(names), key=float) if all(map(_is_float, names)) else sorted(names)


def _loosely(label: str) -> str | float:
    found, value = read_cell(label.rstrip("."))
    return value if found in (Cell.WHOLE, Cell.PADDED, Cell.DECIMAL, Cell.TRUTH) else folded(label).rstrip(".")


def class_numbers(labels: list[str], classes: list[str], path: str) -> list[int]:
    """Of a file's labels. One that is spelled like no class is matched without its case, its point or its zeros."""
    if (found := classes_of(labels)) in _BINARY and classes in _BINARY:
        classes = found
    exact = {name: number for number, name in enumerate(classes)}
    loose: dict[str | float, list[int]] = {}
    for name, number in exact.items():
        loose.setdefault(_loosely(name), []).append(number)
    numbers = []
    for label in labels:
        matches = [exact[label]] if label in exact else loose.get(_loosely(label), [])
        if len(matches) != 1:
            raise DataError(
                f"{path}: the label {shown(label)} is not in the training data, which has "
                f"{', '.join(map(shown, classes[:5]))}{', ...' * (len(classes) > 5)}; correct or remove its rows"
            )
        numbers.append(matches[0])
    return numbers
