"""How tables of attributes are read."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from mpi_ps.base.settings import Settings
from mpi_ps.data.files.times import TimedSettings
from mpi_ps.data.table.settings import COLUMN_KEYS, Column, ColumnList, TableSettings, as_texts


class AttributeKeys(Settings):
    """Keys of the data section that are about its tables of attributes alone."""

    id: Column | None = None
    """In tables of attributes: the column of ids. Unset, one with a name such as `item_id`, or else the first."""
    ignore: ColumnList = []
    """Columns of attributes that the model does without. Filters can still use them."""
    categorical: ColumnList = []
    """Columns of attributes whose numbers are categories."""
    multi_categorical: ColumnList = []
    """Columns of attributes that hold several categories in a cell."""
    numeric: ColumnList = []
    """Columns of attributes that are quantities, whatever their names or their other cells."""
    dates: ColumnList = []
    """Columns of attributes that are dates."""
    text: ColumnList = []
    """Columns of attributes that are free text, whose words count."""
    missing: Annotated[list[str], BeforeValidator(as_texts)] = []
    """Further cells of attributes that stand for a missing number or date."""
    list_separator: Annotated[str, Field(pattern=r"^[ -~]$")] = "|"
    """The character between the categories in a cell of attributes."""


_SHARED_KEYS = {"encoding", "separator", "comments", "header", "decimal", "quotes", "day_first"}
ATTRIBUTE_KEYS = (*AttributeKeys.model_fields, "items", "users", "nodes")


def attribute_reading(settings: TimedSettings) -> TableSettings:
    """The keys of a data section that apply to a table of attributes."""
    keys: dict[str, Any] = settings.model_dump(include=_SHARED_KEYS | set(AttributeKeys.model_fields))
    return TableSettings(path="", task="unlabelled", **keys)


def named_columns(reading: TableSettings) -> list[tuple[str, str]]:
    """Each column that a key gives by its name, after that key."""
    return [(key, column) for key in COLUMN_KEYS for column in reading.listed(key) if isinstance(column, str)]
