"""How tables of examples are read."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.files.times import TimedSettings

# The keys that give columns their roles and types.
COLUMN_KEYS = ("categorical", "multi_categorical", "numeric", "dates", "text", "id", "weight", "ignore")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) and value != "all" else value


def as_texts(value: Any) -> list[str]:
    return list(map(str, value if isinstance(value, list) else [value]))


Column = Count | str
ColumnList = Annotated[list[Column], BeforeValidator(_listed)]


class TableSettings(TimedSettings):
    numbers_stay: ClassVar[bool] = False

    path: str | list[str]
    """LIBSVM, CSV, Parquet, JSON Lines, IDX, `.npy`, `.npz` or HDF5 data: files, globs or folders of parts; or a folder
    with `train` and `test` in its names."""
    valid: str | list[str] | None = None
    """Validation data. Unset, the `valid` split of `path`, where it has one."""
    test: str | list[str] | None = None
    """Test data. Unset, the `test` split of `path`, where it has one."""
    valid_share: Share = 0.0
    """Without validation data: the share of the training data to set aside as that."""
    format: Literal["auto", "libsvm", "csv", "idx", "npy", "npz", "hdf5", "python"] = "auto"
    """`auto` goes by the name, and tells LIBSVM from CSV by its `index:value` fields. With `python`, `path` is a
    `"module:function"` that returns your own data set."""
    task: Literal["classification", "regression", "unlabelled"] = "classification"
    """What the labels are."""
    label: Count | str | None = None
    """The label column, by name or counted from 1. Unset, one with a known name, or the only one that could be it."""
    categorical: Annotated[list[Column] | Literal["all"], BeforeValidator(_listed)] = []
    """Columns of numbers that are categories, or `"all"`. Columns of text are categories anyway."""
    multi_categorical: ColumnList = []
    """Columns that hold several categories in a cell."""
    numeric: ColumnList = []
    """Columns that are quantities, whatever their names or their other cells."""
    dates: ColumnList = []
    """Columns of dates, times of day or Unix times."""
    text: ColumnList = []
    """Columns of free text, whose words count."""
    missing: Annotated[list[str], BeforeValidator(as_texts)] = []
    """Further cells that stand for a missing number or date, such as `"unknown"` or `"-999"`."""
    allow_unknown: ColumnList = []
    """Columns in which most values of a later file may be new."""
    list_separator: Annotated[str, Field(pattern=r"^[ -~]$")] = "|"
    """The character between the categories of such a cell."""
    id: Column | None = None
    """A column that is no feature, and that predictions keep. Unset, one named id, or one that counts the rows."""
    weight: Column | None = None
    """A column with each example's weight in the loss and in the scores."""
    ignore: ColumnList = []
    """Columns to leave out."""
    min_count: Count = 2
    """A category that training has less often than this is left out, as one that it never saw is."""
    forget_after: Annotated[Count, Field(le=60_000)] | None = None
    """With `model.init_from`: drops a category once so many updates in a row have not seen it."""
    labels: str | None = None
    """The labels' file, for IDX or `.npy` data whose name does not lead to it."""
    features: Count | None = None
    """For LIBSVM: the number of features. Unset, the highest index in the training data plus 1."""
    hash_features: Annotated[Count, Field(le=1 << 40)] | None = None
    """Hashes each category, or each LIBSVM index (which may then be any text), to one of this many features."""
    scaling: Literal["auto", "none", "standard"] = "auto"
    """`auto` divides bytes by 255, and gives columns of numbers a scale that suits them. `standard` standardises any
    dense data, and does no more."""

    def listed(self, key: str) -> list[Column]:
        """The columns that one of COLUMN_KEYS names."""
        value = getattr(self, key)
        if value is None or value == "all":
            return []
        return value if isinstance(value, list) else [value]

    @property
    def names_a_column(self) -> bool:
        return any(isinstance(column, str) for key in COLUMN_KEYS for column in self.listed(key))

    def deciding(self, *others: str) -> dict[str, Any]:
        keys = (*COLUMN_KEYS, "list_separator", "min_count", "missing", "allow_unknown", "forget_after")
        unset = (key for key in keys if getattr(self, key) == type(self).model_fields[key].default)
        return super().deciding(*others, *unset)


class OwnTableSettings(TableSettings):
    """For the user's own model, which may count on a column of numbers being one input."""

    numbers_stay = True
