"""A job on table data: the scaling that it keeps from a checkpoint, and the scores that it adds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.arrays import Array
from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.batches import Dataset, Period, Subset
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.encoding import Encoding
from mpi_ps.data.table.examples import Preprocessing, TableDataset, labels_of
from mpi_ps.data.table.labels import LabelStatistics
from mpi_ps.data.table.scaling import SparseScaling
from mpi_ps.data.targets import TargetScaling
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.served_config import ServedConfig
from mpi_ps.kinds.families.served_job import DATA_IDENTITY, ServedJob
from mpi_ps.models.contract import BuiltInModel, Model
from mpi_ps.models.kernel_forms import KernelForm
from mpi_ps.models.units import OUTPUT_PARAMS, in_target_units

PREPROCESSING = "terms"  # Its key among a checkpoint's facts.
SAMPLED_ROWS = (4096, 65_536)  # The least and the most that a run without validation or test data scores at its end.
SAMPLED_MINORITY = 200  # Between those, so many of the rows should be outside the commonest class.
SAME_QUANTITY = 100  # Targets whose means and spreads are further apart than so many spreads measure different things.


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
        examples = range(len(everything))
        wanted = max(1, round(share * len(examples)))
        held = min(wanted, len(examples) - 1)
        if by_time and isinstance(everything, TableDataset) and "by_time" in everything.arrays:
            order = everything.arrays["by_time"]
            self.splits["train"] = Period(everything, examples[: len(examples) - held], order)
            self.splits["valid"] = Period(everything, examples[len(examples) - held :], order)
            return
        self.splits["train"] = Subset(everything, examples[held:])
        self.splits["valid"] = Subset(everything, examples[:held])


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
    distance = np.max([np.abs(change.mean), change.spread, np.reciprocal(change.spread)])
    if their_target and our_target and distance > SAME_QUANTITY:
        return None  # Training could not come back from so far, and what was learnt is of use as it is.
    return change


def _input_form(preprocessing: Preprocessing) -> tuple[Any, ...]:
    """Two runs can share the scaling of their inputs if this is the same."""
    info = preprocessing.info
    holds_pixels = preprocessing.factor == 1 / 255
    return info.shape, info.sparse, preprocessing.columns, bool(preprocessing.encoding), holds_pixels


def _numbering(encoding: Encoding) -> tuple[Any, ...]:
    return encoding.names, encoding.gaps, encoding.levels, encoding.digest


def _require_same_categories(run: str, ours: Encoding) -> None:
    theirs = saved_preprocessing(open_run(Path(run))).encoding
    if not theirs or _numbering(theirs) != _numbering(ours):
        raise ConfigError(
            f"model.init_from: {run} numbers its categories otherwise; train both runs with "
            "data.hash_features, on the same columns"
        )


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
        self.suits_local_steps = self.built_in_model is not None
        for split in self.splits.values():
            table = split.source()
            if self.built_in_model and isinstance(table, TableDataset):
                table.bare_rows = self.built_in_model.reads_bare_rows

    def kernel_form(self) -> KernelForm | None:
        return self.built_in_model.kernel_form() if self.built_in_model else None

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

    def warm_start(self, pieces: list[Piece]) -> None:
        run = self.config.model.init_from
        encoding = self.preprocessing.encoding
        if run and encoding:
            self.inputs.ranks.on_root(partial(_require_same_categories, run, encoding))
        super().warm_start(pieces)

    def take_weights(self, source: Checkpoint, pieces: list[Piece]) -> None:
        """The last layer is converted, so that the run starts from the source's predictions."""
        change = None
        if PREPROCESSING in source.facts:
            change = _change_of_target(Preprocessing.from_json(source.facts[PREPROCESSING]), self.preprocessing)
        plain = []
        for piece in pieces:
            name = piece.name.removeprefix("weights/")
            if change and name in OUTPUT_PARAMS:
                stored = replace(piece, data=np.empty_like(piece.data))  # Ranks may share the piece's memory.
                source.fill([stored])
                piece.data[:] = in_target_units(name, stored.data, change, piece.rows.start)
            else:
                plain.append(piece)
        source.fill(plain)

    def training_sample(self) -> Dataset | None:
        if not (self.built_in and self.preprocessing.labels):
            return None
        rows, most = SAMPLED_ROWS
        if shares := self.preprocessing.labels.shares:
            minority_share = max(1 - max(shares), SAMPLED_MINORITY / most)
            rows = max(rows, round(SAMPLED_MINORITY / minority_share))
        training = self.splits["train"]
        return Subset(training, range(min(rows, len(training))))

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        return trivial_scores(data, names, self.built_in)

    def constants(self) -> dict[str, Array]:
        constants = {}
        if self.preprocessing.encoding and self.preprocessing.encoding.vocabulary is not None:
            constants["vocabulary"] = self.preprocessing.encoding.vocabulary
        if self.preprocessing.sparse_scaling:
            constants["sparse_scaling"] = self.preprocessing.sparse_scaling.as_array()
        return constants

    def finish(self) -> None:
        if self.write_outputs:
            self.write_outputs()
