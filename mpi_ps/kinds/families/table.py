"""What models of table data share: their splits, scores and predictions."""

import tempfile
from collections.abc import Iterator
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
from mpi_ps.data.batches import DataInfo, Dataset
from mpi_ps.data.files.parquet import is_frame
from mpi_ps.data.files.paths import matches, named
from mpi_ps.data.inputs import Inputs
from mpi_ps.data.table.examples import Table, Terms, labels_of
from mpi_ps.data.table.labels import LabelStatistics
from mpi_ps.data.table.own_data import as_input, load_splits
from mpi_ps.data.table.readers import fingerprints_of, load_other_split, load_table
from mpi_ps.data.table.sources import TableSettings
from mpi_ps.data.table.streams import Stream, frame_input
from mpi_ps.errors import ConfigError, DataError
from mpi_ps.kinds.contract import Request
from mpi_ps.kinds.families.served import (
    ModelSettings,
    ServedConfig,
    ServedKind,
    Training,
    Widths,
    data_to_score,
    refuse_vector_scores,
)
from mpi_ps.kinds.families.table_defaults import Advisor, Defaults
from mpi_ps.kinds.families.table_job import TableData, TableJob, most_held_out, saved_terms, trivial_scores
from mpi_ps.models import layers
from mpi_ps.models.contract import Model, Weights
from mpi_ps.models.linear import Linear
from mpi_ps.models.losses import first_bias
from mpi_ps.models.networks import Network
from mpi_ps.models.units import in_target_units
from mpi_ps.results.formats import format_of
from mpi_ps.results.predictor import Predictor, mean_scores, write_predictions
from mpi_ps.results.weights import Trained, write_named_weights
from mpi_ps.results.workers import Workers


class HiddenSettings(ModelSettings):
    hidden: Widths = [512, 256]
    """The sizes of the fully connected hidden layers."""
    activation: layers.ActivationName = "relu"
    """After each hidden layer."""
    dropout: Share = 0.0
    """The share of each fully connected hidden layer's units that a training example does without."""

    def head(self, inputs: int, info: DataInfo) -> list[layers.Layer]:
        stack = layers.hidden_layers("hidden", inputs, self.hidden, self.activation, self.dropout)
        output = layers.Dense("output", [inputs, *self.hidden][-1], info.outputs)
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


def _read_splits(data: TableSettings, inputs: Inputs, kind: "TableKind[Any]") -> TableData:
    if data.format == "python":
        own = load_splits(name := named(data.path))
        return TableData(Terms(own["train"].info(), None, 0.0, 1.0), dict(own), [name])
    table = load_table(data.path, "train", data, None, inputs)

    def find_terms() -> Terms:
        terms = Terms.of(table, data, kind.sparse_categories)
        if data.task != "unlabelled":
            labels = partial(labels_of, Table(table, terms, named(data.path)))
            terms.labels = LabelStatistics.of(labels, len(terms.info.classes or ()))
            terms.info.shares = terms.labels.shares
        if kind.needs_labels and terms.labels:
            terms.info.target = terms.labels.target_scaling()
        if kind.needs_labels and not kind.takes_images:
            terms.scale_odd_inputs(table, data)
        return terms

    terms = inputs.on_root(find_terms)
    splits: dict[str, Dataset] = {"train": Table(table, terms, named(data.path))}
    for split, given in [("valid", data.valid), ("test", data.test)]:
        if given:
            splits[split] = Table(load_table(given, split, data, terms.trained, inputs), terms, named(given))
        elif beside := load_other_split(split, data, terms.trained, inputs):
            splits[split] = Table(beside, terms, named(data.path))
    return TableData(terms, splits, inputs.on_root(lambda: fingerprints_of(table)))


def _in_data_units(terms: Terms, model: Model, weights: Weights) -> Weights:
    weights = {name: in_target_units(name, values, terms.info.target) for name, values in weights.items()}
    if terms.raw_weights and isinstance(model, Linear | Network):
        return model.for_raw_inputs(weights, *terms.input_scaling(range(terms.info.features)))
    return weights


