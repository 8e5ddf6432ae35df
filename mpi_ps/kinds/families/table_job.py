"""A job on table data: the scaling that it keeps from a checkpoint, and the scores that it adds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.batches import Dataset, held_out, random_sample
from mpi_ps.data.files.rows import places_among
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.examples import Preprocessing, TableDataset, labels_of
from mpi_ps.data.table.growth import IDLE_UPDATES
from mpi_ps.data.table.labels import LabelStatistics
from mpi_ps.data.table.scaling import SparseScaling
from mpi_ps.data.targets import TargetScaling
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.fine_tuning import Succession
from mpi_ps.kinds.families.served_config import ServedConfig
from mpi_ps.kinds.families.served_job import DATA_IDENTITY, ServedJob
from mpi_ps.models.contract import BuiltInModel, Model
from mpi_ps.models.kernel_forms import KernelForm

PREPROCESSING = "terms"  # Its key among a checkpoint's facts.
SAMPLED_ROWS = (4096, 65_536)  # The least and the most that a run without validation or test data scores at its end.
SAMPLED_MINORITY = 200  # Between those, so many of the rows should be outside the commonest class.
SAME_QUANTITY = 100  # Targets whose means and spreads are further apart than so many spreads measure different things.
SAME_SCALE = 2  # Within so many, an update keeps the scaling that it finds.
FARTHEST_TREND = 4  # In its own spreads. An hour's chance trend in time, carried over a month, would wreck a model.


@dataclass
class TableData:
    preprocessing: Preprocessing
    splits: dict[str, Dataset]
    fingerprints: list[str]  # A checkpoint may know the training data by any of these; new ones use the first.

    @property
    def entries_per_example(self) -> float:
        """Of a table of sparse rows. Other data counts as one."""
        table = self.splits["train"].source()
        if not isinstance(table, TableDataset) or "columns" not in table.arrays:
            return 1
        return max(1, len(table.arrays["columns"]) / len(table))

    def hold_out(self, share: float, by_time: bool) -> None:
        """With `by_time`, a table that has times gives its latest rows."""
        everything = self.splits["train"]
        order = everything.arrays.get("by_time") if by_time and isinstance(everything, TableDataset) else None
        self.splits["train"], self.splits["valid"] = held_out(everything, share, order)


def most_held_out(splits: Mapping[str, Dataset]) -> Dataset:
    return splits.get("test") or splits.get("valid") or splits["train"]


def saved_preprocessing(checkpoint: Checkpoint, vocabulary: bool = True) -> Preprocessing:
    """The vocabulary can be large, and only reading a table needs it."""
    if PREPROCESSING not in checkpoint.facts:
        raise ConfigError(f"{checkpoint.folder} is no model of table data; give the run of one")
    names = checkpoint.read("vocabulary") if vocabulary and "vocabulary" in checkpoint.arrays else None
    preprocessing = Preprocessing.from_json(checkpoint.facts[PREPROCESSING], names)
    if "sparse_scaling" in checkpoint.arrays:
        preprocessing.sparse_scaling = SparseScaling.from_array(checkpoint.read("sparse_scaling"))
    return preprocessing


def trivial_scores(data: Dataset, names: Iterable[str], built_in: bool) -> dict[str, float]:
    """What the training data's mean, or its classes' shares, score on this data."""
    table = data.source()
    if not isinstance(table, TableDataset) or not table.preprocessing.info.outputs:
        return {}
    if not built_in:  # Only its author knows what another model's loss is.
        names = [name for name in names if name != "loss"]
    labels = partial(labels_of, data)
    statistics = table.preprocessing.labels or LabelStatistics.of(labels, len(table.preprocessing.info.classes or ()))
    return statistics.trivial_scores(labels, names)


def _change_of_target(source: Preprocessing, ours: Preprocessing) -> TargetScaling | None:
    """What turns the outputs of one model of values into those of another. None leaves them as they are."""
    outputs = ours.info.outputs
    if source.info.classes or ours.info.classes or source.info.outputs != outputs:
        return None
    their_target = source.info.target
    our_target = ours.info.target
    if not (their_target or our_target):
        return None
    unscaled = TargetScaling([0.0] * outputs, [1.0] * outputs)
    change = (their_target or unscaled).relative_to(our_target or unscaled)
    if their_target and our_target and _distance(change) > SAME_QUANTITY:
        return None  # Training could not come back from so far, and what was learnt is of use as it is.
    return change


def _distance(change: TargetScaling) -> float:
    return float(np.max([np.abs(change.mean), change.spread, np.reciprocal(change.spread)]))


def _input_form(preprocessing: Preprocessing) -> tuple[Any, ...]:
    """Two runs can share the scaling of their inputs if this is the same."""
    info = preprocessing.info
    holds_pixels = preprocessing.factor == 1 / 255
    shape = () if info.sparse else info.shape  # Sparse rows gain features from day to day.
    return shape, info.sparse, preprocessing.columns, bool(preprocessing.encoding), holds_pixels


def _numbering(encoding: Encoding) -> tuple[Any, ...]:
    return encoding.number_names, encoding.category_columns, encoding.gaps, encoding.levels, encoding.buckets


def _source_features(run: str, source: Preprocessing | None, ours: Preprocessing) -> Array | None:
    """For each of our features, its number in the source or -1. None if all stay what they are."""
    features = ours.info.features
    if not ours.encoding:
        if not (source and ours.info.sparse and source.info.features < features) or source.encoding:
            return None
        places = np.arange(features)
        return np.where(places < source.info.features, places, -1)
    theirs = source.encoding if source else None
    if not theirs or _numbering(theirs) != _numbering(ours.encoding):
        raise ConfigError(
            f"model.init_from: {run} read other columns, or read them in another way; give data.path the files, "
            "with the same columns and the same keys in [data]"
        )
    if theirs.vocabulary is None or ours.encoding.vocabulary is None or theirs.digest == ours.encoding.digest:
        return None
    places = places_among(theirs.vocabulary, ours.encoding.vocabulary)
    first = theirs.first_category
    return np.append(np.arange(first), np.where(places < 0, -1, first + places)).astype(np.int32)


class TableJob(ServedJob):
    def __init__(
        self,
        config: ServedConfig,
        inputs: Inputs,
        model: Model,
        data: TableData,
        fixed: dict[str, Any],
        built_in: bool,
        write_outputs: Callable[[], None] | None,
    ) -> None:
        """`built_in` says that the model is one of ours that predicts the labels."""
        super().__init__(config, inputs, model, data.splits, data.fingerprints[0], fixed)
        self.preprocessing = data.preprocessing
        self.fingerprints = data.fingerprints
        self.built_in = built_in
        self.write_outputs = write_outputs
        self.facts = {PREPROCESSING: self.preprocessing.as_json()}
        # A user's subclass of one of our models may compute anything, so it gets none of their short cuts.
        self.built_in_model = model if built_in and isinstance(model, BuiltInModel) else None
        self.suits_local_steps = self.built_in_model is not None and not model.works_on_bags
        for split in self.splits.values():
            table = split.source()
            if self.built_in_model and isinstance(table, TableDataset):
                table.bare_rows = self.built_in_model.reads_bare_rows

    def kernel_form(self) -> KernelForm | None:
        return self.built_in_model.kernel_form() if self.built_in_model else None

    def data_sizes(self) -> dict[str, int]:
        preprocessing = self.preprocessing
        info = preprocessing.info
        columns = preprocessing.encoding.names if preprocessing.encoding else preprocessing.columns
        counts = {"input columns": len(columns or ()), "features": info.features, "classes": len(info.classes or ())}
        return super().data_sizes() | {name: count for name, count in counts.items() if count}

    def smaller_model(self) -> str:
        info = self.preprocessing.info
        if info.sparse:
            return f"fewer than its {info.features:,} features, by data.hash_features"
        return super().smaller_model()

    def inherit(self, saved: Checkpoint | None) -> None:
        """Weights go on meaning what they meant, so the scaling comes with them."""
        if saved and PREPROCESSING in saved.facts:
            if saved.identity.get(DATA_IDENTITY) in self.fingerprints:
                self.identity[DATA_IDENTITY] = saved.identity[DATA_IDENTITY]
            then = self.inputs.ranks.on_root(partial(saved_preprocessing, saved, vocabulary=False))
            self.preprocessing.scale_inputs_like(then)
            self.preprocessing.info.target = then.info.target
        elif not saved and self.built_in:
            source = self.inputs.ranks.on_root(self._source_with_same_inputs)
            if source:
                self.preprocessing.scale_inputs_like(source)
                change = _change_of_target(source, self.preprocessing)
                if change and source.info.target and _distance(change) <= SAME_SCALE:
                    self.preprocessing.info.target = source.info.target
        self.facts = {PREPROCESSING: self.preprocessing.as_json()}

    def _source_with_same_inputs(self) -> Preprocessing | None:
        """The preprocessing of model.init_from, if it read inputs of this form in this way."""
        run = self.config.model.init_from
        if not run:
            return None
        checkpoint = open_run(Path(run))
        if PREPROCESSING not in checkpoint.facts:
            return None
        if checkpoint.identity.get("data.scaling") != self.identity["data.scaling"]:
            return None
        source = saved_preprocessing(checkpoint, vocabulary=False)
        return source if _input_form(source) == _input_form(self.preprocessing) else None

    def _feature_params(self, source_features: int, source: Checkpoint) -> list[str]:
        """Those with a row for each feature. Of a user's model, only the shapes can tell."""
        if self.built_in_model:
            return self.built_in_model.feature_params
        features = (self.preprocessing.info.features, source_features)
        return [
            name
            for name, param in self.slices.params.items()
            if f"weights/{name}" in source.arrays and (param.shape[0], source.shape(f"weights/{name}")[0]) == features
        ]

    def succession(self, source: Checkpoint) -> Succession:
        """Categories go by their names. The last layer is converted, so that the outputs stay what they were."""
        ours = self.preprocessing
        theirs = saved_preprocessing(source) if PREPROCESSING in source.facts else None
        features = _source_features(str(self.config.model.init_from), theirs, ours)
        if not theirs:
            return Succession()
        succession = Succession()
        if ours.encoding and theirs.encoding and ours.encoding.factor != theirs.encoding.factor:
            widening = np.divide(theirs.encoding.factor, ours.encoding.factor)
            succession.first_row_factors = np.where(widening > FARTHEST_TREND, 1, widening).tolist()
            features = np.arange(ours.info.features) if features is None else features
        if features is not None:
            succession.source_rows = dict.fromkeys(self._feature_params(theirs.info.features, source), features)
        same_outputs = (theirs.info.classes, theirs.info.target) == (ours.info.classes, ours.info.target)
        if not same_outputs:
            succession.output_change = _change_of_target(theirs, ours)
        same_kind = source.identity.get("model.kind") == self.config.model.kind
        succession.keeps_state = self.built_in and same_kind and same_outputs
        return succession

    def training_sample(self) -> Dataset | None:
        if not (self.built_in and self.preprocessing.labels):
            return None
        rows, most = SAMPLED_ROWS
        if shares := self.preprocessing.labels.shares:
            minority_share = max(1 - max(shares), SAMPLED_MINORITY / most)
            rows = max(rows, round(SAMPLED_MINORITY / minority_share))
        training = self.splits["train"]
        return random_sample(training, rows)

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        return trivial_scores(data, names, self.built_in)

    def constants(self) -> dict[str, Array]:
        constants = {}
        if self.preprocessing.encoding and self.preprocessing.encoding.vocabulary is not None:
            constants["vocabulary"] = self.preprocessing.encoding.vocabulary
        table = self.splits["train"].source()
        if isinstance(table, TableDataset) and IDLE_UPDATES in table.arrays:
            constants[IDLE_UPDATES] = table.arrays[IDLE_UPDATES]
        if self.preprocessing.sparse_scaling:
            constants["sparse_scaling"] = self.preprocessing.sparse_scaling.as_array()
        return constants

    def finish(self) -> None:
        if self.write_outputs:
            self.write_outputs()
