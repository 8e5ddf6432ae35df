"""A job on table data: the scaling that it keeps from a checkpoint, and the scores that it adds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpi_ps.base.pieces import Piece
from mpi_ps.checkpoint.reader import Checkpoint, open_run
from mpi_ps.data.batches import Dataset, Subset
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.examples import Table, Terms, labels_of
from mpi_ps.data.table.labels import LabelStatistics
from mpi_ps.data.table.scaling import SparseScaling
from mpi_ps.data.targets import TargetScaling
from mpi_ps.errors import ConfigError
from mpi_ps.kinds.families.served import DATA_IDENTITY, ServedConfig, ServedJob
from mpi_ps.models.contract import Model
from mpi_ps.models.linear import Linear
from mpi_ps.models.units import OUTPUT_PARAMS, in_target_units
from mpi_ps.training.trainer import Course

SAMPLED_ROWS = (4096, 65_536)  # The least and the most that a run without validation or test data scores at its end.
SAMPLED_MINORITY = 200  # Between those, so many of the rows should be outside the commonest class.
SAME_QUANTITY = 100  # Targets whose means and spreads are further apart than so many spreads measure different things.


@dataclass
class TableData:
    terms: Terms
    splits: dict[str, Dataset]
    fingerprints: list[str]  # A checkpoint may know the training data by any of these; new ones use the first.

    def hold_out(self, share: float) -> None:
        everything = self.splits["train"]
        examples = range(len(everything))
        held = min(len(examples) - 1, max(1, round(share * len(examples))))
        self.splits["train"] = Subset(everything, examples[held:])
        self.splits["valid"] = Subset(everything, examples[:held])


def most_held_out(splits: Mapping[str, Dataset]) -> Dataset:
    return splits.get("test") or splits.get("valid") or splits["train"]


def saved_terms(checkpoint: Checkpoint, vocabulary: bool = True) -> Terms:
    """The vocabulary can be large, and only reading a table needs it."""
    if "terms" not in checkpoint.facts:
        raise ConfigError(f"{checkpoint.folder} is no model of table data; give the run of one")
    names = checkpoint.read("vocabulary") if vocabulary and "vocabulary" in checkpoint.arrays else None
    terms = Terms.from_json(checkpoint.facts["terms"], names)
    if "sparse_scaling" in checkpoint.arrays:
        terms.sparse_scaling = SparseScaling.from_array(checkpoint.read("sparse_scaling"))
    return terms


def trivial_scores(data: Dataset, names: Iterable[str], built_in: bool) -> dict[str, float]:
    """What the training data's mean, or its classes' shares, score on this data."""
    table = data.stored(np.zeros(1, np.int64))[0]
    if not isinstance(table, Table) or not table.terms.info.outputs:
        return {}
    if not built_in:  # Only its author knows what another model's loss is.
        names = [name for name in names if name != "loss"]
    labels = partial(labels_of, data)
    statistics = table.terms.labels or LabelStatistics.of(labels, len(table.terms.info.classes or ()))
    return statistics.trivial_scores(labels, names)


def _change_of_target(source: Terms, own: Terms) -> TargetScaling | None:
    """What turns the outputs of one model of values into those of another. None leaves them as they are."""
    outputs = own.info.outputs
    if source.info.classes or own.info.classes or source.info.outputs != outputs:
        return None
    if not (source.info.target or own.info.target):
        return None
    unscaled = TargetScaling([0.0] * outputs, [1.0] * outputs)
    change = (source.info.target or unscaled).relative_to(own.info.target or unscaled)
    distance = np.max([np.abs(change.mean), change.spread, np.reciprocal(change.spread)])
    if source.info.target and own.info.target and distance > SAME_QUANTITY:
        return None  # Training could not come back from so far, and what was learnt is of use as it is.
    return change


class TableJob(ServedJob):
    write_outputs: Callable[[], None] | None = None

    def __init__(
        self, config: ServedConfig, inputs: Inputs, model: Model, data: TableData, fixed: dict[str, Any], built_in: bool
    ) -> None:
        """`built_in` says that the model is one of ours that predicts the labels."""
        super().__init__(config, inputs, model, data.splits, data.fingerprints[0], fixed)
        self.terms = data.terms
        self.fingerprints = data.fingerprints
        self.built_in = built_in
        self.facts = {"terms": self.terms.as_json()}
        for split in self.splits.values():
            table = split.stored(np.zeros(1, np.int64))[0]
            if isinstance(table, Table):
                table.bare_rows = type(model) is Linear

    def settle(self, saved: Checkpoint | None) -> None:
        """Weights go on meaning what they meant, so the scaling comes with them."""
        if saved and "terms" in saved.facts:
            if saved.identity.get(DATA_IDENTITY) in self.fingerprints:
                self.identity[DATA_IDENTITY] = saved.identity[DATA_IDENTITY]
            then = self.inputs.on_root(partial(saved_terms, saved, vocabulary=False))
            self.terms.scale_inputs_like(then)
            self.terms.info.target = then.info.target
        elif not saved and self.built_in and (source := self.inputs.on_root(self._source_with_same_inputs)):
            self.terms.scale_inputs_like(source)
        self.facts = {"terms": self.terms.as_json()}

    def _source_with_same_inputs(self) -> Terms | None:
        """The terms of model.init_from, if it read inputs of this form in this way."""
        if not (run := self.config.model.init_from) or "terms" not in (checkpoint := open_run(Path(run))).facts:
            return None
        if checkpoint.identity.get("data.scaling") != self.identity["data.scaling"]:
            return None
        source = saved_terms(checkpoint, vocabulary=False)
        forms = [
            (terms.info.shape, terms.info.sparse, terms.columns, bool(terms.encoding), terms.factor == 1 / 255)
            for terms in (source, self.terms)
        ]
        return source if forms[0] == forms[1] else None

    def warm_start(self, pieces: list[Piece]) -> None:
        if (run := self.config.model.init_from) and (encoding := self.terms.encoding):
            theirs = self.inputs.on_root(lambda: saved_terms(open_run(Path(run))).encoding)
            numbering = (encoding.names, encoding.gaps, encoding.digest)
            if not theirs or (theirs.names, theirs.gaps, theirs.digest) != numbering:
                with self.engine.world.alike():
                    raise ConfigError(
                        f"model.init_from: {run} numbers its categories otherwise; train both runs with "
                        "data.hash_features, on the same columns"
                    )
        super().warm_start(pieces)

    def take_weights(self, source: Checkpoint, pieces: list[Piece]) -> None:
        """The last layer is converted, so that the run starts from the source's predictions."""
        change = None
        if "terms" in source.facts:
            change = _change_of_target(Terms.from_json(source.facts["terms"]), self.terms)
        plain = []
        for piece in pieces:
            name = piece.name.removeprefix("weights/")
            if change and name in OUTPUT_PARAMS:
                stored = replace(piece, data=np.empty_like(piece.data))  # Ranks may share the piece's own memory.
                source.fill([stored])
                piece.data[:] = in_target_units(name, stored.data, change, piece.rows.start)
            else:
                plain.append(piece)
        source.fill(plain)

    def training_sample(self) -> Dataset | None:
        if not (self.built_in and self.terms.labels):
            return None
        rows, most = SAMPLED_ROWS
        if shares := self.terms.labels.shares:
            rows = max(rows, round(SAMPLED_MINORITY / max(1 - max(shares), SAMPLED_MINORITY / most)))
        training = self.splits["train"]
        return Subset(training, range(min(rows, len(training))))

    def trivial_scores(self, data: Dataset, names: Iterable[str]) -> dict[str, float]:
        return trivial_scores(data, names, self.built_in)

    def course(self, header: dict[str, Any]) -> Course:
        course = super().course(header)
        constants = {}
        if self.terms.encoding and self.terms.encoding.vocabulary is not None:
            constants["vocabulary"] = self.terms.encoding.vocabulary
        if self.terms.sparse_scaling:
            constants["sparse_scaling"] = self.terms.sparse_scaling.as_array()
        course.constants = constants
        return course

    def finish(self) -> None:
        if self.write_outputs:
            self.write_outputs()
