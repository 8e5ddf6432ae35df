"""What models of table data share: their splits, scores and predictions."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field

from mpi_ps.base.compression import plain_name
from mpi_ps.base.files import require_writable
from mpi_ps.base.plugins import require_allowed
from mpi_ps.base.settings import Share
from mpi_ps.checkpoint.reader import Checkpoint, checkpoint_folders, open_run
from mpi_ps.cluster.ranks import Ranks
from mpi_ps.data.batches import ENDLESS, DataInfo, Dataset
from mpi_ps.data.files.paths import all_matches, named
from mpi_ps.data.files.times import NO_TIME
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.items.collation import as_input
from mpi_ps.data.items.loading import load_splits
from mpi_ps.data.prepared import Prepared
from mpi_ps.data.table.examples import Preprocessing, TableDataset, labels_of
from mpi_ps.data.table.field_layout import MOST_FIELDS
from mpi_ps.data.table.given import GivenInputs
from mpi_ps.data.table.labels import LabelStatistics
from mpi_ps.data.table.readers import fingerprints_of, load_table
from mpi_ps.data.table.settings import TableSettings
from mpi_ps.data.table.streams import TableStream
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families import batch_size
from mpi_ps.kinds.families.served import ServedKind, data_to_score, refuse_vector_scores
from mpi_ps.kinds.families.served_config import ModelSettings, ServedConfig, Training, Widths
from mpi_ps.kinds.families.served_job import DATA_IDENTITY
from mpi_ps.kinds.families.table_defaults import Defaults, DefaultsChooser
from mpi_ps.kinds.families.table_job import (
    PREPROCESSING,
    TableData,
    TableJob,
    most_held_out,
    saved_preprocessing,
    trivial_scores,
)
from mpi_ps.kinds.families.table_splits import EarlierRun, later_table, other_splits
from mpi_ps.models import layers
from mpi_ps.models.contract import Model, Weights
from mpi_ps.models.fields import FieldNetwork
from mpi_ps.models.linear import Linear
from mpi_ps.models.losses import first_bias
from mpi_ps.models.networks import Network
from mpi_ps.models.units import in_target_units
from mpi_ps.results import insights
from mpi_ps.results.formats import format_of
from mpi_ps.results.predictor import Predictor, mean_scores, write_predictions
from mpi_ps.results.weights import write_named_weights
from mpi_ps.training.report.trivial import SPLIT_NAMES


class HiddenSettings(ModelSettings):
    hidden: Widths = [512, 256]
    """The sizes of the fully connected hidden layers."""
    activation: layers.ActivationName = "relu"
    """After each hidden layer."""
    dropout: Share = 0.0
    """The share of each fully connected hidden layer's units that a training example does without."""

    def head(self, inputs: int, info: DataInfo) -> list[layers.Layer]:
        stack = layers.hidden_layers("hidden", inputs, self.hidden, self.activation, self.dropout)
        last_width = self.hidden[-1] if self.hidden else inputs
        output = layers.Dense("output", last_width, info.outputs)
        output.params[output.bias].init = first_bias(info, info.outputs)
        return [*stack, output]


class EncoderSettings(ModelSettings):
    hidden: Annotated[Widths, Field(min_length=1)] = [1000, 500, 250, 30]
    """The encoder's layers. The last is the linear code."""


class TableTraining(Training):
    outputs: str | None = None
    """A CSV or `.parquet` file for the predictions at the end: of the test data, else validation, else training."""


class TableConfig(ServedConfig):
    data: TableSettings
    train: TableTraining


C = TypeVar("C", bound=TableConfig)


def _find_fields(preprocessing: Preprocessing, table: Prepared, place: str) -> None:
    layout = preprocessing.find_fields(table)
    if not layout:
        raise DataError(
            f"{place}: this model takes up to {MOST_FIELDS:,} fields: columns, or ranges of LIBSVM indices of which no "
            "row has two; give the data as a table with fewer columns, or use fm or mlp"
        )
    preprocessing.info.fields = len(layout)


