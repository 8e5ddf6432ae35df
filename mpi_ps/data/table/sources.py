"""Finds the files that hold a split of a table of examples."""

import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mpi_ps.base.compression import is_compressed, plain_name
from mpi_ps.data.files.foreign import refuse_foreign
from mpi_ps.data.files.paths import (
    Patterns,
    are_parts,
    is_prepared,
    matches,
    named,
    parts_in,
    plain_suffix,
    refuse_versioned,
    require_file,
    visible,
)
from mpi_ps.data.files.sample import is_typed
from mpi_ps.data.files.text import opening
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.errors import DataError

_SPLIT_WORDS = {
    "train": {"train", "training"},
    "valid": {"valid", "val", "validation", "dev"},
    "test": {"test", "t10k"},
}
_INPUT_WORDS = {"x", "images", "features", "inputs", "data"}
_LABEL_WORDS = {"y", "labels", "label", "targets", "target"}
_FORMATS = {".npy": "npy", ".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".csv": "csv", ".tsv": "csv"}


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


def _format(paths: list[Path], settings: TableSettings) -> str:
    """Of all, by the first that tells."""
    for path in paths:
        require_file(path)
        if settings.format != "auto":
            return settings.format
        if known := _FORMATS.get(plain_suffix(path)) or (re.search(r"idx\d?([-.]|$)", path.name.lower()) and "idx"):
            return known
        if is_typed(path, settings.encoding):
            return "csv"
        if start := opening(path, settings.encoding).strip():
            refuse_foreign(path, start)
            pair, triple = r"([^\s#]+[ \t]+[^\s:,;]+:[^\s:,;]+|\d+:[-+.\de]+$)", r"[-+.\d]+[ \t]+\d+:\d+:[-+.\de]+"
            return "libsvm" if re.search(rf"(?m)^({pair}|{triple})([ \t]|$)", start) else "csv"
    return "csv"


def _container_keys(path: Path, form: str) -> list[str]:
    keys: list[str] = []
    try:
        if form == "npz":
            with zipfile.ZipFile(path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        import h5py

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


def _in_file(path: Path, form: str, split: str, settings: TableSettings) -> Source | None:
    if form in ("npz", "hdf5"):
        own = _of_split(_container_keys(path, form), split)
        return Source(form, path, keys=_inputs_and_labels(own, path)) if own else None
    if split != "train":
        return None
    given = Path(settings.labels) if settings.labels and [path] == matches(settings.path) else None
    return Source(form, path, given or _labels_beside(path) if form in ("idx", "npy") else None)


def _in_folder(folder: Path, split: str, settings: TableSettings) -> list[Source]:
    refuse_versioned(folder)
    entries = visible(folder)
    unpacked = {plain_name(path).name for path in entries if is_compressed(path)}
    files = [path.name for path in entries if not path.is_dir() and path.name not in unpacked]
    if not (own := _of_split(files, split)):
        folders = _of_split([path.name for path in entries if path.is_dir()], split)
        if folders and all(_words(name) & _SPLIT_WORDS[split] for name in folders):
            return any_split([str(folder / name) for name in folders], settings, split)
        return any_split(list(map(str, parts_in(folder))), settings, split) if folders else []
    if len(own) > 1 and are_parts(own):
        return any_split([str(folder / name) for name in own], settings, split)
    inputs, labels = _inputs_and_labels(own, folder)
    found = any_split(str(folder / inputs), settings, split)
    return [replace(found[0], labels=folder / labels)] if labels else found


def find_sources(patterns: Patterns, split: str, settings: TableSettings) -> list[Source]:
    """The split's files in folders or containers. Plain files are their own training split."""
    paths, sources = matches(patterns), list[Source]()
    if len(paths) == 1 and is_prepared(paths[0]):
        return [Source("prepared", paths[0])] * (split == "train")
    form = _format([path for path in paths if not path.is_dir()], settings)
    for path in paths:
        sources += (
            _in_folder(path, split, settings)
            if path.is_dir()
            else filter(None, [_in_file(path, form, split, settings)])
        )
    return sources


def any_split(patterns: Patterns, settings: TableSettings, preferred: str) -> list[Source]:
    """For what the user named as data of one kind: that split if it has one, else what it has."""
    for split in (preferred, "train", "test", "valid"):
        if sources := find_sources(patterns, split, settings):
            return sources
    raise DataError(
        f"{named(patterns)}: no data found; give a file, or a folder of files with train or test in their names"
    )
