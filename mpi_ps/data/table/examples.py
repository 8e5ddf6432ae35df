"""A prepared table as batches, in the terms that the training data settled: features, classes and scaling."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mpi_ps.base.arrays import Array, chunks, starts_of
from mpi_ps.data.batches import Batch, DataInfo, Dataset
from mpi_ps.data.files.paths import named
from mpi_ps.data.files.rows import name_spans, shown
from mpi_ps.data.prepared import Prepared, split_names
from mpi_ps.data.schema.types import NUMBER
from mpi_ps.data.table.classes import class_numbers, classes_of
from mpi_ps.data.table.encoding import Encoding, column_statistics
from mpi_ps.data.table.field_layout import MOST_FIELDS, Entries, FieldLayout, find_field_starts
from mpi_ps.data.table.fields import Fields
from mpi_ps.data.table.labels import LabelStatistics
from mpi_ps.data.table.roles import TrainingSchema
from mpi_ps.data.table.scaling import SparseScaling, needs_standardising
from mpi_ps.data.table.settings import Column, TableSettings
from mpi_ps.data.targets import TargetScaling
from mpi_ps.errors import DataError
from mpi_ps.kernels import native

MOST_DENSE = 4096  # One-hot features that a model gets as a dense array.


class BareRows(NamedTuple):
    """The three arrays of a CSR matrix, for a model that needs no more. Importing SciPy would show in a short run."""

    data: Array
    indices: Array
    indptr: Array


@dataclass
class Preprocessing:
    info: DataInfo
    columns: list[str] | None
    shift: list[float] | float
    factor: list[float] | float
    encoding: Encoding | None = None
    labels: LabelStatistics | None = None  # Older checkpoints lack them.
    sparse_scaling: SparseScaling | None = None  # A checkpoint has it as an array.
    raw_weights: bool = False  # Whether users are given weights for the inputs as they were before scaling.
    label: Column | None = None
    field_starts: list[int] | None = None  # Of sparse rows without columns, for a model of fields.

    @classmethod
    def of(
        cls, table: Prepared, settings: TableSettings, sparse: bool = False, classes: list[str] | None = None
    ) -> "Preprocessing":
        """With `sparse`, a model gets categories in sparse form however few they are. A resumed run has `classes`."""
        if table.facts["task"] != settings.task:
            raise DataError(
                f"{named(settings.path)}: prepared for {table.facts['task']}; prepare it again for {settings.task}"
            )
        encoding = Encoding.from_json(table.facts["encoding"]) if "encoding" in table.facts else None
        shape = (
            (settings.features,)
            if settings.features and not (encoding or "x" in table)
            else tuple(table.facts["shape"])
        )
        few = bool(encoding) and not sparse and shape[0] <= MOST_DENSE
        info = DataInfo(shape, 0, sparse="x" not in table and not few, one_hot=bool(encoding))
        if settings.task != "unlabelled" and "y" not in table:
            raise DataError(
                f"{named(settings.path)}: no labels found; "
                'name their file in data.labels, or set data.task = "unlabelled"'
            )
        if settings.task == "regression":
            info.outputs = table["y"].shape[1]
        elif settings.task == "classification":
            info.classes = classes or classes_of(table.facts["labels"])
            info.outputs = len(info.classes)
            if not 2 <= info.outputs <= max(20, table.facts["examples"] // 2):
                raise DataError(
                    f"{named(settings.path)}: {info.outputs} labels among {table.facts['examples']} examples do "
                    "not look "
                    'like classes; check data.label, or set data.task = "regression"'
                )
        preprocessing = cls(info, table.facts.get("columns"), 0.0, 1.0, encoding, label=table.facts.get("label"))
        if encoding:
            encoding.vocabulary = np.array(table["vocabulary"]) if "vocabulary" in table else None
        elif not info.sparse and (
            settings.scaling == "standard" or (settings.scaling == "auto" and table.facts["csv"])
        ):
            shift, factor, _ = column_statistics(table["x"].reshape(table.facts["examples"], -1))
            preprocessing.shift, preprocessing.factor = shift.tolist(), factor.tolist()
        elif not info.sparse and settings.scaling == "auto" and table["x"].dtype == np.uint8:
            preprocessing.factor = 1 / 255
        return preprocessing

    def scale_odd_inputs(self, table: Prepared, settings: TableSettings) -> None:
        """Scales arrays and sparse rows that would train badly as they are."""
        if settings.scaling == "none" or self.encoding or self.shift or self.factor != 1:
            return
        if "x" not in table:
            self.sparse_scaling = SparseScaling.of(table)
            self.raw_weights = self.sparse_scaling is not None
        elif needs_standardising(table["x"]):
            shift, factor, _ = column_statistics(table["x"])
            self.shift = shift.tolist()
            self.factor = factor.tolist()
            self.raw_weights = True

    def keep_features_of(self, earlier: "Preprocessing", settings: TableSettings) -> None:
        """A day's sparse rows may lack the highest indices."""
        if self.info.sparse and earlier.info.sparse and not (self.encoding or earlier.encoding):
            self.field_starts = earlier.field_starts
            if not (settings.features or settings.hash_features):
                self.info.shape = (max(self.info.features, earlier.info.features),)

    def find_fields(self, table: Prepared | Mapping[str, Array]) -> FieldLayout | None:
        """None if there are too many."""
        if not (self.encoding or self.field_starts or "x" in table):
            self.field_starts = find_field_starts(table["offsets"], table["columns"])
            if not self.field_starts:
                return None
        count = len(self.layout) if self.encoding or self.field_starts else self.info.features
        return self.layout if count <= MOST_FIELDS else None

    @cached_property
    def layout(self) -> FieldLayout:
        if self.encoding:
            return FieldLayout.of_encoding(self.encoding)
        features = self.info.features
        return FieldLayout.of_ranges(self.field_starts or list(range(features)), features, self.columns)

    def in_form(self, entries: Entries) -> Any:
        """Scaled inputs as the model had them in training: as bags, sparse or dense."""
        if self.info.fields:
            return self.layout.bags(entries)
        from scipy.sparse import csr_array

        shape = len(entries.offsets) - 1, self.info.features
        return self.matrix_in_form(csr_array((entries.values, entries.features, entries.offsets), shape))

    def matrix_in_form(self, x: Any) -> Any:
        is_dense = isinstance(x, np.ndarray)
        if self.info.fields:
            return self.in_form(Entries.of_matrix(x) if is_dense else Entries(x.indptr, x.indices, x.data))
        if not self.info.sparse:
            return x if is_dense else x.toarray().reshape(-1, *self.info.shape)
        from scipy.sparse import csr_array

        return x if isinstance(x, csr_array) else csr_array(x, dtype=np.float32)

    def scale_inputs_like(self, other: "Preprocessing") -> None:
        self.shift = other.shift
        self.factor = other.factor
        self.sparse_scaling = other.sparse_scaling
        self.raw_weights = other.raw_weights

    @classmethod
    def from_json(cls, values: dict[str, Any], vocabulary: Array | None = None) -> "Preprocessing":
        info = DataInfo(**values["info"])
        info.shape = tuple(info.shape)
        if target := values["info"].get("target"):
            info.target = TargetScaling(**target)
        preprocessing = cls(info, values["columns"], values["shift"], values["factor"])
        preprocessing.raw_weights = values.get("raw_weights", False)
        preprocessing.label = values.get("label")
        preprocessing.field_starts = values.get("field_starts")
        if values.get("encoding"):
            preprocessing.encoding = Encoding.from_json(values["encoding"], vocabulary)
        if values.get("labels"):
            preprocessing.labels = LabelStatistics(**values["labels"])
            info.shares = preprocessing.labels.shares
        return preprocessing

    def as_json(self) -> dict[str, Any]:
        return {
            "info": {name: value for name, value in asdict(self.info).items() if name != "shares"},
            "columns": self.columns,
            "shift": self.shift,
            "factor": self.factor,
            "encoding": self.encoding and self.encoding.as_json(),
            "labels": self.labels and asdict(self.labels),
            "raw_weights": self.raw_weights,
            "label": self.label,
            "field_starts": self.field_starts,
        }

    @property
    def trained(self) -> TrainingSchema:
        features = len(self.encoding.roles) if self.encoding else self.info.features
        return TrainingSchema(features, self.columns, self.encoding, self.label)

    @property
    def takes_numbers(self) -> bool:
        """Whether a matrix can stand for a table."""
        return not self.encoding or set(self.encoding.roles) == {NUMBER}

    def features(self, rows: range) -> dict[str, Any]:
        """The names of some, and how each was scaled: as (value - shift) * factor."""
        names = (
            self.encoding.feature_names(rows)
            if self.encoding
            else ((self.columns or range(rows.stop))[i] for i in rows)
        )
        shift, factor = self.input_scaling(rows)
        return {"feature": list(map(str, names)), "shift": shift, "factor": factor}

    def input_scaling(self, rows: range) -> tuple[Array, Array]:
        """The shift and the factor of these features."""
        if self.sparse_scaling:
            return self.sparse_scaling.of_features(np.arange(rows.start, rows.stop))
        source = self.encoding or self
        shift = np.zeros(len(rows))
        factor = np.ones(len(rows))
        for values, given in [(shift, source.shift), (factor, source.factor)]:
            given = given[rows.start : rows.stop] if isinstance(given, list) else [given] * len(rows)
            values[: len(given)] = given
        return shift, factor

    def as_matrix(self, frame: Any) -> Any:
        """A table's inputs, in the order of training."""
        if not self.columns:
            return np.asarray(frame)
        names = {str(name).lower(): name for name in getattr(frame, "column_names", frame.columns)}
        if len(names) == len(self.columns) and names.keys().isdisjoint(self.columns):
            return np.asarray(frame)
        if missing := set(self.columns) - names.keys():
            raise DataError(
                f"the table has no column {shown(min(missing))}, which the training data has; add or rename it"
            )
        return np.column_stack([frame[names[name]] for name in self.columns])

    def _encoded(self, x: Any, encoding: Encoding) -> Entries:
        numbers = np.asarray(x.toarray() if hasattr(x, "tocsr") else x, np.float64 if encoding.precise else np.float32)
        if numbers.shape[1:] != (len(encoding.names),):
            raise DataError(f"the inputs have the shape {numbers.shape}; give a row of {len(encoding.names)} for each")
        ends, features, values = encoding.sparse_rows(numbers, np.zeros(len(numbers), np.int32), None)
        assert values is not None
        return Entries(np.insert(ends, 0, 0), features, values)

    def as_input(self, x: Any) -> Any:
        """Raw numbers, dense or sparse, as the model had them in training."""
        if self.encoding:
            return self.in_form(self._encoded(x, self.encoding))
        if self.shift or not self.info.sparse:
            dense = x.toarray() if hasattr(x, "tocsr") else np.asarray(x)
            return self.matrix_in_form(self.scaled(dense, True))
        from scipy.sparse import csr_array

        rows = csr_array(x, dtype=np.float32)
        return self.in_form(self.scaled_rows(rows.indptr, rows.indices, rows.data))

    def scaled_rows(self, offsets: Array, features: Array, values: Array) -> Entries:
        if self.sparse_scaling:
            values = self.sparse_scaling.scaled(features, values)
        if features.max(initial=0) < self.info.features:
            return Entries(offsets, features, values)
        known = features < self.info.features  # A feature that training never saw has no weight.
        return Entries(offsets, features * known, values * known)

    def scaled(self, x: Array, gaps: bool) -> Array:
        flat = x.reshape(len(x), -1).astype(np.float32)
        if self.shift:
            flat -= np.asarray(self.shift, np.float32)
        if self.factor != 1:
            flat *= np.asarray(self.factor, np.float32)
        if gaps:
            flat[np.isnan(flat)] = 0
        return flat.reshape(len(x), *self.info.shape)


