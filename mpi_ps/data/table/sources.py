"""Finds the files that hold a split of a table of examples."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import h5py
from pydantic import Field

from mpi_ps.base.settings import Count, Share
from mpi_ps.data.prepared import is_prepared
from mpi_ps.data.text import DelimitedSettings, plain_suffix, read_chunks, require_file
from mpi_ps.errors import DataError

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "val", "validation", "dev"},
    "test": {"test", "t10k"},
}
_INPUT_WORDS = {"x", "images", "features", "inputs", "data"}
_LABEL_WORDS = {"y", "labels", "label", "targets", "target"}
_FORMATS = {".npy": "npy", ".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".csv": "csv", ".tsv": "csv"}


class TableSettings(DelimitedSettings):
    path: str
    """LIBSVM, CSV, IDX, `.npy`, `.npz` or HDF5 data; or a folder of them with `train` and `test` in their names."""
    valid: str | None = None
    """Validation data. Unset, the `valid` split of `path`, where it has one."""
    test: str | None = None
    """Test data. Unset, the `test` split of `path`, where it has one."""
    valid_share: Share = 0.0
    """Without validation data: the share of the training data to set aside as that."""
    format: Literal["auto", "libsvm", "csv", "idx", "npy", "npz", "hdf5", "python"] = "auto"
    """`auto` goes by the name, and tells LIBSVM from CSV by its `index:value` fields. With `python`, `path` is a
    `"module:function"` that returns your own data set."""
    task: Literal["classification", "regression", "unlabelled"] = "classification"
    """What the labels are."""
    label: Count | str | None = None
    """A CSV file's label column, by name or counted from 1. Unset: one named label, class, target or y; else the only
    one with text; else the last."""
    labels: str | None = None
    """The labels' file, for IDX or `.npy` data whose name does not lead to it."""
    features: Count | None = None
    """For LIBSVM: the number of features. Unset, the highest index in the training data plus 1."""
    hash_features: Annotated[Count, Field(le=1 << 40)] | None = None
    """For LIBSVM: hashes each index, which may then be any text, to one of this many features."""
    scaling: Literal["auto", "none", "standard"] = "auto"
    """`auto` divides bytes by 255 and standardises CSV columns. `standard` standardises any dense data."""


@dataclass(frozen=True)
class Source:
    format: str
    path: Path
    labels: Path | None = None
    keys: tuple[str, str | None] = ("", None)  # Of the inputs and the labels inside a container.
    arrays: tuple[Any, Any] | None = None  # The inputs and labels themselves, for data in memory.

    @property
    def paths(self) -> list[Path]:
        return [self.path, *filter(None, [self.labels])]


def _words(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", name.lower()))


def _of_split(names: list[str], split: str) -> list[str]:
    """The names that belong to a split. Where none names any split, all are training data."""
    if named := [name for name in names if _words(name) & _SPLIT_WORDS[split]]:
        return named
    return (
        [name for name in names if not _words(name) & set().union(*_SPLIT_WORDS.values())] if split == "train" else []
    )


def _inputs_and_labels(names: list[str], place: Path) -> tuple[str, str | None]:
    labels = [name for name in names if _words(name) & _LABEL_WORDS]
    inputs = [name for name in names if name not in labels]
    inputs = inputs if len(inputs) == 1 else [name for name in inputs if _words(name) & _INPUT_WORDS]
    if len(inputs) != 1 or len(labels) > 1:
        raise DataError(
            f"{place}: cannot tell inputs from labels among {', '.join(names[:8])}; name them x and y, or give one file"
        )
    return inputs[0], labels[0] if labels else None


def _format(path: Path, settings: TableSettings) -> str:
    require_file(path)
    if settings.format != "auto":
        return settings.format
    if known := _FORMATS.get(plain_suffix(path)) or (re.search(r"idx\d?([-.]|$)", path.name.lower()) and "idx"):
        return known
    start = next(read_chunks(path, settings.encoding), (1, b""))[1]
    return "libsvm" if re.search(rb"(?m)^[^\s#]+[ \t]+[^\s:,;]+:[^\s:,;]+([ \t]|$)", start) else "csv"


def _container_keys(path: Path, form: str) -> list[str]:
    keys: list[str] = []
    try:
        if form == "npz":
            with zipfile.ZipFile(path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        with h5py.File(path, locking=False) as file:
            file.visititems(lambda name, item: keys.append(name) if isinstance(item, h5py.Dataset) else None)
    except (OSError, zipfile.BadZipFile) as error:
        raise DataError(f"{path}: not a readable {form} file ({error}); copy it again") from None
    return keys


def _labels_beside(path: Path) -> Path | None:
    def role_free(name: str) -> set[str]:
        return {word for word in _words(name) - _INPUT_WORDS - _LABEL_WORDS if not word.startswith("idx")}

    others = (other for other in sorted(path.parent.iterdir()) if other != path and _words(other.name) & _LABEL_WORDS)
    return next((other for other in others if role_free(other.name) == role_free(path.name)), None)


def find_source(path: Path, split: str, settings: TableSettings) -> Source | None:
    """The split's files in a folder or container. A plain file is its own training split."""
    if is_prepared(path):
        return Source("prepared", path) if split == "train" else None
    if path.is_dir():
        names = sorted(item.name for item in path.iterdir() if item.is_file() and not item.name.startswith("."))
        if not (own := _of_split([name for name in names if f"{name}.gz" not in names], split)):
            return None
        inputs, labels = _inputs_and_labels(own, path)
        found = any_split(path / inputs, settings, split)
        return Source(found.format, found.path, path / labels, found.keys) if labels else found
    form = _format(path, settings)
    if form in ("npz", "hdf5"):
        own = _of_split(_container_keys(path, form), split)
        return Source(form, path, keys=_inputs_and_labels(own, path)) if own else None
    if split != "train":
        return None
    given = Path(settings.labels) if settings.labels and path == Path(settings.path) else None
    return Source(form, path, given or _labels_beside(path) if form in ("idx", "npy") else None)


def any_split(path: Path, settings: TableSettings, preferred: str) -> Source:
    """For a path that the user named as data of one kind: that split if it has one, else what it has."""
    for split in (preferred, "train", "test", "valid"):
        if source := find_source(path, split, settings):
            return source
    raise DataError(f"{path}: no data found; give a file, or a folder of files with train or test in their names")
