"""What to tell the user about a cell that has no value, in a column of numbers or dates."""

from mpi_ps.data.files.cells import DATE_CELLS, Cell, Notation, cell_of
from mpi_ps.data.files.head import Head
from mpi_ps.data.files.rows import shown
from mpi_ps.data.files.tabular import AnyRows
from mpi_ps.data.questions import Reading, question
from mpi_ps.data.table.schema import with_column
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import DataError


def _marks_question(place: str, about: str, text: str) -> DataError:
    mark = "," if "," in text else "."
    other = "." if mark == "," else ","
    fraction = text.replace(",", ".")
    whole = text.replace(mark, "")
    readings = [Reading(f"It is {fraction}", {"decimal": mark}), Reading(f"It is {whole}", {"decimal": other})]
    return question(place, f"{about} may be {fraction} or {whole}", readings)


def bad_cell(
    head: Head, rows: AnyRows, row: int, column: int, notation: int, settings: TableSettings, may_retype: bool
) -> DataError:
    """With `may_retype`, the column is an input of the training data, so it could be read in other ways."""
    text = rows.cell(row, column)
    place = rows.place(int(rows.lines[row]))
    name = f"column {head.name(column) or column + 1}"
    about = f"{name}: {shown(text)}"
    found = cell_of(text, notation)
    wanted = "date" if notation & Notation.DATES else "number"
    if found == Cell.MISSING:
        return DataError(f"{place}: {name}: a value is missing; put a {wanted} there or remove the row")
    if found == Cell.UNCLEAR and text.isprintable():
        return _marks_question(place, about, text)
    if found == Cell.OTHER_MARK:
        return DataError(
            f"{place}: {about} does not have the decimal mark {shown(head.decimal)}, which data.decimal or the "
            "first rows give; use one mark throughout"
        )
    if found in DATE_CELLS and notation & Notation.DATES:
        return DataError(f"{place}: {about} has day and month in another order; use one order, or set data.day_first")
    if found == Cell.ERROR:
        cause = "a spreadsheet's error" if text.startswith("#") else "not a finite number"
        return DataError(f"{place}: {about} is {cause}; correct or remove the row, or name it in data.missing")
    if not may_retype:
        return DataError(f"{place}: {about} is no {wanted}; correct or remove the row, or name it in data.missing")
    reference = head.reference(column)
    key = "dates" if wanted == "date" else "numeric"
    as_values = {} if reference in settings.listed(key) else with_column(settings, key, reference)
    readings = [
        Reading(f"It stands for a missing {wanted}", as_values | {"missing": [*settings.missing, text[:200]]}),
        Reading("The column holds categories", with_column(settings, "categorical", reference)),
    ]
    return question(place, f"{about} is no {wanted}, as the other cells are; if it is a mistake, correct it", readings)