class TableDataset(Dataset):
    bare_rows = False  # Whether sparse rows come as `BareRows`.

    def __init__(self, table: Prepared, preprocessing: Preprocessing, path: str, labelled: bool = True) -> None:
        self.preprocessing, self.size, self.fingerprint = preprocessing, table.facts["examples"], table.fingerprint
        self.arrays = {name: table[name] for name in table.checksums if labelled or name != "y"}
        self.mapped_bytes = sum(array.nbytes for array in self.arrays.values())
        info, columns, self.gaps = preprocessing.info, table.facts.get("columns"), bool(table.facts.get("gaps"))
        self.unknown: dict[str, int] = table.facts.get("unknown", {})  # By column, the values that training lacks.
        self.id_name, self.weighted = table.facts.get("id"), labelled and "weights" in table
        if table.facts.get("encoding") != (preprocessing.encoding and preprocessing.encoding.as_json()):
            raise DataError(
                f"{path}: it was prepared with other categories than the training data; give its files instead"
            )
        self.mean_weight = float(self.arrays["weights"].mean(dtype=np.float64)) if self.weighted else 1.0
        if not self.mean_weight:
            raise DataError(f"{path}: every weight is zero; check data.weight")
        self.evaluation_batch = (
            8192 if info.sparse and (info.one_hot or info.features > 1 << 22) else self.evaluation_batch
        )
        if labelled and info.outputs and "y" not in table:
            raise DataError(f"{path}: no labels found; add them, or use mpi-ps predict")
        if "x" in table and (found := self.arrays["x"][0].size) != info.features:
            raise DataError(
                f"{path}: {found} features, where the training data has {info.features}; give data of the same form"
            )
        self.order = None
        if columns and preprocessing.columns and columns != preprocessing.columns:
            if missing := set(preprocessing.columns) - set(columns):
                raise DataError(
                    f"{path}: no column {shown(min(missing))}, which the training data has; add or rename it"
                )
            self.order = [columns.index(name) for name in preprocessing.columns]
        self.class_of = None
        if labelled and info.classes:
            self.class_of = np.array(class_numbers(table.facts["labels"], info.classes, path))

    def __len__(self) -> int:
        return int(self.size)

    def take(self, examples: Array) -> Batch:
        encoding = self.preprocessing.encoding
        fields = Fields(encoding, partial(self.entries, examples)) if encoding else None
        weights = self.weights(examples)
        return Batch(self._inputs(examples), self.targets(examples), examples, len(examples), weights, fields)

    def _dense_rows(self, examples: Array) -> Array:
        x = self.arrays["x"].take(examples, axis=0)
        return self.preprocessing.scaled(x if self.order is None else x[:, self.order], self.gaps)

    def entries(self, examples: Array) -> Entries:
        arrays = self.arrays
        if "x" in arrays:
            return Entries.of_matrix(self._dense_rows(examples))
        starts = arrays["offsets"][examples]
        offsets = starts_of(arrays["offsets"][examples + 1] - starts)
        gather = partial(native.gather_runs, starts=starts, offsets=offsets)
        values = gather(arrays["values"]) if "values" in arrays else np.ones(offsets[-1], np.float32)
        entries = self.preprocessing.scaled_rows(offsets, gather(arrays["columns"]), values)
        return entries._replace(hashed_columns=gather(arrays["fields"])) if "fields" in arrays else entries

    def _inputs(self, examples: Array) -> Any:
        if "x" in self.arrays:
            return self.preprocessing.matrix_in_form(self._dense_rows(examples))
        entries = self.entries(examples)
        if self.bare_rows and self.preprocessing.info.sparse:
            return BareRows(entries.values, entries.features, entries.offsets)
        return self.preprocessing.in_form(entries)

    def weights(self, examples: Array) -> Array | None:
        return self.arrays["weights"][examples] / np.float32(self.mean_weight) if self.weighted else None

    @cached_property
    def _id_spans(self) -> Array:
        return name_spans(self.arrays["ids"])

    def ids(self, examples: Array) -> dict[str, list[str]]:
        if not self.id_name:
            return {}
        return {self.id_name: split_names(native.join_spans(self.arrays["ids"], self._id_spans[examples])[0])}

    def labels(self, examples: Array) -> Array:
        """Class numbers, or float64 targets in their own units."""
        y = self.arrays["y"].take(examples, axis=0)
        if self.class_of is not None:
            return self.class_of.take(y)
        if "y_rest" in self.arrays:
            return y.astype(np.float64) + self.arrays["y_rest"][examples]
        return y.astype(np.float64)

    def targets(self, examples: Array) -> Any:
        """The labels as the model gets them."""
        if "y" not in self.arrays:
            return None
        if target := self.preprocessing.info.target:
            return target.standardised(self.labels(examples))
        return self.arrays["y"][examples] if self.class_of is None else self.labels(examples)


def labels_of(data: Dataset) -> Iterator[tuple[Array, Array | None]]:
    """The labels and the weights of a table or a subset of one, a part at a time."""
    for part in chunks(len(data), 64):
        table, examples = data.stored(np.arange(part.start, part.stop))
        assert isinstance(table, TableDataset)
        yield table.labels(examples), table.weights(examples)
