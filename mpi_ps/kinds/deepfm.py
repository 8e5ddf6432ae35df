"""The deep click model."""

import math
from functools import cached_property, partial, reduce
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import Field

from mpi_ps.base.arrays import Array
from mpi_ps.base.settings import Count, Positive, Share, Whole
from mpi_ps.checkpoint.reader import Checkpoint
from mpi_ps.data.batches import DataInfo, random_sample
from mpi_ps.data.targets import TargetScaling
from mpi_ps.engines.ps.optimizers import OptimizerSettings
from mpi_ps.engines.ps.scoring import ScoringEngine
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.fine_tuning import Succession
from mpi_ps.kinds.families.served_config import ModelSettings, Width
from mpi_ps.kinds.families.table import TableConfig, TableKind
from mpi_ps.kinds.families.table_defaults import DefaultsChooser
from mpi_ps.kinds.families.table_job import TableData, TableJob
from mpi_ps.models.contract import Model, OptimizerName
from mpi_ps.models.fields import FieldDesign, FieldNetwork
from mpi_ps.models.scores import Sums, add_sums

CALIBRATION = "calibration"  # In a checkpoint, a shift and a scale for each output.
CALIBRATED_VALUES = 1 << 17  # The most outputs that a calibration is fitted to.
ONE_PASS_ROWS = 500_000  # A larger table needs no second pass, and would overfit in it.
EPOCHS = 40
# Where a feature occurs so often on average, many passes pay, with a high rate and a strong decay. Where features are
# rarer, the first passes are the best, and those would spoil them.
WELL_OBSERVED = 40
PATIENCE = 10
SHORT_PATIENCE = 2
LEAST_VALIDATION_STEPS = 25  # Between two validations.
VALID_ROWS = 2000
VALID_SHARES = (0.04, 0.15)
DROPOUT = 0.3
RATE = 0.1
SUMMED_DECAY = 0.25  # The weight decay, times the batch.


class DeepfmSettings(ModelSettings):
    kind: Literal["deepfm"]
    """A vector for each field, under an FM term, cross layers and dense layers."""
    dim: Annotated[Count, Field(le=1024)] = 16
    """The length of a field's vector. Multiples of 16 are quickest."""
    fm: bool = True
    """Whether there is a term for the products of all pairs of fields."""
    cross: Annotated[Whole, Field(le=16)] = 0
    """The number of cross layers. Each has (fields x `dim`)² weights."""
    hidden: Annotated[list[Width], Field(max_length=32)] = [256, 128]
    """The sizes of the dense layers, which have ReLUs. It may be empty."""
    dropout: Share = 0.0
    """The share of each dense layer's units that a training example does without. Unset, it follows the table."""
    dense_lr: Positive = 0.001
    """Adam's rate for all but the table of vectors, to which `[optimizer]` applies. The schedule moves both."""


class TableOptimizer(OptimizerSettings):
    kind: OptimizerName = "adagrad"
    """For the table of vectors."""
    lr: Positive = 0.05
    """The learning rate before the schedule. Unset, a small table of common categories gets 0.1."""
    summed_epsilon: Positive | None = 1.0
    """Where `epsilon` is unset, it is this over `train.batch`. It damps the first steps of a rare category."""


class DeepfmConfig(TableConfig):
    model: DeepfmSettings
    optimizer: TableOptimizer = TableOptimizer()


def _saved_calibration(checkpoint: Checkpoint) -> TargetScaling | None:
    if CALIBRATION not in checkpoint.arrays:
        return None
    shift, scale = checkpoint.read(CALIBRATION).T.tolist()
    return TargetScaling(shift, scale)