def _read_splits(data: TableSettings, inputs: Inputs, kind: "TableKind[Any]") -> TableData:
    if data.format == "python":
        name = named(data.path)
        custom = load_splits(name, inputs.ranks, kind.has_step_limit)
        if data.valid_share and "valid" not in custom and custom["train"].is_sequential:
            raise ConfigError(f'data.valid_share cannot hold out a part of a stream; have {name} return "valid" too')
        as_given = Preprocessing(custom["train"].info(), None, 0.0, 1.0)
        return TableData(as_given, dict(custom), [name])
    earlier_run = kind.earlier_run()
    table = load_table(data.path, "train", data, None, inputs, earlier_run.for_reading())

    def find_preprocessing() -> Preprocessing:
        earlier = earlier_run.preprocessing_for(table)
        preprocessing = Preprocessing.of(table, data, kind.sparse_categories, earlier_run.classes_for(table, earlier))
        if earlier:
            preprocessing.keep_features_of(earlier, data)
        if kind.takes_fields:
            _find_fields(preprocessing, table, named(data.path))
        if data.task != "unlabelled":
            labels = partial(labels_of, TableDataset(table, preprocessing, named(data.path)))
            preprocessing.labels = LabelStatistics.of(labels, len(preprocessing.info.classes or ()))
            preprocessing.info.shares = preprocessing.labels.shares
        if kind.needs_labels and preprocessing.labels:
            preprocessing.info.target = preprocessing.labels.target_scaling()
        if kind.needs_labels and not kind.takes_images:
            preprocessing.scale_odd_inputs(table, data)
        return preprocessing

    preprocessing = inputs.ranks.on_root(find_preprocessing)
    splits: dict[str, Dataset] = {"train": TableDataset(table, preprocessing, named(data.path))}
    splits |= other_splits(data, preprocessing, inputs)
    fingerprints = inputs.ranks.on_root(lambda: fingerprints_of(table))
    return TableData(preprocessing, splits, fingerprints)


def _in_data_units(preprocessing: Preprocessing, model: Model, weights: Weights) -> Weights:
    scaling = model.calibration if isinstance(model, FieldNetwork) and model.info.classes else preprocessing.info.target
    weights = {name: in_target_units(name, values, scaling) for name, values in weights.items()}
    if preprocessing.raw_weights and isinstance(model, Linear | Network):
        shift, factor = preprocessing.input_scaling(range(preprocessing.info.features))
        return model.for_raw_inputs(weights, shift, factor)
    return weights


