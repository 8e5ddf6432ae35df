"""Which spellings of a label are one class, within the training data and in later files."""

import re
from collections import defaultdict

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


def _spellings(label: str) -> list[str | float]:
    """From the label as it is written to its mere value."""
    found, value = read_cell(label.rstrip("."))
    has_value = found in (Cell.WHOLE, Cell.PADDED, Cell.DECIMAL, Cell.TRUTH)
    return [label, folded(label).rstrip("."), value if has_value else label]


def class_numbers(labels: list[str], classes: list[str], path: str) -> list[int]:
    """Of a file's labels. One that is spelled like no class is matched without its case, its point or its zeros."""
    if (found := classes_of(labels)) in _BINARY and classes in _BINARY:
        classes = found
    by_spelling: defaultdict[tuple[int, str | float], list[int]] = defaultdict(list)
    for number, name in enumerate(classes):
        for key in enumerate(_spellings(name)):
            by_spelling[key].append(number)
    numbers = []
    for label in labels:
        matches = next(filter(None, map(by_spelling.get, enumerate(_spellings(label)))), [])
        if len(matches) != 1:
            raise DataError(
                f"{path}: the label {shown(label)} is not in the training data, which has "
                f"{', '.join(map(shown, classes[:5]))}{', ...' * (len(classes) > 5)}; correct or remove its rows"
            )
        numbers.append(matches[0])
    return numbers