class DeepfmJob(TableJob):
    """Each time that a classifier is scored, it is first calibrated on the validation data."""

    @property
    def network(self) -> FieldNetwork:
        return cast(FieldNetwork, self.model)

    @cached_property
    def calibration(self) -> Array:
        """The trainer saves this array as it then is."""
        return np.tile([0.0, 1.0], (self.network.outputs, 1))

    @property
    def calibrates(self) -> bool:
        return bool(self.network.info.classes) and "valid" in self.splits

    def inherit(self, saved: Checkpoint | None) -> None:
        super().inherit(saved)
        if saved and CALIBRATION in saved.arrays:
            self.calibration[:] = self.inputs.ranks.on_root(partial(saved.read, CALIBRATION))

    def succession(self, source: Checkpoint) -> Succession:
        """The calibration goes into the weights, so that training starts from honest chances."""
        succession = super().succession(source)
        calibration = _saved_calibration(source)
        if calibration and self.network.info.classes and len(calibration.mean) == self.network.outputs:
            succession.output_change = calibration
        return succession

    def constants(self) -> dict[str, Array]:
        return super().constants() | ({CALIBRATION: self.calibration} if self.calibrates else {})

    def before_scoring(self, engine: ScoringEngine) -> None:
        if not self.calibrates:
            return
        sample = random_sample(self.splits["valid"], CALIBRATED_VALUES // self.network.info.outputs + 1)
        self.network.gives_raw_outputs = True
        everyones = engine.world.gather(engine.score(sample))
        self.network.gives_raw_outputs = False
        fitted = engine.world.on_root(lambda: reduce(add_sums, everyones, Sums())["outputs"].calibration())
        self.network.calibration = fitted
        self.calibration[:] = np.column_stack([fitted.mean, fitted.spread])


class Deepfm(TableKind[DeepfmConfig]):
    schema = DeepfmConfig
    sparse_categories = True
    takes_fields = True
    batch_rule = batch_size.FIELDS
    job_type = DeepfmJob

    def _takes_one_pass(self, rows: int) -> bool:
        """Then each row is new to the model when it is trained on, so there is nothing to overfit."""
        epochs = self.config.train.epochs
        return epochs == 1 if epochs else rows >= ONE_PASS_ROWS or bool(self.config.model.init_from)

    def valid_share(self, data: TableData) -> float:
        rows = len(data.splits["train"])
        if self._takes_one_pass(rows) and not self.config.train.needs_validation(self.config.schedule):
            return 0.0
        return round(float(np.clip(VALID_ROWS / rows, *VALID_SHARES)), 3)

    def propose_defaults(self, chooser: DefaultsChooser) -> None:
        if self._takes_one_pass(len(chooser.training.source())):
            chooser.propose("train.epochs", 1)
            return
        chooser.propose("model.dropout", DROPOUT)
        is_well_observed = chooser.rows * chooser.info.fields >= WELL_OBSERVED * chooser.info.features
        if is_well_observed and self.config.optimizer.kind == "adagrad":
            chooser.propose("optimizer.lr", RATE)
            chooser.propose("optimizer.weight_decay", SUMMED_DECAY / chooser.batch)
        if chooser.validates:
            steps = math.ceil(chooser.rows / chooser.batch)
            epochs_between = math.ceil(LEAST_VALIDATION_STEPS / steps)
            chooser.propose("train.epochs", EPOCHS * epochs_between)
            chooser.propose("train.validate_every", steps * epochs_between)
            chooser.propose("train.patience", PATIENCE if is_well_observed else SHORT_PATIENCE)

    def build(self, info: DataInfo) -> FieldNetwork:
        model = self.config.model
        design = FieldDesign(
            dim=model.dim,
            has_pairs=model.fm,
            crosses=model.cross,
            hidden=model.hidden,
            dropout=model.dropout,
            dense_lr_scale=model.dense_lr / self.config.optimizer.lr,
        )
        return FieldNetwork(info, design)

    def saved_model(self, checkpoint: Checkpoint) -> Model:
        network = cast(FieldNetwork, super().saved_model(checkpoint))
        network.calibration = _saved_calibration(checkpoint)
        return network