class TableKind(ServedKind[C]):
    description = "a model of table data"
    needs_labels = True  # These are the built-in models of classes and values, whose scores have known meanings.
    takes_images = False  # Pixels are not scaled one by one.
    sparse_categories = False  # Whether even a few come in sparse form.
    sparse_numbers = False  # Whether dense data does too.
    takes_fields = False  # Whether the inputs come as a bag for each field.
    batch_rule = batch_size.FIXED
    job_type: type[TableJob] = TableJob

    @property
    def has_step_limit(self) -> bool:
        """Whether the config gives the run's length in steps."""
        return False

    def limit_scored_batches(self, data: Dataset) -> None:
        """Before one process scores this data."""

    def earlier_run(self) -> EarlierRun:
        return EarlierRun(Path(self.config.run.dir), self.config.model.init_from, self.config.data)

    def build(self, info: DataInfo) -> Model:
        raise NotImplementedError

    def first_model(self, info: DataInfo) -> Model:
        """The model that training starts from."""
        return self.build(info)

    def fixed(self) -> dict[str, Any]:
        """The kind's own settings that a resume cannot change, and that no parameter's shape shows."""
        return {}

    def valid_share(self, data: TableData) -> float:
        """The share of the training data that is held out where data.valid_share is unset."""
        return 0.0

    def propose_defaults(self, chooser: DefaultsChooser) -> None:
        """Proposes the settings that follow from the table."""

    def _split_and_choose(self, tables: TableData, inputs: Inputs) -> Defaults:
        """Collective. What is chosen goes into the config, so a resumed run gets it from its checkpoint."""
        config = self.config
        has_begun = inputs.ranks.on_root(lambda: checkpoint_folders(Path(config.run.dir)))
        choosing = bool(tables.preprocessing.labels) and not has_begun
        if "valid" not in tables.splits:
            if choosing and "valid_share" not in config.data.model_fields_set:
                config.data.valid_share = self.valid_share(tables)
            if config.data.valid_share:
                tables.hold_out(config.data.valid_share, by_time=config.data.time != NO_TIME)
        if config.train.batch is None:
            config.train.batch = self.batch_rule.batch_for(len(tables.splits["train"]), tables.entries_per_example)

        def choose() -> Defaults:
            chooser = DefaultsChooser(config, tables)
            self.propose_defaults(chooser)
            return chooser.defaults

        defaults = inputs.ranks.on_root(choose) if choosing else Defaults()
        defaults.apply(config)
        return defaults

    def data_paths(self) -> list[Path]:
        data = self.config.data
        if data.format == "python":
            return []
        return all_matches(data.path, data.valid, data.test, data.labels)

    def require_outputs(self) -> None:
        if outputs := self.config.train.outputs:
            require_writable(Path(outputs), "train.outputs")
            if Path(outputs).resolve() in map(Path.resolve, self.data_paths()):
                raise ConfigError(f"train.outputs would overwrite the data in {outputs}; name another file")

    def job(self, inputs: Inputs) -> TableJob:
        config = self.config
        data = config.data
        if data.task == "unlabelled" and self.needs_labels:
            raise ConfigError(
                f'a {config.model.kind} model needs labels; set data.task to "classification" or "regression"'
            )
        tables = _read_splits(data, inputs, self)
        preprocessing = tables.preprocessing
        preprocessing.info.sparse |= self.sparse_numbers
        defaults = self._split_and_choose(tables, inputs)
        model = self.first_model(preprocessing.info)
        if not config.model.init_from:  # The pilot's weights suit each other, and not those of another run.
            for name, values in defaults.first_values.items():
                model.params[name].init = values
        self._require_abilities(model)
        fixed = {"data.scaling": data.scaling, **self.fixed(), "the list of classes": preprocessing.info.classes}
        write_outputs = None
        if config.train.outputs:
            write_outputs = partial(self._write_outputs, most_held_out(tables.splits), Path(config.train.outputs))
        return self.job_type(config, inputs, model, tables, fixed, self.needs_labels, write_outputs)

    def _require_abilities(self, model: Model) -> None:
        """Refuses a config that asks for what the model cannot do."""
        name = type(model).__name__
        if self.config.data.weight and not model.uses_weights:
            raise ConfigError(f"{name} takes no notice of data.weight; unset it, or see Model.uses_weights")
        if self.config.train.outputs and type(model).predict is Model.predict:
            raise ConfigError(f"train.outputs needs {name}.predict; write it, or unset the key")

    def _write_outputs(self, data: Dataset, path: Path) -> None:
        checkpoint = open_run(Path(self.config.run.dir))
        write_predictions(self.load(checkpoint, whole=False), data, path, Ranks())

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.table.from_objects import store_table

        store_table(data, self.config.data, self.earlier_run().for_reading(), folder)

    def saved_model(self, checkpoint: Checkpoint) -> Model:
        return self.build(Preprocessing.from_json(checkpoint.facts[PREPROCESSING]).info)

    def in_data_units(self, checkpoint: Checkpoint, model: Model, weights: Weights) -> Weights:
        return _in_data_units(saved_preprocessing(checkpoint, vocabulary=False), model, weights)

    def load(self, checkpoint: Checkpoint, whole: bool = True) -> Predictor:
        preprocessing = saved_preprocessing(checkpoint)
        reading = self.config.data.for_other_files().model_copy(update={"format": "auto"})
        is_own_data = checkpoint.config["data"]["format"] == "python"
        convert: Callable[[Any], Any] = as_input if is_own_data else GivenInputs(preprocessing, reading)
        trained = self.trained(checkpoint, whole)
        in_data_units = partial(_in_data_units, preprocessing, trained.model)
        return Predictor(trained, preprocessing.info.classes, convert, in_data_units)

    @contextmanager
    def _examples(self, checkpoint: Checkpoint, request: Request, labelled: bool) -> Iterator[tuple[Predictor, Any]]:
        """The model, and a data set or, without labels, perhaps a stream."""
        data = self.config.data
        if data.format == "python" and not (request.data and request.data.exists()):
            if not request.data:
                require_allowed(str(data.path), "data.path")
            examples = most_held_out(load_splits(str(request.data or data.path), request.ranks, self.has_step_limit))
            if len(examples) == ENDLESS:
                raise ConfigError(f'{data.path} has only a stream without a length; give --data, or return "test" too')
            kind = self.changed(request.set)
            kind.limit_scored_batches(examples)
            yield kind.load(checkpoint, whole=False), examples
            return
        overrides = ["data.format=auto"]
        if request.data:
            overrides += [f"data.path={request.data}", f"data.labels={request.labels or ''}"]
        kind = self.changed(overrides + request.set)
        preprocessing = saved_preprocessing(checkpoint)
        model = kind.load(checkpoint, whole=False)
        reading = kind.config.data
        if reading.split_at and not (request.data or data.test):
            path, reading = data.path, reading.after_split()
        else:
            path, reading = data_to_score(request, data.test or data.valid, data.path), reading.for_other_files()
        if not labelled:
            yield model, TableStream(path, reading, preprocessing)
            return
        with tempfile.TemporaryDirectory() as scratch:
            prepared = load_table(path, "test", reading, preprocessing.trained, Inputs(Path(scratch)))
            table = later_table(prepared, preprocessing, named(path))
            kind.limit_scored_batches(table)
            yield model, table

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        if (form or format_of(path)) == "onnx" and not table:
            return self._export_graph(checkpoint, path)
        names_a_listing = format_of(path) in ("tsv", "parquet") or plain_name(path).suffix.lower() == ".csv"
        lists_weights = names_a_listing and not form and not table and isinstance(self.saved_model(checkpoint), Linear)
        if not lists_weights:
            return super().export(checkpoint, path, form, table)
        write_named_weights(self.trained(checkpoint, whole=False), saved_preprocessing(checkpoint), path)
        return [path]

    def _export_graph(self, checkpoint: Checkpoint, path: Path) -> list[Path]:
        from mpi_ps.results.onnx.export import export_onnx, require_fit  # The onnx package is slow to import.

        if not self.needs_labels or self.takes_images:
            raise ConfigError(f"{path}: only linear, fm, mlp and deepfm models go to ONNX; export the weights as .npz")
        preprocessing = saved_preprocessing(checkpoint)
        require_fit(self.saved_model(checkpoint), preprocessing, path)
        export_onnx(self.trained(checkpoint), preprocessing, path, bool(self.config.data.hash_features))
        return [path]

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        refuse_vector_scores(request)
        if request.arpa:
            raise ConfigError(f"--arpa needs a language model, and {request.run} is a {self.config.model.kind} run")
        with self._examples(checkpoint, request, labelled=True) as (model, examples):
            scores = mean_scores(model.trained, examples, request.ranks)
            scores |= request.ranks.on_root(partial(trivial_scores, examples, list(scores), self.needs_labels))
            scores["examples"] = len(examples)
            if isinstance(examples, TableDataset) and examples.unknown:
                scores["unknown_values"] = sum(examples.unknown.values())
            return scores

    def pictures(self, checkpoint: Checkpoint) -> dict[str, Callable[[Any], None]]:
        """From the run's prepared data."""
        if not self.needs_labels or self.config.data.format == "python":
            return {}
        run_dir = checkpoint.folder.parents[1]
        job = self.changed({"run.dir": run_dir}).job(Inputs(run_dir))
        job.inherit(checkpoint)
        if job.identity[DATA_IDENTITY] != checkpoint.identity[DATA_IDENTITY]:
            raise DataError(f"{named(self.config.data.path)} has changed since the run was trained")
        split = next(split for split in SPLIT_NAMES if split in job.splits)
        data = job.splits[split]
        table = data.source()
        assert isinstance(table, TableDataset)
        trained = self.trained(checkpoint, whole=False)
        pictures: dict[str, Callable[[Any], None]] = {}
        if classes := job.preprocessing.info.classes:
            draw = partial(insights.draw_calibration, insights.calibration(trained, data), classes)
            pictures[f"Calibration, on the {SPLIT_NAMES[split]}"] = draw
        layout = None if self.takes_images else job.preprocessing.find_fields(table.arrays)
        if layout and len(layout) <= insights.MOST_COLUMNS:
            draw = partial(insights.draw_importances, insights.importances(trained, data, layout))
            pictures["Fields by importance"] = draw
        return pictures

    def predict(self, checkpoint: Checkpoint, request: Request, output: Path | None) -> None:
        with self._examples(checkpoint, request, labelled=False) as (model, examples):
            write_predictions(model, examples, output, request.ranks)
