"""A prepared table as batches, in the terms that the training data settled: features, classes and scaling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array, chunks, runs_from, starts_of
from mpi_ps.data.batches import Batch, DataInfo, Dataset
from mpi_ps.data.files.parquet import is_frame
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import is_number, shown, warn_of_lookalikes
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.table.sources import TableSettings, Trained
from mpi_ps.errors import DataError

_BINARY = (["-1", "1"], ["0", "1"], ["1", "2"])


def _canonical(label: str) -> str:
    """+1, 1 and 1.0 are one class."""
    return f"{float(label):.15g}" if is_number(label) and "," not in label and len(label) < 16 else label


def _classes(table: Prepared) -> list[str]:
    names = {_canonical(label) for label in table.facts["labels"]}
    return sorted(names, key=float) if all(is_number(name) and "," not in name for name in names) else sorted(names)


@dataclass
class Terms:
    info: DataInfo
    columns: list[str] | None
    shift: list[float] | float
    factor: list[float] | float

    @classmethod
    def of(cls, table: Prepared, settings: TableSettings) -> "Terms":
        if table.facts["task"] != settings.task:
            raise DataError(
                f"{named(settings.path)}: prepared for {table.facts['task']}; prepare it again for {settings.task}"
            )
        shape = (settings.features,) if settings.features and "x" not in table else tuple(table.facts["shape"])
        info = DataInfo(shape, 0, sparse="x" not in table)
        if settings.task != "unlabelled" and "y" not in table:
            raise DataError(
                f"{named(settings.path)}: no labels found; "
                'name their file in data.labels, or set data.task = "unlabelled"'
            )
        if settings.task == "regression":
            info.outputs = table["y"].shape[1]
        elif settings.task == "classification":
            info.classes = _classes(table)
            info.outputs = len(info.classes)
            warn_of_lookalikes(info.classes, named(settings.path))
            if not 2 <= info.outputs <= max(20, table.facts["examples"] // 2):
                raise DataError(
                    f"{named(settings.path)}: {info.outputs} labels among {table.facts['examples']} examples do "
                    "not look "
                    'like classes; check data.label, or set data.task = "regression"'
                )
        terms = cls(info, table.facts.get("columns"), 0.0, 1.0)
        if not info.sparse and (settings.scaling == "standard" or (settings.scaling == "auto" and table.facts["csv"])):
            x = table["x"].reshape(table.facts["examples"], -1)
            parts = list(chunks(len(x), 8 * x.shape[1]))
            mean = sum(x[part].sum(axis=0, dtype=np.float64) for part in parts) / len(x)
            spread = np.sqrt(sum(((x[part] - mean) ** 2).sum(axis=0) for part in parts) / len(x))
            terms.shift, terms.factor = np.asarray(mean).tolist(), (1 / np.where(spread > 0, spread, 1)).tolist()
        elif not info.sparse and settings.scaling == "auto" and table["x"].dtype == np.uint8:
            terms.factor = 1 / 255
        return terms

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "Terms":
        info = DataInfo(**values["info"])
        info.shape = tuple(info.shape)
        return cls(info, values["columns"], values["shift"], values["factor"])

    @property
    def trained(self) -> Trained:
        return Trained(self.info.features, self.columns)

    def as_input(self, x: Any) -> Any:
        """Raw inputs, dense or sparse, as the model had them in training."""
        if is_frame(x) and self.columns:
            names = {str(name).lower(): name for name in getattr(x, "column_names", x.columns)}
            by_position = len(names) == len(self.columns) and names.keys().isdisjoint(self.columns)
            if (missing := set(self.columns) - names.keys()) and not by_position:
                raise DataError(
                    f"the table has no column {shown(min(missing))}, which the training data has; add or rename it"
                )
            x = x if by_position else np.column_stack([x[names[name]] for name in self.columns])
        return in_form(x, self.info) if hasattr(x, "tocsr") or self.info.sparse else self.scaled(np.asarray(x))

    def scaled(self, x: Array) -> Array:
        flat = x.reshape(len(x), -1).astype(np.float32)
        if self.shift:
            flat -= np.asarray(self.shift, np.float32)
        if self.factor != 1:
            flat *= np.asarray(self.factor, np.float32)
        return flat.reshape(len(x), *self.info.shape)


class Table(Dataset):
    def __init__(self, table: Prepared, terms: Terms, path: str, labelled: bool = True) -> None:
        self.terms, self.size, self.fingerprint = terms, table.facts["examples"], table.fingerprint
        self.arrays = {name: table[name] for name in table.checksums if labelled or name != "y"}
        self.mapped_bytes = sum(array.nbytes for array in self.arrays.values())
        info, columns = terms.info, table.facts.get("columns")
        if labelled and info.outputs and "y" not in table:
            raise DataError(f"{path}: no labels found; add them, or use mpi-ps predict")
        if "x" in table and (found := self.arrays["x"][0].size) != info.features:
            raise DataError(
                f"{path}: {found} features, where the training data has {info.features}; give data of the same form"
            )
        self.order = None
        if columns and terms.columns and columns != terms.columns:
            if missing := set(terms.columns) - set(columns):
                raise DataError(
                    f"{path}: no column {shown(min(missing))}, which the training data has; add or rename it"
                )
            self.order = [columns.index(name) for name in terms.columns]
        self.class_of = None
        if labelled and info.classes:
            own = _classes(table)
            # Two-class files come as -1/1, 0/1 and 1/2, and mean the same.
            names = own if own in _BINARY and info.classes in _BINARY else info.classes
            if unknown := set(own) - set(names):
                raise DataError(
                    f"{path}: the label {shown(min(unknown))} is not in the training data; correct or remove its rows"
                )
            number = {name: i for i, name in enumerate(names)}
            self.class_of = np.array([number[_canonical(label)] for label in table.facts["labels"]])

    def __len__(self) -> int:
        return int(self.size)

    def take(self, examples: Array) -> Batch:
        if "x" in self.arrays:
            x = self.arrays["x"].take(examples, axis=0)
            x = self.terms.scaled(x if self.order is None else x[:, self.order])
        else:
            x = self._sparse_rows(examples)
        return Batch(in_form(x, self.terms.info), self.targets(examples), examples, len(examples))

    def targets(self, examples: Array) -> Any:
        y = self.arrays["y"][examples] if "y" in self.arrays else None
        return y if self.class_of is None else self.class_of[y]

    def _sparse_rows(self, examples: Array) -> Any:
        from scipy.sparse import csr_array

        starts, features = self.arrays["offsets"][examples], self.terms.info.features
        lengths = self.arrays["offsets"][examples + 1] - starts
        offsets, places = starts_of(lengths), runs_from(starts, lengths)
        columns = self.arrays["columns"][places]
        known = columns < features  # A feature that training never saw has no weight.
        return csr_array((self.arrays["values"][places] * known, columns * known, offsets), (len(examples), features))


def in_form(x: Any, info: DataInfo) -> Any:
    """Inputs as the model had them in training, sparse or dense."""
    if not info.sparse:
        return x if isinstance(x, np.ndarray) else x.toarray().reshape(-1, *info.shape)
    from scipy.sparse import csr_array

    return x if isinstance(x, csr_array) else csr_array(x, dtype=np.float32)