class TableKind(ServedKind[C]):
    description = "a model of table data"
    needs_labels = True  # These are the built-in models of classes and values, whose scores have known meanings.
    takes_images = False  # Pixels are not scaled one by one.
    sparse_categories = False  # Whether even a few come in sparse form.
    sparse_numbers = False  # Whether dense data does too.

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

    def advise(self, advisor: Advisor) -> None:
        """Proposes the settings that follow from the table."""

    def _split_and_choose(self, tables: TableData, inputs: Inputs) -> Defaults:
        """Collective. What is chosen goes into the config, so a resumed run gets it from its checkpoint."""
        config = self.config
        choosing = bool(tables.terms.labels) and not inputs.on_root(lambda: checkpoint_folders(Path(config.run.dir)))
        if "valid" not in tables.splits:
            if choosing and "valid_share" not in config.data.model_fields_set:
                config.data.valid_share = self.valid_share(tables)
            if config.data.valid_share:
                tables.hold_out(config.data.valid_share)

        def choose() -> Defaults:
            advisor = Advisor(config, tables)
            self.advise(advisor)
            return advisor.defaults

        defaults = inputs.on_root(choose) if choosing else Defaults()
        defaults.apply(config)
        return defaults

    def data_paths(self) -> list[Path]:
        data = self.config.data
        given = [] if data.format == "python" else [data.path, data.valid, data.test, data.labels]
        return [path for patterns in given if patterns for path in matches(patterns)]

    def require_outputs(self) -> None:
        if outputs := self.config.train.outputs:
            require_writable(Path(outputs), "train.outputs")
            if Path(outputs).resolve() in map(Path.resolve, self.data_paths()):
                raise ConfigError(f"train.outputs would overwrite the data in {outputs}; name another file")

    def job(self, inputs: Inputs) -> TableJob:
        config, data = self.config, self.config.data
        if data.task == "unlabelled" and self.needs_labels:
            raise ConfigError(
                f'a {config.model.kind} model needs labels; set data.task to "classification" or "regression"'
            )
        tables = _read_splits(data, inputs, self)
        terms = tables.terms
        terms.info.sparse |= self.sparse_numbers
        defaults = self._split_and_choose(tables, inputs)
        model = self.first_model(terms.info)
        for name, values in defaults.first_values.items():
            model.params[name].init = values
        fixed = {"data.scaling": data.scaling, **self.fixed(), "the list of classes": terms.info.classes}
        job = TableJob(config, inputs, model, tables, fixed, built_in=self.needs_labels)
        if outputs := config.train.outputs:
            job.write_outputs = partial(self._write_outputs, most_held_out(tables.splits), Path(outputs))
        if data.weight and not job.model.uses_weights:
            raise ConfigError(
                f"{type(job.model).__name__} takes no notice of data.weight; unset it, or see Model.uses_weights"
            )
        if terms.info.sparse:
            job.smaller = f"fewer than its {terms.info.features:,} features, by data.hash_features"
        if config.train.outputs and type(job.model).predict is Model.predict:
            raise ConfigError(f"train.outputs needs {type(job.model).__name__}.predict; write it, or unset the key")
        return job

    def _write_outputs(self, data: Dataset, path: Path) -> None:
        write_predictions(self.load(open_run(Path(self.config.run.dir)), whole=False), data, path, Workers())

    def store(self, data: Any, folder: Path) -> None:
        from mpi_ps.data.table.from_objects import store_table

        store_table(data, self.config.data, folder)

    def saved_model(self, checkpoint: Checkpoint) -> Model:
        return self.build(Terms.from_json(checkpoint.facts["terms"]).info)

    def in_data_units(self, checkpoint: Checkpoint, model: Model, weights: Weights) -> Weights:
        return _in_data_units(saved_terms(checkpoint, vocabulary=False), model, weights)

    def load(self, checkpoint: Checkpoint, whole: bool = True) -> Predictor:
        terms = saved_terms(checkpoint)

        def convert(x: Any) -> Any:
            if checkpoint.config["data"]["format"] == "python":
                return as_input(x)
            if terms.encoding and not is_frame(x):
                raise DataError("the model was trained on a table with categories; give a pandas or Arrow table")
            return (
                frame_input(x, self.changed(["data.format=auto"]).config.data, terms)
                if terms.encoding
                else terms.as_input(x)
            )

        trained = Trained(checkpoint, self.build(terms.info), self.config.model.params, whole)
        return Predictor(trained, terms.info.classes, convert, partial(_in_data_units, terms, trained.model))

    @contextmanager
    def _examples(self, checkpoint: Checkpoint, request: Request, labelled: bool) -> Iterator[tuple[Predictor, Any]]:
        """The model, and a data set or, without labels, perhaps a stream."""
        data = self.config.data
        if data.format == "python" and not (request.data and request.data.exists()):
            if not request.data:
                require_allowed(str(data.path), "data.path")
            splits = load_splits(str(request.data or data.path))
            yield self.changed(request.set).load(checkpoint, whole=False), most_held_out(splits)
            return
        overrides = [f"data.path={request.data}", f"data.labels={request.labels or ''}"] if request.data else []
        kind, terms = self.changed(["data.format=auto", *overrides, *request.set]), saved_terms(checkpoint)
        model, reading = kind.load(checkpoint, whole=False), kind.config.data
        path = data_to_score(request, data.test or data.valid, data.path)
        if not labelled:
            yield model, Stream(path, reading, terms)
            return
        with tempfile.TemporaryDirectory() as scratch:
            prepared = load_table(path, "test", reading, terms.trained, Inputs(Path(scratch)))
            yield model, Table(prepared, terms, named(path))

    def export(self, checkpoint: Checkpoint, path: Path, form: str | None, table: str | None = None) -> list[Path]:
        listed = not form and (format_of(path) in ("tsv", "parquet") or plain_name(path).suffix.lower() == ".csv")
        if table or not listed or not isinstance(self.saved_model(checkpoint), Linear):
            return super().export(checkpoint, path, form, table)
        write_named_weights(self.trained(checkpoint, whole=False), saved_terms(checkpoint), path)
        return [path]

    def score(self, checkpoint: Checkpoint, request: Request) -> dict[str, float]:
        refuse_vector_scores(request)
        if request.arpa:
            raise ConfigError(f"--arpa needs a language model, and {request.run} is a {self.config.model.kind} run")
        with self._examples(checkpoint, request, labelled=True) as (model, examples):
            scores = mean_scores(model, examples, request.workers)
            scores |= request.workers.on_root(partial(trivial_scores, examples, list(scores), self.needs_labels))
            return scores | {"examples": len(examples)}

    def predict(self, checkpoint: Checkpoint, request: Request, output: Path | None) -> None:
        with self._examples(checkpoint, request, labelled=False) as (model, examples):
            write_predictions(model, examples, output, request.workers)
